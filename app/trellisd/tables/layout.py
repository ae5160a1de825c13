"""Where the table lies in a delimited file: below any title, and right of any row ids."""

import csv
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from trellisd.errors import InvalidRequest
from trellisd.tables.cells import MISSING_NUMBERS, Decimals, fold, tidy, values_of

_SAMPLE_CHARACTERS = 4096  # bounds CleverCSV's time, whatever the text

Row = tuple[int, list[str]]  # a line number and its cells


@dataclass(frozen=True)
class Hints:
    """What the user knows of a file. Whatever is None is taken from the file itself."""

    separator: str | None = None
    decimal: str | None = None
    header_line: int | None = None  # from 1; 0 if no line names the columns
    encoding: str = "utf-8-sig"
    names: Sequence[str] = ()  # columns that will be asked for

    def mentioned_in(self, line: str) -> bool:
        text = fold(line)
        return all(fold(name) in text for name in self.names[:10])


@dataclass(frozen=True)
class Layout:
    names: list[str]
    header_line: int  # rows start after it
    headed: bool
    decimals: Decimals


def find_separator(lines: list[str], hints: Hints) -> str:
    import clevercsv  # slow to import, and JSON Lines do without

    # A title's own commas would mislead, so start at the header where that is known.
    first = next((at for at, line in enumerate(lines) if hints.mentioned_in(line)), 0)
    first = hints.header_line - 1 if hints.header_line else first
    sample = "".join(line for line in lines[first:] if line.strip())[:_SAMPLE_CHARACTERS]
    whole_lines = sample.rpartition("\n")[0] if len(sample) == _SAMPLE_CHARACTERS else ""
    with suppress(clevercsv.Error, csv.Error):
        dialect = clevercsv.Detector().detect(whole_lines or sample, delimiters=list(",;\t|"))
        if dialect and dialect.delimiter:
            return str(dialect.delimiter)
    return ","


def find_layout(rows: list[Row], separator: str, quoted: bool, hints: Hints) -> Layout:
    """From a file's first rows, the blank ones left out."""
    at = _find_header(rows, hints)
    body = rows if at is None else rows[at + 1 :]
    if not body:
        raise InvalidRequest("The file has a header but no rows of data.")
    decimals = _find_decimals(body, separator, hints)
    if at is None:
        names = [f"column{i + 1}" for i in range(len(body[0][1]))]
        return Layout(names, 0, False, decimals)
    line, header = rows[at]
    names = [tidy(name) for name in header]
    # R writes no name for its row ids. Unquoted under a lone name, "1,5" is more likely a number.
    if (quoted or len(names) > 1) and _has_row_ids(body, len(names)):
        names.insert(0, "")
    return Layout(names, line, True, decimals)


def _find_header(rows: list[Row], hints: Hints) -> int | None:
    """The fullest row above the first row of numbers, or the one with the names asked for."""
    if hints.header_line == 0:
        return None
    if hints.header_line is not None:
        for at, (line, _) in enumerate(rows):
            if line == hints.header_line:
                return at
        raise InvalidRequest(f"Line {hints.header_line} is empty, so it is not the header.")
    wanted = set(map(fold, hints.names))
    filled = [sum(map(bool, cells)) for _, cells in rows]
    usual = sorted(filled)[len(rows) // 2]
    above = len(rows)
    for at, (_, cells) in enumerate(rows):
        if wanted and wanted <= set(map(fold, cells)) and len(cells) + 1 >= usual:
            return at
        # A short row of numbers is an export's details, unless a header came before it.
        readings = any(map(values_of, cells)) or MISSING_NUMBERS.issuperset(map(fold, cells))
        if readings and max(filled[: at + 1]) >= usual:
            above = at
            break

    def rank(at: int) -> tuple[int, bool]:  # an empty line sets a title apart
        return filled[at], at + 1 == len(rows) or rows[at + 1][0] == rows[at][0] + 1

    best = max(range(above), key=rank, default=None)
    if best is None or (above < len(rows) and 2 * filled[best] < usual):
        _refuse_doubtful_start(rows[: above + 1])
        return None
    return best


def _refuse_doubtful_start(rows: list[Row]) -> None:
    """Whole numbers that rise along a row may well name states, as pandas's 0,1,2 do."""
    line, cells = rows[-1]
    numbers = [cell for cell in cells if values_of(cell)]
    rising = all(map(str.isdecimal, numbers)) and all(
        float(a) < float(b) for a, b in pairwise(numbers)
    )
    if len(rows) > 1 or (rising and (len(numbers) > 1 or not cells[0])):
        raise InvalidRequest(
            f"Line {line} could hold column names or readings. Give --header-line {line} if it "
            "names the columns, or --header-line 0 if no line does."
        )


def _has_row_ids(body: list[Row], named: int) -> bool:
    longer = [cells for _, cells in body if len(cells) == named + 1]
    ids = {cells[0] for cells in longer}
    return 2 * len(ids) > len(body) and len(ids) == len(longer) and any(c[-1] for c in longer)


def _find_decimals(body: list[Row], separator: str, hints: Hints) -> Decimals:
    if hints.decimal:
        return Decimals(hints.decimal, stated=True)
    cells = [cell for _, row in body for cell in row[:100]]
    commas = any(list(values_of(cell)) == [","] for cell in cells if "," in cell)
    points = any("." in values_of(cell) for cell in cells if "." in cell)
    return Decimals("," if commas or (separator == ";" and not points) else ".")
