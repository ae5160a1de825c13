"""What a worker and its fleet process say to each other.

Each frame is a list, of all that one round of the sender's loop had to say. The worker's holds
orders, and their bodies follow it raw. The fleet process's holds answers, in any order.
"""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from trellisd.service.children import frame

STATS = 0  # the number of an answer that no one asked for, which holds the fleets' counts
STATS_SECONDS = 0.5

# A number, the name of a call, its arguments and the size of its body. Plain tuples pickle fastest.
Order = tuple[int, str, dict[str, Any], int]
Answer = tuple[int, Any]  # the order's number, and its result or an exception


class EventBatch(NamedTuple):
    """Consecutive events as JSON, and the id to read on from."""

    ids: list[str]
    bodies: list[bytes]
    next: str


class Outbox[Item]:
    """Items that are put in together leave in one frame, and so in one system call."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self._items: list[Item] = []
        self._chunks: list[bytes] = []

    def put(self, item: Item, body: Sequence[bytes] = ()) -> None:
        if not self._items:
            asyncio.get_running_loop().call_soon(self._send)
        self._items.append(item)
        self._chunks += filter(None, body)

    def _send(self) -> None:
        items, chunks, self._items, self._chunks = self._items, self._chunks, [], []
        if not self._writer.is_closing():
            self._writer.writelines([frame(items), *chunks])
