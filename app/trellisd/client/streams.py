"""A stream's commits, as an iterator for blocking code and one for asyncio.

Either way the connection runs apart from the caller, so a slow caller only slows the source.
"""

import asyncio
import queue
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import suppress
from functools import partial
from typing import Self

from trellisd.client.connection import Connection
from trellisd.wire.messages import Commits
from trellisd.wire.replies import Record

_Delivery = Commits | BaseException | None  # `None` follows the last commit


class _Base:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._records: deque[Record] = deque()

    @property
    def total_score(self) -> float | None:
        """The score of the whole path, once the source has ended and all is committed."""
        return self._connection.ledger.total_score

    @property
    def reconnections(self) -> int:
        return self._connection.reconnections


class Stream(_Base):
    """Yields a `Record` for each step, once and in order. Closing it commits nothing more."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._batches = _from_thread(connection)

    def batches(self) -> Iterator[Commits]:
        """Iterate over this instead for a reply's commits together, with any `preview`."""
        return self._batches

    def close(self) -> None:
        self._batches.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Record:
        while not self._records:
            self._records += next(self._batches).records()
        return self._records.popleft()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncStream(_Base):
    """`Stream` for asyncio. A wait for the next commit may be cancelled and begun again."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._batches = _FromTask(connection)

    def batches(self) -> AsyncIterator[Commits]:
        """Iterate over this instead for a reply's commits together, with any `preview`."""
        return self._batches

    async def aclose(self) -> None:
        await self._batches.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Record:
        while not self._records:
            self._records += (await anext(self._batches)).records()
        return self._records.popleft()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


async def _run(connection: Connection, deliver: Callable[[_Delivery], None]) -> None:
    try:
        await connection.run(deliver)
    except BaseException as error:  # the caller must hear of every ending, or would wait for ever
        deliver(error)
    else:
        deliver(None)


class _FromTask:
    """Not a generator, which a timeout around one wait would end for good."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._deliveries: asyncio.Queue[_Delivery] = asyncio.Queue()
        self._task: asyncio.Task[None] | None = None
        self._is_over = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Commits:
        if self._is_over:
            raise StopAsyncIteration
        if self._task is None:
            self._task = asyncio.create_task(_run(self._connection, self._deliveries.put_nowait))
        delivery = await self._deliveries.get()
        if isinstance(delivery, Commits):
            self._connection.taken(delivery)
            return delivery
        closed, self._is_over = self._is_over, True
        raise StopAsyncIteration if closed or delivery is None else delivery

    async def aclose(self) -> None:
        self._is_over = True
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    def __del__(self) -> None:
        if self._task:
            _call_on(self._task.get_loop(), self._task.cancel)


def _from_thread(connection: Connection) -> Generator[Commits]:
    deliveries: queue.SimpleQueue[_Delivery] = queue.SimpleQueue()
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()
    task = loop.create_task(_run(connection, deliveries.put))

    def run() -> None:
        with runner:
            runner.run(asyncio.wait([task]))

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        while isinstance(delivery := deliveries.get(), Commits):
            _call_on(loop, partial(connection.taken, delivery))
            yield delivery
        if delivery is not None:
            raise delivery
    finally:
        _call_on(loop, task.cancel)
        if not sys.is_finalizing():  # by then daemon threads no longer run
            thread.join()


def _call_on(loop: asyncio.AbstractEventLoop, call: Callable[[], object]) -> None:
    with suppress(RuntimeError):  # the stream has ended and its loop has closed
        loop.call_soon_threadsafe(call)
