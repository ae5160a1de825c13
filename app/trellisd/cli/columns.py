"""Opening a user's file, and choosing the columns that hold its steps."""

import re
import shlex
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from trellisd.cli.documents import split_list
from trellisd.cli.terminal import progress_bar, say
from trellisd.errors import InvalidRequest, TrellisError, shown
from trellisd.tables import Hints, Table, read_file
from trellisd.tables.cells import fold


def opened_input(path: Path) -> BinaryIO:
    """Unbuffered: a buffer's lock would hold up the exit while a thread waits on a pipe."""
    piped = str(path) == "-"
    if piped and sys.platform == "linux":  # a backlog then comes in fewer, larger pieces
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(sys.stdin, fcntl.F_SETPIPE_SZ, 2**20)
    return open(sys.stdin.fileno() if piped else path, "rb", buffering=0, closefd=not piped)


def hints_from(layout: dict[str, Any], expected: Sequence[str]) -> Hints:
    """--columns stands in for the `expected` names, but never swaps those that it repeats."""
    given = dict(layout)
    names = split_list(given.pop("columns"))
    folded, places = {fold(name): name for name in names}, set(map(fold, expected))
    if len(names) == len(expected) == len(folded) == len(places):
        others = (name for name in names if fold(name) not in places)
        names = [folded[name] if name in folded else next(others) for name in map(fold, expected)]
    return Hints(names=names or expected, **given)


def load_table(path: Path, hints: Hints) -> Table:
    with opened_input(path) as file, progress_bar("Reading"):
        table = read_file(file, hints)
    say(*table.notes)
    return table


@contextmanager
def naming_lines(table: Table) -> Iterator[None]:
    """Add the file's line to a refusal that names a step."""
    try:
        yield
    except TrellisError as error:
        if error.step is not None and error.step < len(table):
            error.detail += f" Step {error.step} is line {table.line(error.step)} of the file."
        raise


def find_columns(table: Table, names: Sequence[str]) -> list[int]:
    """By name, or by position in a file that has no header and just as many columns."""
    if not table.headed and len(names) == len(table.names) and names[0] not in table.names:
        return list(range(len(names)))
    columns = table.find(names)
    if len(set(columns)) < len(columns):
        raise InvalidRequest(f"A column is named twice in {shown(list(names))}.")
    return columns


def choose_columns(table: Table, symbols: bool, taken: Sequence[int] = ()) -> list[int]:
    """The columns of a file that leaves no doubt: all its numbers, or its only symbols."""
    free = [column for column, name in enumerate(table.names) if name and column not in taken]
    if len(free) == 1:
        return free
    chosen = [] if symbols else [column for column in free if table.holds_numbers(column)]
    if not chosen:
        raise InvalidRequest(f"Name the columns to read with --columns. {table.listing()}")
    table.check_keys(chosen, named=False)
    if counters := [column for column in chosen if table.counts_rows(column)]:
        others = ",".join(table.names[column] for column in chosen if column not in counters)
        raise InvalidRequest(
            f"The column {shown(table.names[counters[0]])} only rises, as a time or a row number "
            f"does. Say which columns to read, as in --columns {shlex.quote(others or 'A,B')}"
        )
    if len(chosen) < len(free):
        say(f"Reading the columns {', '.join(table.names[column] for column in chosen)}.")
    return chosen


def check_header(table: Table, hints: Hints, symbols: Collection[str | None]) -> None:
    """In a lone column of words, only its being a symbol tells a first reading from a name."""
    assumed = table.headed and hints.header_line is None and not hints.names
    if assumed and len(table.names) == 1 and table.names[0] in symbols:
        raise InvalidRequest(
            f"The header {shown(table.names[0])} is also a symbol. Give --header-line 0 if the "
            "file has no header, or else name the column with --columns."
        )


def mention_blank_rows(table: Table, columns: Sequence[int]) -> None:
    """Where every column is read, a step with no readings looks like a blank row."""
    skipped = table.line(-1) - table.line(0) + 1 - len(table)
    if skipped and len(columns) == len(table.names):
        say(f"Blank rows skipped: {skipped:,}. If they are steps with no readings, write NA there.")


def refuse_cells(table: Table, columns: Sequence[int], faulty: Any, fault: str) -> None:
    """Name the first cell that is true in `faulty`, an array of rows x `columns`."""
    if faulty.any():
        row, at = np.argwhere(faulty)[0]
        raise table.bad_cell(int(row), columns[at], f" {fault}")


def read_readings(
    table: Table, columns: Sequence[int], symbolic: Sequence[bool], any_text: bool = False
) -> list[Any]:
    """An array for each column of numbers, and a list for each that is `symbolic`."""
    table.check_keys(columns)
    numeric = [column for column, words in zip(columns, symbolic, strict=True) if not words]
    notes: list[str] = []
    numbers = table.numbers(numeric, notes, any_text)
    refuse_cells(table, numeric, np.isinf(numbers), "is infinite. Leave it empty if it failed")
    say(*notes)
    arrays = dict(zip(numeric, numbers.T, strict=True))
    return [arrays[column] if column in arrays else table.ids(column) for column in columns]


def as_rows(readings: list[Any]) -> Any:
    """The columns of `read_readings` as steps."""
    if all(isinstance(column, np.ndarray) for column in readings):
        return np.column_stack(readings)
    return readings[0] if len(readings) == 1 else list(zip(*readings, strict=True))


def read_labels(table: Table, column: int) -> list[str | None]:
    """True states, with None where one is unknown."""
    table.check_keys([column], named=False)
    labels = table.ids(column)
    # pandas writes 1 as 1.0 in a column that has gaps.
    meanings = {label: re.sub(r"^(-?\d+)[.,]0$", r"\1", label) for label in set(labels) if label}
    spellings: dict[str, str] = {}
    for label in sorted(meanings.values()):
        if (other := spellings.setdefault(fold(label).rstrip("."), label)) != label:
            lines = [table.line(labels.index(spelling)) for spelling in (other, label)]
            raise InvalidRequest(
                f"The labels {shown(other)} (line {lines[0]}) and {shown(label)} (line {lines[1]}) "
                "look like one state. Spell them alike, or make them plainly different."
            )
    return [label and meanings[label] for label in labels]
