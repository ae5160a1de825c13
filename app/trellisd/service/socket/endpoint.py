"""The open sockets of a server process: accepting them, their deadlines, and closing them."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress
from time import monotonic

from starlette.types import Receive, Scope, Send

from trellisd.service import metrics
from trellisd.service.http.problems import count_error
from trellisd.service.logs import log
from trellisd.service.socket.conversation import Conversation
from trellisd.service.socket.link import EXTENSION, Link
from trellisd.service.socket.stream import Host, Stream
from trellisd.service.worker import Worker

_SWEEP_SECONDS = 0.5


class Sockets:
    """The ASGI app of `/v1/stream`."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._config = worker.config
        self._host = Host(
            worker.config, worker.context.find_model, lambda code: count_error("stream", code)
        )
        self.places = self._host.places
        # A timer for each message would cost more than a step does, so one sweep checks them all.
        self._timeouts: dict[Conversation, asyncio.Timeout] = {}

    async def sweep(self) -> None:
        """Runs for the life of the server."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = monotonic()
            for late in [each for each in self._timeouts if each.is_late(now)]:
                self._timeouts.pop(late).reschedule(0)
            self.publish()

    def publish(self) -> None:
        metrics.publish(self._host.tally, "stream")
        metrics.streams_open.set(self._host.places.used)
        metrics.stream_bytes.set(self._host.memory.used)
        self._worker.publish()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        worker, link = self._worker, scope["extensions"][EXTENSION]["link"]
        known = "send" in worker.keys.of_caller(scope)
        stream = Stream(self._host, None if known else worker.keys.may_send)
        # Sending raises the first if the client has gone, and the second if uvicorn has hung up.
        with suppress(OSError, RuntimeError):
            await receive()
            await send({"type": "websocket.accept"})
            budget = worker.buffers if known else worker.strangers_buffers
            link.begin(budget, self._config.transfer_seconds)
            if not worker.ready.is_set():  # `receive` now returns only when the client has gone
                await _first_of(worker.ready.wait(), receive())
            if not link.is_over and (closing := await self._serve(stream, link)):
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._config.transfer_seconds):
                        code, reason = closing
                        await send({"type": "websocket.close", "code": code, "reason": reason})

    async def _serve(self, stream: Stream, link: Link) -> tuple[int, str] | None:
        """Returns the code and reason to close with, unless the client closed first."""
        conversation = Conversation(self._worker, self._host, stream, link)
        try:
            async with asyncio.timeout(None) as self._timeouts[conversation]:
                await conversation.run()
            return (stream.close_code, "") if stream.close_code else None
        except TimeoutError:
            count_error("stream", "timeout")
            return (1001, "Idle for too long.") if stream.session else (1008, "No start in time.")
        finally:
            self._timeouts.pop(conversation, None)
            if stream.session:
                log("stream closed", logging.DEBUG, steps=stream.session.decoder.next_index)
            stream.release()
            self.publish()


async def _first_of(*waits: Awaitable[object]) -> None:
    tasks = [asyncio.ensure_future(wait) for wait in waits]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
