"""JSON Lines as tables: a column for each key. Polars would respell numbers, and refuse NaN."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from trellisd.errors import InvalidRequest, TooLarge, TrellisError, shown
from trellisd.tables.cells import fold
from trellisd.tables.table import Table, Tell, text_frame

_MAX_KEYS = 10_000  # each takes a cell in every row, used or not
_PIECE_CELLS = 50_000
_NESTED = json.JSONDecoder()
_AS_TYPED = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def read_json_lines(chunks: Iterable[str], refuse: Tell | None) -> Iterator[Table]:
    """`chunks` hold whole lines. A fault comes after the rows above it."""
    names: dict[str, None] = {}
    spellings: dict[str, str] = {}  # the first spelling of each folded key
    records: dict[int, dict[str, Any]] = {}  # by line
    line = 0

    def merged(record: dict[str, Any]) -> dict[str, Any]:
        """A key that changes its letter case from line to line is still one column."""
        for key in [key for key in record if key not in names]:
            first = spellings.setdefault(fold(key), key)
            if first in record:
                names[key] = None
            else:
                record[first] = record.pop(key)
        if len(names) > _MAX_KEYS:
            raise TooLarge(f"Line {line} brings over {_MAX_KEYS:,} keys.")
        return record

    def piece() -> Iterator[Table]:
        if records and names:
            cells = text_frame(_column(records.values(), name) for name in names)
            lines, headed = np.array(list(records)), "column1" not in names
            yield Table(list(names), cells, lines, headed=headed, form="json")
            records.clear()

    for chunk in chunks:
        for text in map(str.strip, chunk.split("\n")[:-1]):
            line += 1
            if not text:
                continue
            try:
                record = _read_record(line, text)
                records[line] = record if record.keys() <= names.keys() else merged(record)
            except TrellisError as error:
                if refuse and isinstance(error, InvalidRequest):
                    refuse(error.detail)
                    continue
                yield from piece()
                raise
            if len(records) * len(names) >= _PIECE_CELLS:
                yield from piece()
        yield from piece()
    if records:
        raise InvalidRequest(f"Line {min(records)} holds no values.")


def as_lines(text: str) -> str:
    """One JSON list, with a line for each item."""
    try:
        return "".join(f"{json.dumps(item)}\n" for item in json.loads(text))
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"The file begins as a JSON list, but is none: {error}.") from None


def _read_record(line: int, text: str) -> dict[str, Any]:
    try:
        nested = "[" in text or text.count("{") > 1
        record, end = (_NESTED if nested else _AS_TYPED).raw_decode(text)
        if "\\u" in text:
            json.dumps(record, ensure_ascii=False).encode()  # half a surrogate pair is no text
    except ValueError, RecursionError:
        end = 0
    if end == len(text):
        if record is None or isinstance(record, dict):
            return record or {}
        if isinstance(record, list) and not any(isinstance(item, dict | list) for item in record):
            return {f"column{i}": item for i, item in enumerate(record, 1)}
    raise InvalidRequest(
        f"Line {line} is not one JSON object or one list of readings: {shown(text)}. "
        "JSON Lines hold one step on each line."
    )


def _column(records: Iterable[dict[str, Any]], key: str) -> list[str | None]:
    """None where the key is left out, and "" where it is null."""
    values = [record.get(key, ...) for record in records]
    return [value if type(value) is str else _as_cell(value) for value in values]


def _as_cell(value: object) -> str | None:
    if value is ...:
        return None
    return "" if value is None else json.dumps(value, ensure_ascii=False)
