"""Large calls run in job processes.

A thread would share the GIL with every stream while it parses and encodes, and could not be
stopped inside a kernel. A process shares nothing, and is killed when its client leaves, or when it
takes too much time or memory. What compiling takes, on a first start, is not counted.
"""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any

from trellisd.errors import Busy, TooLarge
from trellisd.service import metrics
from trellisd.service.admission.limits import MIB
from trellisd.service.children import frame, receive
from trellisd.service.config import Config
from trellisd.service.jobs.answering import Order
from trellisd.service.jobs.memory import container_lacks
from trellisd.service.jobs.process import JobProcess, Template
from trellisd.service.logs import log
from trellisd.service.tally import Tally

OnProgress = Callable[[dict[str, Any]], Awaitable[None]]

_OWN_BYTES = 64 * MIB  # that a job process may hold besides its call's: modules and caches
_WATCH_SECONDS = 0.02
_SPARE_BYTES = 128 * MIB  # more than jobs can fill in that time


class Jobs:
    def __init__(self, config: Config, template: Template) -> None:
        self._config = config
        self._template = template
        self._idle: list[JobProcess] = []
        self._open = 0
        self._forking = asyncio.Lock()
        self._running = asyncio.Semaphore(config.max_jobs)
        # Fits can take minutes, so they may not take every process.
        self._fitting = asyncio.Semaphore(max(1, config.max_jobs // 2))

    async def prepare(self) -> None:
        """Have an idle process."""
        async with self._forking:
            if not self._idle:
                self._idle.append(await self._template.fork())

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
            if order.call.endswith(("fit", "evaluate")):
                await stack.enter_async_context(self._fitting)
            await stack.enter_async_context(self._running)
            try:
                async with asyncio.timeout(self._config.job_seconds) as limit:
                    process = await self._take()
                    outcome = await self._run_in(process, order, body, on_progress, limit)
            except TimeoutError:
                outcome = TooLarge(
                    f"The call was stopped at the limit of {self._config.job_seconds:g} seconds. "
                    "Ask for less at a time, or raise TRELLISD_JOB_SECONDS."
                )
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _count(self, change: int) -> None:
        self._open += change
        metrics.jobs_open.set(self._open)

    async def _take(self) -> JobProcess:
        most_kept = _OWN_BYTES + self._config.max_job_bytes // 8  # of earlier calls' memory
        while True:
            while self._idle:
                process = self._idle.pop()
                if not process.has_ended() and process.grown_bytes() <= most_kept:
                    return process
                process.discard()
            try:
                await asyncio.shield(self.prepare())  # or a fork could be left with no owner
            except OSError as error:
                log("no job process", logging.WARNING, reason=str(error))
                raise Busy("The server has no room for another process. Retry shortly.") from None

    async def _run_in(
        self,
        process: JobProcess,
        order: Order,
        body: list[bytes],
        on_progress: OnProgress,
        limit: asyncio.Timeout,
    ) -> list[bytes] | Exception:
        watch = asyncio.create_task(self._watch_memory(process, order.size))
        try:
            outcome = await _exchange(process, order, body, on_progress, limit)
        except EOFError, ConnectionError:
            status = await process.exit_status()
            return watch.result() if watch.done() else _cause_of_death(status)
        except BaseException:
            process.discard()
            raise
        finally:
            killed = not watch.cancel()
        if killed:  # just as it had answered
            process.discard()
        else:
            self._idle.append(process)
        return outcome

    async def _watch_memory(self, process: JobProcess, body_bytes: int) -> Exception:
        """Kill a job before the kernel has to, which may kill the whole container with it.

        An rlimit would not do: it counts address space, which parsers reserve and never use.
        """
        most = self._config.max_job_bytes
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            used = process.grown_bytes() - _OWN_BYTES
            if used > most + body_bytes:
                process.kill()
                return TooLarge(
                    f"The call was stopped at the limit of {most:,} bytes of memory. "
                    "Send less at a time, or raise TRELLISD_MAX_JOB_BYTES."
                )
            if used > 0 and container_lacks(_SPARE_BYTES):
                process.kill()
                return _cause_of_death(-signal.SIGKILL)


async def _exchange(
    process: JobProcess,
    order: Order,
    body: list[bytes],
    on_progress: OnProgress,
    limit: asyncio.Timeout,
) -> list[bytes] | Exception:
    process.writer.write(frame(order))
    for chunk in body:
        await process.writer.drain()  # first, as it is what notices a process that has ended
        process.writer.write(chunk)
    body.clear()
    reply: list[bytes] = []
    now, left = asyncio.get_running_loop().time, 0.0
    while True:
        match await receive(process.reader):
            case bool(compiling):
                process.note_compiling(compiling)
                if (deadline := limit.when()) is not None:
                    left = deadline - now()
                limit.reschedule(None if compiling else now() + left)
            case bytes(piece):
                reply.append(piece)
            case dict(progress):
                await on_progress(progress)
            case Tally() as tally:
                metrics.publish(tally, "http")
                return reply
            case Exception() as error:
                return error


def _cause_of_death(status: int | None) -> Exception:
    if status not in (None, -signal.SIGKILL):
        return RuntimeError(f"A job process ended with status {status}.")
    return Busy(
        "The process that ran the call was killed, perhaps for want of memory. "
        "Retry, or send less at a time."
    )
