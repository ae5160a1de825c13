"""From bytes to tables, whole or as the rows arrive."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO

import numpy as np
import polars as pl

from trellisd.errors import InvalidRequest, TooLarge
from trellisd.tables.cells import tidy
from trellisd.tables.delimited import read_delimited
from trellisd.tables.footer import without_totals
from trellisd.tables.json_lines import as_lines, read_json_lines
from trellisd.tables.layout import Hints, find_layout, looks_like_units
from trellisd.tables.table import Table, join

MAX_UPLOAD_CELLS = 5_000_000
MAX_UPLOAD_COLUMNS = 10_000
_MAX_UNPACKED_BYTES = 2**28  # of a Parquet upload's text
_CHUNK_BYTES = 2**22
_HEAD_LINES = 100  # that settle a file's layout
_PARQUET_START = b"PAR1\x15"
_JSON_START = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*([-\d{\["]|null|NaN|$))')
_LIST_START = re.compile(r"\s*\[\s*(\{|$)")
_ONLY_NUMBERS = re.compile(r"[-+.\s]*\d[-+.,;|eE\d\s]*")
NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # undecodable bytes arrive as surrogates


def read_table(data: bytes, hints: Hints | None = None) -> Table:
    """An upload. Any bytes give a table of bounded size or a TrellisError."""
    if data.startswith(_PARQUET_START):
        return _read_parquet(io.BytesIO(data), upload=True)
    _check_upload(max(map(data.count, b"\n\r")) + max(map(data.count, b",;\t|")), 1)
    pieces, rows = [], 0
    for piece in _read(io.BytesIO(data), hints or Hints(), upload=True):
        pieces.append(piece)
        _check_upload(rows := rows + len(piece), len(piece.names))
    return _whole(pieces)


def read_file(file: BinaryIO, hints: Hints) -> Table:
    return _whole(list(_read(file, hints)))


def read_pieces(file: BinaryIO, hints: Hints, live: bool = False) -> Iterator[Table]:
    """A file as consecutive tables, of which the last may hold only notes.

    If `live`, each row is given as soon as it has arrived; the file must then be unbuffered.
    """
    return without_totals(_read(file, hints, live))


def _whole(pieces: list[Table]) -> Table:
    if not pieces:
        raise InvalidRequest("The file has no line that can be read.")
    return pieces[0] if pieces[0].form == "parquet" else join(list(without_totals([join(pieces)])))


def _read(
    file: BinaryIO, hints: Hints, live: bool = False, upload: bool = False
) -> Iterator[Table]:
    start = file.read(_CHUNK_BYTES)
    blocks = chain([start], iter(partial(file.read, _CHUNK_BYTES), b""))
    if start.startswith(_PARQUET_START):
        return iter([_read_parquet(file if file.seekable() else io.BytesIO(b"".join(blocks)))])
    chunks = _whole_lines(blocks, hints.encoding)
    head, text = _read_head(chunks, hints, live)
    first = next((line for line in head if line.strip()), None)
    if first is None:
        raise InvalidRequest("The file is empty.")
    is_json = _JSON_START.match(first) or any(line.startswith('{"') for line in head)
    if hints.json_list and _LIST_START.match(text):
        return read_json_lines([as_lines("".join([text, *chunks]))], hints.refuse)
    if is_json and not hints.separator:
        return read_json_lines(chain([text], chunks), hints.refuse)
    if upload:
        _check_upload(1, max(line.count(mark) for line in head for mark in ",;\t|"))
    layout = find_layout(head, hints)
    body = chain([text.split("\n", layout.last_line)[-1]], chunks)
    return read_delimited(body, layout, hints.refuse)


def _check_upload(rows: int, columns: int) -> None:
    if columns > MAX_UPLOAD_COLUMNS or rows * columns > MAX_UPLOAD_CELLS:
        raise TooLarge(
            f"The file has over {MAX_UPLOAD_CELLS:,} cells or {MAX_UPLOAD_COLUMNS:,} columns. "
            "Upload a part of it, or use the command line."
        )


def _read_parquet(file: BinaryIO, upload: bool = False) -> Table:
    try:
        file.seek(0)
        scan = pl.scan_parquet(file)
        if upload:
            _check_upload(scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
        cells = scan.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InvalidRequest(f"The Parquet file is damaged or cut short: {cause}") from None
    if cells.is_empty():
        raise InvalidRequest("The file has no rows of data.")
    if upload and cells.estimated_size() > _MAX_UNPACKED_BYTES:
        raise TooLarge(
            f"The file unpacks to over {_MAX_UNPACKED_BYTES >> 20} MiB. Use the command line."
        )
    lines = np.arange(1, len(cells) + 1, dtype=np.uint32)
    return Table(list(map(tidy, cells.columns)), cells, lines, form="parquet")


def _whole_lines(blocks: Iterable[bytes], encoding: str) -> Iterator[str]:
    """The text that has arrived, as far as its last line end. Every line end becomes \\n."""
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
    rest, lines = "", 0
    for block in chain(blocks, [None]):
        try:
            rest += decoder.decode(block or b"", final=block is None)
        except UnicodeError:
            raise InvalidRequest(f"The file is not in the encoding {encoding}.") from None
        if block is None and rest:
            rest += "\n"
        settled = rest.rstrip("\r")  # \n may follow
        end = max(settled.rfind("\n"), settled.rfind("\r")) + 1
        text, rest = rest[:end], rest[end:]
        if "\r" in text:  # Python on Windows often writes \r\r\n
            text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
        bad = ("\0" in text or not text.isascii()) and NOT_TEXT.search(text)
        text = text[: text.rfind("\n", 0, bad.start()) + 1] if bad else text
        lines += text.count("\n")
        if text:
            yield text
        if bad:
            raise InvalidRequest(
                f"Line {lines + 1} holds a NUL or bytes that are not UTF-8 text. Save the file as "
                "'CSV UTF-8', or give its --encoding, such as cp1252 or utf-16."
            )


def _read_head(chunks: Iterator[str], hints: Hints, live: bool) -> tuple[list[str], str]:
    """The first lines, and all the text read. A live source is not kept past its first row."""
    head: list[str] = []
    read, filled, named, ready = [], 0, False, False
    for chunk in chunks:
        read.append(chunk)
        for match in re.finditer(".*\n", chunk):
            head.append(line := match[0])
            if not line.strip() or len(head) <= (hints.header_line or 0):
                continue
            if (filled := filled + 1) == _HEAD_LINES:
                return head, "".join(read)
            units = len(line.strip()) > 1 and looks_like_units(re.split("[,;\t|]", line))
            follows = (named or hints.header_line is not None) and not units
            ready = (
                ready or follows or bool(_JSON_START.match(line) or _ONLY_NUMBERS.fullmatch(line))
            )
            named = named or hints.mentioned_in(line)
        if live and ready:
            break
    return head, "".join(read)
