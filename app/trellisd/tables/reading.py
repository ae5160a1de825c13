"""From bytes to tables. CleverCSV names the separator; `csv` and `json` split the lines."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import BinaryIO

from trellisd.errors import InvalidRequest, TooLarge, shown
from trellisd.tables.cells import fold
from trellisd.tables.json_lines import read_json_lines
from trellisd.tables.layout import Hints, Row, find_layout, find_separator
from trellisd.tables.source import Source, check_text, pack
from trellisd.tables.table import GAP, Table

MAX_UPLOAD_CELLS = 5_000_000
MAX_UPLOAD_COLUMNS = 10_000
_HEAD_LINES = 100  # that settle a file's layout
_JSON_START = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*([-\d{\["]|null|NaN|$))')
_ONLY_NUMBERS = re.compile(r"[-+.\s]*\d[-+.,;|eE\d\s]*")
_TOTALS = {"total", "totals", "grand total", "sum", "average"}


def read_table(data: bytes) -> Table:
    """An upload. Any bytes give a table of bounded size or a TrellisError."""
    refusal = TooLarge(
        f"The file has over {MAX_UPLOAD_CELLS:,} cells or {MAX_UPLOAD_COLUMNS:,} columns. "
        "Upload a part of it, or use the command line."
    )
    if max(map(data.count, b"\n\r")) + max(map(data.count, b",;\t|")) > MAX_UPLOAD_CELLS:
        raise refusal
    pieces, rows = [], 0
    for piece in read_pieces(io.BytesIO(data), Hints()):
        pieces.append(piece)
        rows += len(piece)
        if len(piece.names) > min(MAX_UPLOAD_COLUMNS, MAX_UPLOAD_CELLS / rows):
            raise refusal
    return _join(pieces)


def read_file(file: BinaryIO, hints: Hints) -> Table:
    return _join(list(read_pieces(file, hints)))


def read_pieces(file: BinaryIO, hints: Hints, live: bool = False) -> Iterator[Table]:
    """A file as consecutive tables.

    If `live`, each row is given as soon as it has arrived; the file must then be unbuffered.
    """
    source = Source(file, live)
    text = io.TextIOWrapper(io.BufferedReader(source), hints.encoding, "surrogateescape")
    try:
        head = _read_head(text, hints, live)
        first = next((line for line in head if line.strip()), None)
        if first is None:
            raise InvalidRequest("The file is empty.")
        is_json = _JSON_START.match(first) or any(line.startswith('{"') for line in head)
        if is_json and not hints.separator:
            yield from read_json_lines(chain(head, text), source)
        else:
            yield from _read_delimited(head, text, hints, source)
    except UnicodeError as error:
        raise InvalidRequest(f"The file is not in the encoding {hints.encoding}.") from error


def _join(pieces: list[Table]) -> Table:
    table = replace(pieces[-1], blocks=[block for piece in pieces for block in piece.blocks])
    label = table.blocks[-1].columns[0].rpartition(GAP)[2]
    totals = fold(label).rstrip(":") in _TOTALS and len(table) > 1 and len(table.names) > 1
    if totals and list(table.cells(0)).count(label) == 1:
        raise InvalidRequest(f"Line {table.line(-1)} is a {shown(label)} row. Delete it.")
    return table


def _read_head(lines: Iterable[str], hints: Hints, live: bool) -> list[str]:
    """The first lines. A live source is not kept waiting past its first row of data."""
    head: list[str] = []
    previous, wanted = "", _HEAD_LINES + (hints.header_line or 0)
    for line in lines:
        head.append(line)
        check_text(len(head), line)
        if not line.strip() or len(head) <= (hints.header_line or 0):
            continue
        if live and (
            hints.header_line is not None
            or (previous and hints.mentioned_in(previous))
            or _JSON_START.match(line)
            or _ONLY_NUMBERS.fullmatch(line)
        ):
            break
        previous, wanted = line, wanted - 1
        if not wanted:
            break
    return head


def _read_delimited(
    head: list[str], rest: Iterable[str], hints: Hints, source: Source
) -> Iterator[Table]:
    separator = hints.separator or find_separator(head, hints)
    rows, first = _split(chain(head, rest), separator), []
    for row in rows:
        first.append(row)
        if row[0] >= len(head):
            break
    filled = [row for row in first if any(map(str.strip, row[1]))]
    if not filled:
        raise InvalidRequest("The file has only empty cells.")
    layout = find_layout(filled, separator, any('"' in line for line in head), hints)
    body = chain((row for row in first if row[0] > layout.header_line), rows)
    for lines, cells in source.blocks(_even_rows(body, len(layout.names))):
        block = pack(lines, zip(*cells, strict=True))
        yield Table(layout.names, [block], layout.decimals, layout.headed)


def _split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 0
    try:
        for cells in reader:
            line = reader.line_num
            yield line, cells
    except csv.Error as error:
        raise InvalidRequest(
            f"Line {line + 1} cannot be split into cells ({error}). Look for a stray quote."
        ) from None


def _even_rows(rows: Iterable[Row], width: int) -> Iterator[tuple[int, list[str] | None]]:
    """Blank rows become None. A row whose cells may have slipped sideways is refused."""
    for row in rows:
        line, cells = row
        if len(cells) == width and (any(cells) or width == 1):
            yield row
        elif not any(map(str.strip, cells)):
            yield line, None
        elif len(cells) > width and not any(cells[width:]):
            yield line, cells[:width]
        else:
            raise InvalidRequest(
                f"Line {line} has {len(cells)} cells, but the table has {width} columns: "
                f"{shown(cells)}. Mend the line, or give the file's --separator "
                "(';' for a single column with decimal commas) or --header-line."
            )
