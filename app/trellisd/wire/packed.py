"""Arrays sent as base64: `{"dtype": "float64", "shape": [T, K], "base64": "..."}`."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
import pybase64
from msgspec import Meta
from numpy.typing import NDArray

from trellisd.checks import read_ids
from trellisd.data import Columns, Series
from trellisd.errors import InvalidRequest, shown
from trellisd.wire.schema import Count, Request, described

_DTYPES: dict[str, np.dtype[Any]] = {"float32": np.dtype("<f4"), "float64": np.dtype("<f8")}


class Packed(Request):
    """An array of numbers as little-endian, row-major bytes."""

    dtype: Annotated[Any, described(Literal["float32", "float64"])]
    shape: Annotated[Any, described(Annotated[list[Count], Meta(min_length=1, max_length=2)])]
    base64: Annotated[Any, described(str)]
    columns: Annotated[
        Any, described(list[str] | None, "Their names, to match with features or states.")
    ] = None
    symbols: Annotated[
        Any,
        described(
            list[list[str] | None] | None,
            "For each column of text, its symbols. The array then holds their positions.",
        ),
    ] = None


def pack(dtype: str, shape: Sequence[int], data: bytes) -> Packed:
    return Packed(dtype, shape, pybase64.b64encode_as_string(data))


def pack_series(series: Series) -> Packed:
    """It lists only the symbols that occur."""
    values, listed = series.values.astype("<f8"), list(series.columns.symbols)
    for at, symbols in enumerate(listed):
        if symbols is not None:
            seen = ~np.isnan(values[:, at])
            codes, values[seen, at] = np.unique(values[seen, at], return_inverse=True)
            listed[at] = tuple(symbols[int(code)] for code in codes) or None
    packed = pack("float64", values.shape, values.tobytes())
    packed.columns, packed.symbols = series.columns.names, listed if any(listed) else None
    return packed


def unpack(document: dict[str, Any], what: str) -> NDArray[np.float64] | Series:
    """A `Series` if the array has names or symbols."""
    packed = Packed.read(document, f"{what} must be a list or a packed array. A packed array")
    array = _read_array(packed, what)
    if packed.columns is None and packed.symbols is None:
        return array
    array = array[:, None] if array.ndim == 1 else array
    width = array.shape[1]
    for name, given in ("columns", packed.columns), ("symbols", packed.symbols):
        if given is not None and (type(given) is not list or len(given) != width):
            raise InvalidRequest(f"{what}.{name} must be a list of {width}, one for each column.")
    names = packed.columns and read_ids(packed.columns, f"{what}.columns")
    symbols = tuple(
        None if listed is None else _read_symbols(listed, array[:, at], f"{what}.symbols[{at}]")
        for at, listed in enumerate(packed.symbols or [None] * width)
    )
    return Series(array, Columns(symbols, names))


def _read_symbols(listed: Any, codes: NDArray[np.float64], what: str) -> tuple[str, ...]:
    symbols = read_ids(listed, what)
    if ((codes < 0) | (codes >= len(symbols)) | (codes > np.floor(codes))).any():
        raise InvalidRequest(
            f"{what} lists {len(symbols)}, so its column must hold 0 to {len(symbols) - 1}, or NaN."
        )
    return symbols


def _read_array(packed: Packed, what: str) -> NDArray[np.float64]:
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
    except ValueError, TypeError:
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
