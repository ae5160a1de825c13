"""Inside the fleet process: take orders from the worker, and answer each when it is done."""

import asyncio
import gc
import os
import sys
from contextlib import closing, suppress
from socket import socket
from typing import Any

import uvloop

from trellisd.compiled import warm
from trellisd.errors import Busy, TrellisError
from trellisd.service.children import receive
from trellisd.service.config import Config
from trellisd.service.fleets.calls import FleetCalls
from trellisd.service.fleets.channel import STATS, STATS_SECONDS, Answer, Outbox
from trellisd.service.logs import give_up_if_failed, logger
from trellisd.service.threads import Threads
from trellisd.store import FleetStore


def answer_orders(channel: socket, config: Config) -> None:
    """Until the worker has no more."""
    gc.freeze()
    os.nice(5)  # after streams, and before jobs
    sys.setswitchinterval(0.0002)  # a commit leaves the GIL often, and must soon have it back
    uvloop.run(_serve(channel, config))


async def _serve(channel: socket, config: Config) -> None:
    store = FleetStore(
        config.database_url,
        timeout=config.database_seconds,
        max_fleets=config.max_fleets,
        max_devices=config.max_devices,
        max_bytes=config.max_fleet_bytes,
        max_seconds=config.max_message_seconds,
        max_call_bytes=config.max_stream_bytes,
    )
    calls = FleetCalls(store, config)
    reader, writer = await asyncio.open_connection(sock=channel, limit=2**20)
    outbox, tasks = Outbox[Answer](writer), set[asyncio.Task[None]]()

    async def answer(number: int, call: str, arguments: dict[str, Any]) -> None:
        try:
            outcome = await getattr(calls, call)(**arguments)
        except TrellisError as error:
            outcome = error
        except MemoryError:
            outcome = Busy("The server is short of memory. Retry, or send less at a time.")
        except Exception:
            logger.exception("fleet call failed")
            outcome = RuntimeError(f"A {call} call failed.")
        outbox.put((number, outcome))

    async def report() -> None:
        held = 0
        while True:
            outbox.put((STATS, stats := store.stats()))
            # Garbage is rare here but large, such as a deleted fleet, so counting objects won't do.
            before, held = held, sum(fleet["bytes"] for fleet in stats.values())
            gc.collect(2 if held < before else 1)
            await asyncio.sleep(STATS_SECONDS)

    with closing(store), suppress(EOFError, ConnectionError):
        (reporting := asyncio.create_task(report())).add_done_callback(give_up_if_failed)
        await Threads(1).run(warm)  # first, as a transaction cannot outwait a compile
        (running := asyncio.create_task(store.run())).add_done_callback(give_up_if_failed)
        tasks |= {reporting, running}
        while True:
            for number, call, arguments, size in await receive(reader):
                if size:
                    arguments["body"] = await reader.readexactly(size)
                tasks.add(task := asyncio.create_task(answer(number, call, arguments)))
                task.add_done_callback(tasks.discard)
