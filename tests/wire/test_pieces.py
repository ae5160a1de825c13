import json
import random

import pytest
from pydantic_core import from_json

from trellisd.wire import pieces
from trellisd.wire.pieces import read_in_pieces, write_in_pieces

ATOMS = [0, -1.5, None, True, float("-inf"), "", "a,b", '"]', "\\", '\\"{', "é☂", "x" * 40]


def random_value(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(ATOMS)
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(5))]
    return items if rng.random() < 0.5 else {str(rng.choice(ATOMS)): item for item in items}


def outcome(read, text):
    try:
        return json.dumps(read(text))
    except ValueError:
        return "refused"


@pytest.mark.parametrize("size", [1, 7, 60])
def test_pieces_read_and_refuse_what_one_call_does(monkeypatch, size):
    monkeypatch.setattr(pieces, "_PIECE_BYTES", size)
    rng, refused = random.Random(size), 0
    for _ in range(1500):
        value, indent = random_value(rng, 3), rng.choice([None, 1])
        text = bytearray(json.dumps(value, indent=indent, ensure_ascii=False).encode() + b" ")
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(text))
            text[at : at + rng.randrange(2)] = rng.choice(',[]{}":\\ 1').encode()
        expected = outcome(from_json, bytes(text))
        assert outcome(lambda text: read_in_pieces(text, lambda: None), bytes(text)) == expected
        refused += expected == "refused"
    assert 300 < refused < 1200


@pytest.mark.parametrize(
    "value",
    [[[0]] * 100_000, [[[0] * 200_000]], {"a": {str(key): [] for key in range(50_000)}}],
    ids=["long", "nested", "keyed"],
)
def test_no_call_to_the_parser_is_long(monkeypatch, value):
    sizes = []
    monkeypatch.setattr(
        pieces, "from_json", lambda text: sizes.append(len(text)) or from_json(text)
    )
    assert read_in_pieces(json.dumps(value).encode(), lambda: None) == value
    assert max(sizes) < 40_000


def test_broken_json_is_located():
    with pytest.raises(ValueError, match=r"column \d+, counting from byte 65,5"):
        read_in_pieces(b"[" + b"0," * 40_000 + b"?]", lambda: None)


@pytest.mark.parametrize("length", [0, 1, 2048, 5000])
def test_a_list_written_in_pieces(length):
    assert json.loads(bytes(write_in_pieces(list(range(length)), lambda: None))) == [*range(length)]
