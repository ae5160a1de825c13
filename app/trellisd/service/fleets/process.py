"""The worker's hold on its fleet process.

Fleets do much of their work under the GIL. In the worker, that would hold up every stream.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from trellisd.errors import Busy
from trellisd.service import metrics
from trellisd.service.admission.limits import Budget, Share
from trellisd.service.children import receive
from trellisd.service.config import Config
from trellisd.service.fleets.channel import STATS, Order, Outbox
from trellisd.service.jobs.process import JobProcess, Template
from trellisd.service.jobs.template import FORK_FLEETS
from trellisd.service.logs import log

_CALL_BYTES = 4096  # what a call holds beside its body
_SILENCE_SECONDS = 60  # after which the process counts as hung
_RESTART_SECONDS = 0.5
_CLOSE_SECONDS = 2
_LOST = "The process that holds the fleets is starting again. Retry shortly."


class FleetProcess:
    def __init__(self, config: Config, template: Template) -> None:
        self._config, self._template = config, template
        self._bodies = Budget(
            config.max_queued_bytes,
            "As many rows wait to be stored as TRELLISD_MAX_QUEUED_BYTES allows. Retry shortly.",
        )
        self._numbers = count(STATS + 1)
        self._asked: dict[int, asyncio.Future[Any]] = {}
        self._outbox: Outbox[Order] | None = None
        self._started = asyncio.Event()

    async def run(self, warm: asyncio.Event) -> None:
        """Keeps one running, from when the worker is `warm`. Earlier calls wait."""
        await warm.wait()
        while True:
            try:
                process = await self._template.fork(FORK_FLEETS)
            except OSError as error:
                log("no fleet process", logging.WARNING, reason=str(error))
            else:
                await self._attend(process)
                process.kill()  # in case it hangs, and has outlived its template
                log("fleet process replaced", logging.WARNING, status=await process.exit_status())
            self._started.set()
            await asyncio.sleep(_RESTART_SECONDS)

    async def ask(self, call: str, arguments: dict[str, Any], body: Sequence[bytes] = ()) -> Any:
        """The result of a method of `FleetCalls`. Calls reach it in the order of asking."""
        if not self._started.is_set():
            await self._started.wait()
        if self._outbox is None:
            raise Busy(_LOST)
        size, number = sum(map(len, body)), next(self._numbers)
        with Share(self._bodies) as share:
            if size:  # a lone body always has room, or no retry could succeed
                share.resize(size + _CALL_BYTES, force=not self._bodies.used)
            self._outbox.put((number, call, arguments, size), body)
            self._asked[number] = answer = asyncio.get_running_loop().create_future()
            outcome = await answer
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _attend(self, process: JobProcess) -> None:
        """Until it ends or hangs. Cancelling this lets it close its database."""
        self._outbox = Outbox(process.writer)
        self._started.set()
        counts, loop = metrics.FleetCounts(), asyncio.get_running_loop()
        try:
            with suppress(EOFError, ConnectionError, TimeoutError):
                async with asyncio.timeout(_SILENCE_SECONDS) as silence:
                    while True:
                        for number, outcome in await receive(process.reader):
                            if number == STATS:
                                counts.publish(outcome)
                                silence.reschedule(loop.time() + _SILENCE_SECONDS)
                            else:
                                self._settle(number, outcome)
        except asyncio.CancelledError:
            with suppress(OSError, RuntimeError):
                process.writer.write_eof()
                await asyncio.wait_for(process.reader.read(), _CLOSE_SECONDS)
            raise
        finally:
            self._outbox = None
            for number in list(self._asked):
                self._settle(number, Busy(_LOST))

    def _settle(self, number: int, outcome: Any) -> None:
        if not (answer := self._asked.pop(number)).cancelled():
            answer.set_result(outcome)
