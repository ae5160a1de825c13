"""From a wall clock's times to UTC, across the hours that summer time skips and repeats."""

from datetime import datetime, timedelta, tzinfo
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from trellisd.data.cells import Floats
from trellisd.errors import InvalidRequest, shown

_DAY = 86_400
_CALENDAR = -62_135_000_000, 253_402_000_000  # the seconds that a datetime can hold


def find_zone(name: Any) -> tzinfo:
    try:
        if name[:1] in ("+", "-"):
            return datetime.strptime(name, "%z").tzinfo  # type: ignore[return-value]
        return ZoneInfo(name)
    except KeyError, ValueError, TypeError, OSError:
        raise InvalidRequest(
            f"timezone is {shown(name)}. Use a name such as Europe/Berlin, or an offset such as "
            "+01:00."
        ) from None


def both_readings(wall: Floats, timezone: str) -> tuple[Floats, Floats]:
    """Each time in UTC, by the offset before a change of the clocks and by that after it.

    The first is the lesser in a repeated hour, and the greater in a skipped one.
    """
    zone = find_zone(timezone)

    def offsets(seconds: Floats, fold: int) -> Floats:
        walls = (datetime(1970, 1, 1) + timedelta(seconds=s) for s in np.clip(seconds, *_CALENDAR))
        found = (w.replace(tzinfo=zone, fold=fold).utcoffset() or timedelta() for w in walls)
        return np.fromiter(map(timedelta.total_seconds, found), np.float64, len(seconds))

    days = np.unique(day := np.floor(wall / _DAY))
    place = np.searchsorted(days, day)
    morning, night = offsets(days * _DAY, 0), offsets((days + 1) * _DAY, 1)
    first = wall - morning[place]
    second = first.copy()
    changing = np.flatnonzero((morning != night)[place])
    minutes, place = np.unique(wall[changing] // 60, return_inverse=True)
    first[changing] = wall[changing] - offsets(minutes * 60, 0)[place]
    second[changing] = wall[changing] - offsets(minutes * 60, 1)[place]
    return first, second


def localize(
    values: Floats, local: Any, timezone: str, first_step: int = 0, after: float | None = None
) -> Floats:
    """One sequence in UTC, given which of its values are `local`.

    A repeated hour is on its second pass from where the clock steps back.
    """
    first, second = (np.where(local, each, values) for each in both_readings(values, timezone))
    if (skipped := first > second).any():
        step = first_step + int(skipped.argmax())
        fault = f"does not exist in {timezone}, whose clocks skip that hour"
        raise InvalidRequest(f"The time at step {step} {fault}. Check the timezone.", step)
    repeated = np.flatnonzero(first < second)
    nights = np.flatnonzero(np.abs(np.diff(first[repeated], prepend=-np.inf)) > _DAY)
    for start, end in pairwise([*nights, len(repeated)]):
        rows = repeated[start:end]
        before = first[rows[0] - 1] if rows[0] else -np.inf if after is None else after
        rises = np.diff(first[rows], prepend=before)
        hourly = len(rows) == 2 and rises[1] == 0  # 02:00, and 02:00 again
        if len(back := np.flatnonzero(rises <= 0 if hourly else rises < 0)):
            first[rows[back[0] :]] = second[rows[back[0] :]]
    return first
