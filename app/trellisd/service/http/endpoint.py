"""Answering an HTTP call: reading its body, and sending its result or its error."""

import asyncio
import logging
from collections.abc import Coroutine
from time import monotonic
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from trellisd.errors import Busy, InvalidRequest
from trellisd.service import metrics
from trellisd.service.admission.limits import QUICK_WORK, Share
from trellisd.service.http.connection import WAITING
from trellisd.service.http.problems import noted
from trellisd.service.http.responses import Document, Events, wants_events
from trellisd.service.http.routes import CALLS, Place
from trellisd.service.jobs.answering import Order
from trellisd.service.logs import log
from trellisd.service.worker import Worker
from trellisd.wire.codec import write_json

_SMALL_BYTES = 32 * 1024


class Endpoint:
    """The ASGI app of one call. It reads the body itself, as FastAPI would parse it on the loop."""

    def __init__(self, call: str, worker: Worker) -> None:
        self._name = call
        self._worker = worker
        self._seconds = metrics.request_seconds.labels(call)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = monotonic()
        declared = int(dict(scope["headers"]).get(b"content-length", 0))
        reply = self._reply(scope, send)
        with Share(self._worker.buffers) as share:
            try:
                body = await self._read_body(declared, receive, share)
                pieces = await self._answer(scope, body, receive, reply)
            except ClientDisconnect:
                log(
                    "client left",
                    logging.DEBUG if WAITING in scope else logging.INFO,
                    call=self._name,
                )
            except asyncio.CancelledError:  # only a shutdown cancels a call
                await reply.error(Busy("The server is shutting down. Retry."))
            except Exception as error:
                await reply.error(noted(error, self._name))
            else:
                if len(pieces) > 1:
                    share.resize(sum(map(len, pieces)), force=True)
                await (reply.nothing() if scope["method"] == "DELETE" else reply.result(pieces))
        seconds = monotonic() - began
        if WAITING not in scope:
            self._seconds.observe(seconds)
        log("call", logging.DEBUG, call=self._name, seconds=seconds)

    def _reply(self, scope: Scope, send: Send) -> Document:
        return Document(send)

    def _check_room(self) -> None:
        """Refuse a large body before it is read."""

    async def _answer(
        self, scope: Scope, body: list[bytes], receive: Receive, reply: Document
    ) -> list[bytes]:
        raise NotImplementedError

    async def _read_body(self, declared: int, receive: Receive, share: Share) -> list[bytes]:
        config = self._worker.config
        config.check("max_body_bytes", declared)
        if declared > _SMALL_BYTES:
            self._check_room()
        chunks: list[bytes] = []
        size = 0
        try:
            async with asyncio.timeout(config.transfer_seconds):
                while True:
                    event = await receive()
                    if event["type"] == "http.disconnect":
                        raise ClientDisconnect
                    chunks.append(event["body"])
                    size += len(event["body"])
                    config.check("max_body_bytes", size)
                    if size > _SMALL_BYTES:
                        share.resize(size)
                    if not event.get("more_body"):
                        return chunks
        except TimeoutError:
            raise InvalidRequest(
                f"The body had not arrived after {config.transfer_seconds:g} seconds. Send less "
                "at a time, or raise TRELLISD_TRANSFER_SECONDS."
            ) from None


class CallEndpoint(Endpoint):
    """One of `CALLS`: answered at once if it is small, and in a job process if not."""

    def __init__(self, call: str, worker: Worker) -> None:
        super().__init__(call, worker)
        self._call = CALLS[call]

    def _reply(self, scope: Scope, send: Send) -> Document:
        return Events(send) if self._call.reports and wants_events(scope) else Document(send)

    def _check_room(self) -> None:
        self._worker.jobs.check_room()

    async def _answer(
        self, scope: Scope, body: list[bytes], receive: Receive, reply: Document
    ) -> list[bytes]:
        if not self._worker.ready.is_set():
            await self._worker.ready.wait()
        name = scope.get("path_params", {}).get("name", "")
        size = sum(map(len, body))
        small = size <= _SMALL_BYTES and self._call.place is not Place.JOB
        if small and (answer := await self._answer_here(name, b"".join(body))):
            return [answer]
        job = self._worker.jobs.run(Order(self._name, name, size), body, reply.progress)
        return await while_connected(job, receive)

    async def _answer_here(self, name: str, body: bytes) -> bytes | None:
        """The reply, unless a small request turns out to be a large job."""
        worker = self._worker
        document = self._call.read(name, body)
        if self._call.place is Place.DATABASE:
            reads = self._call.method == "GET"
            threads = worker.database_threads if reads else worker.writing_threads
            return await threads.run(self._if_quick, document)
        if isinstance(stored := document.get("model"), str):
            document["model"] = await worker.database_threads.run(worker.context.find_model, stored)
        return self._if_quick(document)

    def _if_quick(self, document: dict[str, Any]) -> bytes | None:
        admitted = self._call.admit(document, self._worker.context)
        return write_json(admitted.run()) if admitted.work <= QUICK_WORK else None


async def while_connected[Result](work: Coroutine[Any, Any, Result], receive: Receive) -> Result:
    """Once the body is read, `receive` returns only when the client goes away."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
