"""JSON in and out. Input may hold `NaN` and `Infinity`; output is always strict."""

from codecs import BOM_UTF8
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from pydantic_core import from_json

from trellisd.errors import InvalidRequest

write_json = msgspec.json.Encoder().encode

PIECE = 2048
_WORTH_A_TABLE = 16 * 1024  # bytes; below this, lists are as quick


def write_in_pieces(items: list[Any]) -> msgspec.Raw:
    """A long list as JSON, in calls short enough to let other threads run. It empties the list."""
    pieces = []
    while items:
        pieces += [write_json(items[-PIECE:])[1:-1], b","]
        del items[-PIECE:]
    return msgspec.Raw(b"".join([b"[", *reversed(pieces[:-1]), b"]"]))


def read_object(text: bytes | str) -> dict[str, Any]:
    try:
        document = from_json(text)
    except ValueError as error:
        raise InvalidRequest(f"This is not valid JSON: {error}.") from None
    if type(document) is not dict:
        raise InvalidRequest("Send one JSON object, {...}, with named fields.")
    return document


def read_request(body: bytes) -> dict[str, Any]:
    """Like `read_object`, but a large table of scores or readings goes straight into an array."""
    body = body.removeprefix(BOM_UTF8)
    for field in ("scores", "observations") if len(body) > _WORTH_A_TABLE else ():
        if _opens_table(body, field):
            # Whatever is unusual, valid or not, is left to the general parser and its messages.
            with suppress(ValueError, TypeError, LookupError, RuntimeError, ImportError):
                return _read_with_table(body, field)
    return read_object(body)


def _opens_table(body: bytes, field: str) -> bool:
    at = body.find(key := f'"{field}"'.encode())
    return at >= 0 and b"".join(body[at : at + 80].split()).startswith(key + b":[[")


def _read_with_table(body: bytes, field: str) -> dict[str, Any]:
    from simdjson import Parser  # not installed on every Python

    root: Any = Parser().parse(body)
    rows = root[field]
    # `as_buffer` refuses booleans, text and null, but flattens any nesting without a word.
    numbers = np.frombuffer(rows.as_buffer(of_type="d"))
    (width,) = set(map(len, rows))
    document = {name: _plain(root[name]) for name in root if name != field}
    brackets = np.count_nonzero(np.frombuffer(body, np.uint8) == ord("["))
    flat = brackets == 1 + len(rows) + _lists_in(document)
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
