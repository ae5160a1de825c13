"""Where the calls to one fleet queue for its thread."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import Any, NamedTuple

from trellisd.errors import Busy, NotFound
from trellisd.store.fleets.keeper import Keeper
from trellisd.store.fleets.parcel import Parcel
from trellisd.wire.fleets import Receipt

_ROWS_A_COMMIT = 10_000  # unless one call has more
_LARGE = 1000  # rows, from which a call is read on its own, while the disk is busy with others


class _Call(NamedTuple):
    rows: list[Any]
    own: Parcel | None  # if it is large
    answer: asyncio.Future[Receipt]


class Desk:
    def __init__(self, keeper: Keeper, on_events: Callable[[], None]) -> None:
        self.keeper, self._on_events = keeper, on_events
        self.users = 0
        self._thread = ThreadPoolExecutor(1, "trellisd-fleet")
        self._reader = ThreadPoolExecutor(1, "trellisd-rows")
        self._calls: deque[_Call] = deque()
        self._taking: asyncio.Task[None] | None = None

    async def run[Result](self, work: Callable[..., Result], *arguments: Any) -> Result:
        before = self.keeper.events
        result = await asyncio.wrap_future(self._thread.submit(work, *arguments))
        if self.keeper.events != before:
            self._on_events()
        return result

    def take(self, rows: list[Any]) -> asyncio.Future[Receipt]:
        """Calls that arrive during one commit share the next."""
        own = Parcel([rows]) if len(rows) >= _LARGE else None
        self._calls.append(_Call(rows, own, asyncio.get_running_loop().create_future()))
        if self._taking is None or self._taking.done():
            self._taking = asyncio.create_task(self._take_all())
        elif own and (engine := self.keeper.replica.engine):
            self._reader.submit(own.read, engine.definition)
        return self._calls[-1].answer

    def close(self, wait: bool = False) -> None:
        """Without `wait`, a thread's stack stays mapped while any error of its calls is held."""
        for thread in self._thread, self._reader:
            thread.shutdown(wait, cancel_futures=True)

    async def _take_all(self) -> None:
        while self._calls:
            calls = [self._calls.popleft()]
            rows = len(calls[0].rows)
            while self._calls and (rows := rows + len(self._calls[0].rows)) <= _ROWS_A_COMMIT:
                calls.append(self._calls.popleft())
            await self._answer([call for call in calls if not call.answer.cancelled()])

    async def _answer(self, calls: list[_Call]) -> None:
        if not calls:
            return
        parcels = [
            own or Parcel([call.rows for call in small])
            for own, small in groupby(calls, lambda call: call.own)
        ]
        try:
            receipts = await self.run(self.keeper.take, parcels)
        except Exception as error:
            if len(calls) > 1 and not isinstance(error, Busy | NotFound):  # whose fault is it?
                await self._answer(calls[: len(calls) // 2])
                await self._answer(calls[len(calls) // 2 :])
            for call in calls:
                if not call.answer.done():
                    call.answer.set_exception(error)
        else:
            for call, receipt in zip(calls, receipts, strict=True):
                if not call.answer.done():
                    call.answer.set_result(receipt)
