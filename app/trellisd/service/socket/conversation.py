"""One socket's messages: each is answered at once if it can be, and else on a thread."""

import asyncio
import math
from functools import partial
from time import monotonic
from typing import NamedTuple

from trellisd.service import metrics
from trellisd.service.limits import Share
from trellisd.service.socket.feed import QUICK_BYTES
from trellisd.service.socket.link import Link
from trellisd.service.socket.stream import Host, Needs, Stream
from trellisd.service.threads import taking_turns
from trellisd.service.worker import Worker


class _Later(NamedTuple):
    """A message whose reply takes time to make or to send."""

    message: bytes | None
    reply: bytes | Needs
    began: float


class Conversation:
    """`deadline` is when to give up on the client. It moves with every message."""

    __slots__ = ("_answered", "_host", "_link", "_start_by", "_stream", "_worker", "deadline")

    def __init__(self, worker: Worker, host: Host, stream: Stream, link: Link) -> None:
        self._worker, self._host, self._stream, self._link = worker, host, stream, link
        self.deadline = self._start_by = monotonic() + worker.config.start_seconds
        self._answered = 0  # since the stream started

    async def run(self) -> None:
        """Until the client leaves, or the stream has a code to close with."""
        while self._stream.close_code is None and (later := await self._link.listen(self._hear)):
            await self._finish(*later)
            del later  # an idle stream must not hold its last message

    def _hear(self, message: bytes | None) -> bytes | _Later:
        stream, began = self._stream, monotonic()
        reply = stream.answer(message, began, True)
        if (
            type(reply) is bytes
            and len(reply) <= QUICK_BYTES
            and stream.close_code is None
            and self._link.writable.is_set()
        ):
            self._note_answer(began, began)
            return reply
        return _Later(message, reply, began)

    async def _finish(self, message: bytes | None, reply: bytes | Needs, began: float) -> None:
        if isinstance(reply, Needs):
            self.deadline = math.inf
            reply = await self._answer_slowly(message, reply)
        sent_by = monotonic() + self._worker.config.transfer_seconds
        self.deadline = sent_by if self._stream.feed else self._start_by
        with Share(self._host.memory) as share:  # until the client has read it
            share.resize(len(reply), force=True)
            await self._link.say(reply)
        self._note_answer(began, monotonic())

    async def _answer_slowly(self, message: bytes | None, needs: Needs) -> bytes:
        worker = self._worker
        threads = worker.database_threads if needs is Needs.DATABASE else worker.threads
        work = partial(self._stream.answer, message, monotonic())
        if needs is Needs.TIME and self._host.places.used > 1:
            work = partial(taking_turns, work, asyncio.get_running_loop())
        reply = await threads.run(work)
        assert isinstance(reply, bytes)
        return reply

    def _note_answer(self, began: float, now: float) -> None:
        if self._stream.feed:
            self.deadline = now + self._host.limits.idle_seconds
            self._answered += 1
            if self._answered == 1:
                metrics.streams.inc()
                self._link.budget = self._worker.buffers  # its key, if any, has been checked
            elif self._answered % 16 == 2:  # a sample, from the first step on
                metrics.message_seconds.observe(monotonic() - began)
