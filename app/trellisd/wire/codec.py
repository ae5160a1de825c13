"""JSON in and out. Input may hold `NaN` and `Infinity`; output is always strict."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from pydantic_core import from_json
from simdjson import Parser

from trellisd.errors import InvalidRequest
from trellisd.wire.schema import plain

Hold = Callable[[int], None]

write_json = msgspec.json.Encoder(enc_hook=plain).encode

_WORTH_A_TABLE = 16 * 1024  # bytes; below this, lists are as quick
_MOST_FIELDS = 64  # beside a table, where each takes a search of them all
_BLOCK = 1 << 18


def indented_json(document: Any) -> bytes:
    """For a file. Each list of numbers is on one line, so that a matrix looks like one."""
    text = json.dumps(document, indent=2, ensure_ascii=False)
    text = re.sub(r"\[\n[-+\d\s.,e]+\]", lambda row: json.dumps(json.loads(row[0])), text)
    return f"{text}\n".encode()


def count(text: bytes, characters: str) -> list[int]:
    """How often each character occurs. Unlike `bytes.count`, this lets other threads run."""
    codes, counts = np.frombuffer(text, np.uint8), dict.fromkeys(characters.encode(), 0)
    for at in range(0, len(text), _BLOCK):
        for code in counts:
            if text.find(code, at, at + _BLOCK) >= 0:  # the quickest way past a packed array
                counts[code] += int(np.count_nonzero(codes[at : at + _BLOCK] == code))
    return list(counts.values())


def read_object(text: bytes | str, parse: Callable[[Any], Any] = from_json) -> dict[str, Any]:
    try:
        document = parse(text)
    except ValueError as error:
        raise InvalidRequest(f"This is not valid JSON: {error}.") from None
    if type(document) is not dict:
        raise InvalidRequest("Send one JSON object, {...}, with named fields.")
    return document


def hold_any(size: int) -> None:
    """For a caller with no limit on memory."""


def read_request(body: bytes, hold: Hold = hold_any) -> dict[str, Any]:
    """Like `read_object`, but a large table of scores or readings goes straight into an array.

    Small lists take 25 times the memory of their text. So before each way of reading, `hold` is
    told how many bytes the request will take, and may refuse it.
    """
    body = body.removeprefix(BOM_UTF8)
    if len(body) <= _WORTH_A_TABLE:
        hold(0)
        return read_object(body)
    lists, objects, commas, quotes = count(body, '[{,"')
    hold(3 * len(body) + 24 * (lists + objects) + 32 * commas)  # while a table is read
    if document := read_table(body, lists):
        hold(len(body) + 8 * commas)
        return document
    # A comma stands for a number and its place in a list, and two quotes for a string.
    hold(2 * len(body) + 96 * lists + 192 * objects + 40 * commas + 28 * quotes)
    return read_object(body)


def read_table(body: bytes, lists: int) -> dict[str, Any] | None:
    """The object, if its scores or readings are a plain table of numbers: those as an array.

    `lists` counts the opening square brackets in `body`.
    """
    for field in "scores", "observations":
        if _opens_table(body, field):
            # Whatever is unusual, valid or not, is left to the general parser and its messages.
            with suppress(ValueError, TypeError, LookupError, RuntimeError):
                return _read_with_table(body, field, lists)
    return None


def _opens_table(body: bytes, field: str) -> bool:
    at = body.find(key := f'"{field}"'.encode())
    return at >= 0 and b"".join(body[at : at + 80].split()).startswith(key + b":[[")


def _read_with_table(body: bytes, field: str, lists: int) -> dict[str, Any]:
    root: Any = Parser().parse(body)
    if len(root) > _MOST_FIELDS:
        raise ValueError("No request has this many fields.")
    rows = root[field]
    # `as_buffer` refuses booleans, text and null, but flattens any nesting without a word.
    numbers = np.frombuffer(rows.as_buffer(of_type="d"))
    (width,) = set(map(len, rows))
    document = {name: _plain(root[name]) for name in root if name != field}
    flat = lists == 1 + len(rows) + _lists_in(document)
    if not (flat and width and len(root) == len(document) + 1):
        raise ValueError("The rows are nested or empty, or a name is repeated.")
    return document | {field: numbers.reshape(len(rows), width)}


def _plain(value: Any) -> Any:
    return from_json(value.mini) if hasattr(value, "mini") else value


def _lists_in(value: Any) -> int:
    if type(value) is dict:
        return sum(map(_lists_in, value.values()))
    if type(value) is list:
        return 1 + sum(_lists_in(item) for item in value if type(item) is not float)
    return 0
