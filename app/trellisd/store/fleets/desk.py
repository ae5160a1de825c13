"""Where the calls to one fleet queue for its thread."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from trellisd.errors import Busy, NotFound
from trellisd.store.fleets.keeper import Keeper
from trellisd.wire.fleets import Receipt

_ROWS_A_COMMIT = 20_000  # unless one call has more

type _Call = tuple[list[Any], asyncio.Future[Receipt]]


class Desk:
    def __init__(self, keeper: Keeper, on_events: Callable[[], None]) -> None:
        self.keeper, self._on_events = keeper, on_events
        self.users = 0
        self._thread = ThreadPoolExecutor(1, "trellisd-fleet")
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
        self._calls.append((rows, answer := asyncio.get_running_loop().create_future()))
        if self._taking is None or self._taking.done():
            self._taking = asyncio.create_task(self._take_all())
        return answer

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def _take_all(self) -> None:
        while self._calls:
            calls = [self._calls.popleft()]
            rows = len(calls[0][0])
            while self._calls and (rows := rows + len(self._calls[0][0])) <= _ROWS_A_COMMIT:
                calls.append(self._calls.popleft())
            await self._answer([call for call in calls if not call[1].cancelled()])

    async def _answer(self, calls: list[_Call]) -> None:
        if not calls:
            return
        try:
            receipts = await self.run(self.keeper.take, [rows for rows, _ in calls])
        except Exception as error:
            if len(calls) > 1 and not isinstance(error, Busy | NotFound):  # whose fault is it?
                await self._answer(calls[: len(calls) // 2])
                await self._answer(calls[len(calls) // 2 :])
            for _, answer in calls:
                if not answer.done():
                    answer.set_exception(error)
        else:
            for (_, answer), receipt in zip(calls, receipts, strict=True):
                if not answer.done():
                    answer.set_result(receipt)
