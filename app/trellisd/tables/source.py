"""A file's lines, and the gathering of their rows into blocks."""

import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO, TypeVar

import numpy as np

from trellisd.errors import InvalidRequest, TrellisError
from trellisd.tables.table import GAP, Block

Item = TypeVar("Item")

_BLOCK_ROWS = 512  # few enough for their cells to stay in the processor's cache
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # undecodable bytes arrive as surrogates


class Source(io.RawIOBase):
    """Passes a file's bytes on. If `live`, it counts lines, to know when a read would wait."""

    def __init__(self, file: BinaryIO, live: bool) -> None:
        self._file = file
        self._arrived = 0 if live else math.inf

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self._arrived += data.count(b"\n")
        return len(data)

    def blocks(
        self, rows: Iterable[tuple[int, Item | None]]
    ) -> Iterator[tuple[list[int], list[Item]]]:
        """Line numbers and rows, without the blank ones (None). No row waits for a later one."""
        lines: list[int] = []
        block: list[Item] = []
        fault = None
        try:
            for line, row in rows:
                if row is not None:
                    lines.append(line)
                    block.append(row)
                if len(block) == _BLOCK_ROWS or (line >= self._arrived and block):
                    yield lines, block
                    lines, block = [], []
        except TrellisError as error:
            fault = error
        if block:
            yield lines, block
        if fault:
            raise fault


def check_text(line: int, text: str) -> None:
    if _NOT_TEXT.search(text):
        raise InvalidRequest(
            f"Line {line} holds a NUL or bytes that are not UTF-8 text. Save the file as "
            "'CSV UTF-8', or give its --encoding, such as cp1252 or utf-16."
        )


def pack(lines: list[int], columns: Iterable[Sequence[str]]) -> Block:
    packed = []
    for cells in columns:
        packed.append(text := GAP.join(cells))
        if text.count(GAP) >= len(lines) or (
            not text.isascii() and _NOT_TEXT.search("".join(cells))
        ):
            for line, cell in zip(lines, cells, strict=True):
                check_text(line, cell)
    return Block(np.array(lines), packed)
