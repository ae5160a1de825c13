"""Blocking work beside the event loop."""

import asyncio
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import Any, TypeVar

Result = TypeVar("Result")

_TURN_SECONDS = 0.002
_LONGEST_PAUSE = 0.05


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


def taking_turns(work: Callable[[], Result]) -> Result:
    """Run `work` on this thread, pausing between its calls for twice as long as it has run.

    The GIL alone is no fair arbiter: the loop gives it up at every system call, so a busy thread
    would leave it a few messages for each switch interval.
    """
    resumed = time.monotonic()

    def pause(*_: object) -> None:
        nonlocal resumed
        if (ran := time.monotonic() - resumed) > _TURN_SECONDS:
            time.sleep(min(2 * ran, _LONGEST_PAUSE))
            resumed = time.monotonic()

    sys.setprofile(pause)
    try:
        return work()
    finally:
        sys.setprofile(None)
