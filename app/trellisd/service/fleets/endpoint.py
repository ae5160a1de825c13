"""The HTTP calls on fleets. The worker only passes bodies and replies on."""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import Any, NoReturn

from starlette.types import Receive, Scope, Send

from trellisd.errors import Busy, TrellisError
from trellisd.service.fleets.channel import EventBatch
from trellisd.service.fleets.feed import TICK_SECONDS, Page
from trellisd.service.fleets.routes import FLEET_CALLS, read_url
from trellisd.service.fleets.watchers import BACKLOG_EVENTS
from trellisd.service.http.connection import WAITING
from trellisd.service.http.endpoint import Endpoint, while_connected
from trellisd.service.http.responses import Document, Events, wants_events
from trellisd.wire.codec import write_json
from trellisd.wire.fleets import MOST_LISTED, MOST_WAIT, EventsQuery

_HEARTBEAT = b":\n\n"  # a comment, which keeps proxies from closing a quiet stream


class FleetEndpoint(Endpoint):
    async def _answer(
        self, scope: Scope, body: list[bytes], receive: Receive, reply: Document
    ) -> list[bytes]:
        arguments = read_url(FLEET_CALLS[self._name], scope)
        if self._name == "send_readings":
            kind = dict(scope["headers"]).get(b"content-type", b"")
            arguments["kind"] = kind.decode("latin-1").lower()
        elif scope["method"] != "PUT":
            body.clear()
        return [await self._worker.fleets.ask(self._name, arguments, body)]


class EventsEndpoint(Endpoint):
    """A page of events, which may be waited for, or all of them as they come."""

    def _reply(self, scope: Scope, send: Send) -> Document:
        follows = scope["method"] == "GET" and wants_events(scope)
        return _Following(send) if follows else Document(send)

    async def _answer(
        self, scope: Scope, body: list[bytes], receive: Receive, reply: Document
    ) -> list[bytes]:
        query = read_url(FLEET_CALLS[self._name], scope)
        wait = min(query.pop("wait", 0), MOST_WAIT)
        query["limit"] = min(query.get("limit", EventsQuery().limit), MOST_LISTED)
        if isinstance(reply, _Following):
            if last := dict(scope["headers"]).get(b"last-event-id"):
                query |= {"after": last.decode("latin-1"), "newest": False}
            scope[WAITING] = asyncio.current_task()
            await while_connected(self._follow(query, reply), receive)
        if wait:
            scope[WAITING] = asyncio.current_task()
        batch = await self._worker.watchers.read(**query)
        if wait and not batch.ids:
            batch = await while_connected(self._wait(query, batch.next, wait), receive)
        return [b'{"events":[%b],"next":%b}' % (b",".join(batch.bodies), write_json(batch.next))]

    async def _wait(self, query: dict[str, Any], after: str, seconds: float) -> EventBatch:
        with self._worker.watchers.watch(query["name"], after, query.get("device")) as watcher:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while not (page := await watcher.next_page()).ids:
                        pass
                ids, bodies = page.ids[: query["limit"]], page.bodies[: query["limit"]]
                return EventBatch(ids, bodies, ids[-1])
            return EventBatch([], [], watcher.after)

    async def _follow(self, query: dict[str, Any], reply: _Following) -> NoReturn:
        watchers = self._worker.watchers
        query["limit"] = min(query["limit"], BACKLOG_EVENTS)
        page = Page(await watchers.read(**query))
        with watchers.watch(query["name"], page.next, query.get("device")) as watcher:
            # With an id in hand, a browser that reconnects does not ask for a later "now".
            from_now = query.get("after") == "now"
            await reply.write(b"id: %b\n\n" % page.next.encode() if from_now else _HEARTBEAT)
            written = monotonic()
            while True:
                if page.ids or monotonic() - written > TICK_SECONDS / 2:
                    await reply.write(page.text or _HEARTBEAT)
                    written = monotonic()
                page = await watcher.next_page()


class _Following(Events):
    async def error(self, error: TrellisError) -> None:
        """A shutdown just ends the stream, since a watcher reconnects by itself."""
        if self._begun and isinstance(error, Busy):
            await self._write([b""], last=True)
        else:
            await super().error(error)
