"""What the requests and streams of one server process share."""

import asyncio
import gc
from collections.abc import Callable
from time import monotonic
from typing import Any, TypeVar

from anyio import CapacityLimiter, to_thread

from trellisd.compiled import warm
from trellisd.protocol.limits import Budget
from trellisd.service import metrics
from trellisd.service.config import Config
from trellisd.service.context import Context
from trellisd.service.gate import Keys
from trellisd.service.jobs import Jobs
from trellisd.service.logs import log

Result = TypeVar("Result")


class Worker:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.keys = Keys(config.api_keys)
        self.context = Context(config)
        self.jobs = Jobs(config)
        self.ready = asyncio.Event()
        self.buffers = Budget(
            config.max_buffered_bytes,
            "Large requests and replies hold all the memory that TRELLISD_MAX_BUFFERED_BYTES "
            "allows. Retry shortly.",
        )
        self._threads = CapacityLimiter(config.max_jobs)
        self._database_threads = CapacityLimiter(32)  # apart, so an outage holds up nothing else

    async def warm_up(self) -> None:
        began = monotonic()
        # The template of the job processes compiles what the cache lacks, so `warm` only loads.
        await self.jobs.start()
        await self.on_thread(warm)
        gc.freeze()
        gc.set_threshold(10_000, 5, 20)
        self.ready.set()
        log("ready", seconds=round(monotonic() - began, 2))

    def publish(self) -> None:
        metrics.publish(self.context.tally, "http")
        metrics.buffered_bytes.set(self.buffers.used)

    async def on_thread(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await to_thread.run_sync(work, *arguments, limiter=self._threads)

    async def on_database_thread(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await to_thread.run_sync(work, *arguments, limiter=self._database_threads)
