"""Sorting a table's rows into sequences, each in order of time."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trellisd.data import UTC, Clock, Times
from trellisd.data.zones import both_readings
from trellisd.errors import InvalidRequest, TrellisError, shown
from trellisd.tables.dates import DATE_ORDERS, TimeColumn, localize_rows, read_time_column
from trellisd.tables.table import Table, Tell

Rows = NDArray[np.int64]
_BATCH_ROWS = 2**17
_NUMBERED = re.compile(r"^(?:Sequence |In \w+\[)(\d+)\]?: ")


@dataclass(frozen=True)
class Roles:
    """The columns that tell sequences apart and that hold times, and how to read those."""

    by: Sequence[str] = ()
    time: Sequence[str] = ()
    clock: Clock = UTC
    date_order: str | None = None
    one_sequence: bool = False
    streamed: bool = False  # the rows are taken as they come, and never sorted

    @classmethod
    def read(
        cls,
        by: Any = None,
        time: Any = None,
        timezone: str | None = None,
        time_unit: str | None = None,
        date_order: str | None = None,
        one_sequence: bool = False,
        streamed: bool = False,
    ) -> Roles:
        by, time = read_names(by, "by"), read_names(time, "time")
        if len(time) > 2:
            raise InvalidRequest("time names one column, or one of dates and one of times of day.")
        if not time and (timezone or time_unit or date_order):
            raise InvalidRequest(
                "A timezone, time unit or date order needs a column named as time."
            )
        if date_order not in (None, *DATE_ORDERS):
            raise InvalidRequest(f"date_order is {shown(date_order)}. Use dmy, mdy or ymd.")
        return cls(by, time, Clock(timezone, time_unit), date_order, one_sequence, streamed)


def read_names(given: Any, what: str) -> list[str]:
    """One column's name, or several."""
    names = [] if given is None else [given] if isinstance(given, str | int) else given
    if not hasattr(names, "__iter__") or not all(isinstance(n, str | int) for n in names):
        raise InvalidRequest(f"{what} is {shown(given)}. Use a column's name, or a list of names.")
    return list(map(str, names))


@dataclass(frozen=True)
class Sequences:
    """Steps are the table's rows, sequence after sequence. Sequences are sorted by their ids."""

    table: Table
    by: list[int]
    time: list[int]
    bounds: Rows  # the first step of each sequence, and then the number of steps
    order: Rows | None = None  # the row of each step, unless the table is in that order
    times: Times | None = None  # of the steps
    timezone: str | None = None

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def rows(self, steps: Any) -> Any:
        """For a slice or an array of steps."""
        return steps if self.order is None else self.order[steps]

    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.bounds.tolist())]

    def split(self, cells: Any) -> list[Any]:
        """An array with an item for each row, as one for each sequence."""
        steps = cells[self.rows(slice(None))]
        return [steps[span] for span in self.spans()]

    def batches(self) -> Iterator[range]:
        """The numbers of the sequences, in groups small enough to copy."""
        firsts = np.flatnonzero(np.diff(self.bounds[:-1] // _BATCH_ROWS, prepend=-1))
        return (range(*ends) for ends in pairwise([*firsts.tolist(), len(self)]))

    def inside(self) -> NDArray[np.bool_]:
        """For each step but the first, whether it is in the sequence of the step before."""
        inside = np.ones(self.bounds[-1] - 1, bool)
        inside[self.bounds[1:-1] - 1] = False
        return inside

    def name(self, number: int) -> str:
        row = self.table[self.rows(self.bounds[number : number + 1])]
        return ", ".join(row.text(column)[0] for column in self.by)

    def located(self, error: TrellisError, first: int = 0) -> TrellisError:
        """A refusal with its place in the table, given the number of its sequence 0."""
        number = first + numbered_in(error)
        detail = _NUMBERED.sub("", error.detail)
        of = f" of {shown(self.name(number))}" if self.by else ""
        if error.step is not None and error.step < np.diff(self.bounds)[number]:
            row = int(self.rows(self.bounds[number] + error.step))
            detail += f" Step {error.step}{of} is {self.table.where(row)} of the {self.table.noun}."
        return type(error)(detail, error.step)

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        try:
            yield
        except TrellisError as error:
            raise self.located(error) from None


def numbered_in(error: TrellisError) -> int:
    """The sequence that a refusal of one among several names, or else 0."""
    named = _NUMBERED.match(error.detail)
    return int(named[1]) if named else 0


def find_sequences(table: Table, roles: Roles, tell: Tell) -> Sequences:
    by, time = table.find(roles.by), table.find(roles.time)
    table.check_keys([*by, *time])
    order, bounds = (
        group_rows(_sequence_numbers(table, by)) if by else (None, np.array([0, len(table)]))
    )
    found = Sequences(table, by, time, bounds, order, timezone=roles.clock.timezone)
    if not time or roles.streamed:
        return found
    column = read_time_column(table, time, roles.clock, roles.date_order)
    column.times.require_unit()
    return _in_order_of_time(found, column, tell)


def group_rows(numbers: NDArray[Any]) -> tuple[Rows | None, Rows]:
    """The rows sorted by these numbers, or None if they are so already, and each group's bounds."""
    sizes = np.bincount(numbers)
    bounds = np.concatenate([[0], np.cumsum(sizes[sizes > 0])])
    if (numbers[1:] >= numbers[:-1]).all():
        return None, bounds
    small = numbers.astype(np.min_scalar_type(len(sizes)))  # NumPy sorts 16 bits by radix
    return np.argsort(small, kind="stable"), bounds


def _sequence_numbers(table: Table, by: Sequence[int]) -> Any:
    numbers: Any = None
    for column in by:
        ids, codes = table.codes(column, missing=("",))
        if codes.min() < 0:
            fault = " is empty, so the row is in no sequence. Fill it in, or delete the row"
            raise table.bad_cell(int(codes.argmin()), column, fault)
        if numbers is None:
            numbers = codes
        else:
            numbers = np.unique(numbers.astype(np.int64) * len(ids) + codes, return_inverse=True)[1]
    return numbers


def _in_order_of_time(found: Sequences, column: TimeColumn, tell: Tell) -> Sequences:
    table, bounds, order, inside = found.table, found.bounds, found.order, found.inside()
    timezone, values = found.timezone, column.times.values[found.rows(slice(None))]
    zoned = timezone is not None and bool(np.any(column.local))
    falls = (values[1:] < values[:-1]) & inside
    if not zoned and not falls.any():
        return replace(found, order=order, times=_like(column, values))

    order = np.arange(len(table)) if order is None else order
    if falls.sum() > 4 * ((values[1:] > values[:-1]) & inside).sum() and not column.dateless:
        for span in found.spans():  # so that equal times come oldest first too
            order[span], values[span] = order[span][::-1], values[span][::-1]
        tell("The rows come newest first, and are read from the last.")
    if timezone is not None and zoned:
        local = column.local if column.local is True else column.local[order]
        values = _localize(found, order, values, local, timezone)
    if (falls := (values[1:] < values[:-1]) & inside).any():
        row = int(order[1:][falls].min())
        if column.dateless:
            mend = f"Name the column of dates too, as in {table.option('time', ['DATE', 'TIME'])}"
            raise table.bad_cell(row, found.time[0], f" goes back, and has no date. {mend}", True)
        drops = (values[:-1] - values[1:])[falls]
        autumn = (
            not zoned
            and np.any(column.local)
            and len(drops) <= 2 * len(found)
            and drops.max() <= 3600
        )
        tell(
            f"{table.place(row, found.time[0])} goes back in time"
            + f", as do {len(drops) - 1:,} more rows" * (len(drops) > 1)
            + ". The rows are read in order of time."
            + f" If summer time ended there, give {table.option('timezone', 'AREA/CITY')}."
            * bool(autumn)
        )
        for batch in found.batches():
            ends = bounds[batch.start : batch.stop + 1]
            span = slice(ends[0], ends[-1])
            places = np.lexsort((values[span], np.repeat(np.arange(len(batch)), np.diff(ends))))
            order[span], values[span] = order[span][places], values[span][places]
    return replace(found, order=order, times=_like(column, values))


def _localize(found: Sequences, order: Rows, wall: Any, local: Any, timezone: str) -> Any:
    """In UTC. Only the order of its rows tells the two passes of a repeated hour apart."""
    values, second = (np.where(local, each, wall) for each in both_readings(wall, timezone))
    doubtful, local = values != second, np.broadcast_to(local, len(wall))
    for number in np.unique(np.searchsorted(found.bounds, np.flatnonzero(doubtful), "right")):
        span = slice(*found.bounds[number - 1 : number + 1])
        rows, column = order[span], found.time[0]
        values[span] = own = localize_rows(
            found.table, rows, column, wall[span], local[span], timezone
        )
        disorder = np.zeros(len(own) + 1, bool)
        disorder[1:-1] = own[1:] < own[:-1]
        if (lost := doubtful[span] & (disorder[1:] | disorder[:-1])).any():
            raise found.table.bad_cell(
                rows[lost.argmax()],
                column,
                f" is in an hour that the clocks of {timezone} repeat, and the rows are out of "
                "order there. Sort them, or write their offsets",
            )
    return values


def _like(column: TimeColumn, values: NDArray[np.float64]) -> Times:
    return Times(values, values, column.times.converted)
