"""Noticing a table whose rows are not one series in order, when the user has not said so."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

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
_THING = re.compile(rf"({_THINGS})( ?(id|name|no|nr|number))?")
_ID = re.compile(r"(.* )?(id|uuid|imei)")
_STAMP = re.compile(
    r"(.* )?(timestamp|datetime)( .*)?|t|ts|date|(unix|epoch) ?(time)?|time( \w{1,7})?"
)
_CALENDAR = re.compile(r"(year|month|week|weekday|day|hour|minute|second|step)s?")


def _words(name: str) -> str:
    """`deviceId` and `Device_ID` are both `device id`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def named_as_id(name: str) -> bool:
    return bool(_THING.fullmatch(_words(name)) or _ID.fullmatch(_words(name)))


def named_as_time(name: str) -> bool:
    return bool(_STAMP.fullmatch(_words(name)))


def holds_dates(table: Table, column: int) -> bool:
    return table.cells.dtypes[column].is_temporal() or mostly(is_time, table.sample(column))


def find_mixing(
    table: Table, roles: Roles, known: Collection[int]
) -> tuple[int, int | None] | None:
    """The column that splits the rows into several series, and that of their times.

    The `known` columns have another role.
    """
    time = table.find(roles.time)
    free = [at for at, name in enumerate(table.names) if name and at not in (*known, *time)]
    clocks = [at for at in free if _may_be_time(table, at)]
    if not (splits := list(_splits(table, [at for at in free if at not in clocks]))):
        return None
    for clock in time[:1] or clocks[:3]:
        if (values := _times_in(table, time or [clock])) is None:
            continue
        if (values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all():
            break
        ranks = np.unique(values, return_inverse=True)[1]
        for column, codes in splits:
            if _untangles(
                ranks, codes, named_as_id(table.names[column]), table.holds_numbers(column)
            ):
                return column, clock
    for column, codes in splits:  # devices that take turns, though never at the same time
        turns = np.count_nonzero(codes[1:] != codes[:-1])
        if _THING.fullmatch(_words(table.names[column])) and turns > codes.max():
            return column, next(iter(time or clocks), None)
    return None


def refuse_mixing(table: Table, roles: Roles, by: int, time: int | None) -> None:
    options = [table.option("by", table.names[by])]
    options += [] if time is None else [table.option("time", table.names[time])]
    mend = (
        "Stream each alone"
        if roles.streamed
        else f"Give {(', ' if table.in_python else ' ').join(options)}"
    )
    raise InvalidRequest(
        f"The rows hold several series, which the column {shown(table.names[by])} tells apart. "
        f"{mend}. If they really are one "
        f"sequence, give {table.option('one_sequence')}."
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


def _splits(table: Table, columns: Sequence[int]) -> Iterator[tuple[int, NDArray[Any]]]:
    """The columns that could be ids, likeliest first, each with its rows' codes."""
    found = []
    for column in columns:
        numeric = table.holds_numbers(column)
        if numeric and not all(re.fullmatch(r"\s*\d+(\.0)?\s*", c) for c in table.sample(column)):
            continue
        cells: pl.Series = table.cells.to_series(column)
        if not cells.dtype.is_nested() and 2 <= (count := cells.n_unique()) <= len(table) / 2:
            found.append((not named_as_id(table.names[column]), numeric, count, column))
    for *_, column in sorted(found)[:8]:
        ids, codes = table.codes(column, missing=("",))
        if len(ids) > 1:
            yield column, np.maximum(codes, 0)


def _untangles(ranks: NDArray[Any], codes: NDArray[Any], named: bool, numeric: bool) -> bool:
    """Whether times that go back or repeat stop doing so within each group of rows.

    A reading with many values does that by chance, so a number needs more evidence than a word,
    and a word more than a column that is `named` as an id.
    """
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
