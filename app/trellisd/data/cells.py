"""Turning the values that users give into numbers and codes.

Whole lists are checked and converted by loops that run in C. Only odd or faulty values are
visited one by one.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import msgspec
import numpy as np
from numpy.typing import NDArray

from trellisd.checks import is_integer, is_number
from trellisd.errors import InvalidRequest, shown

Floats = NDArray[np.float64]

SCALARS = {str, int, float, type(None)}
_FLAGS = {"false": 0, "true": 1, "0": 0, "1": 1}
_INTEGER = re.compile(r"-?[0-9]{1,18}")


class _Plain(msgspec.Struct, array_like=True):
    """Checks types four times faster than Python can. msgspec caches its plan only for a Struct."""

    cells: list[float | None]


def refuse(step: int, fault: str, column: str | None = None) -> NoReturn:
    where = "" if column is None else f" (column {shown(column)})"
    raise InvalidRequest(f"The reading at step {step}{where} {fault}.", step)


def plain_numbers(cells: Sequence[Any]) -> Floats | None:
    """None unless every cell is a Python number or None."""
    try:
        cells = msgspec.convert((cells,), _Plain).cells
    except msgspec.ValidationError, UnicodeEncodeError:  # the second for half a character
        return None
    return np.fromiter(cells, np.float64, len(cells))


def read_numbers(cells: Any, first_step: int, column: str | None, booleans: bool) -> Floats:
    if isinstance(cells, np.ndarray):
        return cells
    if booleans:
        cells = list(map(flag_of, cells))
    if (numbers := plain_numbers(cells)) is None:
        numbers = np.array([_number(c, t, column) for t, c in enumerate(cells, first_step)], float)
    return numbers


def flag_of(cell: Any) -> Any:
    """0 or 1 for false or true, also as text. Anything else stays as it is."""
    if isinstance(cell, bool | np.bool_):
        return int(cell)
    return _FLAGS.get(cell.lower(), cell) if isinstance(cell, str) else cell


def _number(cell: Any, step: int, column: str | None) -> float | None:
    if cell is None:
        return cell
    if not is_number(cell):
        fault = f"holds {shown(cell)}, which is not a number; send null for a missing value"
        refuse(step, fault, column)
    try:
        return float(cell)
    except OverflowError:
        refuse(step, "holds a number too large for float64", column)


def id_of(value: Any) -> str | None:
    """The text of a string or a whole number."""
    if isinstance(value, str) or (is_integer(value) and abs(int(value)) < 1e300):
        return str(value)
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return None


def is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float | np.floating) and math.isnan(cell))


def sorted_ids(ids: Iterable[str]) -> tuple[str, ...]:
    """As numbers if all are whole numbers, so that "2" comes before "10"."""
    texts = sorted(set(ids))
    return tuple(sorted(texts, key=int) if all(map(_INTEGER.fullmatch, texts)) else texts)


def symbols_in(cells: Any) -> set[str]:
    """Whatever can be a symbol. Reading the cells is what refuses the rest."""
    if isinstance(cells, np.ndarray):
        cells = np.unique(cells).tolist()
    elif set(map(type, cells)) <= SCALARS:
        cells = set(cells)
    return {symbol for symbol in map(id_of, cells) if symbol is not None}


def plain_symbols(cells: Sequence[Any], codes: Mapping[str, int]) -> Floats | None:
    """None unless every cell is one of the symbols, as text."""
    with suppress(KeyError, TypeError):
        return np.fromiter(map(codes.__getitem__, cells), np.float64, len(cells))
    return None


def read_symbols(
    cells: Any, codes: Mapping[str, int], first_step: int, column: str | None, lenient: bool
) -> Floats:
    """The code of each symbol. A whole number stands for its text.

    If `lenient`, an unknown one is missing.
    """
    is_array = isinstance(cells, np.ndarray)
    if (found := (_look_up_range if is_array else plain_symbols)(cells, codes)) is not None:
        return found
    if is_array:
        cells = cells.tolist()
    elif not set(map(type, cells)) <= SCALARS:
        for step, cell in enumerate(cells, first_step):
            if not (cell is None or isinstance(cell, str) or is_number(cell)):
                fault = f"holds {shown(cell)}, but a symbol is a string or a whole number"
                refuse(step, fault, column)
    known = {c: math.nan if is_missing(c) else codes.get(id_of(c), -1) for c in set(cells)}  # type: ignore[arg-type]
    found = np.fromiter(map(known.__getitem__, cells), np.float64, len(cells))
    if lenient:
        found[found < 0] = math.nan
    elif -1 in known.values():
        at = int((found < 0).argmax())
        fault = f"is {shown(cells[at])}, which is not among the symbols {shown(list(codes))}"
        refuse(first_step + at, fault, column)
    return found


def _look_up_range(numbers: Any, codes: Mapping[str, int]) -> Floats | None:
    """Read whole numbers by table. None if they lie far apart, or if one is not a symbol."""
    if len(numbers) < 2:
        return None
    numbers = numbers.astype(np.float64, copy=False)
    least, greatest = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    if not -(2**53) < least <= greatest < min(least + len(numbers), 2**53):
        return None
    if (np.floor(numbers) < numbers).any():
        return None
    table = [codes.get(str(number), -1) for number in range(int(least), int(greatest) + 1)]
    found: Floats = numbers - least
    if table != list(range(len(table))):
        found = np.array([*table, np.nan]).take(np.fmin(found, len(table)).astype(np.intp))
    return None if -1 in table and (found < 0).any() else found
