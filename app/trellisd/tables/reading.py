"""From bytes to tables. CleverCSV names the separator; `csv` and `json` split the lines."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, BinaryIO

import numpy as np

from trellisd.errors import InvalidRequest, TooLarge, shown
from trellisd.tables.cells import Decimals, fold, tidy
from trellisd.tables.layout import Hints, Row, find_layout, find_separator
from trellisd.tables.table import GAP, Block, Table

MAX_UPLOAD_CELLS = 5_000_000
MAX_UPLOAD_COLUMNS = 10_000
_HEAD_LINES = 100  # that settle a file's layout
_BLOCK_ROWS = 512  # few enough for their cells to stay in the processor's cache
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # undecodable bytes arrive as surrogates
_JSON_START = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*([-\d{\["]|null|NaN|$))')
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
    """A file as consecutive tables. If `live`, each row is given as soon as it has arrived."""
    text = io.TextIOWrapper(file, hints.encoding, "surrogateescape")
    try:
        head = _read_head(text, hints, live)
        first = next((line for line in head if line.strip()), None)
        if first is None:
            raise InvalidRequest("The file is empty.")
        size = 1 if live else _BLOCK_ROWS
        if _JSON_START.match(first) and not hints.separator:
            yield from _read_json_lines(chain(head, text), size)
        else:
            yield from _read_delimited(head, text, hints, size)
    except UnicodeError as error:
        raise InvalidRequest(f"The file is not in the encoding {hints.encoding}.") from error
    finally:
        if not file.closed:
            text.detach()  # the file is the caller's to close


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
        if _NOT_TEXT.search(line):
            raise _not_text(len(head))
        if not line.strip() or len(head) <= (hints.header_line or 0):
            continue
        after_header = previous and all(fold(name) in previous for name in hints.names)
        wordless = re.search(r"\d", line) and not re.search(r"[^\W\deE]", line)
        if live and (after_header or wordless or hints.header_line == 0 or _JSON_START.match(line)):
            break
        previous, wanted = fold(line) if live else "", wanted - 1
        if not wanted:
            break
    return head


def _read_delimited(
    head: list[str], rest: Iterable[str], hints: Hints, size: int
) -> Iterator[Table]:
    separator = hints.separator or find_separator(head[max((hints.header_line or 0) - 1, 0) :])
    reader = csv.reader(chain(head, rest), delimiter=separator, skipinitialspace=True, strict=True)
    line = 0

    def numbered() -> Iterator[Row]:
        nonlocal line
        for cells in reader:
            line = reader.line_num
            yield line, cells

    try:
        rows, first = numbered(), []
        for row in rows:
            first.append(row)
            if line >= len(head):
                break
        filled = [row for row in first if any(row[1])]
        if not filled:
            raise InvalidRequest("The file has only empty cells.")
        layout = find_layout(filled, separator, any('"' in text for text in head), hints)
        body = chain((row for row in first if row[0] > layout.header_line), rows)
        steps = _even_rows(body, len(layout.names))
        while block := list(islice(steps, size)):
            yield Table(layout.names, [_pack(block)], layout.decimals, layout.headed)
    except csv.Error as error:
        raise InvalidRequest(
            f"Line {line + 1} cannot be split into cells ({error}). Look for a stray quote."
        ) from None


def _even_rows(rows: Iterable[Row], width: int) -> Iterator[Row]:
    """Leave out blank rows, and refuse those whose cells may have slipped sideways."""
    for row in rows:
        line, cells = row
        if len(cells) == width and (any(cells) or width == 1):
            yield row
        elif any(map(str.strip, cells)):
            if len(cells) < width or any(cells[width:]):
                raise InvalidRequest(
                    f"Line {line} has {len(cells)} cells, but the table has {width} columns: "
                    f"{shown(cells)}. Mend the line, or give the file's --separator "
                    "(';' for a single column with decimal commas) or --header-line."
                )
            yield line, cells[:width]


def _read_json_lines(lines: Iterable[str], size: int) -> Iterator[Table]:
    names: list[str] = []
    columns: dict[str, int] = {}  # by key as written
    records = ((n, _read_record(n, line)) for n, line in enumerate(lines, 1) if line.strip())
    while block := list(islice(records, size)):
        rows = []
        for line, record in block:
            keyed = isinstance(record, dict)
            if not keyed:
                record = {f"column{i + 1}": value for i, value in enumerate(record)}
            for key in record:
                if key not in columns:
                    if len(names) == MAX_UPLOAD_COLUMNS:
                        raise TooLarge(f"Line {line} takes the file past {len(names):,} keys.")
                    if _NOT_TEXT.search(key):
                        raise _not_text(line)
                    # A key that changes its letter case from line to line is still one column.
                    column = columns.setdefault(GAP + fold(key), len(names))
                    if column == len(names) or any(columns.get(k) == column for k in record):
                        column = len(names)
                        names.append(tidy(key))
                    columns[key] = column
            cells = [""] * len(names)
            for key, value in record.items():
                cells[columns[key]] = _as_cell(value)
            rows.append((line, cells))
        if not names:
            raise InvalidRequest(f"Line {block[0][0]} holds no values.")
        padded = [(line, cells + [""] * (len(names) - len(cells))) for line, cells in rows]
        yield Table(names.copy(), [_pack(padded)], Decimals(), keyed)


def _read_record(line: int, text: str) -> Any:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        record = text
    if record is None:
        return {}
    if isinstance(record, dict) or (
        isinstance(record, list) and not any(isinstance(v, dict | list) for v in record)
    ):
        return record
    raise InvalidRequest(
        f"Line {line} is not one JSON object or one list of readings: {shown(text.strip())}. "
        "JSON Lines hold one step on each line."
    )


def _as_cell(value: object) -> str:
    if value is None:
        return ""
    return str(value) if type(value) in (str, float, int) else json.dumps(value, ensure_ascii=False)


def _pack(rows: Sequence[Row]) -> Block:
    lines, cells = zip(*rows, strict=True)
    columns = [GAP.join(column) for column in zip(*cells, strict=True)]
    for packed in columns:
        if packed.count(GAP) >= len(rows) or not packed.isascii():
            if _NOT_TEXT.search("".join(chain.from_iterable(cells))):
                raise _not_text(next(n for n, row in rows if _NOT_TEXT.search("".join(row))))
            break
    return Block(np.array(lines), columns)


def _not_text(line: int) -> InvalidRequest:
    return InvalidRequest(
        f"Line {line} holds a NUL or bytes that are not UTF-8 text. Save the file as "
        "'CSV UTF-8', or give its --encoding, such as cp1252 or utf-16."
    )
