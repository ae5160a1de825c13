"""Reading one field of many candidates at once, in passes that run no Python for each.

What is unusual, valid or not, goes to the readers of single ids and values, which word the errors.
"""

import secrets
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from trellisd.checks import (
    PLAIN_NUMBERS,
    as_array,
    as_floats,
    flatten,
    largest,
    read_id,
)
from trellisd.compiled.arrays import Bytes
from trellisd.trellis.states import read_value

SEED = secrets.randbits(63)  # for `find_names`
_BYTE = np.dtype(np.uint8)
_VECTORS = {list, tuple}
_read_numbers = msgspec.json.Decoder(list[float]).decode


def read_id_column(ids: list[Any], t: int) -> list[str]:
    """As text. Errors name step `t`."""
    kinds = set(map(type, ids))
    if kinds == {str}:
        return ids
    if kinds <= {str, int, np.str_, np.int64, np.int32}:
        with suppress(ValueError):  # an integer too long to write
            if kinds == {int}:  # the same in half the time
                return msgspec.json.encode(ids)[1:-1].decode().split(",")
            return list(map(str, ids))
    return [read_id(each, f"Step {t}", t) for each in ids]


def id_text(ids: list[str]) -> Bytes:
    """The ids in UTF-8, each followed by a zero. A zero within one is a byte that UTF-8 lacks.

    A lone surrogate raises `UnicodeEncodeError`.
    """
    text = np.frombuffer("\0".join(ids).encode() + b"\0", _BYTE)
    if len(text) - np.count_nonzero(text) > len(ids):
        parts = (each.encode().replace(b"\0", b"\xff") for each in ids)
        return np.frombuffer(b"\0".join(parts) + b"\0", _BYTE)
    return text


def ids_as_places(ids: list[str]) -> NDArray[np.float64] | None:
    """A row for each id, if all are numbers as JSON writes them."""
    text = ",".join(ids).encode()
    if not text.translate(None, b"0123456789+-.eE,"):
        with suppress(msgspec.DecodeError):
            if len(numbers := _read_numbers(b"[%b]" % text)) == len(ids):
                return as_array(numbers, "d").reshape(-1, 1)
    return None


def read_value_column(
    values: list[Any], ids: list[Any], t: int
) -> tuple[list[Any], NDArray[np.float64] | None]:
    """Values that share nothing with the caller's, and if they are all alike, a row for each."""
    kinds, rows = set(map(type, values)), None
    if kinds <= PLAIN_NUMBERS:
        rows = as_floats(values, kinds=kinds).reshape(-1, 1)
    elif kinds <= _VECTORS and len(set(map(len, values))) == 1 and values[0]:
        rows = as_floats(flatten(values)).reshape(len(values), -1)
    if rows is None or not largest(np.abs(rows)) < np.inf:
        return [
            None if value is None else read_value(value, each, t)
            for value, each in zip(values, ids, strict=True)
        ], None
    if kinds == {float}:
        return values, rows
    return (rows.ravel() if kinds <= PLAIN_NUMBERS else rows).tolist(), rows
