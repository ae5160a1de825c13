"""Delimited text as rows for a fleet: typed as JSON would be, and each good or bad on its own."""

import io
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import polars as pl

from trellisd.data import Columns
from trellisd.errors import InvalidRequest, TooLarge, shown
from trellisd.tables.cells import MISSING, Decimals, fold, is_gap, tidy
from trellisd.tables.delimited import split_irregular
from trellisd.tables.layout import Hints, Layout, find_layout
from trellisd.tables.reading import MAX_UPLOAD_COLUMNS, NOT_TEXT
from trellisd.tables.table import Table

_HEAD_LINES = 40  # that settle the layout
_ROW_LINES = 40  # the most that one row may span, so that a stray quote is found soon
_FLAGS = {"true": True, "false": False}
_NOT_TEXT = (
    "holds a NUL or bytes that are not {} text. Save the file as 'CSV UTF-8', or name its "
    "encoding, as in 'Content-Type: text/csv; charset=cp1252'."
)

Read = Callable[[str], Any]


def read_rows(
    data: bytes,
    by: str,
    time: str | None,
    columns: Columns,
    encoding: str = "utf-8",
    check_count: Callable[[int], None] = lambda rows: None,
) -> list[dict[str, Any] | InvalidRequest]:
    """An item for each line below the header that is not blank: its row, or why it has none.

    A cell that should hold a number and does not stays text, for the fleet to refuse.
    """
    lines = _read_lines(data, encoding)
    check_count(sum(not line.isspace() for line in lines) - _HEAD_LINES)
    layout = _find_layout(lines, [by, time] if time else [by], encoding)
    found = _split(lines, layout, encoding)
    check_count(len(found))
    good = {line: cells for line, cells in found.items() if not isinstance(cells, InvalidRequest)}
    cells: list[Sequence[Any]] = list(zip(*good.values(), strict=True)) or [()] * len(layout.names)
    header = Table(layout.names, pl.DataFrame(), np.arange(0))
    roles = header.find([by, time] if time else [by])
    fields = _read_readings(header, roles, cells, columns, layout.decimals)
    fields[by] = [
        cell if (bare := cell.strip()) == cell or _is_quoted(cell, lines[line - 1]) else bare
        for line, cell in zip(good, cells[roles[0]], strict=True)
    ]
    if time:
        fields[time] = list(map(partial(_read_time, layout.decimals), cells[roles[1]]))
    rows = map(dict, map(zip, repeat(list(fields)), zip(*fields.values(), strict=True)))
    return [next(rows) if line in good else fault for line, fault in found.items()]  # type: ignore[misc]


def _read_lines(data: bytes, encoding: str) -> list[str]:
    try:
        text = data.decode(encoding, "surrogateescape").removeprefix("\ufeff")
    except LookupError, UnicodeError:
        raise InvalidRequest(f"The file is not in the encoding {shown(encoding)}.") from None
    return io.StringIO(text.replace("\r\r\n", "\n"), newline=None).readlines()


def _find_layout(lines: list[str], names: list[str], encoding: str) -> Layout:
    head, hints = lines[:_HEAD_LINES], Hints(names=names, units=False, needs_rows=False)
    if not any(map(hints.mentioned_in, head)):
        if head and NOT_TEXT.search(head[0]):
            raise InvalidRequest(f"Line 1 {_NOT_TEXT.format(encoding)}")
        raise InvalidRequest(
            f"CSV needs a header with the fleet's columns {' and '.join(map(shown, names))}, but "
            f"the body begins {shown(''.join(head[:1]))}. Or send a JSON list of rows."
        )
    if any(line.count(mark) > MAX_UPLOAD_COLUMNS for line in head for mark in ",;\t|"):
        raise TooLarge(f"The file has over {MAX_UPLOAD_COLUMNS:,} columns. Send fewer.")
    return find_layout(head, hints)


def _split(
    lines: list[str], layout: Layout, encoding: str
) -> dict[int, Sequence[str | None] | InvalidRequest]:
    """Each row's cells or its fault, by the number of its line."""
    found: dict[int, Sequence[str | None] | InvalidRequest] = {}
    used = layout.last_line
    while used < len(lines):
        window = lines[used : used + _ROW_LINES]
        rows, taken, fault = split_irregular(window, used, layout, last=True)
        found |= rows
        if fault and not taken:  # else the row may only run past the window, so look again
            found[used + 1] = fault
        used += taken or 1
    if NOT_TEXT.search("".join(lines)):
        for line, cells in found.items():
            if not isinstance(cells, InvalidRequest) and NOT_TEXT.search("".join(map(str, cells))):
                found[line] = InvalidRequest(f"Line {line} {_NOT_TEXT.format(encoding)}")
    return {line: cells for line, cells in found.items() if cells != [None]}


def _read_readings(
    header: Table,
    roles: list[int],
    cells: list[Sequence[str]],
    columns: Columns,
    decimals: Decimals,
) -> dict[str, Sequence[Any]]:
    """By name. With no names, the readings are the column `value`, or else all that are left."""
    others = [at for at, name in enumerate(header.names) if name and at not in roles]
    given = {fold(header.names[at]) for at in others}
    wanted = columns.names or ["value"]
    if columns.names:
        present = [at for at, name in enumerate(wanted) if fold(name) in given]
        places = dict(zip(present, header.find([wanted[at] for at in present]), strict=True))
    elif columns.width == 1 and "value" in given:
        places = {0: header.find(wanted)[0]}
    else:
        places = dict(enumerate(others)) if len(others) == columns.width else {}
    if others and not places:
        names = ", ".join(map(shown, wanted[:30]))
        fewer = "" if columns.names else f", or just {columns.width} beside the device and the time"
        raise InvalidRequest(f"The readings need columns named {names}{fewer}. {header.listing()}")
    read = {}
    for at, place in places.items():
        symbols = columns.codes[at]
        reader = partial(_read_symbol, symbols) if symbols else partial(_read_number, decimals)
        read[at] = list(map(reader, cells[place]))
    if columns.names:
        # The rest go along, so that a misspelt feature is noticed as it would be in JSON.
        spare = others if len(places) < columns.width else []
        rest = {header.names[at]: cells[at] for at in spare if at not in places.values()}
        return rest | {wanted[at]: values for at, values in read.items()}
    return {
        "value": read[0] if len(read) == 1 else list(map(list, zip(*read.values(), strict=True)))
    }


def _is_quoted(cell: str, line: str) -> bool:
    return "\n" in cell or '"{}"'.format(cell.replace('"', '""')) in line


def _read_symbol(symbols: dict[str, int], cell: str) -> str | None:
    if cell in symbols or (cell := tidy(cell)) in symbols:
        return cell
    return None if cell in MISSING else cell


def _read_number(decimals: Decimals, cell: str) -> float | str | None:
    number: float | None
    try:
        if decimals.mark != ".":
            raise ValueError
        number = float(cell)
    except ValueError:
        number = math.nan if is_gap(cell) else _FLAGS.get(cell.strip().lower())
        with suppress(ValueError):
            number = decimals.number(cell) if number is None else number
    return cell if number is None else None if math.isnan(number) else number


def _read_time(decimals: Decimals, cell: str) -> float | str | None:
    """A whole number keeps every digit, and ISO 8601 stays text."""
    if ":" in (cell := cell.strip()):
        return cell
    return int(cell) if cell.isdecimal() and len(cell) < 20 else _read_number(decimals, cell)
