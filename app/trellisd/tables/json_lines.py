"""JSON Lines as a table: a column for each key."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from trellisd.errors import InvalidRequest, TooLarge, shown
from trellisd.tables.cells import Decimals, fold
from trellisd.tables.source import Source, check_text, pack
from trellisd.tables.table import Table

_MAX_KEYS = 10_000  # each takes a cell in every row, used or not
_AS_TYPED = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def read_json_lines(text: Iterable[str], source: Source) -> Iterator[Table]:
    names: list[str] = []
    spellings: dict[str, str] = {}  # the first spelling of each folded key
    homes: dict[str, str] = {}  # the column of each key
    numbered = ((line, _read_record(line, row)) for line, row in enumerate(text, 1))
    for lines, records in source.blocks(numbered):
        for key in dict.fromkeys(chain.from_iterable(records)):
            if key not in homes:
                holders = [at for at, record in enumerate(records) if key in record]
                check_text(lines[holders[0]], key)
                if len(homes) == _MAX_KEYS:
                    raise TooLarge(f"Line {lines[holders[0]]} brings over {_MAX_KEYS:,} keys.")
                # A key that changes its letter case from line to line is still one column.
                first = spellings.setdefault(fold(key), key)
                homes[key] = key if any(first in records[at] for at in holders) else first
                names += [key] * (homes[key] == key)
        if not names:
            raise InvalidRequest(f"Line {lines[0]} holds no values.")
        if len(homes) > len(names):
            records = [{homes[key]: record[key] for key in record} for record in records]
        block = pack(lines, (_column(records, name) for name in names))
        yield Table(names.copy(), [block], Decimals(), headed=names[0] != "column1")


def _read_record(line: int, text: str) -> dict[str, Any] | None:
    if text.isspace():
        return None
    with suppress(ValueError, RecursionError):
        nested = "[" in text or text.count("{") > 1
        record = json.loads(text) if nested else _AS_TYPED.decode(text)
        if record is None or isinstance(record, dict):
            return record or {}
        if isinstance(record, list) and not any(isinstance(item, dict | list) for item in record):
            return {f"column{i}": item for i, item in enumerate(record, 1)}
    raise InvalidRequest(
        f"Line {line} is not one JSON object or one list of readings: {shown(text.strip())}. "
        "JSON Lines hold one step on each line."
    )


def _column(records: list[dict[str, Any]], key: str) -> list[str]:
    values = [record.get(key, "") for record in records]
    return [value if type(value) is str else _as_cell(value) for value in values]


def _as_cell(value: object) -> str:
    return "" if value is None else json.dumps(value, ensure_ascii=False)
