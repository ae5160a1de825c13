"""Turning readings, as sensors send them, into a T x D array with NaN for what is missing.

Whole lists are checked and converted by loops that run in C. Only odd or faulty readings are
visited one by one.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from operator import iadd, itemgetter
from typing import Any, NoReturn

import msgspec
import numpy as np

from trellisd.checks import is_list, is_number
from trellisd.compiled import Floats, Matrix, OutMatrix, kernel
from trellisd.errors import InvalidRequest, shown
from trellisd.trellis.scores import as_steps

Features = tuple[str, ...] | None

_SYMBOLS = {str, int, float, type(None)}
_ROWS = {list, tuple}


class _Plain(msgspec.Struct, array_like=True):
    """Checks types four times faster than Python can. msgspec caches its plan only for a Struct."""

    cells: list[float | None]


def read_vectors(
    observations: Any, width: int | None = None, features: Features = None, first_step: int = 0
) -> Matrix:
    """Read numbers, vectors or objects. Without `width` or `features`, the data sets the width."""
    readings = _read_numbers(observations, width, features, first_step)
    if (step := _first_infinite(readings)) >= 0:
        _refuse(first_step + step, "is infinite; send null for a missing value")
    return readings


def read_counts(
    observations: Any, width: int | None = None, features: Features = None, first_step: int = 0
) -> Matrix:
    """`read_vectors` for whole numbers that are not negative."""
    readings = _read_numbers(observations, width, features, first_step)
    step, count = _first_bad_count(readings)
    if step >= 0:
        _refuse(first_step + step, f"holds {count}, but a count is a whole number, 0 or more")
    return readings


def read_symbols(
    observations: Any, index: Mapping[str, int], first_step: int = 0, features: Features = None
) -> Matrix:
    """Read symbols as their positions in `index`. A whole number stands for its text."""
    steps = _steps(observations, features)
    if isinstance(steps, np.ndarray):
        if steps.dtype.kind in "fiu" and steps.size == len(steps) > 1:
            numbers = np.ascontiguousarray(steps, np.float64).reshape(-1, 1)
            if (positions := _look_up_range(numbers, index)) is not None:
                return positions
        steps = (steps.ravel() if steps.size == len(steps) else steps).tolist()
    if steps and type(steps[0]) is str:
        with suppress(KeyError, TypeError):
            return np.fromiter(map(index.__getitem__, steps), np.float64, len(steps))[:, None]
    if not set(map(type, steps)) <= _SYMBOLS:
        cells = _cells(steps, 1, features, first_step)
        steps = [_symbol(cell, first_step + step) for step, cell in enumerate(cells)]
    codes = _Codes(index)
    try:
        return np.fromiter(map(codes.__getitem__, steps), np.float64, len(steps))[:, None]
    except KeyError as error:
        (unknown,) = error.args
        fault = f"is {shown(unknown)}, which is not among the symbols {shown(list(index))}"
        _refuse(first_step + steps.index(unknown), fault)


def _refuse(step: int, fault: str) -> NoReturn:
    raise InvalidRequest(f"The reading at step {step} {fault}.", step)


def _steps(observations: Any, features: Features) -> Any:
    """The readings as a list, a tuple or an array."""
    if features and hasattr(observations, "columns"):  # a data frame
        if absent := [name for name in features if name not in observations.columns]:
            raise InvalidRequest(f"The observations have no column named {shown(absent[0])}.")
        observations = observations[list(features)]
    return as_steps(observations)


def _read_numbers(
    observations: Any, width: int | None, features: Features, first_step: int
) -> Matrix:
    steps = _steps(observations, features)
    width = width or (len(features) if features else _first_width(steps))
    if isinstance(steps, np.ndarray):
        if steps.dtype.kind in "fiu" and steps.ndim <= 2 and steps.size == len(steps) * width:
            return np.ascontiguousarray(steps, np.float64).reshape(-1, width)
        steps = steps.tolist()
    cells = steps
    if width > 1 or (len(steps) and type(steps[0]) not in _SYMBOLS):
        cells = _cells(steps, width, features, first_step)
    try:
        cells = msgspec.convert((cells,), _Plain).cells
    except msgspec.ValidationError:
        cells = _cells(steps, width, features, first_step) if cells is steps else cells
        cells = [_number(cell, first_step + at // width) for at, cell in enumerate(cells)]
    return np.fromiter(cells, np.float64, len(cells)).reshape(-1, width)


def _first_width(steps: Any) -> int:
    for reading in steps:
        if is_list(reading):
            return len(reading) or 1
        if reading is not None and reading == reading:
            break
    return 1


def _cells(steps: Sequence[Any], width: int, features: Features, first_step: int) -> list[Any]:
    """The values of all readings, `width` to a step, in one flat list."""
    kinds = set(map(type, steps))
    if kinds <= _ROWS and set(map(len, steps)) == {width}:
        return reduce(iadd, steps, [])
    if features and kinds == {dict}:
        with suppress(KeyError):
            picked = map(itemgetter(*features), steps)
            return reduce(iadd, picked, []) if width > 1 else list(picked)
    cells: list[Any] = []
    blank = [None] * width
    for step, reading in enumerate(steps, first_step):
        if type(reading) is list and len(reading) == width:
            cells += reading
        elif reading is None:
            cells += blank
        else:
            cells.extend(_row(reading, width, features, step))
    return cells


def _row(reading: Any, width: int, features: Features, step: int) -> Sequence[Any]:
    if isinstance(reading, dict | Mapping):
        return _pick(reading, features, step)
    if isinstance(reading, float | np.floating) and math.isnan(reading):
        return [None] * width
    row = reading if is_list(reading) else [reading]
    if len(row) != width:
        fault = f"has {len(row)} value{'s' * (len(row) != 1)}, but the model takes {width}"
        _refuse(step, f"{fault}; send null for a missing one")
    return row


def _pick(reading: Mapping[Any, Any], features: Features, step: int) -> list[Any]:
    """An absent key is a missing feature, unless it looks like a mistake in naming."""
    if not features:
        _refuse(step, 'is an object, but no features are named; give the emission "features"')
    row = list(map(reading.get, features))
    if None in row and (others := reading.keys() - features):
        if len(others) == len(reading):
            fault = f"has none of the features {shown(list(features))}"
            _refuse(step, f"{fault}; send null for a missing reading")
        spelt = {str(key).strip().casefold(): key for key in others}
        for name in features:
            if name not in reading and name.casefold() in spelt:
                key = spelt[name.casefold()]
                _refuse(step, f"has the key {shown(key)}, but the feature is spelt {shown(name)}")
    return row


def _number(cell: Any, step: int) -> float | None:
    if cell is None or type(cell) is float:
        return cell
    if not is_number(cell):
        _refuse(step, f"holds {shown(cell)}, which is not a number; send null for a missing value")
    try:
        return float(cell)
    except OverflowError:
        _refuse(step, "holds a number too large for float64")


def _symbol(cell: Any, step: int) -> Any:
    symbol = cell.item() if isinstance(cell, np.generic) else cell
    if type(symbol) not in _SYMBOLS and not isinstance(symbol, str):
        _refuse(step, f"holds {shown(cell)}, but a symbol is a string or a whole number")
    return symbol


class _Codes(dict[Any, float]):
    """Each symbol's position, worked out when it is first met. A missing one gets NaN."""

    def __init__(self, index: Mapping[str, int]) -> None:
        self._index = index
        self[None] = math.nan

    def __missing__(self, symbol: str | float) -> float:
        if symbol != symbol:
            return math.nan
        whole = not isinstance(symbol, str) and abs(symbol) < 1e300 and symbol % 1 == 0
        text = str(int(symbol)) if whole else symbol
        if not isinstance(text, str) or text not in self._index:
            raise KeyError(symbol)
        return self.setdefault(symbol, self._index[text])


def _look_up_range(numbers: Matrix, index: Mapping[str, int]) -> Matrix | None:
    """Read whole numbers by table. None if they lie far apart, or if one is not a symbol."""
    least, greatest = np.fmin.reduce(numbers, None), np.fmax.reduce(numbers, None)
    if not -(2**53) < least <= greatest < min(least + len(numbers), 2**53):
        return None
    symbols = map(str, range(int(least), int(greatest) + 1))
    table = np.array([index.get(symbol, -1) for symbol in symbols], np.float64)
    positions = np.empty_like(numbers)
    return positions if _look_up(table, int(least), numbers, positions) else None


@kernel
def _look_up(table: Floats, least: int, numbers: Matrix, positions: OutMatrix) -> bool:
    for step in range(len(numbers)):
        number = numbers[step, 0]
        positions[step, 0] = number if math.isnan(number) else table[int(number) - least]
        if number > np.floor(number) or positions[step, 0] < 0:
            return False
    return True


@kernel
def _first_infinite(readings: Matrix) -> int:
    for step in range(len(readings)):
        for feature in range(readings.shape[1]):
            if math.isinf(readings[step, feature]):
                return step
    return -1


@kernel
def _first_bad_count(readings: Matrix) -> tuple[int, float]:
    for step in range(len(readings)):
        for count in readings[step]:
            if count < 0 or count == math.inf or count > np.floor(count):
                return step, count
    return -1, 0.0
