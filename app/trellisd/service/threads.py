"""Blocking work beside the event loop."""

import asyncio
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import Any, TypeVar

Result = TypeVar("Result")

TURN_SECONDS = 0.0005  # work after which a busy client lets the others go
_MOST_ROUNDS = 50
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


def taking_turns(work: Callable[[], Result], loop: asyncio.AbstractEventLoop) -> Result:
    """Run `work` on this thread, sitting out one round of the loop for each turn that it has run.

    The GIL alone is no fair arbiter: the loop gives it up at every system call, so a busy thread
    would leave it a few messages for each switch interval. An idle loop's rounds take no time.
    """
    resumed = time.thread_time()
    checked = time.monotonic()

    def pause(*_: object) -> None:
        nonlocal resumed, checked
        if time.monotonic() - checked > TURN_SECONDS:
            turns = min((time.thread_time() - resumed) / TURN_SECONDS, _MOST_ROUNDS)
            # Never for long: the loop may be waiting for a lock that this thread holds.
            wait([asyncio.run_coroutine_threadsafe(_rounds(round(turns)), loop)], _LONGEST_PAUSE)
            resumed, checked = time.thread_time(), time.monotonic()

    sys.setprofile(pause)
    try:
        return work()
    finally:
        sys.setprofile(None)


async def _rounds(count: int) -> None:
    for _ in range(count):
        await asyncio.sleep(0)
