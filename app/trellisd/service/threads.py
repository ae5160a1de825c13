"""Blocking work beside the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import Any, TypeVar

Result = TypeVar("Result")


class Threads:
    """Runs up to `limit` functions at once. Unlike a pool's, its threads do not hold up an exit."""

    def __init__(self, limit: int) -> None:
        self._turns = asyncio.Semaphore(limit)

    async def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        outcome: Future[Result] = Future()

        def attempt() -> None:
            try:
                outcome.set_result(work(*arguments))
            except Exception as error:
                outcome.set_exception(error)

        async with self._turns:
            outcome.set_running_or_notify_cancel()
            Thread(target=attempt, daemon=True).start()
            return await asyncio.wrap_future(outcome)
