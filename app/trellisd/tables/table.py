"""A table's cells, and its columns as numbers, ids or times."""

import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trellisd.data.cells import sorted_ids
from trellisd.data.spelling import find_slip
from trellisd.data.times import ISO_PARTS
from trellisd.errors import InvalidRequest, shown
from trellisd.tables.cells import (
    MISSING,
    SPREADSHEET_ERROR,
    Decimals,
    fold,
    is_gap,
    is_word,
    mostly,
    tidy,
    values_of,
)

Tell = Callable[..., object]  # takes notes for the user, each a sentence or two

_FLAGS = {"true": "1", "false": "0"}
_MOST_IDS = 256  # a column with more distinct numbers holds no labels or symbols
_MOST_KEYS = 256  # that are each compared with all the others
_SAMPLE_ROWS = 100


class BadCell(InvalidRequest):
    def __init__(self, detail: str, row: int | None = 0, column: int | None = None) -> None:
        super().__init__(detail)
        self.row = row or 0  # a stream still sends the rows above it
        self.column = column  # None if the cell is sound, but could be read in two ways


class BadKey(BadCell):
    """The fault is in the name that a line of JSON gives its cell."""


@dataclass(frozen=True)
class Table:
    names: list[str]  # "" for a column with no name, such as R's row ids
    cells: pl.DataFrame  # by position: text as it was typed, or the types of Parquet or a frame
    lines: NDArray[np.integer]  # where each row stands in the file
    decimals: Decimals = field(default_factory=Decimals)
    headed: bool = True  # false if the file names no columns, and `names` are made up
    notes: list[str] = field(default_factory=list)  # on lines that were left out
    form: Literal["delimited", "json", "parquet", "frame"] = "delimited"
    in_python: bool = False  # messages then name keywords, and not the command line's options
    _moments: dict[int, pl.Series] = field(default_factory=dict, init=False, compare=False)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> Table:
        return replace(self, cells=self.cells[rows], lines=self.lines[rows])

    def line(self, row: int) -> int:
        return int(self.lines[row])

    @property
    def noun(self) -> str:
        return "frame" if self.form == "frame" else "file"

    def where(self, row: int) -> str:
        return f"{'row' if self.form == 'frame' else 'line'} {self.line(row)}"

    def place(self, row: int, column: int) -> str:
        return f"{self.where(row).capitalize()}, column {shown(self.names[column])}"

    def option(self, name: str, value: str | list[str] | None = None) -> str:
        """As the user would write it."""
        if self.in_python:
            return f"{name}={value or True!r}"
        text = ",".join(value) if isinstance(value, list) else value
        return f"--{name.replace('_', '-')}" + (f" {shlex.quote(text)}" if text else "")

    def bad_cell(self, row: int, column: int, fault: str, ambiguous: bool = False) -> BadCell:
        return BadCell(f"{self.place(row, column)}{fault}.", row, None if ambiguous else column)

    def find(self, names: Sequence[str]) -> list[int]:
        """The column of each name. Letter case counts only between names that it alone parts."""
        alike: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            alike.setdefault(fold(name), []).append(column)
        columns = []
        for name in names:
            found = alike.get(fold(name), [])
            found = [column for column in found if self.names[column] == name] or found
            if not found:
                self._refuse_slip(name, pl.repeat(True, len(self), eager=True), names)
                raise InvalidRequest(f"No column is named {shown(name)}. {self.listing()}")
            if len(found) > 1:
                raise InvalidRequest(f"{len(found)} columns are named {shown(name)}. Rename one.")
            columns += found
        return columns

    def check_keys(self, columns: Sequence[int], named: bool = True) -> None:
        """Refuse a JSON line that leaves out one of these keys, and has a slip of it.

        Keys that the user `named` are no slips. If none was, nor are two that share a line.
        """
        if self.form != "json" or (not named and len(self.names) > _MOST_KEYS):
            return
        for column in columns:
            if (cells := self.cells.to_series(column)).has_nulls():
                known = [self.names[at] for at in (columns if named else self._beside(cells))]
                self._refuse_slip(self.names[column], cells.is_null(), known)

    def _beside(self, cells: pl.Series) -> list[int]:
        counts = self.cells.filter(cells.is_not_null()).count().row(0)
        return [column for column, count in enumerate(counts) if count]

    def _refuse_slip(self, name: str, absent: pl.Series, known: Sequence[str]) -> None:
        found = [
            (rows[0], at)
            for at, key in enumerate(self.names)
            if self.form == "json"
            and find_slip([name], [key])
            and key not in known
            and len(rows := (absent & self.cells.to_series(at).is_not_null()).arg_true())
        ]
        if found:
            fault = f" looks like a misspelling of {shown(name)}, which the line lacks"
            row, column = min(found)
            raise BadKey(f"{self.place(row, column)}{fault}. Spell them alike.", row, column)

    def listing(self) -> str:
        names = [repr(name[:80]) for name in self.names if name]
        return f"The {self.noun} has {', '.join(names[:30])}{' and more' * (len(names) > 30)}."

    def text(self, column: int) -> pl.Series:
        return as_text(self.cells.to_series(column))

    def sample(self, column: int) -> list[str]:
        """Some of the cells that are not missing, from all over the column."""
        cells = self.cells.to_series(column).drop_nulls()
        some = as_text(cells.gather_every(len(cells) // (100 * _SAMPLE_ROWS) + 1))
        if (missing := some.is_in(list(MISSING))).all():  # a sparse column: look at all of it
            missing = (some := as_text(cells)).is_in(list(MISSING))
        cells = some.filter(~missing)
        return cells.gather_every(len(cells) // _SAMPLE_ROWS + 1).to_list()

    def holds_numbers(self, column: int) -> bool:
        """Mostly, so that neither a bad cell nor a ledger's (5) or 5- drops the whole column."""
        return mostly(lambda cell: values_of(cell.strip("(-)")), self.sample(column))

    def holds_flags(self, column: int) -> bool:
        """Whether it has true or false, and else only 0, 1 and gaps."""
        found = {cell.strip().lower() for cell in self.sample(column) if not is_gap(cell)}
        return bool(found & _FLAGS.keys()) and found <= {*_FLAGS, *_FLAGS.values()}

    def flags_as_numbers(self, column: int) -> Table:
        """With 1 and 0 for true and false in this column."""
        cells = self.cells.to_series(column)
        if cells.dtype == pl.Boolean:
            cells = cells.cast(pl.Int8)
        elif not cells.dtype.is_numeric():
            spelt = (cells := as_text(cells)).unique()
            cells = cells.replace(spelt, [_FLAGS.get(c.strip().lower(), c) for c in spelt])
        return replace(self, cells=self.cells.with_columns(cells.alias(self.cells.columns[column])))

    def counts_rows(self, column: int) -> bool:
        """Whether it only rises, as a time or a row number does."""
        with suppress(InvalidRequest), np.errstate(invalid="ignore"):
            rises = np.diff(self[:512].numbers([column])[:, 0])
            enough = len(rises) >= 10 or (len(rises) >= 2 and (rises == rises[0]).all())
            return bool(enough and (rises >= 0).all() and 2 * (rises > 0).sum() > len(rises))
        return False

    def ids(self, column: int) -> list[str | None]:
        """A column as labels or symbols, with None where one is missing."""
        ids, codes = self.codes(column)
        return list(np.array([*ids, None], object)[codes])

    def codes(
        self, column: int, missing: Collection[str] = MISSING
    ) -> tuple[tuple[str, ...], NDArray[np.int32]]:
        """The column's distinct ids, sorted, and each row's place among them, or -1."""
        cells = self.cells.to_series(column)
        if cells.dtype.is_numeric():
            cells = cells.fill_nan(None) if cells.dtype.is_float() else cells
            distinct = cells.drop_nulls().unique()
            numbers = pl.int_range(len(distinct), dtype=pl.Int32, eager=True)
            places = cells.replace_strict(distinct, numbers, default=None, return_dtype=pl.Int32)
            texts = [text.removesuffix(".0") for text in as_text(distinct).to_list()]
        else:
            distinct = (cells := as_text(cells)).unique()
            places = cells.cast(pl.Enum(distinct)).to_physical()
            texts = list(map(tidy, distinct.to_list()))
        ids = sorted_ids(
            t for t in texts if t not in missing and not SPREADSHEET_ERROR.fullmatch(t)
        )
        known = {text: code for code, text in enumerate(ids)}
        codes = np.array([*(known.get(text, -1) for text in texts), -1], np.int32)
        return ids, codes[places.fill_null(len(texts)).to_numpy()]

    def numbers(
        self, columns: Sequence[int], notes: list[str] | None = None, any_text: bool = False
    ) -> NDArray[np.float64]:
        """Rows x columns, with NaN where a number is missing.

        A word or an error among numbers is a missing one, and adds to `notes`. So is a mistyped
        number, or a column of text, if `any_text`. Otherwise those are refused.
        """
        numbers = np.empty((len(self), len(columns)))
        for at, column in enumerate(columns):
            numbers[:, at], failed = self._read_numbers(column, any_text)
            if failed and notes is not None:
                notes.append(self.note_missing(failed, column, "is not a number"))
        return numbers

    def note_missing(self, rows: Sequence[int], column: int, cause: str) -> str:
        others = ", ".join(str(self.line(row)) for row in rows[1:6])
        more = f" and {len(rows) - 6:,} more" * (len(rows) > 6)
        return (
            f"{self.place(rows[0], column)}: {shown(self.text(column)[rows[0]])} {cause}, and "
            "counts as a missing reading."
            + f" Likewise on {self.where(0).split()[0]} {others}{more}."
            * bool(others)
        )

    def _read_numbers(self, column: int, any_text: bool) -> tuple[NDArray[np.float64], list[int]]:
        """Polars reads plain numbers, and `Decimals` each other spelling. Also the rows of text."""
        plain = self.cells.to_series(column)
        if not plain.dtype.is_numeric():
            plain = self.text(column)
            if self.decimals.mark == ",":  # a point may then group thousands
                plain = plain.str.replace_many([".", ","], ["?", "."])
        parsed = plain.cast(pl.Float64, strict=False)
        if plain.dtype == pl.String and parsed.has_nulls():
            plain = plain.str.strip_chars()
            parsed = plain.cast(pl.Float64, strict=False)
        numbers, failed = parsed.to_numpy(writable=True), []
        if parsed.null_count() == plain.null_count():
            return numbers, []
        rows = (parsed.is_null() & (plain != "")).arg_true()
        words = any_text or self.holds_numbers(column)
        meanings: dict[str, float | None] = {}
        for row, cell in zip(rows, self.text(column).gather(rows), strict=True):
            if cell not in meanings:
                try:
                    meanings[cell] = self.decimals.number(cell)
                    excused = any_text or is_gap(cell) or (words and is_word(cell))
                    if meanings[cell] is None and not excused:
                        raise ValueError("is not a number. Mend it, or leave it empty if missing")
                except ValueError as fault:
                    ambiguous = bool(values_of(cell))
                    raise self.bad_cell(
                        row, column, f": {shown(cell)} {fault}", ambiguous
                    ) from None
            if meanings[cell] is None:
                failed.append(row)
            else:
                numbers[row] = meanings[cell]
        return numbers, failed

    def failures(self, columns: Sequence[int]) -> NDArray[np.bool_]:
        """For each row, whether it has text in place of a number."""
        failed = [row for column in columns for row in self._read_numbers(column, True)[1]]
        return np.isin(np.arange(len(self)), failed)

    def moments(self, column: int) -> pl.Series:
        """`iso_moments` of a column. They are kept, as several checks ask for them."""
        if column not in self._moments:
            self._moments[column] = iso_moments(self.text(column))
        return self._moments[column]

    def times(self, column: int) -> pl.Series:
        """A column of ISO 8601 times, in UTC if they have offsets, with null for an empty cell."""
        if not (times := self.moments(column)).has_nulls():
            return times
        text = self.text(column).str.strip_chars().replace("", None)
        times = iso_moments(text)
        if not (unread := text.is_not_null() & times.is_null()).any():
            return times
        row = unread.arg_max() or 0
        raise self.bad_cell(
            row, column, f": {shown(text[row])} is no ISO 8601 time like the others"
        )

    def to_dict(self) -> dict[str, Any]:
        notes = self.notes.copy()
        columns = [self._describe(column, notes) for column in range(len(self.names))]
        return {"columns": columns, "notes": notes}

    def _describe(self, column: int, notes: list[str]) -> dict[str, Any]:
        """`problem` says why a column is not numeric. `ids` keeps 07 apart from 7."""
        described: dict[str, Any] = {"name": self.names[column]}
        own: list[str] = []
        try:
            self.check_keys([column], named=False)
            numbers = pl.Series(self.numbers([column], own)[:, 0], nan_to_null=True)
        except InvalidRequest as error:
            problem = error.detail
        else:
            if len(infinite := numbers.is_infinite().arg_true()):
                problem = f"Line {self.line(infinite[0])} holds an infinity."
            elif numbers.null_count() == len(self):
                problem = "The column holds no numbers."
            else:
                notes += own
                if numbers.n_unique() <= _MOST_IDS:
                    described["ids"] = self.ids(column)
                return described | {"numeric": True, "values": numbers.to_list()}
        return described | {"numeric": False, "values": self.ids(column), "problem": problem}


def iso_moments(text: pl.Series) -> pl.Series:
    """Null for a cell that is not ISO 8601 of the first one's kind, with or without an offset."""
    if (moments := _uniform_moments(text)) is not None:
        return moments
    iso = text.set(~text.str.contains(r"^\d{4}-\d\d-\d\d(?:[T ]|$)"), None)  # not 01/02/2026
    try:
        return iso.str.to_datetime(strict=False)
    except pl.exceptions.ComputeError:  # no format fits
        return pl.repeat(None, len(text), dtype=pl.Datetime, eager=True)


def _uniform_moments(text: pl.Series) -> pl.Series | None:
    """If every cell is spelt as the first. Polars is six times faster when told a fixed width."""
    if text.has_nulls() or not len(text) or not (first := ISO_PARTS.fullmatch(text[0])):
        return None
    mark, seconds, fraction, offset = first.groups("")
    spelling = f"%Y-%m-%d{mark}%H:%M{seconds and ':%S'}" if mark else "%Y-%m-%d"
    spelling += f".%{len(fraction)}f{offset}" if fraction else offset
    with suppress(pl.exceptions.PolarsError, ValueError):
        alike = (text.str.len_bytes() == len(first[0])).all() and text[-1].endswith(offset)
        if alike and str(text.min()) >= "0":  # Polars would take a sign or a space for a digit
            moments = text.str.to_datetime(spelling, time_unit="us", cache=False)
            if (shift := datetime.fromisoformat(first[0]).utcoffset()) is not None:
                moments = (moments - shift).dt.replace_time_zone("UTC")
            return moments
    return None


def as_text(cells: pl.Series) -> pl.Series:
    """A column of any type as text, with "" for an empty cell."""
    cells = cells.ext.storage() if cells.dtype.is_extension() else cells
    if cells.dtype == pl.Binary:  # a UUID, or text from a writer that did not mark it so
        digits = cells.bin.encode("hex")
        cells = cells if digits.str.contains("^([2-7].)*$").all() else digits
    elif cells.dtype.is_nested() or cells.dtype == pl.Duration:
        cells = pl.Series([None if cell is None else str(cell) for cell in cells.to_list()])
    elif cells.dtype in (pl.Date, pl.Datetime):  # Polars cannot write a database's "infinity"
        cells = pl.select(pl.when(cells.dt.year().is_not_null()).then(cells)).to_series()
    text = cells.cast(pl.String)
    return text.fill_null("") if text.has_nulls() else text


def text_frame(columns: Iterable[Sequence[str | None]]) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(f"c{at}", text, pl.String) for at, text in enumerate(columns)])


def join(pieces: Sequence[Table]) -> Table:
    """Consecutive tables as one. JSON Lines may bring new columns in a later piece."""
    cells = pl.concat([piece.cells for piece in pieces], how="diagonal")
    lines = np.concatenate([piece.lines for piece in pieces])
    notes = [note for piece in pieces for note in piece.notes]
    return replace(pieces[-1], cells=cells, lines=lines, notes=notes)
