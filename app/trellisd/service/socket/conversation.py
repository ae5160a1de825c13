"""One socket's messages: each is answered at once if it can be, and else on a thread."""

import asyncio
import math
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from trellisd.service import metrics
from trellisd.service.admission.limits import QUICK_BYTES, Share
from trellisd.service.socket.link import Link
from trellisd.service.socket.stream import Abandoned, Deferred, Host, Stream
from trellisd.service.threads import Turns
from trellisd.service.worker import Worker


class _Later(NamedTuple):
    """A message whose reply takes time to make or to send."""

    reply: bytes | Deferred
    began: float


class Conversation:
    """Its deadline, at which to give up on the client, moves with every message."""

    __slots__ = ("_answered", "_deadline", "_host", "_link", "_start_by", "_stream", "_worker")

    def __init__(self, worker: Worker, host: Host, stream: Stream, link: Link) -> None:
        self._worker, self._host, self._stream, self._link = worker, host, stream, link
        self._deadline = self._start_by = monotonic() + worker.config.start_seconds
        self._answered = 0  # since the stream started

    def is_late(self, now: float) -> bool:
        """A large message, such as a token, has its own time to arrive, unless from a stranger."""
        return self._deadline < now and not self._link.inbox.is_arriving_on(self._worker.buffers)

    async def run(self) -> None:
        """Until the client leaves, or the stream has a code to close with."""
        stream, link = self._stream, self._link
        with suppress(Abandoned):
            while stream.close_code is None and (later := await link.listen(self._hear)):
                await self._finish(*later)
                del later  # an idle stream must not hold its last message

    def _hear(self, message: bytes | None) -> bytes | _Later:
        stream, began = self._stream, monotonic()
        reply = stream.answer(message, began)
        if (
            type(reply) is bytes
            and len(reply) <= QUICK_BYTES
            and stream.close_code is None
            and self._link.writable.is_set()
        ):
            self._note_answer(began, began)
            return reply
        return _Later(reply, began)

    async def _finish(self, reply: bytes | Deferred, began: float) -> None:
        if isinstance(reply, Deferred):
            self._deadline = math.inf
            reply = await self._answer_slowly(reply)
        sent_by = monotonic() + self._worker.config.transfer_seconds
        self._deadline = sent_by if self._stream.session else self._start_by
        with Share(self._host.memory) as share:  # until the client has read it
            share.resize(len(reply), force=True)
            await self._link.say(reply)
        self._note_answer(began, monotonic())

    async def _answer_slowly(self, deferred: Deferred) -> bytes:
        worker, loop = self._worker, asyncio.get_running_loop()

        def work() -> bytes:
            turns = Turns(loop)

            def pause() -> None:
                if self._link.is_over:
                    raise Abandoned
                if self._host.places.used > 1:
                    turns.give_way()

            return self._stream.finish(deferred, pause)

        threads = worker.database_threads if deferred.needs_database else worker.threads
        return await threads.run(work)

    def _note_answer(self, began: float, now: float) -> None:
        if self._stream.session:
            self._deadline = now + self._host.limits.idle_seconds
            self._answered += 1
            if self._answered == 1:
                metrics.streams.inc()
                self._link.inbox.draw_on(self._worker.buffers)  # its key, if any, has been checked
            elif self._answered % 16 == 2:  # a sample, from the first step on
                metrics.message_seconds.observe(monotonic() - began)
