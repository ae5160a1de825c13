"""The rows in a body: a JSON list, one object, JSON Lines or CSV.

A line that cannot be read becomes an `InvalidRequest` in its row's place, which the fleet refuses.
"""

import json
import re
from codecs import BOM_UTF8
from functools import partial
from itertools import islice
from typing import Any

import msgspec

from trellisd.errors import InvalidRequest, TooLarge, shown
from trellisd.fleets import Definition
from trellisd.service.admission.limits import Limits
from trellisd.wire.codec import count
lazy from trellisd.tables import read_rows  # Polars, which only CSV needs

_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?:[\[{]|\Z|.*\n\{\")")
_LINES = re.compile(r"ndjson|jsonl|json-lines")
_CHARSET = re.compile(r'charset="?([\w-]+)')
_FILLED_LINE = re.compile(rb"\S[^\r\n]*")
_SMALL_BYTES = 1 << 20  # whose values take little memory, whatever they are
_VALUES_A_ROW, _LISTS_A_ROW = 100, 10  # on average, in a call of the most rows

_decode = msgspec.json.Decoder().decode


def is_csv(body: bytes, kind: str) -> bool:
    """If the type names neither, as curl's default does not, how it begins decides."""
    if "json" in kind:
        return False
    return "csv" in kind or "separated-values" in kind or not _JSON_START.match(body)


def read_csv(body: bytes, kind: str, definition: Definition, limits: Limits) -> list[Any]:
    _check_size(body, limits, ",;\t|", _VALUES_A_ROW, "cells")
    _check_size(body, limits, "\n\r", _LISTS_A_ROW, "line ends")
    charset = _CHARSET.search(kind)
    return read_rows(
        body,
        definition.by,
        definition.time,
        definition.columns,
        charset[1] if charset else "utf-8",
        partial(limits.check, "max_rows"),
    )


def read_json(body: bytes, kind: str, limits: Limits) -> list[Any]:
    _check_size(body, limits, "[{", _LISTS_A_ROW, "lists and objects")
    _check_size(body, limits, ",", _VALUES_A_ROW, "values")
    body = body.removeprefix(BOM_UTF8)
    try:
        whole = _parse(body)
    except ValueError as error:
        if _LINES.search(kind) or _has_lines(body):
            return _read_lines(body, limits)
        raise InvalidRequest(
            f"This is not valid JSON: {error}. Send a list of rows, one row, JSON Lines or CSV. "
            "Give curl a file with --data-binary, as -d drops its line ends."
        ) from None
    if type(whole) is dict:
        return [whole]
    if type(whole) is not list:
        raise InvalidRequest(f"Send a list of rows, or one row as an object, not {shown(whole)}.")
    limits.check("max_rows", len(whole))
    return whole


def _parse(text: bytes) -> Any:
    try:
        return _decode(text)
    except ValueError, RecursionError:
        pass
    try:  # slower, but it lets NaN or half a character through, to cost only its own row
        return json.loads(text.decode(errors="surrogateescape"), strict=False)
    except RecursionError:
        raise ValueError("it nests too deep") from None


def _has_lines(body: bytes) -> bool:
    """Whether it is no list, and one of its first lines is a whole object."""
    lines = [line[0] for line in islice(_FILLED_LINE.finditer(body), 3)]
    return any(type(_read_line(line)) is dict for line in lines) and lines[0][:1] != b"["


def _read_lines(body: bytes, limits: Limits) -> list[Any]:
    """A blank line is no row."""
    _check_size(body, limits, "\n\r", _LISTS_A_ROW, "line ends")
    lines = _FILLED_LINE.findall(body)
    limits.check("max_rows", len(lines))
    return list(map(_read_line, lines))


def _read_line(line: bytes) -> Any:
    try:
        return _parse(line)
    except ValueError as error:
        return InvalidRequest(f"The line is not valid JSON: {error}. Put one row on each line.")


def _check_size(body: bytes, limits: Limits, marks: str, each: int, what: str) -> None:
    """Before parsing, since small values take 25 times the memory of their text."""
    most = each * limits.max_rows
    if len(body) > max(most, _SMALL_BYTES) and (found := sum(count(body, marks))) > most:
        raise TooLarge(
            f"The body holds {found:,} {what}, over the limit of {most:,}. "
            "Send fewer rows at a time, or raise TRELLISD_MAX_ROWS."
        )
