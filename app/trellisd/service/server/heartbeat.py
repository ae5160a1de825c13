"""A worker's reports to its supervisor, which show that it lives and carry its metrics."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from trellisd.errors import Busy
from trellisd.service.children import frame, receive
from trellisd.service.metrics import Samples

_BEAT_SECONDS = 0.5


class Report(NamedTuple):
    ready: bool
    samples: Samples


class Heartbeat:
    def __init__(self, supervisor: socket.socket, report: Callable[[], Report]) -> None:
        self._supervisor = supervisor
        self._report = report
        self._turn = asyncio.Lock()

    async def run(self) -> None:
        async with self._turn:
            self._reader, self._writer = await asyncio.open_connection(sock=self._supervisor)
        with suppress(Busy):
            while True:
                await self.beat()
                await asyncio.sleep(_BEAT_SECONDS)

    async def beat(self) -> Samples:
        """Report, and get the sum of all workers' metrics."""
        async with self._turn:
            with suppress(EOFError, ConnectionError):
                if not self._writer.is_closing():
                    self._writer.write(frame(self._report()))
                    totals: Samples = await receive(self._reader)
                    return totals
        raise Busy("The server is shutting down. Retry.")
