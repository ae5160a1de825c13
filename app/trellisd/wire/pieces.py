"""Large JSON a piece at a time, since no other thread runs during a call to the parser or writer.

`pause` is called between pieces. The result is the same as that of one call.
"""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from trellisd.wire.codec import count, read_object, read_table, write_json

Pause = Callable[[], None]

_PIECE_ITEMS = 2048
_PIECE_BYTES = 32 * 1024
_FEW_VALUES = 10_000  # that are parsed in about a millisecond, as a packed array is
_FEW_ROWS = 200_000  # of a table, which is read in one go
_ONES = 0x0101_0101_0101_0101
_DEEPEST = 32  # several times what any message needs


def write_in_pieces(items: list[Any], pause: Pause) -> msgspec.Raw:
    """A long list as JSON. It empties the list, since freeing the items takes time too."""
    pieces = []
    while items:
        pieces += [write_json(items[-_PIECE_ITEMS:])[1:-1], b","]
        del items[-_PIECE_ITEMS:]
        pause()
    return msgspec.Raw(b"".join([b"[", *reversed(pieces[:-1]), b"]"]))


def read_large(text: bytes, admit: Callable[[int], None], pause: Pause) -> dict[str, Any]:
    """Like `read_request`. `admit` is first told how many lists and objects there may be."""
    lists, objects, commas = count(text, "[{,")
    admit(lists + objects)
    if lists + objects <= _FEW_ROWS and (document := read_table(text, lists)):
        return document
    if lists + objects + commas <= _FEW_VALUES:
        return read_object(text)
    return read_object(text, lambda text: read_in_pieces(text, pause))


def read_in_pieces(text: bytes, pause: Pause) -> Any:
    """Cuts long lists and objects at their commas. Raises `ValueError` if `text` is not JSON."""
    depths, commas = _outline(text)

    def parse(piece: bytes, at: int) -> Any:
        pause()
        try:
            return from_json(piece)
        except ValueError as error:
            raise ValueError(f"{error}, counting from byte {at:,}") from None

    def read_members(first: int, end: int, depth: int, opener: bytes, closer: bytes) -> Any:
        """The list or object at `depth` whose members are `text[first:end]`."""
        whole = parse(opener + closer, end)
        at = first
        while at <= end:
            cut = end if end - at <= _PIECE_BYTES else commas.rfind(depth, at, at + _PIECE_BYTES)
            inner = -1
            if cut < 0:  # one long member, which may be a list or an object itself
                cut = commas.find(depth, at, end)
                cut = end if cut < 0 else cut
                inner = depths.find(depth + 1, at, cut)
            if inner < 0:
                part = parse(opener + text[at:cut] + closer, at)
            else:
                last = depths.rfind(depth + 1, at, cut) + 1
                part = parse(
                    b"".join([opener, text[at:inner], b"[]", text[last + 1 : cut], closer]), at
                )
                brackets = text[inner : inner + 1], text[last : last + 1]
                place = 0 if type(part) is list else next(iter(part))
                part[place] = read_members(inner + 1, last, depth + 1, *brackets)
            if not part and (first, end) != (at, cut):
                raise ValueError(f"a comma has no value beside it at byte {at:,}")
            (whole.extend if type(whole) is list else whole.update)(part)
            at = cut + 1
        return whole

    values = read_members(0, len(text), 0, b"[", b"]")
    if len(values) != 1:
        raise ValueError(f"it holds {len(values)} values")
    return values[0]


def _outline(text: bytes) -> tuple[bytes, bytes]:
    """For each byte, how many brackets are open after it; and the same at commas alone."""
    unescaped = text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text
    codes = np.frombuffer(unescaped + b" " * (-len(text) % 8), np.uint8)
    codes = codes * (~_running_count(codes == ord('"')) & 1)  # blank all text
    braces = codes | 0x20  # square brackets too
    depths = _running_count(braces == ord("{")) - _running_count(braces == ord("}"))
    if depths.max() > _DEEPEST or depths[-1]:  # below zero, a count wraps round
        raise ValueError(f"its brackets do not pair up, or nest over {_DEEPEST} deep")
    return depths.tobytes(), (depths | (codes == ord(",")).view(np.uint8) - 1).tobytes()


def _running_count(marks: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """`cumsum` in bytes, eight at a time: a product sums each byte of a word with those before."""
    words = marks.view("<u8") * _ONES
    totals = words.view(np.uint8)[7::8]
    before = (totals.cumsum(dtype=np.uint8) - totals).astype("<u8") * _ONES
    counts: NDArray[np.uint8] = words.view(np.uint8) + before.view(np.uint8)
    return counts
