"""A column of times, however people write them.

Each other spelling is rewritten as ISO 8601, for `trellisd.data.times` to read.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple

import polars as pl

from trellisd.data import Clock, Times
from trellisd.data.times import native_seconds, parse_times
from trellisd.data.zones import localize
from trellisd.errors import InvalidRequest, shown
from trellisd.tables.table import Table, iso_moments

DATE_ORDERS = ("dmy", "mdy", "ymd")
_MONTHS = "january february march april may june july august september october november december"
_PART = r"(?:\d{1,4}|[A-Z]{3,9})"
_SPELLING = (
    rf"^(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?"
    rf"(?P<date>{_PART}[-/. ]+{_PART}[-/., ]+\d{{1,4}})?\.?(?:(?:^|[T_, ]+)"
    r"(?P<hour>\d\d?)(?P<minute>:\d\d)(?P<second>:\d\d(?:[.,]\d+)?)?"
    r"\s*(?P<half>[AP]M)?\s*(?P<offset>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?$"
)
_OFFSET = r"(?i)(?:Z|UTC|GMT|[:T][\d.,]+ ?[-+]\d\d(?::?\d\d)?)$"
_DIGITS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


class TimeColumn(NamedTuple):
    """The time of each row, with no zone applied yet."""

    times: Times
    local: Any = False  # whether all, or each, are dates with no offset
    dateless: bool = False  # they are times of day


def read_time_column(
    table: Table, columns: Sequence[int], clock: Clock, date_order: str | None = None
) -> TimeColumn:
    """From one column, or from one of dates and one of times of day."""
    column, cells = columns[0], table.cells.to_series(columns[0])
    try:
        if len(columns) == 1 and cells.dtype in (pl.Datetime, pl.Date, pl.Duration):
            return _from_native(cells)
        if len(columns) == 1 and table.holds_numbers(column):
            return _from_numbers(table, column, clock.time_unit)
        return _from_text(table, columns, clock, date_order)
    except InvalidRequest as error:
        if error.step is None:
            raise
        cell = time_cells(table[error.step : error.step + 1], columns).cast(pl.String)[0]
        fault = f": {shown(cell)} is not a time" if cell else " has no time"
        mend = "Write it as a number, or as in 2026-12-31 08:00:00, or delete the row"
        raise table.bad_cell(error.step, column, f"{fault}. {mend}") from None


def localize_rows(
    table: Table,
    rows: Any,
    column: int,
    wall: Any,
    local: Any,
    zone: str,
    after: float | None = None,
) -> Any:
    """The `wall` times of some rows of one sequence, in UTC."""
    try:
        return localize(wall, local, zone, after=after)
    except InvalidRequest as error:
        fault = f" is in an hour that the clocks of {zone} skip. Check the timezone"
        raise table.bad_cell(int(rows[error.step]), column, fault) from None


def time_cells(table: Table, columns: Sequence[int]) -> pl.Series:
    """The times as they stand in the table."""
    if len(columns) == 1:
        return table.cells.to_series(columns[0])
    day, hour = (table.text(column).str.strip_chars().replace("", None) for column in columns)
    return day + " " + hour


def _from_native(cells: pl.Series) -> TimeColumn:
    local = cells.dtype != pl.Duration and getattr(cells.dtype, "time_zone", None) is None
    if cells.has_nulls():
        raise InvalidRequest("A time is missing.", cells.is_null().arg_max())
    values = native_seconds(cells.to_numpy())
    return TimeColumn(Times(values, values, True), local)


def _from_numbers(table: Table, column: int, unit: str | None) -> TimeColumn:
    numbers = table.numbers([column], any_text=True)[:, 0]
    digits = len(f"{numbers[0]:.0f}")
    if unit is None and digits in _DIGITS and 1900 <= numbers[0] / 10 ** (digits - 4) < 2200:
        text = table.text(column).str.strip_chars()  # as in 20261231
        with suppress(pl.exceptions.PolarsError):
            return _from_native(text.str.to_datetime(_DIGITS[digits]))
    times = parse_times(numbers, Clock(time_unit=unit))
    return TimeColumn(Times(times.values, times.values, times.converted))


def _from_text(
    table: Table, columns: Sequence[int], clock: Clock, date_order: str | None
) -> TimeColumn:
    cells = time_cells(table, columns)
    text = table.text(columns[0]) if len(columns) == 1 else cells
    dateless, moments = False, table.moments(columns[0]) if len(columns) == 1 else iso_moments(text)
    if moments.has_nulls() and not (bare := text.str.strip_chars()).equals(text):
        moments = iso_moments(text := bare)
    if moments.has_nulls():
        text = text.str.replace(r"^\d{4}-\d\d$", "${0}-01")  # a month counts from its first day
        parts = text.str.to_uppercase().str.extract_groups(_SPELLING).struct.unnest()
        if dateless := not parts["date"].count():
            days = pl.repeat("1970-01-01", len(text), eager=True)
        else:
            days = _iso_dates(table, columns[0], parts["date"], date_order)
        rewritten = days + parts.select(_iso_clock(dateless)).to_series()
        moments = iso_moments(text := rewritten.fill_null(text))
    if moments.has_nulls():
        values = parse_times(text.to_list()).values
        local: Any = ~text.str.contains(_OFFSET).to_numpy() if clock.timezone else True
        return TimeColumn(Times(values, values, True), False if dateless else local, dateless)
    found = _from_native(moments)
    return TimeColumn(found.times, found.local and not dateless, dateless)


def _iso_clock(needed: bool) -> pl.Expr:
    hour, half = pl.col("hour").cast(pl.Int32), pl.col("half")
    hour = (
        pl.when(half.is_null() | (hour > 12)).then(hour).otherwise(hour % 12 + 12 * (half == "PM"))
    )
    clock = pl.concat_str(
        pl.lit(" "),
        hour.cast(pl.String).str.zfill(2),
        "minute",
        pl.col("second").fill_null(":00").str.replace(",", "."),
        pl.col("offset").fill_null("").str.replace("UTC|GMT", "Z"),
    )
    return clock if needed else clock.fill_null(" 00:00:00")


def _iso_dates(table: Table, column: int, dates: pl.Series, order: str | None) -> pl.Series:
    """By the one order of day, month and year that suits the most of them. Null if none does."""
    distinct = dates.drop_nulls().unique(maintain_order=True).to_list()
    orders = [order] if order else DATE_ORDERS
    read = {each: [_iso_date(text, each) for text in distinct] for each in orders}
    fewest = min(found.count(None) for found in read.values())
    (name, best), *others = ((k, v) for k, v in read.items() if v.count(None) == fewest)
    for other, rival in others:
        for text, this, that in zip(distinct, best, rival, strict=True):
            if this != that:
                either = (
                    f"{table.option('date_order', name)} or {table.option('date_order', other)}"
                )
                known = this and that
                doubt = f"could be {this} or {that}" if known else "is in another order than others"
                row = int((dates == text).arg_max() or 0)
                fault = f": {shown(text)} {doubt}. Give {either}"
                raise table.bad_cell(row, column, fault, ambiguous=True)
    return dates.replace_strict(distinct, best, default=None, return_dtype=pl.String)


def _iso_date(text: str, order: str) -> str | None:
    parts = re.split(r"[-/., ]+", text.lower())
    if len(parts[0]) == 4 and parts[0].isdigit():
        order = "ymd"
    elif parts[0].isalpha():
        order = "mdy"
    elif parts[1].isalpha():
        order = "dmy"
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    named = [at for at, name in enumerate(_MONTHS.split(), 1) if name.startswith(month)]
    with suppress(ValueError):
        century = {2: 2000 if int(year) < 69 else 1900, 4: 0}.get(len(year))
        if century is not None:
            return date(
                century + int(year), named[0] if named else int(month), int(day)
            ).isoformat()
    return None
