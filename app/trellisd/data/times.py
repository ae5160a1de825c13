"""The times of steps: numbers in any unit, or ISO 8601 text and native types, in seconds."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import compress
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from trellisd.checks import as_floats, is_list, is_number
from trellisd.data.cells import Floats, is_missing
from trellisd.data.zones import find_zone, localize
from trellisd.errors import InvalidRequest, shown
lazy from trellisd.data.frames import open_times  # Narwhals is slow to import

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_UNIX_SECONDS = 6.3e8, 4.2e9  # from 1990 to 2103
_LARGEST = 1e300  # of a time, so that gaps are finite
_COARSE = 2**20  # seconds, past which a float is too coarse for nanoseconds
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = datetime.fromisoformat("1970-01-01T00:00Z")
_ISO_START = re.compile(r"\d{4}-|\d{8}T")  # Python would read some plain numbers as dates
# The usual spellings: the mark before the hour, any seconds, their fraction, and any offset.
ISO_PARTS = re.compile(
    r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d(?:(:\d\d)(?:\.(\d{3}|\d{6}|\d{9}))?)?(Z|[-+]\d\d:\d\d)?)?"
)
_MANY = 100  # times, from which reading them as an array pays
_UTC_SUFFIX = re.compile(r" ?(Z|UTC|GMT)$")


@dataclass(frozen=True)
class Clock:
    """How times are written: the zone of those with no offset, and the unit of numbers."""

    timezone: str | None = None
    time_unit: str | None = None

    def __post_init__(self) -> None:
        if self.timezone is not None:
            find_zone(self.timezone)
        if self.time_unit not in (None, *PER_SECOND):
            raise InvalidRequest(f"time_unit is {shown(self.time_unit)}. Use s, ms, us or ns.")


UTC = Clock()


@dataclass(slots=True, eq=False)
class Times:
    """`values` are in seconds if `converted`, and otherwise in the user's own unit.

    `given` is a list, an array or a frame's column, from which results echo the times.
    """

    values: Floats
    given: Any
    converted: bool = False

    @classmethod
    def joined(cls, parts: Sequence[Times]) -> Times:
        """Several sequences' times end to end, to work with and not to echo."""
        parts = [part for part in parts if len(part)]
        if len({part.converted for part in parts}) > 1 and not all(p.in_seconds for p in parts):
            raise InvalidRequest(
                "Some sequences have dates as times, and others numbers. Use one kind, or give "
                "the numbers' time_unit."
            )
        values = np.concatenate([np.empty(0), *(part.values for part in parts)])
        return cls(values, values, any(part.converted for part in parts))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> Times:
        by_list = isinstance(self.given, list | tuple) and not isinstance(rows, slice)
        given = [self.given[row] for row in rows.tolist()] if by_list else self.given[rows]  # type: ignore[union-attr]
        return Times(self.values[rows], given, self.converted)

    @property
    def in_seconds(self) -> bool:
        return self.converted or self.unix_unit() == "s"

    def unix_unit(self) -> str | None:
        """The unit in which plain numbers would all be Unix times of our own age."""
        if self.converted or not len(self):
            return None
        (first, last), values = _UNIX_SECONDS, self.values
        least, greatest = [values.item()] * 2 if len(values) == 1 else (values.min(), values.max())
        fitting = (u for u, n in PER_SECOND.items() if first * n <= least <= greatest < last * n)
        return next(fitting, None)

    def gaps(self, after: float | None = None) -> Floats:
        """The time from the step before to each step. The first counts from `after`, or is 0."""
        values = self.values
        if len(values) == 1 and after is not None:  # a stream's usual message: the same, sooner
            gap, rounds = values.item() - after, self.converted and abs(values.item()) > _COARSE
            return np.array([round(gap * 1e6, 0) / 1e6 if rounds else gap])
        gaps = np.zeros(len(values))
        np.subtract(values[1:], values[:-1], out=gaps[1:])
        if after is not None:
            gaps[:1] = values[:1] - after
        if self.converted:
            # A float holds a date to a quarter of a microsecond, so rounding gives the true gap.
            np.copyto(gaps, np.rint(gaps * 1e6) / 1e6, where=np.abs(values) > _COARSE)
        return gaps

    def check_unit(self, per_second: bool | None) -> None:
        """Refuse times in another unit than a model's rates. None: the model does not say."""
        if per_second and (unit := self.unix_unit()) not in (None, "s"):
            raise InvalidRequest(
                f"The model's rates are per second, but the times look like Unix time in {unit}. "
                f"Send seconds or ISO 8601 text, or with a table give the time_unit {unit}."
            )
        if per_second is False and self.converted and len(self):
            raise InvalidRequest(
                "The times count in seconds, but the model was fitted on numbers of no known unit. "
                "Send numbers in that unit, or fit again with a time_unit."
            )

    def require_unit(self) -> None:
        """Refuse Unix times that are finer than seconds, where a `time_unit` could be given."""
        if (unit := self.unix_unit()) not in (None, "s"):
            raise InvalidRequest(
                f"Times such as {self.values[0]:.0f} look like Unix time in {unit}. Say so with "
                f"time_unit={unit!r}, or --time-unit {unit} on the command line."
            )

    def tolist(self) -> list[Any]:
        """The times as they were given."""
        given = self.given
        if isinstance(given, np.ndarray):
            return list(given) if given.dtype.kind in "mM" else given.tolist()
        return list(given.to_list() if hasattr(given, "to_list") else given)

    def to_json(self) -> list[Any]:
        times = self.tolist()
        return times if set(map(type, times)) <= {str, int, float} else list(map(json_time, times))


def json_time(time: Any) -> Any:
    """A time that has been read, as JSON holds it: a date as text, and a duration in seconds."""
    if isinstance(time, date):
        return time.isoformat()
    if isinstance(time, timedelta | np.timedelta64):
        return _moment(time)[0]
    if isinstance(time, np.datetime64):
        return str(time.astype(np.result_type(time, "M8[s]")))
    return time.item() if isinstance(time, np.generic) else time


def read_times(
    given: Any,
    steps: int | None = None,
    clock: Clock = UTC,
    *,
    first_step: int = 0,
    after: float | None = None,
) -> Times:
    """The times of one sequence, which has `steps` steps. `after` is the value before them."""
    times = given if type(given) is Times else parse_times(given, clock, first_step, after)
    if steps is not None and len(times) != steps:
        raise InvalidRequest(f"There are {len(times):,} times for {steps:,} steps. Give one each.")
    values = times.values
    if after is not None and len(values) and values[0] < after:
        _refuse_fall(times, 0, first_step)
    if len(values) > 1 and (falls := values[1:] < values[:-1]).any():
        _refuse_fall(times, int(falls.argmax()) + 1, first_step)
    return times


def read_times_of(given: Any, lengths: Sequence[int], clock: Clock = UTC) -> Times:
    """The times of many sequences, end to end."""
    if not is_list(given) or len(given) != len(lengths):
        raise InvalidRequest(f"times must hold a list for each of the {len(lengths):,} sequences.")
    parts = []
    for at, (each, steps) in enumerate(zip(given, lengths, strict=True)):
        try:
            parts.append(read_times(each, steps, clock))
            parts[-1].require_unit()
        except InvalidRequest as error:
            raise InvalidRequest(f"In times[{at}]: {error.detail}", error.step) from None
    return Times.joined(parts)


def parse_times(
    given: Any, clock: Clock = UTC, first_step: int = 0, after: float | None = None
) -> Times:
    """Times in any order. Only an hour that the clock's zone repeats is told by its place."""
    given, cells, zoned = _open(given)
    lone = cells[0] if len(cells) == 1 and clock is UTC else None
    if type(lone) in (int, float) and abs(cells[0]) < _LARGEST:  # a stream's usual message
        return Times(np.array(cells, np.float64), given)
    values, local, converted = read_wall_times(cells, clock, first_step, zoned)
    if clock.timezone is not None and np.any(local):
        values = localize(values, local, clock.timezone, first_step, after)
    return Times(values, given, converted)


def read_wall_times(
    cells: Any, clock: Clock, first_step: int = 0, zoned: bool = False
) -> tuple[Floats, Any, bool]:
    """Their values before any zone is applied, which have no offset, and if they are seconds."""
    local: Any = False
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "mM":
        values, converted = native_seconds(cells), True
        local = cells.dtype.kind == "M" and not zoned
    elif isinstance(cells, np.ndarray) or set(map(type, cells)) <= {int, float}:
        values, converted = _number_seconds(cells, clock), clock.time_unit is not None
    else:
        values, local, converted = _read_cells(cells, clock, first_step)
    if not (usable := np.abs(values) < _LARGEST).all():
        at = int(usable.argmin())
        _refuse_time(None if isinstance(cells, np.ndarray) else cells[at], first_step + at)
    return values, local, converted


def _open(given: Any) -> tuple[Any, Any, bool]:
    """What to echo, a list or a typed array to read, and whether that array's dates are in UTC."""
    if type(given) in (list, tuple, range):
        return (given := list(given)), given, False
    if isinstance(given, np.ndarray) and given.ndim == 1:
        typed = given.dtype.kind in "fiumM" and (
            type(given) is np.ndarray or not np.ma.isMaskedArray(given)  # slow to import
        )
        return (given := given.copy() if typed else given.tolist()), given, False
    native = hasattr(given, "__array__") and not isinstance(given, np.ndarray | np.generic)
    if native and (opened := open_times(given)):
        return opened
    raise InvalidRequest(f"times is {shown(given)}. Use a list with one time for each step.")


def native_seconds(cells: NDArray[Any]) -> Floats:
    """Of an array of dates or durations, with NaN for a missing one."""
    unit, _ = np.datetime_data(cells.dtype)
    if unit not in PER_SECOND:
        cells, unit = cells.astype(f"{cells.dtype.kind}8[us]"), "us"
    seconds = _number_seconds(cells.view(np.int64), Clock(time_unit=unit))
    seconds[np.isnat(cells)] = np.nan
    return seconds


def _number_seconds(cells: Any, clock: Clock) -> Floats:
    numbers = cells.astype(np.float64) if isinstance(cells, np.ndarray) else as_floats(cells)
    numbers /= PER_SECOND[clock.time_unit or "s"]
    return numbers


def _read_cells(cells: list[Any], clock: Clock, first_step: int) -> tuple[Floats, Any, bool]:
    """Their values, which of them have no offset, and whether they are in seconds."""
    with suppress(TypeError, ValueError):
        if len(cells) >= _MANY and (found := _read_alike(cells)):
            return *found, True
    with suppress(TypeError, ValueError, LookupError):  # all text of one kind
        if {cell[4] for cell in cells} == {"-"}:
            moments = list(map(datetime.fromisoformat, cells))
            epoch = _EPOCH if moments[0].tzinfo is None else _UTC_EPOCH
            return np.array([(m - epoch).total_seconds() for m in moments]), epoch is _EPOCH, True
    numbers = [is_number(cell) and not isinstance(cell, np.timedelta64) for cell in cells]
    values, local = np.zeros(len(cells)), np.zeros(len(cells), bool)
    values[np.array(numbers)] = _number_seconds(list(compress(cells, numbers)), clock)
    for at, cell in enumerate(cells):
        try:
            if not numbers[at]:
                values[at], local[at] = _moment(cell)
        except ValueError:
            _refuse_time(cell, first_step + at)
        if numbers[at] != numbers[0] and clock.time_unit is None and not is_missing(cell):
            fault = f"is {shown(cell)}, but the first is {shown(cells[0])}"
            _refuse(first_step + at, f"{fault}. Use numbers or dates, and not both")
    return values, local, clock.time_unit is not None or not all(numbers)


def _read_alike(cells: list[Any]) -> tuple[Floats, bool] | None:
    """Text that differs from the first cell only in the digits of its date and time of day."""
    if not (first := ISO_PARTS.fullmatch(cells[0])):
        return None
    joined = ",".join([*cells, ""]).encode("ascii")
    text = np.frombuffer(joined, np.uint8).reshape(len(cells), len(first[0]) + 1)
    end = len(first[0]) - len(first[4] or "")
    digits = (text[0] - ord("0") < 10) & (np.arange(text.shape[1]) < end)
    lowest, span = np.where(digits, ord("0"), text[0]), (9 * digits).astype(np.uint8)
    if (text - lowest > span).any():  # bytes wrap round
        return None
    moments = text[:, :end].copy().view(f"S{end}").ravel().astype("M8[us]")
    if moments.min() < np.datetime64("0001"):
        return None
    offset = datetime.fromisoformat(first[0]).utcoffset()
    return native_seconds(moments - np.timedelta64(offset or timedelta())), offset is None


def _moment(cell: Any) -> tuple[float, bool]:
    """The seconds of a date or a duration, and whether it is a date with no offset."""
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return native_seconds(np.array([cell])).item(), isinstance(cell, np.datetime64)
    if isinstance(cell, timedelta):
        return cell.total_seconds(), False
    if isinstance(cell, str) and _ISO_START.match(text := cell.strip().upper()):
        cell = datetime.fromisoformat(_UTC_SUFFIX.sub("Z", text))
    elif type(cell) is date:
        cell = datetime(cell.year, cell.month, cell.day)
    if not isinstance(cell, datetime) or cell != cell:  # pandas' NaT is a datetime
        raise ValueError
    local = cell.utcoffset() is None
    return (cell - (_EPOCH if local else _UTC_EPOCH)).total_seconds(), local


def _refuse(step: int, fault: str) -> NoReturn:
    raise InvalidRequest(f"The time at step {step} {fault}.", step)


def _refuse_time(cell: Any, step: int) -> NoReturn:
    found = "missing or not finite" if is_missing(cell) else shown(cell)
    _refuse(step, f"is {found}. Use a number, or ISO 8601 text such as 2026-12-31T08:00:00Z")


def _refuse_fall(times: Times, at: int, first_step: int) -> NoReturn:
    (time,) = times[at : at + 1].to_json()
    mend = "Put the steps in order of time" + ", and give local times an offset" * times.converted
    _refuse(first_step + at, f"is {shown(time)}, which is before the one above it. {mend}")
