import json
import math
import tracemalloc

import numpy as np
import pytest

from trellisd.errors import InvalidRequest
from trellisd.wire.codec import read_object, read_request

ROWS = np.random.default_rng(0).normal(size=(1000, 2)).tolist()
REST = {"states": ["a", 2], "transition": {"type": "matrix", "costs": [[0, 0.1], [None, 1e-300]]}}


@pytest.mark.parametrize("field", ["scores", "observations"])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_large_table_becomes_an_array_with_the_same_bits(indent, field):
    document = read_request(json.dumps({**REST, field: ROWS, "lag": 3}, indent=indent).encode())
    assert document.pop(field).tolist() == ROWS
    assert json.dumps(document) == json.dumps({**REST, "lag": 3})


@pytest.mark.parametrize(
    "rows",
    [
        [[1, True]],
        [[1, "2"]],
        [[1, None]],
        [None],
        [3],
        [[1, -math.inf]],
        [[1, math.nan]],
        [[1], [1, 2, 3]],
        [[1, [2]]],
        [[[], [1, 2]]],
        [[1, {}]],
        [[1, 10**30]],
    ],
)
def test_an_unusual_table_is_passed_on_as_it_is(rows):
    text = json.dumps({**REST, "scores": [*ROWS, *rows]})
    assert json.dumps(read_request(text.encode())) == text


def test_brackets_in_text_cannot_hide_a_nested_row():
    text = json.dumps({"states": ["BRACKET", "b"], "scores": [*ROWS, [1, [2]]]})
    assert read_request(text.replace("BRACKET", r"\u005b").encode())["scores"][-1] == [1, [2]]


def test_a_repeated_name_reads_the_same_at_any_size():
    assert read_request(b'{"lag": 1, "scores": %b, "lag": 2}' % str(ROWS).encode())["lag"] == 2


@pytest.mark.parametrize(
    "text", [b"", b"{", b"[]", b"3", b'{"a": "\xff"}', b'{"a": "\\ud800"}', b"[" * 100_000]
)
def test_what_is_not_a_json_object_is_refused(text):
    with pytest.raises(InvalidRequest, match="JSON"):
        read_object(text)


def test_a_byte_order_mark_is_skipped():
    assert read_request('{"lag": 1}'.encode("utf-8-sig")) == {"lag": 1}


def test_broken_json_is_located():
    with pytest.raises(InvalidRequest, match="line 2 column 7"):
        read_object('{"a": 1,\n "b": ?}')


@pytest.mark.parametrize(
    "item",
    ["[0]", "[]", "[[[[]]]]", "{}", "0.5", '"ab"', '{"id":"ab","score":0.5}', "[0.5,0.5,0.5]"],
)
def test_a_requests_memory_is_known_before_it_is_parsed(item):
    body, told = f'{{"scores":[null,{",".join([item] * 20_000)}]}}'.encode(), []
    tracemalloc.start()
    try:
        read_request(body, lambda size: told.append((size, tracemalloc.get_traced_memory()[0])))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    size, used_by_then = told[-1]
    assert used_by_then < len(body)
    assert size > peak


def test_a_table_beside_very_many_fields_is_read_in_linear_time():
    fields = {str(name): 0 for name in range(200_000)}
    assert read_request(json.dumps({"scores": [[1]], **fields}).encode())["199999"] == 0
