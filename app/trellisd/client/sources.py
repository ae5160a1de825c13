"""Reading a stream's steps: no further than allowed, and without blocking the event loop."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Sized
from contextlib import suppress
from time import monotonic
from typing import Any

from trellisd.client.encoding import Encoded, encode_rows, encode_step, is_array, listed_times
from trellisd.client.flushes import Flushes
from trellisd.data import Series, as_steps, is_table, read_whole
from trellisd.data.times import json_time
from trellisd.errors import InvalidRequest, shown


class Source:
    """`wake` is called on the loop when there is news. `ended` is set after the last step."""

    def __init__(
        self, times: Iterator[Any] | str | None, wake: Callable[[], None], flushes: Flushes
    ) -> None:
        self.ended = False
        self.error: BaseException | None = None  # why it ended, if not in the normal way
        self._clock, self._wake, self._flushes = times, wake, flushes
        self._times: deque[Any] = deque()  # each is added before its step
        self._steps: deque[Encoded] = deque()
        self._count = 0
        self._allowed = 0

    def take(self, allowed: int) -> tuple[list[Encoded], list[Any]]:
        """The steps read since the last call, and any times. It reads on up to `allowed` in all."""
        self._allowed = allowed
        if self._count < allowed and not self.ended:
            self._resume()
        steps = [self._steps.popleft() for _ in range(len(self._steps))]
        return steps, [] if self._clock is None else [self._times.popleft() for _ in steps]

    def close(self) -> None:
        pass

    def _resume(self) -> None:
        raise NotImplementedError

    def _add(self, step: Any, encoded: Encoded | None = None) -> None:
        encoded = encoded or encode_step(step, self._count)
        if self._clock is not None:
            self._times.append(self._time_of(step, self._count))
        self._flushes.arrived(self._count, monotonic())
        self._steps.append(encoded)
        self._count += 1

    def _time_of(self, step: Any, index: int) -> Any:
        if isinstance(clock := self._clock, Iterator):
            time = next(clock, None)
        else:
            time = step.get(clock) if hasattr(step, "get") else None
        if time is None:
            field = f" in its field {shown(clock)}" if isinstance(clock, str) else ""
            raise InvalidRequest(f"Step {index} has no time{field}. Give one for each step.", index)
        return json_time(time)


def open_source(
    steps: Iterable[Any] | AsyncIterable[Any],
    times: Any,
    wake: Callable[[], None],
    flushes: Flushes,
) -> Source:
    shared = _open_times(steps, times), wake, flushes
    if isinstance(steps, AsyncIterable):
        return _Awaited(steps, *shared)
    if is_table(steps):
        return _Stored(read_whole(steps), *shared)
    if is_array(steps) or isinstance(steps, list | tuple):
        return _Stored(as_steps(steps), *shared)
    return _Blocking(steps, *shared)


def _open_times(steps: Any, times: Any) -> Any:
    """An iterator, the name of a field, or None."""
    if times is None and type(steps) is Series:
        times = steps.times
    if isinstance(times, str) and is_table(steps):
        raise InvalidRequest(f"With a frame, give the times themselves, as frame[{times!r}].")
    if times is None or isinstance(times, str | Iterator):
        return times
    if isinstance(times, Sized) or not isinstance(times, Iterable):
        times = listed_times(times)
        if isinstance(steps, Sized) and len(steps) != len(times):
            raise InvalidRequest(
                f"There are {len(times):,} times for {len(steps):,} steps. Give one each."
            )
    return iter(times)


class _Stored(Source):
    def __init__(self, steps: Any, *shared: Any) -> None:
        super().__init__(*shared)
        self._all = steps

    def _resume(self) -> None:
        chunk = self._all[self._count : self._allowed]
        try:
            if not (rows := encode_rows(chunk)):
                for step in chunk:
                    self._add(step)
            elif self._clock is not None:
                for row in rows:
                    self._add(None, row)
            else:
                self._flushes.arrived(self._count + len(rows) - 1, monotonic())
                self._steps += rows
                self._count += len(rows)
        except Exception as error:
            self.error = error
        self.ended = self.error is not None or self._count == len(self._all)
        self._wake()


class _Awaited(Source):
    def __init__(self, steps: AsyncIterable[Any], *shared: Any) -> None:
        super().__init__(*shared)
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

    def __init__(self, steps: Iterable[Any], *shared: Any) -> None:
        super().__init__(*shared)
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
