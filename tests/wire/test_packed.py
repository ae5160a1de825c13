import pytest

from tests.service.talk import packed
from trellisd.errors import InvalidRequest
from trellisd.wire.packed import unpack

GOOD = {"dtype": "float32", "shape": [1, 2], "base64": "AACAPwAAAEA="}


def test_bytes_are_little_endian_and_row_major():
    assert unpack(GOOD, "scores").tolist() == [[1, 2]]
    rows = [[0.1, 0.2, 0.3], [4, 5, 6]]
    assert unpack(packed(rows) | {"shape": [2, 3]}, "scores").tolist() == rows


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"dtype": "int8"}, "dtype"),
        ({"dtype": []}, "dtype"),
        ({"shape": [2, 2]}, "holds 8 bytes"),
        ({"shape": [-1, -2]}, "shape"),
        ({"shape": [True, 2]}, "shape"),
        ({"shape": [1, 1, 2]}, "shape"),
        ({"shape": [10**9, 0], "base64": ""}, "shape"),
        ({"shape": [0, 10**30], "base64": ""}, "shape"),
        ({"base64": "AACAPwAAAEA"}, "base64"),
        ({"base64": "é"}, "base64"),
        ({"base64": 7}, "base64"),
        ({"order": "F"}, "no field 'order'. It takes dtype, shape, base64"),
    ],
)
def test_a_faulty_field_is_named(change, words):
    with pytest.raises(InvalidRequest, match=words):
        unpack(GOOD | change, "scores")
