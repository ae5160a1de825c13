"""Blocking work beside the event loop."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import Any

TURN_SECONDS = 0.0005  # work after which a busy client lets the others go
_MOST_ROUNDS = 50
_LONGEST_PAUSE = 0.05  # so that a thread goes on beside a loop that is never idle


class Threads:
    """Runs up to `limit` functions at once. Unlike a pool's, its threads do not hold up an exit."""

    def __init__(self, limit: int) -> None:
        self._turns = asyncio.Semaphore(limit)

    async def run[Result](self, work: Callable[..., Result], *arguments: Any) -> Result:
        outcome: Future[Result] = Future()

        def attempt() -> None:
            try:
                outcome.set_result(work(*arguments))
            except Exception as error:
                outcome.set_exception(error)

        async with self._turns:
            outcome.set_running_or_notify_cancel()
            (thread := Thread(target=attempt, daemon=True)).start()
            try:
                return await asyncio.wrap_future(outcome)
            except Exception:
                thread.join()  # the error refers to it, and would keep its stack mapped
                raise


class Turns:
    """Lets a busy thread sit out one round of the loop for each turn that it has run.

    The GIL alone is no fair arbiter: the loop gives it up at every system call, so a busy thread
    would leave it a few messages for each switch interval. An idle loop's rounds take no time.
    Make it on that thread.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._resumed = time.thread_time()

    def give_way(self) -> None:
        if turns := min(int((time.thread_time() - self._resumed) / TURN_SECONDS), _MOST_ROUNDS):
            wait([asyncio.run_coroutine_threadsafe(_rounds(turns), self._loop)], _LONGEST_PAUSE)
            self._resumed = time.thread_time()


async def _rounds(count: int) -> None:
    for _ in range(count):
        await asyncio.sleep(0)
