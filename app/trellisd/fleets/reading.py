"""From the rows that users send to a batch of numbers. A bad row costs only itself."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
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

    def without_faults(read: Callable[[Any], object], items: Any) -> None:
        nonlocal rows, numbers, owners
        if bad := _find_faults(read, items):
            faults.update(zip(numbers[list(bad)].tolist(), bad.values(), strict=True))
            numbers, owners = np.delete(numbers, list(bad)), np.delete(owners, list(bad))
            rows = [row for at, row in enumerate(rows) if at not in bad]

    try:
        whole = _read_part(definition, rows)
    except InvalidRequest:  # one thing at a time, so that a bad row is quick to read again
        without_faults(partial(_read_times, definition), rows)
        without_faults(partial(_read_values, definition), rows)
        if rows:
            without_faults(partial(_check_values, definition), _read_values(definition, rows)[0])
        whole = _read_part(definition, rows)
    refused = [Refusal(row=row, detail=detail) for row, detail in faults.items()]
    return Reading(Batch(ids, owners, *whole), numbers, refused)


def _find_faults(read: Callable[[Any], object], items: Any) -> dict[int, str]:
    """Read stretches that grow while they are sound, and are cut back to any fault."""
    faults: dict[int, str] = {}
    at, size = 0, len(items)
    while size := min(size, len(items) - at):
        try:
            read(items[at : at + size])
        except InvalidRequest as error:
            if size == 1 or error.step == 0:
                faults[at] = _AT_STEP.sub("", error.detail, count=1)
                at, size = at + 1, 1
            else:
                size = min(error.step or size // 2, size - 1)
        else:
            at, size = at + size, 4 * size
    return faults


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
    width = definition.columns.width
    if not rows:
        return _Part(np.zeros((0, VALUES + width + 1)), {}, [])
    times, stamps, second_pass = _read_times(definition, rows)
    values, featureless = _read_values(definition, rows)
    _check_values(definition, values)
    table = np.zeros((len(rows), VALUES + width + stamps.shape[1]))
    table[:, TIME], table[:, VALUES : VALUES + width] = times, values
    table[:, VALUES + width :] = stamps
    return _Part(table, second_pass, featureless)


def _read_values(definition: Definition, rows: Sequence[Row]) -> tuple[Matrix, list[int]]:
    return (_read_named if definition.columns.names else _read_unnamed)(definition, rows)


def _check_values(definition: Definition, values: Matrix) -> None:
    model = definition.model
    model.read(Series(values, definition.columns), last=np.zeros(len(model.covariates)))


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
