"""Strict readers for the ids and numbers that users give, as JSON values or NumPy arrays."""

import math
import re
import struct
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import reduce
from itertools import chain
from operator import iadd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trellisd.errors import InvalidRequest, shown

LISTS = (list, tuple, np.ndarray)
PLAIN_NUMBERS = {float, int, np.float64, np.float32, np.int64, np.int32}
_SURROGATE = re.compile("[\ud800-\udfff]")
_SHAPES = ["a number", "a list of numbers", "a list of equally long lists of numbers"]


def is_list(value: object) -> bool:
    return isinstance(value, LISTS) and getattr(value, "ndim", 1) > 0


def is_integer(value: object) -> bool:
    return isinstance(value, (int, np.integer)) and not isinstance(value, bool)


def is_number(value: object) -> bool:
    return isinstance(value, float | np.floating) or is_integer(value)


def is_text(value: str) -> bool:
    """Whether UTF-8 can hold it, as JSON and checkpoints need."""
    return value.isascii() or not _SURROGATE.search(value)


def read_id(value: object, what: str, step: int | None = None) -> str:
    """An id is text; an integer stands for its decimal text."""
    if isinstance(value, str) or is_integer(value):
        with suppress(ValueError):  # an integer too long to write
            if is_text(text := str(value)):
                return text
    mend = "Use text that UTF-8 can hold, with no lone surrogate"
    mend = mend if isinstance(value, str) else "Use a string or an integer"
    raise InvalidRequest(f"{what} has the id {shown(value)}. {mend}.", step)


def read_ids(values: Any, what: str, step: int | None = None) -> tuple[str, ...]:
    """A list of distinct ids that is not empty."""
    if not is_list(values) or not len(values):
        raise InvalidRequest(f"{what} must be a list of at least one id.", step)
    ids = tuple(v if type(v) is str and v.isascii() else read_id(v, what, step) for v in values)
    if len(set(ids)) < len(ids):
        repeated = Counter(ids).most_common(1)[0][0]
        raise InvalidRequest(f"{what} has the id {shown(repeated)} twice. Ids must differ.", step)
    return ids


def read_count(value: Any, what: str, least: int = 0) -> int:
    if not is_integer(value) or value < least:
        raise InvalidRequest(f"{what} is {shown(value)}. Use a whole number, {least} or more.")
    return int(value)


def read_amount(value: Any, what: str) -> float:
    """A finite number that is not negative."""
    amount = as_float(value)
    if not 0 <= amount < math.inf:
        raise InvalidRequest(f"{what} is {shown(value)}. Use a finite number, 0 or more.")
    return amount


def times_of_each(times: Any, sequences: int) -> Any:
    """The `times` of a batch, as an item for each sequence."""
    if times is not None and not (is_list(times) and len(times) == sequences):
        raise InvalidRequest(f"times must hold a list for each of the {sequences:,} sequences.")
    return [None] * sequences if times is None else times


def read_fields(document: Any, what: str, needed: Iterable[str], optional: Iterable[str]) -> None:
    """Check that `document` is an object with the needed names and no unknown one."""
    if not isinstance(document, Mapping):
        raise InvalidRequest(f"{what} must be an object, not {shown(document)}.")
    known = [*needed, *optional]
    for name in document:
        if name not in known:
            raise InvalidRequest(f"{what} has no field {shown(name)}. It takes {', '.join(known)}.")
    for name in needed:
        if name not in document:
            raise InvalidRequest(f"{what} needs the field '{name}'.")


def as_float(value: Any, null: float = math.nan) -> float:
    """A number as a float, None as `null`, and anything else as NaN."""
    if value is None:
        return null
    try:
        return float(value) if is_number(value) else math.nan
    except OverflowError:
        return math.nan


def as_floats(
    values: list[Any], null: float = math.nan, kinds: set[type] | None = None
) -> NDArray[np.float64]:
    """`as_float` on a whole list, at full speed when it holds plain numbers.

    `kinds` is the set of their types, if the caller has it.
    """
    if (kinds or set(map(type, values))) <= PLAIN_NUMBERS:
        try:
            return as_array(values, "d")
        except struct.error:  # an integer too large
            pass
    return as_array([v if type(v) is float else as_float(v, null) for v in values], "d")


def as_array(numbers: list[Any], code: str) -> NDArray[Any]:
    """`code` is a type in the module `struct`, which reads a list three times as fast as NumPy."""
    return np.frombuffer(struct.Struct(f"{len(numbers)}{code}").pack(*numbers), code).copy()


def flatten(lists: Iterable[Iterable[Any]]) -> list[Any]:
    """Not for arrays, which would be added."""
    return reduce(iadd, lists, [])


def largest(array: NDArray[np.float64]) -> float:
    """`array.max()`, NaN if any is, without its microsecond of setting up."""
    return array.item(array.argmax())


def read_numbers(value: Any, what: str, ndim: int, null: float = math.nan) -> NDArray[np.float64]:
    """A new array of finite numbers with `ndim` axes.

    If `null` is given, it is an infinity that is allowed too, and that None stands for.
    """
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiu" and value.ndim == ndim:
        array, flat = np.array(value, np.float64, order="C"), None
    else:
        flat, shape = [value], []
        for _ in range(ndim):
            if not all(map(is_list, flat)) or len(set(map(len, flat))) > 1:
                expected = _SHAPES[ndim] if ndim < len(_SHAPES) else f"a regular {ndim}-axis array"
                raise InvalidRequest(f"{what} must be {expected}, not {shown(value)}.")
            shape.append(len(flat[0]) if flat else 0)
            flat = list(chain.from_iterable(flat))
        array = as_floats(flat, null).reshape(shape)
    good = np.isfinite(array)
    if not good.all() and not (good := good | (array == null)).all():
        first = int(good.argmin())
        place = "".join(f"[{i}]" for i in np.unravel_index(first, array.shape))
        culprit = array.item(first) if flat is None else flat[first]
        mend = "a finite number" if math.isnan(null) else "a finite number, or null to rule it out"
        raise InvalidRequest(f"{what}{place} is {shown(culprit)}. Use {mend}.")
    return array
