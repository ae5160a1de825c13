"""Delimited text as tables. Polars splits it, unless it would pad or misread a line."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl

from trellisd.errors import InvalidRequest, shown
from trellisd.tables.layout import Layout
from trellisd.tables.table import Table, Tell, text_frame


def read_delimited(chunks: Iterable[str], layout: Layout, refuse: Tell | None) -> Iterator[Table]:
    """`chunks` hold whole lines, from below the header. A fault comes after the rows above it."""
    blank = Table(layout.names, pl.DataFrame(), np.arange(0), layout.decimals, layout.headed)
    line, text, notes, started = layout.last_line, "", layout.notes, False
    for chunk in chain(filter(None, chunks), [""]):
        text += chunk
        cells, fault = _split_regular(text, layout), None
        if cells is not None:
            lines, used = line + 1 + np.arange(len(cells)), len(cells)
            text = ""
        else:
            unsplit = re.findall(".*\n", text)
            rows, used, fault = split_irregular(unsplit, line, layout, last=not chunk)
            while fault and refuse:
                refuse(fault.detail)
                more, used, fault = split_irregular(unsplit, line, layout, not chunk, used + 1)
                rows |= more
            cells = text_frame(zip(*rows.values(), strict=True))
            lines, text = np.array(list(rows)), "".join(unsplit[used:])
        line += used
        if len(lines):
            table = _settle_blanks(replace(blank, cells=cells, lines=lines, notes=notes), started)
            if len(table):
                yield table
                notes, started = [], True
        if fault:
            raise fault


def _split_regular(text: str, layout: Layout) -> pl.DataFrame | None:
    """If each line is one row, with the right number of cells and no loose quotes or spaces."""
    width, separator = len(layout.names), layout.separator
    with suppress(pl.exceptions.ComputeError):  # a line with too many cells, or too long a pattern
        if text and separator.isascii() and _may_be_regular(text, separator, width):
            header = separator.join(f"c{at}" for at in range(width))
            data = f"{header}\n{text}".encode()
            return pl.read_csv(data, separator=separator, infer_schema=False)
    return None


def _may_be_regular(text: str, separator: str, width: int) -> bool:
    """With no quotes, counting will do: if a line is short then another is long, and is refused."""
    if '"' not in text:
        spaced = separator != " " and " " in text
        loose = spaced and (text[0] == " " or "\n " in text or f"{separator} " in text)
        return not loose and text.count(separator) == (width - 1) * text.count("\n")
    mark = rf"\x{{{ord(separator):x}}}"
    cell = rf'(?:"(?:[^"\n]|"")*"|(?:[^" \n{mark}][^"\n{mark}]*)?)'
    regular = rf"\A(?:(?:{cell}{mark}){{{width - 1}}}{cell}\n)+\z"
    return bool(pl.Series([text]).str.contains(regular)[0])


def split_irregular(
    lines: list[str], above: int, layout: Layout, last: bool, skipped: int = 0
) -> tuple[dict[int, Sequence[str | None]], int, InvalidRequest | None]:
    """The rows by line number, the count of lines used, and the fault that ended them."""
    rest = map(lines.__getitem__, range(skipped, len(lines)))
    reader = csv.reader(rest, delimiter=layout.separator, skipinitialspace=True, strict=True)
    rows: dict[int, Sequence[str | None]] = {}
    width, used, fault = len(layout.names), skipped, ""
    try:
        for cells in reader:
            line = skipped + reader.line_num
            if not any(map(str.strip, cells)):
                if width == 1:  # "" is a cell, but a blank line has none
                    rows[above + line] = ["" if '"' in lines[used] else None]
            elif len(cells) >= width and not any(cells[width:]):
                rows[above + line] = cells[:width]
            else:  # the cells may have slipped sideways
                fault = (
                    f"has {len(cells)} cells, but the table has {width} columns: {shown(cells)}. "
                    "Mend the line, or give the file's --separator (';' for a single column with "
                    "decimal commas) or --header-line."
                )
                break
            used = line
    except csv.Error as error:
        if last or "end of data" not in str(error):  # else a quoted cell goes on in the next chunk
            fault = f"cannot be split into cells ({error}). Look for a stray quote."
    return rows, used, InvalidRequest(f"Line {above + used + 1} {fault}") if fault else None


def _settle_blanks(table: Table, started: bool) -> Table:
    """Blank rows are left out, but in a lone column they are missing readings once it starts."""
    if len(table.names) == 1:
        kept = table.cells.to_series().is_not_null().cum_max() | started
    elif table.text(0).str.contains(r"^\s*$").any():
        filled = pl.all().str.strip_chars().fill_null("") != ""
        kept = table.cells.select(pl.any_horizontal(filled)).to_series()
    else:
        return table
    return replace(table, cells=table.cells.filter(kept), lines=table.lines[kept.to_numpy()])
