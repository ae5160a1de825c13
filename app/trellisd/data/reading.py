"""Reading lists, arrays, objects and frames into a `Series`: by name, wherever both have names."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import chain
from operator import iadd, itemgetter
from typing import Any

import numpy as np

from trellisd.checks import is_list
from trellisd.data.cells import (
    SCALARS,
    Floats,
    id_of,
    is_missing,
    plain_numbers,
    plain_symbols,
    read_numbers,
    read_symbols,
    refuse,
    sorted_ids,
    symbols_in,
)
from trellisd.data.series import Columns, Names, Series
from trellisd.data.spelling import find_slip
from trellisd.data.times import Times
from trellisd.errors import InvalidRequest, shown
lazy from trellisd.data.frames import Frame  # Narwhals is slow to import

_ROWS = {list, tuple}


def is_table(data: Any) -> bool:
    """Whether `data` is a frame or a `Series`, whose columns may have names."""
    return hasattr(type(data), "columns")


def as_steps(data: Any) -> Any:
    """A list or plain array with one item a step."""
    if type(data) in _ROWS or (type(data) is np.ndarray and data.ndim):
        return data
    if isinstance(data, np.ndarray) and np.ma.isMaskedArray(data):
        data = data.tolist()
    elif hasattr(data, "isna") and getattr(data, "ndim", 0) == 1:  # pandas has nulls of its own
        data = np.where(data.isna(), None, data) if data.isna().any() else np.asarray(data)
    elif hasattr(data, "__array__"):
        data = np.asarray(data)
    if not is_list(data):
        raise InvalidRequest(f"The steps are {shown(data)}. Use a list with one item a step.")
    return data


def read_series(data: Any, columns: Columns, first_step: int = 0) -> Series:
    """One sequence, in the order and the codes of `columns`. Errors count from `first_step`."""
    if type(data) is Series and data.columns == columns:
        return data
    if (values := _read_plain(data, columns)) is None:
        values = encode_columns(split_columns(data, columns, first_step), columns, first_step)
    times = data.times if type(data) is Series else None
    return Series(values.reshape(-1, columns.width), columns, times=times)


def read_sequences(sequences: Sequence[Any], columns: Columns) -> Series:
    """Many sequences, end to end. A column with no symbols listed gets those that occur in it."""
    if () in columns.symbols:
        parts = []
        for at, sequence in enumerate(sequences):
            with naming_sequence(at):
                parts.append(split_columns(sequence, columns, 0))
        columns = _with_symbols(columns, parts)
    values = [np.empty((0, columns.width))] * len(sequences)
    for at, sequence in enumerate(sequences):
        with naming_sequence(at):
            values[at] = read_series(sequence, columns).values if len(sequence) else values[at]
    stacked = values[0] if len(values) == 1 else np.concatenate(values)
    times = [each.times for each in sequences if type(each) is Series and each.times is not None]
    timed = 0 < len(times) == len(sequences)
    return Series(stacked, columns, list(map(len, values)), Times.joined(times) if timed else None)


def read_whole(table: Any) -> Series:
    """Every column of a frame, for when it is not known which are wanted. Non-numbers are text."""
    found, (_, cells) = infer_columns([table]), _open_table(table)
    split = [
        cells(at) if kind is None else [c if c is None else id_of(c) or str(c) for c in cells(at)]
        for at, kind in enumerate(found.symbols)
    ]
    columns = _with_symbols(found, [split])
    return Series(encode_columns(split, columns, 0).reshape(-1, columns.width), columns)


def _with_symbols(columns: Columns, splits: list[list[Any]]) -> Columns:
    symbols = tuple(
        sorted_ids(chain(*(symbols_in(split[at]) for split in splits))) if given == () else given
        for at, given in enumerate(columns.symbols)
    )
    return Columns(symbols, columns.names, columns.lenient)


@contextmanager
def naming_sequence(number: int) -> Iterator[None]:
    try:
        yield
    except InvalidRequest as error:
        raise InvalidRequest(f"In sequences[{number}]: {error.detail}", error.step) from None


def infer_columns(sequences: Sequence[Any]) -> Columns:
    """The columns of the first table, or else as many as the first reading has values.

    A table's columns that do not hold numbers get no symbols, for `read_sequences` to find.
    """
    for data in sequences:
        if is_table(data):
            labels, cells = _open_table(data)
            named = all(isinstance(label, str) for label in labels)
            symbols = tuple(None if _holds_numbers(cells(at)) else () for at in range(len(labels)))
            return Columns(symbols, tuple(labels) if named else None)
    for data in filter(len, sequences):
        for reading in () if is_table(data) else as_steps(data):
            if not is_missing(reading):
                return Columns.of_numbers((is_list(reading) and len(reading)) or 1)
    return Columns.of_numbers(1)


def _holds_numbers(cells: Any) -> bool:
    return isinstance(cells, np.ndarray) or plain_numbers(cells) is not None


def _read_plain(data: Any, columns: Columns) -> Floats | None:
    """The usual forms, at full speed. Whatever is odd or faulty gives None."""
    width = columns.width
    if type(data) is np.ndarray and columns.numeric:
        fits = 0 < data.ndim <= 2 and data.size == len(data) * width and data.dtype.kind in "fiu"
        return np.ascontiguousarray(data, np.float64) if fits else None
    if type(data) is not list or not data:
        return None
    if width == 1 and type(data[0]) in SCALARS:
        (codes,) = columns.codes
        if codes is None and len(data) == 1 and type(data[0]) is float:  # a stream's usual message
            return np.array(data)
        return plain_numbers(data) if codes is None else plain_symbols(data, codes)
    cells = _flatten_regular(data, columns) if columns.numeric else None
    return None if cells is None else plain_numbers(cells)


def encode_columns(split: list[Any], columns: Columns, first_step: int) -> Floats:
    """The numbers and codes of what `split_columns` gives."""
    values = [
        read_numbers(cells, first_step, columns.name(at), at in columns.lenient)
        if codes is None
        else read_symbols(cells, codes, first_step, columns.name(at), at in columns.lenient)
        for at, (cells, codes) in enumerate(zip(split, columns.codes, strict=True))
    ]
    stacked = values[0] if len(values) == 1 else np.column_stack(values)
    return np.ascontiguousarray(stacked, np.float64)


def split_columns(data: Any, columns: Columns, first_step: int) -> list[Any]:
    """The values of each column, as an array of numbers or as a list of anything."""
    width = columns.width
    if is_table(data):
        labels, cells = _open_table(data)
        return list(map(cells, _choose(labels, columns, first_step)))
    steps = as_steps(data)
    if isinstance(steps, np.ndarray):
        if steps.dtype.kind in "fiu" and steps.ndim <= 2 and steps.size == len(steps) * width:
            return list(steps.reshape(-1, width).T)
        if _has_names(steps.dtype.names, columns):  # a structured array
            steps = steps[list(columns.names or ())]
        steps = steps.tolist()
    if width == 1 and set(map(type, steps)) <= SCALARS:
        return [steps]
    if (flat := _flatten_regular(steps, columns)) is None:
        flat = []
        for step, reading in enumerate(steps, first_step):
            whole = type(reading) is list and len(reading) == width
            flat.extend(reading if whole else _row(reading, columns, step))
    return [flat[at::width] for at in range(width)]


def _open_table(table: Any) -> tuple[Sequence[Any], Any]:
    """Its columns' labels, and a function from a column's number to its values."""
    if isinstance(table, Series):
        return table.columns.names or range(table.columns.width), table.cells
    frame = Frame(table)
    return frame.labels, frame.cells


def _choose(labels: Sequence[Any], columns: Columns, first_step: int) -> Sequence[int]:
    if not columns.names:
        _check_width(len(labels), columns.width, first_step)
        return range(columns.width)
    places = {str(label): at for at, label in enumerate(labels)}
    if absent := [name for name in columns.names if name not in places]:
        raise InvalidRequest(
            f"The steps have no column named {shown(absent[0])}. They have {shown(list(labels))}."
        )
    return [places[name] for name in columns.names]


def _flatten_regular(steps: Sequence[Any], columns: Columns) -> list[Any] | None:
    """The values of all readings in one list, if they are all whole vectors or whole objects."""
    kinds = set(map(type, steps))
    if kinds <= _ROWS and set(map(len, steps)) == {columns.width}:
        return reduce(iadd, steps, [])
    if columns.names and kinds == {dict}:
        with suppress(KeyError):
            picked = map(itemgetter(*columns.names), steps)
            return reduce(iadd, picked, []) if columns.width > 1 else list(picked)
    return None


def _row(reading: Any, columns: Columns, step: int) -> Sequence[Any]:
    if isinstance(reading, Mapping):
        return _pick(reading, columns.names, step)
    if is_missing(reading):
        return [None] * columns.width
    if hasattr(reading, "to_dict"):  # a row of a pandas frame
        return _pick(reading.to_dict(), columns.names, step)
    if _has_names(getattr(reading, "_fields", None), columns):  # a named tuple
        return _pick(reading._asdict(), columns.names, step)
    row = reading if is_list(reading) else [reading]
    _check_width(len(row), columns.width, step)
    return row


def _has_names(fields: Names | None, columns: Columns) -> bool:
    return bool(fields and columns.names and set(columns.names) <= set(fields))


def _check_width(found: int, width: int, step: int) -> None:
    if found != width:
        fault = f"has {found} value{'s' * (found != 1)}, but the model takes {width}"
        refuse(step, f"{fault}; send null for a missing one")


def _pick(reading: Mapping[Any, Any], names: Names | None, step: int) -> list[Any]:
    """An absent key is a missing feature, unless it looks like a mistake in naming."""
    if not names:
        refuse(step, 'is an object, but no features are named; give the emission "features"')
    absent = [name for name in names if name not in reading]
    if absent and (unknown := reading.keys() - names):
        if slip := find_slip(absent, unknown):
            refuse(step, f"has the key {shown(slip[1])}, but the feature is spelt {shown(slip[0])}")
        if len(unknown) == len(reading):
            fault = f"has none of the features {shown(list(names))}"
            refuse(step, f"{fault}; send null for a missing reading")
    return list(map(reading.get, names))
