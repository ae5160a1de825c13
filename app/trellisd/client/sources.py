"""Reading a stream's steps: no further than allowed, and without blocking the event loop."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterable, Callable, Iterable
from contextlib import suppress
from typing import Any

from trellisd.client.encoding import Encoded, encode_rows, encode_step, is_array
from trellisd.data import as_steps, is_table, read_whole


class Source:
    """`wake` is called on the loop when there is news. `ended` is set after the last step."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self.ended = False
        self.error: BaseException | None = None  # why it ended, if not in the normal way
        self._wake = wake
        self._steps: deque[Encoded] = deque()
        self._count = 0
        self._allowed = 0

    def take(self, allowed: int) -> list[Encoded]:
        """The steps read since the last call. Reading goes on until `allowed` have been read."""
        self._allowed = allowed
        if self._count < allowed and not self.ended:
            self._resume()
        return [self._steps.popleft() for _ in range(len(self._steps))]

    def close(self) -> None:
        pass

    def _resume(self) -> None:
        raise NotImplementedError

    def _add(self, step: Any) -> None:
        self._steps.append(encode_step(step, self._count))
        self._count += 1


def open_source(steps: Iterable[Any] | AsyncIterable[Any], wake: Callable[[], None]) -> Source:
    if isinstance(steps, AsyncIterable):
        return _Awaited(steps, wake)
    if is_table(steps):
        return _Stored(read_whole(steps), wake)
    if is_array(steps) or isinstance(steps, list | tuple):
        return _Stored(as_steps(steps), wake)
    return _Blocking(steps, wake)


class _Stored(Source):
    def __init__(self, steps: Any, wake: Callable[[], None]) -> None:
        super().__init__(wake)
        self._all = steps

    def _resume(self) -> None:
        chunk = self._all[self._count : self._allowed]
        try:
            if rows := encode_rows(chunk):
                self._steps += rows
                self._count += len(rows)
            else:
                for step in chunk:
                    self._add(step)
        except Exception as error:
            self.error = error
        self.ended = self.error is not None or self._count == len(self._all)
        self._wake()


class _Awaited(Source):
    def __init__(self, steps: AsyncIterable[Any], wake: Callable[[], None]) -> None:
        super().__init__(wake)
        self._room = asyncio.Event()
        self._task = asyncio.create_task(self._read(steps))

    def close(self) -> None:
        self._task.cancel()

    def _resume(self) -> None:
        self._room.set()

    async def _read(self, steps: AsyncIterable[Any]) -> None:
        try:
            async for step in steps:
                self._add(step)
                self._wake()
                while self._count >= self._allowed:
                    self._room.clear()
                    await self._room.wait()
        except BaseException as error:  # a source that is cancelled has not ended normally
            self.error = error
        self.ended = True
        self._wake()


class _Blocking(Source):
    """Its thread is a daemon: a read from a pipe or a device cannot be interrupted."""

    def __init__(self, steps: Iterable[Any], wake: Callable[[], None]) -> None:
        super().__init__(wake)
        self._loop = asyncio.get_running_loop()
        self._room = threading.Event()
        self._closed = self._waking = False
        threading.Thread(target=self._read, args=[steps], daemon=True).start()

    def close(self) -> None:
        self._closed = True
        self._room.set()

    def _resume(self) -> None:
        self._room.set()

    def _read(self, steps: Iterable[Any]) -> None:
        try:
            for step in steps:
                self._add(step)
                self._signal()
                while self._count >= self._allowed and not self._closed:
                    self._room.wait()
                    self._room.clear()
                if self._closed:
                    return
        except BaseException as error:
            self.error = error
        self.ended = True
        self._signal()

    def _signal(self) -> None:
        """Waking the loop costs more than a step does, so one call serves all steps until then."""
        if not self._waking:
            self._waking = True
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._woken)

    def _woken(self) -> None:
        self._waking = False
        self._wake()
