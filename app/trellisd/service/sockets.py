"""The websocket around a `Stream`: I/O, deadlines and taking turns."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic

from starlette.types import Receive, Scope, Send

from trellisd.protocol.feed import QUICK_BYTES
from trellisd.protocol.limits import Share
from trellisd.protocol.stream import Host, Needs, Stream
from trellisd.service import metrics
from trellisd.service.logs import log
from trellisd.service.problems import count_error
from trellisd.service.threads import TURN_SECONDS, taking_turns
from trellisd.service.worker import Worker

_SWEEP_SECONDS = 0.5
_NEVER = float("inf")


@dataclass(slots=True, eq=False)
class _Deadline:
    """A timer for each message would cost more than a step does, so one sweep checks them all."""

    timeout: asyncio.Timeout
    at: float


class Sockets:
    """The ASGI app of `/v1/stream`."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._config = worker.config
        self._host = Host(
            worker.config, worker.context.find_model, lambda code: count_error("stream", code)
        )
        self._deadlines: set[_Deadline] = set()

    async def sweep(self) -> None:
        """Runs for the life of the server."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = monotonic()
            for deadline in [deadline for deadline in self._deadlines if deadline.at < now]:
                self._deadlines.remove(deadline)
                deadline.timeout.reschedule(0)
            self.publish()

    def publish(self) -> None:
        metrics.publish(self._host.tally, "stream")
        metrics.streams_open.set(self._host.places.used)
        metrics.stream_bytes.set(self._host.memory.used)
        self._worker.publish()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        keys = self._worker.keys
        stream = Stream(self._host, None if keys.admits(scope) else keys.accepts)
        # Sending raises the first if the client has gone, and the second if uvicorn has hung up.
        with suppress(OSError, RuntimeError):
            await receive()
            await send({"type": "websocket.accept"})
            await self._worker.ready.wait()
            if closing := await self._serve(stream, receive, send):
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._config.transfer_seconds):
                        code, reason = closing
                        await send({"type": "websocket.close", "code": code, "reason": reason})

    async def _serve(self, stream: Stream, receive: Receive, send: Send) -> tuple[int, str] | None:
        """Returns the code and reason to close with, unless the client closed first."""
        deadline = _Deadline(asyncio.timeout(None), monotonic() + self._config.start_seconds)
        try:
            async with deadline.timeout:
                self._deadlines.add(deadline)
                await self._converse(stream, deadline, receive, send)
            return (stream.close_code, "") if stream.close_code else None
        except TimeoutError:
            count_error("stream", "timeout")
            return (1001, "Idle for too long.") if stream.feed else (1008, "No start in time.")
        finally:
            self._deadlines.discard(deadline)
            if stream.feed:
                log("stream closed", logging.DEBUG, steps=stream.feed.next_index)
            stream.release()
            self.publish()

    async def _converse(
        self, stream: Stream, deadline: _Deadline, receive: Receive, send: Send
    ) -> None:
        start_by = deadline.at
        idle, transfer = self._config.idle_seconds, self._config.transfer_seconds
        started = False
        worked, answered = 0.0, 0
        while stream.close_code is None:
            event = await receive()
            if event["type"] != "websocket.receive":
                return
            began = now = monotonic()
            reply = stream.answer(event.get("text"), began, True)
            if isinstance(reply, Needs):
                deadline.at = _NEVER
                reply = await self._answer_slowly(stream, event["text"], reply)
                now = monotonic()
            if not started and stream.feed:
                started = True
                metrics.streams.inc()
            deadline.at = now + transfer if started else start_by
            if len(reply) <= QUICK_BYTES:
                await send({"type": "websocket.send", "text": reply})
            else:
                await self._send_large(reply, send)
            del event, reply  # an idle stream must not hold its last message
            now = monotonic()
            deadline.at = now + idle if started else start_by
            answered += 1
            if answered % 16 == 2:  # a sample, from the first step on
                metrics.message_seconds.observe(now - began)
            # Neither `receive` nor `send` yields while data is ready.
            worked += now - began
            if worked > TURN_SECONDS:
                worked = 0.0
                await asyncio.sleep(0)

    async def _send_large(self, reply: str, send: Send) -> None:
        """Counts the reply as the streams' memory until the client has read it."""
        with Share(self._host.memory) as share:
            share.resize(2 * len(reply), force=True)  # as text, and in the write buffer
            await send({"type": "websocket.send", "text": reply})
            await send({"type": "websocket.send"})  # uvicorn waits for the buffer, and adds nothing

    async def _answer_slowly(self, stream: Stream, text: str, needs: Needs) -> str:
        worker = self._worker
        threads = worker.database_threads if needs is Needs.DATABASE else worker.threads
        work = partial(stream.answer, text, monotonic())
        if needs is Needs.TIME and self._host.places.used > 1:
            work = partial(taking_turns, work, asyncio.get_running_loop())
        return str(await threads.run(work))
