"""A fleet's websocket: rows in, and receipts and events out.

message                     reply
rows: a list, or one        receipt, or error
start, with any api_key     ready; if a stranger's key is refused, error and close 1008
ping                        pong

Several messages may be in hand at once, so that they share a commit. Replies keep their order.
"""

import asyncio
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from starlette.types import Receive, Scope, Send

from trellisd.errors import Busy, InvalidRequest, TrellisError, Unauthorized
from trellisd.service.admission.limits import Budget, Share
from trellisd.service.fault import Fault
from trellisd.service.fleets.feed import Page
from trellisd.service.fleets.routes import SOCKET, read_url
from trellisd.service.fleets.watchers import BACKLOG_EVENTS, Watcher
from trellisd.service.http.problems import count_error
from trellisd.service.keys import Rights, forbidden
from trellisd.service.logs import logger
from trellisd.service.socket.link import EXTENSION, Link
from trellisd.service.worker import Worker
from trellisd.wire.codec import read_object, write_json
from trellisd.wire.fleets import FleetReadyMessage
from trellisd.wire.messages import ErrorMessage, PongMessage

_MOST_IN_HAND = 256  # messages
_MOST_BYTES_IN_HAND = 1 << 20
_CONTROL_BYTES = 2048  # a longer message is neither a start nor a ping
_READY, _PONG = write_json(FleetReadyMessage()), write_json(PongMessage())


class _Heard(NamedTuple):
    text: bytes | None


class FleetSockets:
    """The ASGI app. Each socket takes one of the streams' `places`."""

    def __init__(self, worker: Worker, places: Budget) -> None:
        self._worker, self._places = worker, places

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        link: Link = scope["extensions"][EXTENSION]["link"]
        # Sending raises the first if the client has gone, and the second if uvicorn has hung up.
        with suppress(OSError, RuntimeError):
            await receive()
            with ExitStack() as held:
                place = held.enter_context(Share(self._places))
                code = await _Conversation(self._worker, scope, link, place, held).run(send)
            if not link.writable.is_set():  # a close would wait for a client that does not read
                link.transport.abort()
            elif code:
                await send({"type": "websocket.close", "code": code})


class _Conversation:
    def __init__(
        self, worker: Worker, scope: Scope, link: Link, place: Share, held: ExitStack
    ) -> None:
        self._worker, self._scope, self._link = worker, scope, link
        self._place, self._held = place, held
        self._rights = worker.keys.of_caller(scope)
        self._name = ""
        self._watching: tuple[Watcher, Page] | None = None
        self._replies = asyncio.Queue[asyncio.Task[bytes]](_MOST_IN_HAND)

    async def run(self, send: Send) -> int | None:
        """Gives the code to close with, unless the client closed first."""
        worker, link, known = self._worker, self._link, bool(self._rights)
        # Before the handshake ends, so that a client misses no event that comes after it.
        failure = await self._open() if known else None
        await send({"type": "websocket.accept"})
        budget = worker.buffers if known else worker.strangers_buffers
        link.begin(budget, worker.config.transfer_seconds)
        if not known:
            try:
                async with asyncio.timeout(worker.config.start_seconds):
                    if (heard := await link.listen(_Heard)) is None:
                        return None
            except TimeoutError:
                count_error("stream", "timeout")
                return 1008
            self._rights = self._rights_in(heard.text)
            if not (failure := await self._open()):
                link.inbox.draw_on(worker.buffers)
                await link.say(_READY)
        if not (failure := failure or await self._converse()):
            return None
        await link.say(_refusal(failure))
        if not isinstance(failure, TrellisError):
            return 1011
        return 1013 if isinstance(failure, Busy) else 1008

    def _rights_in(self, text: bytes | None) -> Rights:
        message = _read_control(text)
        if message.get("type") == "start" and isinstance(key := message.get("api_key"), str):
            return self._worker.keys.rights(key.encode())
        return frozenset()

    async def _open(self) -> Exception | None:
        """Finds the fleet, and the place among its events. Gives any reason to refuse."""
        watchers = self._worker.watchers
        try:
            if not self._rights:
                raise Unauthorized("Begin with a start message that holds a valid api_key.")
            self._place.resize(1)
            url = read_url(SOCKET, self._scope)
            self._name, watches = url["name"], url.get("events", True) and "read" in self._rights
            after = url.get("after", "now") if watches else "now"
            page = Page(await watchers.read(self._name, after=after, limit=BACKLOG_EVENTS))
            if watches:
                watcher = self._held.enter_context(watchers.watch(self._name, page.next))
                self._watching = watcher, page
        except Exception as error:
            return error
        return None

    async def _converse(self) -> Exception | None:
        """Until the client leaves, or there is a reason to end it."""
        duties = [self._listen(), self._reply(), *([self._watch()] if self._watching else [])]
        tasks = [asyncio.create_task(duty) for duty in duties]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        except Exception as error:
            return error
        finally:
            for task in tasks:
                task.cancel()
        return None

    async def _listen(self) -> None:
        size = 0
        while heard := await self._link.listen(_Heard):
            size += len(heard.text or b"")
            await self._replies.put(asyncio.create_task(self._answer(heard.text)))
            del heard  # an idle socket must not hold its last message
            if size > _MOST_BYTES_IN_HAND:
                await self._replies.join()
                size = 0

    async def _reply(self) -> None:
        while True:
            await self._link.say(await (await self._replies.get()))
            self._replies.task_done()

    async def _watch(self) -> None:
        assert self._watching
        (watcher, page), self._watching = self._watching, None
        while True:
            await self._link.say(*page.bodies)
            page = await watcher.next_page()

    async def _answer(self, text: bytes | None) -> bytes:
        try:
            if text is None:
                raise InvalidRequest("The socket takes JSON in text frames, not binary ones.")
            if control := _read_control(text):
                return _READY if control["type"] == "start" else _PONG
            if "send" not in self._rights:
                raise forbidden(self._rights)
            self._worker.config.check("max_message_bytes", len(text))
            arguments = {"name": self._name, "kind": "json"}
            receipt: bytes = await self._worker.fleets.ask("send_readings", arguments, [text])
        except Exception as error:
            return _refusal(error)
        return b'{"type":"receipt",' + receipt[1:]


def _read_control(text: bytes | None) -> dict[str, Any]:
    """The message, if it is a start or a ping. A row may have a `type` too, but not alone."""
    if text and len(text) <= _CONTROL_BYTES and (b'"start"' in text or b'"ping"' in text):
        with suppress(InvalidRequest):
            message = read_object(text)
            if message.get("type") in ("start", "ping") and message.keys() <= {"type", "api_key"}:
                return message
    return {}


def _refusal(error: Exception) -> bytes:
    if not isinstance(error, TrellisError):
        logger.error("stream failed", exc_info=error)
        error = Fault()
    count_error("stream", error.code)
    return write_json(ErrorMessage(error.code, error.detail))
