"""Large calls run in job processes.

A thread would share the GIL with every stream while it parses and encodes, and could not be
stopped inside a kernel. A process shares nothing, and is killed when its client leaves.
"""

import asyncio
import multiprocessing
import pickle
import signal
import socket
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from typing import Any

from trellisd.errors import Busy, TooLarge
from trellisd.service import metrics
from trellisd.service.config import Config
from trellisd.service.jobs.process import HEADER, Order, frame, work
from trellisd.service.tally import Tally
from trellisd.service.threads import Threads

OnProgress = Callable[[dict[str, Any]], Awaitable[None]]


@dataclass
class _Process:
    process: BaseProcess
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def exchange(
        self, order: Order, body: list[bytes], on_progress: OnProgress
    ) -> list[bytes] | Exception:
        self.writer.write(frame(order))
        for chunk in body:
            self.writer.write(chunk)
            await self.writer.drain()
        body.clear()
        reply: list[bytes] = []
        while True:
            header = await self.reader.readexactly(HEADER.size)
            match pickle.loads(await self.reader.readexactly(*HEADER.unpack(header))):
                case bytes(piece):
                    reply.append(piece)
                case dict(progress):
                    await on_progress(progress)
                case Tally() as tally:
                    metrics.publish(tally, "http")
                    return reply
                case Exception() as error:
                    return error

    def end(self) -> None:
        if self.process.is_alive():
            self.process.kill()
        self.writer.transport.abort()


class Jobs:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._idle: list[_Process] = []
        self._open = 0
        self._threads = Threads(1)
        self._running = asyncio.Semaphore(config.max_jobs)
        # Fits can take minutes, so they may not take every process.
        self._fitting = asyncio.Semaphore(max(1, config.max_jobs // 2))

    async def start(self) -> None:
        self._idle.append(await self._fork())

    def stop(self) -> None:
        while self._idle:
            self._idle.pop().end()

    def check_room(self) -> None:
        if self._open >= self._config.max_jobs + self._config.max_queued_jobs:
            raise Busy(
                "As many large calls are waiting as TRELLISD_MAX_QUEUED_JOBS allows. Retry shortly."
            )

    async def run(self, order: Order, body: list[bytes], on_progress: OnProgress) -> list[bytes]:
        """The reply, in pieces. Cancelling this ends the work."""
        self.check_room()
        async with AsyncExitStack() as stack:
            self._count(1)
            stack.callback(self._count, -1)
            if order.call == "fit":
                await stack.enter_async_context(self._fitting)
            await stack.enter_async_context(self._running)
            outcome = await self._exchange(order, body, on_progress)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _count(self, change: int) -> None:
        self._open += change
        metrics.jobs_open.set(self._open)

    async def _exchange(
        self, order: Order, body: list[bytes], on_progress: OnProgress
    ) -> list[bytes] | Exception:
        while self._idle and self._idle[-1].reader.at_eof():  # killed while it waited
            self._idle.pop().end()
        process = self._idle.pop() if self._idle else await self._fork()
        try:
            async with asyncio.timeout(self._config.job_seconds):
                outcome = await process.exchange(order, body, on_progress)
        except TimeoutError:
            process.end()
            return TooLarge(
                f"The call was stopped at the limit of {self._config.job_seconds:g} seconds. "
                "Ask for less at a time, or raise TRELLISD_JOB_SECONDS."
            )
        except (EOFError, ConnectionError):
            await self._threads.run(process.process.join, 1)
            process.end()
            return _cause_of_death(process.process.exitcode)
        except BaseException:
            process.end()
            raise
        self._idle.append(process)
        return outcome

    async def _fork(self) -> _Process:
        ours, theirs = socket.socketpair()
        process = multiprocessing.get_context("forkserver").Process(
            target=work, args=(theirs, self._config), name="trellisd-job", daemon=True
        )

        def start() -> None:
            with theirs:
                process.start()

        try:
            await self._threads.run(start)  # waits for the template, which may be compiling
            return _Process(process, *await asyncio.open_connection(sock=ours, limit=2**20))
        except BaseException:
            ours.close()  # the process then ends by itself
            raise


def _cause_of_death(status: int | None) -> Exception:
    if status not in (-signal.SIGKILL, -signal.SIGTERM):
        return RuntimeError(f"A job process ended with status {status}.")
    return Busy(
        "The process that ran the call was killed, perhaps for want of memory. "
        "Retry, or send less at a time."
    )
