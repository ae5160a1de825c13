"""What the requests and streams of one server process share."""

import asyncio
import gc
import sys
from functools import partial
from time import monotonic

from trellisd.compiled import warm, watch_compiling
from trellisd.service import metrics
from trellisd.service.admission.limits import Budget
from trellisd.service.compiling import note_compiling
from trellisd.service.config import Config
from trellisd.service.fleets.process import FleetProcess
from trellisd.service.fleets.watchers import Watchers
from trellisd.service.http.call import CallContext
from trellisd.service.jobs.pool import Jobs
from trellisd.service.jobs.process import Template
from trellisd.service.keys import Keys
from trellisd.service.logs import log
from trellisd.service.threads import Threads
from trellisd.trellis import DistanceCost, decode_path, decode_path_fixed_lag


class Worker:
    def __init__(self, config: Config, template: Template) -> None:
        self.config = config
        self.keys = Keys(config)
        self.context = CallContext(config)
        self.jobs = Jobs(config, template)
        self.fleets = FleetProcess(config, template)
        self.watchers = Watchers(self.fleets, config.max_watchers)
        self.ready, self.warm = asyncio.Event(), asyncio.Event()
        self.buffers = Budget(
            config.max_buffered_bytes,
            "Large requests and replies hold all the memory that TRELLISD_MAX_BUFFERED_BYTES "
            "allows. Retry shortly.",
        )
        # For sockets that have shown no key yet, so that they cannot crowd out those that have.
        self.strangers_buffers = Budget(config.max_buffered_bytes // 8, "")
        self.threads = Threads(config.max_jobs)
        # Apart, so that an outage holds up nothing else, and waiting writes hold up no read.
        self.database_threads, self.writing_threads = Threads(32), Threads(32)

    async def warm_up(self) -> None:
        """Be ready once the usual decode and stream work, and load or compile the rest after."""
        began = monotonic()
        watch_compiling(note_compiling)
        await self.threads.run(_rehearse)
        await self.jobs.prepare()
        gc.freeze()
        gc.set_threshold(10_000, 5, 20)
        sys.setswitchinterval(0.001)  # how long a busy thread may keep the loop waiting
        self.ready.set()
        log("ready", seconds=round(monotonic() - began, 2))
        await Threads(1).run(partial(warm, backward=True))  # the template goes forward
        gc.collect()
        gc.freeze()
        self.warm.set()
        log("warm", seconds=round(monotonic() - began, 2))

    def publish(self) -> None:
        metrics.publish(self.context.tally, "http")
        metrics.watchers_open.set(self.watchers.places.used)
        metrics.buffered_bytes.set(self.buffers.used + self.strangers_buffers.used)


def _rehearse() -> None:
    scores, transition = [[5, 0, 0], [3, 0, 6], [8, 0, 0]], DistanceCost("absolute")
    _ = decode_path(scores, transition=transition).total_score
    decode_path_fixed_lag(scores, 1, transition=transition)
