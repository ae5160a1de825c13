"""Arrays sent as base64: `{"dtype": "float64", "shape": [T, K], "base64": "..."}`."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
import pybase64
from msgspec import Meta
from numpy.typing import NDArray

from trellisd.errors import InvalidRequest, shown
from trellisd.wire.schema import Count, Request, described

_DTYPES: dict[str, np.dtype[Any]] = {"float32": np.dtype("<f4"), "float64": np.dtype("<f8")}


class Packed(Request):
    """An array of numbers as little-endian, row-major bytes."""

    dtype: Annotated[Any, described(Literal["float32", "float64"])]
    shape: Annotated[Any, described(Annotated[list[Count], Meta(min_length=1, max_length=2)])]
    base64: Annotated[Any, described(str)]


def pack(dtype: str, shape: Sequence[int], data: bytes) -> Packed:
    return Packed(dtype, shape, pybase64.b64encode_as_string(data))


def unpack(document: dict[str, Any], what: str) -> NDArray[np.float64]:
    packed = Packed.read(document, f"{what} must be a list or a packed array. A packed array")
    name, shape = packed.dtype, packed.shape
    if type(name) is not str or name not in _DTYPES:
        raise InvalidRequest(f"{what}.dtype must be 'float32' or 'float64', not {shown(name)}.")
    if not _is_shape(shape):
        raise InvalidRequest(
            f"{what}.shape must be [steps] or [steps, columns] in whole numbers, with at least "
            f"one column, not {shown(shape)}."
        )
    try:
        data = pybase64.b64decode(packed.base64, validate=True)
    except (ValueError, TypeError):
        raise InvalidRequest(
            f"{what}.base64 must be text in standard base64, padded and without line breaks."
        ) from None
    needed = math.prod(shape) * _DTYPES[name].itemsize
    if len(data) != needed:
        raise InvalidRequest(
            f"{what}.base64 holds {len(data):,} bytes, but {name} in the shape {shape} takes "
            f"{needed:,}. Check dtype and shape."
        )
    with np.errstate(invalid="ignore"):  # widening a signalling NaN
        return np.frombuffer(data, _DTYPES[name]).astype(np.float64, copy=False).reshape(shape)


def _is_shape(shape: Any) -> bool:
    return (
        type(shape) is list
        and len(shape) in (1, 2)
        and all(type(size) is int and 0 <= size < 2**31 for size in shape)
        and shape[1:] != [0]
    )
