"""From the rows that users send to a batch of numbers. A bad row costs only itself."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import count, repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np

from trellisd.compiled import Floats, Matrix, Sizes
from trellisd.data import Series, Times, read_series
from trellisd.data.cells import id_of, is_missing
from trellisd.data.reading import encode_columns
from trellisd.data.spelling import find_slip
from trellisd.data.times import read_wall_times
from trellisd.data.zones import both_readings
from trellisd.errors import InvalidRequest, shown
from trellisd.fleets.definition import Definition
from trellisd.fleets.records import STAMP_COLUMNS, TIME, VALUES, are_text, write_stamps
from trellisd.wire.fleets import Refusal, Row

LONGEST_ID = 256  # characters
_write_lines = msgspec.json.Encoder().encode_lines
_AT_STEP = re.compile(r" at step \d+")


class Batch(msgspec.Struct):
    """The good rows of a call, in the order in which they came."""

    devices: list[str]  # each once, also if all its rows were refused
    owners: np.ndarray  # by row: the place of its device
    rows: np.ndarray  # as in `records`
    second_pass: dict[int, float]  # for rows in an hour that clocks repeat: the later meaning
    featureless: list[int]  # rows that have other fields, but none of the model's


class Reading(NamedTuple):
    batch: Batch
    numbers: Sizes  # of the batch's rows, in the call
    refused: list[Refusal]


class _Part(NamedTuple):
    rows: Matrix
    second_pass: dict[int, float]
    featureless: list[int]


def read_rows(definition: Definition, rows: Sequence[Any]) -> Reading:
    faults: dict[int, str] = {}
    numbers = np.arange(len(rows))
    if (ids := _plain_ids(rows, definition.by)) is None:
        ids = [_read_id(row, definition.by, at, faults) for at, row in enumerate(rows)]
        numbers = np.flatnonzero([at not in faults for at in range(len(rows))])
        rows, ids = [dict(rows[at]) for at in numbers.tolist()], list(filter(None, ids))
    owners = np.arange(len(ids))
    if len(set(ids)) < len(ids):
        places = dict(zip(dict.fromkeys(ids), count(), strict=False))
        owners, ids = np.fromiter(map(places.__getitem__, ids), np.int64, len(ids)), list(places)

    bad: dict[int, str] = {}
    parts = _sift(lambda some: _read_part(definition, some), rows, 0, bad) if rows else []
    if bad:
        faults |= {numbers.item(at): detail for at, detail in bad.items()}
        numbers, owners = np.delete(numbers, list(bad)), np.delete(owners, list(bad))
    whole = parts[0] if len(parts) == 1 else _joined(parts, VALUES + definition.columns.width)
    refused = [Refusal(row=row, detail=detail) for row, detail in faults.items()]
    return Reading(Batch(ids, owners, *whole), numbers, refused)


def _sift(
    read: Callable[[Sequence[Row]], _Part], rows: Sequence[Row], first: int, bad: dict[int, str]
) -> list[_Part]:
    """Read rows all at once, and halve any stretch that fails until its bad rows stand alone."""
    try:
        return [read(rows)]
    except InvalidRequest as error:
        if len(rows) == 1:
            bad[first] = _AT_STEP.sub("", error.detail, count=1)
            return []
    half = len(rows) // 2
    return _sift(read, rows[:half], first, bad) + _sift(read, rows[half:], first + half, bad)


def _joined(parts: list[_Part], least_width: int) -> _Part:
    width = max((part.rows.shape[1] for part in parts), default=least_width + 1)
    rows = np.zeros((sum(len(part.rows) for part in parts), width))
    whole, first = _Part(rows, {}, []), 0
    for part in parts:
        rows[first : first + len(part.rows), : part.rows.shape[1]] = part.rows
        whole.second_pass.update((first + at, time) for at, time in part.second_pass.items())
        whole.featureless.extend(first + at for at in part.featureless)
        first += len(part.rows)
    return whole


def _column(rows: Sequence[Row], name: str) -> list[Any]:
    return list(map(dict.get, rows, repeat(name)))


def _plain_ids(rows: Sequence[Any], by: str) -> list[str] | None:
    """The usual case, at full speed. Whatever is odd or faulty gives None."""
    with suppress(TypeError, ValueError):
        ids = _column(rows, by)
        if (kinds := set(map(type, ids))) == {int}:
            ids = list(map(str, ids))
        "".join(ids).encode()
        if kinds <= {str, int} and all(ids) and max(map(len, ids), default=0) <= LONGEST_ID:
            return ids
    return None


def _read_id(row: Any, by: str, at: int, faults: dict[int, str]) -> str:
    """The row's device, or else "" and an entry in `faults`."""
    if isinstance(row, InvalidRequest):  # a line of a file that could not be read
        faults[at] = row.detail
    elif not isinstance(row, Mapping):
        faults[at] = f"The row is {shown(row)}. Use an object with named fields."
    elif is_missing(given := row.get(by)) or (isinstance(given, str) and not given):
        faults[at] = f"The row has no {shown(by)}, the field that names its device."
    elif (device := id_of(given)) is None or device.encode(errors="replace").decode() != device:
        faults[at] = f"{by} is {shown(given)}. A device's id is text or a whole number."
    elif len(device) > LONGEST_ID:
        faults[at] = f"The device's id has {len(device):,} characters. Use at most {LONGEST_ID}."
    else:
        return device
    return ""


def _read_part(definition: Definition, rows: Sequence[Row]) -> _Part:
    times, stamps, second_pass = _read_times(definition, rows)
    model, width = definition.model, definition.columns.width
    read = _read_named if definition.columns.names else _read_unnamed
    values, featureless = read(definition, rows)
    model.read(Series(values, definition.columns), last=np.zeros(len(model.covariates)))  # checks
    table = np.zeros((len(rows), VALUES + width + stamps.shape[1]))
    table[:, TIME], table[:, VALUES : VALUES + width] = times, values
    table[:, VALUES + width :] = stamps
    return _Part(table, second_pass, featureless)


def _read_times(
    definition: Definition, rows: Sequence[Row]
) -> tuple[Floats, Matrix, dict[int, float]]:
    if definition.time is None:
        return np.zeros(len(rows)), np.zeros((len(rows), 1)), {}
    cells, clock = _column(rows, definition.time), definition.clock
    if cells[0] is None:
        raise InvalidRequest(
            f"The row has no {shown(definition.time)}, the field with its time. Add it, or use a "
            "fleet whose time is null, which stamps each row as it arrives."
        )
    times, local, _ = read_wall_times(cells, clock)
    try:
        stamps = write_stamps(_write_lines(Times(times, cells).to_json()))
    except UnicodeEncodeError:
        raise InvalidRequest("The time is not valid text. Use a number, or ISO 8601.") from None
    if stamps.shape[1] > STAMP_COLUMNS:
        raise InvalidRequest(f"The time has over {8 * STAMP_COLUMNS - 2} characters. Shorten it.")
    if definition.model.per_second is False and are_text(stamps).any():
        definition.model.check_times(Times(times, cells, converted=True))
    if clock.timezone is None or not np.any(local):
        return times, stamps, {}
    first, second = (np.where(local, each, times) for each in both_readings(times, clock.timezone))
    if (first > second).any():
        raise InvalidRequest(
            f"The time does not exist in {clock.timezone}, whose clocks skip that hour. Check "
            "the timezone."
        )
    return first, stamps, {at: second.item(at) for at in np.flatnonzero(first < second).tolist()}


def _read_named(definition: Definition, rows: Sequence[Row]) -> tuple[Matrix, list[int]]:
    columns, roles = definition.columns, (definition.by, definition.time)
    names = columns.names or ()
    values = encode_columns([_column(rows, name) for name in names], columns, 0)
    values = values.reshape(-1, columns.width)
    with_gaps = np.flatnonzero(np.isnan(values).any(axis=1)).tolist()
    return values, [at for at in with_gaps if _is_featureless(tuple(rows[at]), names, roles)]


@lru_cache(64)
def _is_featureless(
    fields: tuple[Any, ...], names: tuple[str, ...], roles: tuple[Any, ...]
) -> bool:
    """An absent field is a missing feature, unless it looks like a mistake in naming."""
    absent = [name for name in names if name not in fields]
    others = [field for field in fields if field not in names and field not in roles]
    if slip := find_slip(absent, others):
        raise InvalidRequest(
            f"The row has the field {shown(slip[1])}, but the feature is spelt {shown(slip[0])}."
        )
    return bool(others) and len(absent) == len(names)


def _read_unnamed(definition: Definition, rows: Sequence[Row]) -> tuple[Matrix, list[int]]:
    """The reading is `value`, or else the one field that has no other role."""
    cells, roles = _column(rows, "value"), (definition.by, definition.time)
    for at, row in enumerate(rows):
        if "value" not in row:
            if len(others := [field for field in row if field not in roles]) > 1:
                raise InvalidRequest(
                    f"The model names no features, so any of {shown(others)} could be the reading. "
                    'Call it "value", or give the model "features".'
                )
            cells[at] = row[others[0]] if others else None
    return read_series(cells, definition.columns).values, []
