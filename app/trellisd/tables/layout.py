"""Where the table starts in a delimited file: below any title, and right of any row ids."""

import csv
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise, takewhile, zip_longest
from statistics import median_high

from trellisd.errors import InvalidRequest, shown
from trellisd.tables.cells import Decimals, fold, is_gap, is_time, is_value, mostly, tidy, values_of

_UNIT = re.compile(
    r"[\[(].*[\])]|\S{0,4}[-°%/µ²³]\s?\S{0,3}|hh:mm\S*|[Dd]eg ?[A-Za-z]*|dB\w?|pp[mb]|lu?x|[rb]pm"
    r"|min|sec|psi|[kMGmunch]?(?:[msgAVWJNKCF]|Wh|VA|Pa|Hz|bar|rad)"
)

Row = tuple[int, list[str]]  # a line number and its cells


@dataclass(frozen=True)
class Hints:
    """What the user knows of a file. Whatever is None is taken from the file itself."""

    separator: str | None = None
    decimal: str | None = None
    header_line: int | None = None  # from 1; 0 if no line names the columns
    encoding: str = "utf-8-sig"
    names: Sequence[str] = ()  # columns that will be asked for
    units: bool = True  # whether lines of words below the header may be left out, as units
    needs_rows: bool = True  # whether a header alone is a mistake
    json_list: bool = False  # whether the file may be one JSON list of objects
    refuse: Callable[[str], object] | None = None  # if given, a bad line is told, and left out

    def mentioned_in(self, line: str) -> bool:
        text = fold(line)
        return all(fold(name) in text for name in self.names[:10])


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    last_line: int  # rows start after it
    headed: bool
    decimals: Decimals
    notes: list[str]


def find_layout(head: list[str], hints: Hints) -> Layout:
    """From a file's first lines."""
    separator = hints.separator or max("\t;|,", key=lambda mark: _merit(mark, head, hints))
    rows = _split(head, separator)
    if not rows:
        raise InvalidRequest("The file has only empty cells, or a stray quote at its start.")
    at = _find_header(rows, hints)
    if at is None:
        names = [f"column{i + 1}" for i in range(len(rows[0][1]))]
        return Layout(separator, names, 0, False, _find_decimals(rows, separator, hints), [])
    (line, header), body = rows[at], rows[at + 1 :]
    shape = _Shape(body)
    units = list(takewhile(lambda row: hints.units and shape.holds_units(row[1]), body[:3]))
    notes = [f"Line {n} holds no readings, and is left out: {shown(cells)}." for n, cells in units]
    body = body[len(units) :]
    if not body and hints.needs_rows:
        raise InvalidRequest("The file has a header but no rows of data.")
    names = [tidy(name) for name in header]
    if not hints.names and hints.header_line is None and at and _filled(rows[at - 1]) == len(names):
        notes.insert(0, f"Line {line} is taken for the header, and what is above it for a title.")
    # R writes no name for its row ids. Unquoted under a lone name, "1,5" is more likely a number.
    if (len(names) > 1 or any('"' in text for text in head)) and _has_row_ids(body, len(names)):
        names.insert(0, "")
    decimals = _find_decimals(body, separator, hints)
    return Layout(separator, names, rows[at + len(units)][0], True, decimals, notes)


def looks_like_units(cells: Sequence[str]) -> bool:
    """A lone letter is as likely a name, so it counts only where all the cells are units."""
    filled = [tidy(cell) for cell in cells if cell.strip()]
    units = [cell for cell in filled if _UNIT.fullmatch(cell)]
    plain = sum(len(unit) > 1 or not unit.isalpha() for unit in units)
    return (
        bool(units)
        and not any(map(is_value, filled))
        and (units == filled or 2 * plain >= len(filled))
    )


def _split(lines: list[str], separator: str) -> list[Row]:
    """The rows that are not blank. Faults are left for the reading of the rows to name."""
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    with suppress(csv.Error):
        for cells in reader:
            rows.append((reader.line_num, cells))
    return [row for row in rows if _filled(row)]


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row[1])


def _merit(separator: str, head: list[str], hints: Hints) -> tuple[int, int, bool]:
    """The right separator frees the most values, and gives the most rows one width."""
    # A title's own commas would mislead, so start at the header where that is known.
    first = next((at for at, line in enumerate(head) if hints.mentioned_in(line)), 0)
    rows = _split(head[hints.header_line - 1 if hints.header_line else first :], separator)
    width = median_high([len(cells) for _, cells in rows] or [1])
    even = sum(len(cells) == width > 1 for _, cells in rows)
    values = sum(is_value(cell) for _, cells in rows[-10:] for cell in cells[:100]) if even else 0
    return values, even, not even and separator == ","


class _Shape:
    """What rows of data look like, judged by the later half of a file's first rows."""

    def __init__(self, rows: list[Row]) -> None:
        later = [cells for _, cells in rows[-min(max(len(rows) // 2, 1), 20) :]]
        self.width = median_high([len(cells) for cells in later] or [0])
        self.filled = median_high([_filled(row) for row in rows] or [0])
        self.columns = list(zip_longest(*later, fillvalue=""))
        self.measured = []  # the columns of numbers or times
        for at, cells in enumerate(self.columns):
            earlier = (row[at] for _, row in rows if at < len(row))  # if its sensor has gone silent
            self.measured += [at] * mostly(is_value, earlier if all(map(is_gap, cells)) else cells)

    def _words(self, cells: list[str]) -> list[str]:
        """Those that stand where rows of data have numbers or times."""
        measured = (cells[at] for at in self.measured if at < len(cells))
        return [cell for cell in measured if not (is_value(cell) or is_gap(cell))]

    def fits(self, cells: list[str]) -> bool:
        return len(cells) >= self.width and not self._words(cells)

    def holds_data(self, cells: list[str]) -> bool:
        return self.fits(cells) and any(is_value(cell) or (cell and is_gap(cell)) for cell in cells)

    def holds_names(self, cells: list[str]) -> bool:
        return not (any(map(is_value, cells)) or self.holds_data(cells) or any(cells[self.width :]))

    def shares_a_label(self, cells: list[str]) -> bool:
        return any(cell and cell in below for cell, below in zip(cells, self.columns, strict=False))

    def holds_units(self, cells: list[str]) -> bool:
        """Not a first step whose sensors failed, which has a time or says one thing of them all."""
        if any(map(is_value, cells)) or not (words := self._words(cells)):
            return False
        timed = any(mostly(is_time, column) for column in self.columns)
        return timed or len(set(words)) > 1 or looks_like_units(words)


def _find_header(rows: list[Row], hints: Hints) -> int | None:
    """The row with the names asked for, or else the likeliest row of names above the data."""
    if hints.header_line == 0:
        return None
    if hints.header_line is not None:
        for at, (line, _) in enumerate(rows):
            if line == hints.header_line:
                return at
        raise InvalidRequest(f"Line {hints.header_line} is empty, so it is not the header.")
    shape, wanted = _Shape(rows), set(map(fold, hints.names))
    for at, (_, cells) in enumerate(rows):
        if wanted and wanted <= set(map(fold, cells)) and len(cells) + 1 >= shape.filled:
            return at

    def joined(at: int) -> bool:  # an empty line sets a title apart
        return at + 1 == len(rows) or rows[at + 1][0] == rows[at][0] + 1

    def rank(at: int) -> tuple[int, bool, bool, int, int]:
        cells = rows[at][1]
        unlike = looks_like_units(cells) or shape.shares_a_label(cells)
        return _filled(rows[at]), joined(at), not unlike, len(set(cells)), at

    if not shape.measured:  # rows of words look like names, so take the first of the fullest
        return max(range(len(rows)), key=lambda at: (_filled(rows[at]), joined(at)))
    named: list[int] = []
    for at, (_, cells) in enumerate(rows):
        # A lone row like data, with no header above it, is an export's details.
        if shape.holds_data(cells) and (
            all(shape.fits(following) for _, following in rows[at + 1 : at + 2])
            or (joined(at) and any(_filled(rows[above]) >= shape.filled for above in named))
        ):
            break
        named += [at] * shape.holds_names(cells)
    best = max(named, key=rank, default=None)
    if best is not None and 2 * _filled(rows[best]) >= shape.filled:
        return best
    _refuse_doubtful_start(rows, shape)
    return None


def _refuse_doubtful_start(rows: list[Row], shape: _Shape) -> None:
    """Whole numbers that rise along a row may well name states, as pandas's 0,1,2 do."""
    line, cells = next(
        (row for row in rows if len(row[1]) >= shape.width and any(map(is_value, row[1]))), rows[0]
    )
    numbers = [cell for cell in cells if values_of(cell)]
    rising = all(map(str.isdecimal, numbers)) and all(
        float(a) < float(b) for a, b in pairwise(numbers)
    )
    odd = not shape.holds_data(rows[0][1])
    if odd or (rising and (len(numbers) > 1 or not cells[0])):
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
