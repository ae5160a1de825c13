"""Noticing a table whose rows are not one series in order, when the user has not said so."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any, NamedTuple, NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trellisd.data import UTC
from trellisd.errors import InvalidRequest, shown
from trellisd.tables.cells import is_time, mostly
from trellisd.tables.dates import DATE_ORDERS, read_time_column
from trellisd.tables.sequences import Roles, Sequences, group_rows
from trellisd.tables.table import Table, Tell

_THINGS = "device|asset|machine|serial|patient|subject|participant|animal|vehicle|series|sequence"
_NUMBERED = "sensor|unit|node|meter|station|engine|user"  # alone, these may name a reading
_THING = re.compile(rf"{_THINGS}|({_THINGS}|{_NUMBERED}) ?(id|name|no|nr|number)")
_ID = re.compile(r"(.* )?(id|uuid|imei)")
_STAMP = re.compile(
    r"(.* )?(timestamp|datetime)( .*)?|t|ts|date|(unix|epoch) ?(time)?|time( \w{1,7})?"
)
_CALENDAR = re.compile(r"(year|month|week|weekday|day|hour|minute|second|step)s?")
_FIRST_ROWS = 100_000


def _words(name: str) -> str:
    """`deviceId` and `Device_ID` are both `device id`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def named_as_id(name: str) -> bool:
    return bool(_THING.fullmatch(_words(name)) or _ID.fullmatch(_words(name)))


def named_as_time(name: str) -> bool:
    return bool(_STAMP.fullmatch(_words(name)))


def holds_dates(table: Table, column: int) -> bool:
    return table.cells.dtypes[column].is_temporal() or mostly(is_time, table.sample(column))


class Mixing(NamedTuple):
    """The columns that split the rows into several series, and that of their times."""

    by: list[int]
    time: int | None


def find_mixing(table: Table, roles: Roles, known: Collection[int]) -> Mixing | None:
    """In a table with no `by`. The `known` columns have another role."""
    time = table.find(roles.time)
    free = _free(table, [*known, *time])
    clocks = [at for at in free if _may_be_time(table, at)]
    if not (splits := _splits(table, [at for at in free if at not in clocks])):
        return None
    for clock in time[:1] or clocks[:3] or _rising(table, free)[:3]:
        if (values := _times_in(table, time or [clock])) is None:
            continue
        if (values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all():
            if time or clocks:
                break
            continue  # a row number
        ranks = np.unique(values, return_inverse=True)[1]
        for split in _alone_and_in_pairs(splits):
            if clock not in split.columns and _untangles(ranks, split):
                return Mixing(split.columns, clock)
    for split in splits:  # devices that take turns, though never at the same time
        turns = np.count_nonzero(split.codes[1:] != split.codes[:-1])
        if _THING.fullmatch(_words(table.names[split.columns[0]])) and turns > split.codes.max():
            return Mixing(split.columns, next(iter(time or clocks), None))
    return None


def find_mixing_within(sequences: Sequences, known: Collection[int]) -> Mixing | None:
    """Where `by` is not enough: times still repeat all along, and never beside a further id."""
    if sequences.times is None or len(values := sequences.times.values) < 2:
        return None
    repeats = (values[1:] == values[:-1]) & sequences.inside()
    if np.count_nonzero(repeats) < max(len(values) / 3, 10):
        return None
    table, ranks = sequences.table, np.cumsum(np.insert(~repeats, 0, False))
    free = _free(table, [*known, *sequences.by, *sequences.time])
    for split in _splits(table, [at for at in free if not _may_be_time(table, at)]):
        codes = split.codes[sequences.rows(slice(None))]
        if not split.numeric and _untangles(ranks, split._replace(codes=codes, named=False)):
            return Mixing([*sequences.by, *split.columns], sequences.time[0])
    return None


def refuse_mixing(table: Table, roles: Roles, mixing: Mixing) -> NoReturn:
    by = [table.names[column] for column in mixing.by]
    time = [] if mixing.time is None else list(roles.time) or [table.names[mixing.time]]
    options = [
        table.option(role, names if names[1:] else names[0])
        for role, names in (("by", by), ("time", time))
        if names
    ]
    mend = f"Give {(', ' if table.in_python else ' ').join(options)}"
    tell = "columns {} tell" if by[1:] else "column {} tells"
    raise InvalidRequest(
        f"The rows hold several series, which the {tell.format(' and '.join(map(shown, by)))} "
        f"apart. {'Stream each alone' if roles.streamed else mend}. If they really are one "
        f"sequence{' each' * bool(roles.by)}, give {table.option('one_sequence')}."
    )


def check_order(sequences: Sequences, known: Collection[int], tell: Tell) -> None:
    """With no times named, steps follow the rows. Speak up if times in the table say otherwise."""
    table, first = sequences.table, None
    for column, name in enumerate(table.names):
        if column in known or not (named_as_time(name) or holds_dates(table, column)):
            continue
        if (values := _times_in(table, [column])) is not None:
            values = values[sequences.rows(slice(None))]
            falls = np.flatnonzero((values[1:] < values[:-1]) & sequences.inside())
            if not len(falls):
                return
            first = first or (int(sequences.rows(falls[0] + 1)), column)
    if first:
        mend = f"Give {table.option('time', table.names[first[1]])} to put the rows in order"
        if sequences.by:
            raise table.bad_cell(*first, f" goes back in time. {mend}")
        tell(
            f"{table.place(*first)} goes back in time, but the rows are read as they stand. {mend}."
        )


def _may_be_time(table: Table, column: int) -> bool:
    name = table.names[column]
    return bool(
        named_as_time(name) or _CALENDAR.fullmatch(_words(name)) or holds_dates(table, column)
    )


def _times_in(table: Table, columns: Sequence[int]) -> NDArray[np.float64] | None:
    for order in None, *DATE_ORDERS:
        with suppress(InvalidRequest):
            return read_time_column(table, columns, UTC, order).times.values
        if table.holds_numbers(columns[0]):
            break
    return None


def _free(table: Table, taken: Collection[int]) -> list[int]:
    return [at for at, name in enumerate(table.names) if name and at not in taken]


def _rising(table: Table, columns: Sequence[int]) -> list[int]:
    """Those that may be clocks under any name, since they rise far more often than they fall."""
    found = []
    for column in filter(table.holds_numbers, columns):
        with np.errstate(invalid="ignore"):
            moves = np.diff(table[:_FIRST_ROWS].numbers([column], any_text=True)[:, 0])
        if (rises := int((moves > 0).sum())) >= 10 * max(int((moves < 0).sum()), 1):
            found.append((-rises, column))
    return [column for _, column in sorted(found)]


class _Split(NamedTuple):
    """Columns that could be ids, and the group of each row."""

    columns: list[int]
    codes: NDArray[Any]
    named: bool  # as an id
    numeric: bool  # and not so named


def _splits(table: Table, columns: Sequence[int]) -> list[_Split]:
    """The likeliest first."""
    found, splits = [], []
    for column in columns:
        numeric = table.holds_numbers(column)
        if numeric and not all(re.fullmatch(r"\s*\d+(\.0)?\s*", c) for c in table.sample(column)):
            continue
        cells: pl.Series = table.cells.to_series(column)
        if not cells.dtype.is_nested() and 2 <= (count := cells.n_unique()) <= len(table) / 2:
            found.append((not named_as_id(table.names[column]), numeric, count, column))
    for unnamed, numeric, _, column in sorted(found)[:8]:
        ids, codes = table.codes(column, missing=("",))
        if len(ids) > 1:
            splits.append(_Split([column], np.maximum(codes, 0), not unnamed, numeric and unnamed))
    return splits


def _alone_and_in_pairs(splits: Sequence[_Split]) -> Iterator[_Split]:
    """A site and a unit may name a series only together."""
    yield from splits
    for one, other in combinations([split for split in splits if not split.numeric][:3], 2):
        both = one.codes.astype(np.int64) * (other.codes.max() + 1) + other.codes
        codes = np.unique(both, return_inverse=True)[1]
        if 20 * codes.max() < len(codes):  # or chance would do it
            yield _Split(one.columns + other.columns, codes, False, False)


def _untangles(ranks: NDArray[Any], split: _Split) -> bool:
    """Whether times that go back or repeat stop doing so within each group of rows.

    A reading with many values does that by chance, so a number needs more evidence than a word,
    and a word more than a column that is named as an id.
    """
    _, codes, named, numeric = split
    rows, (order, bounds) = len(ranks), group_rows(codes)
    groups, order = len(bounds) - 1, np.arange(len(ranks)) if order is None else order
    keys = codes.astype(np.int64) * rows + ranks
    late, late_within = _late(ranks), _late(keys[order])
    if late and 10 * late_within <= late:
        edges = np.flatnonzero(codes[1:] != codes[:-1])
        blocks = len(edges) < groups and 2 * (ranks[edges + 1] < ranks[edges]).sum() > len(edges)
        if named or blocks or (20 * late >= rows and (not numeric or rows >= 20 * groups)):
            return True
    pairs, pairs_within = _equal_pairs(ranks), _equal_pairs(keys)
    by_chance = pairs * ((np.diff(bounds) / rows) ** 2).sum()
    if named:
        return 2 * pairs_within < pairs
    return bool(
        20 * pairs >= rows and 10 * pairs_within <= by_chance and (not numeric or by_chance >= 10)
    )


def _late(values: NDArray[Any]) -> int:
    """How many are less than one before them."""
    return int(np.count_nonzero(values < np.maximum.accumulate(values)))


def _equal_pairs(values: NDArray[Any]) -> int:
    counts = np.unique(values, return_counts=True)[1]
    return int((counts * (counts - 1)).sum()) // 2
