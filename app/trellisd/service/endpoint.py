"""Answering an HTTP call: at once if it is small, in a job process if not."""

import asyncio
import logging
from collections.abc import Coroutine
from time import monotonic
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from trellisd.errors import Busy, InvalidRequest, TrellisError
from trellisd.protocol.codec import write_json
from trellisd.protocol.feed import QUICK_WORK
from trellisd.protocol.limits import Share
from trellisd.service import metrics
from trellisd.service.calls import CALLS, Place
from trellisd.service.job_process import Order
from trellisd.service.logs import log, logger
from trellisd.service.problems import Fault, problem
from trellisd.service.worker import Worker

Result = TypeVar("Result")

_SMALL_BYTES = 32 * 1024
_JSON = b"application/json"
_EVENTS = b"text/event-stream"


class Endpoint:
    """The ASGI app of one call. Errors go up to the framework's handler."""

    def __init__(self, call: str, worker: Worker) -> None:
        self._name = call
        self._call = CALLS[call]
        self._worker = worker
        self._seconds = metrics.request_seconds.labels(call)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = monotonic()
        try:
            with Share(self._worker.buffers) as share:
                await self._answer(scope, receive, send, share)
        except ClientDisconnect:
            log("client left", call=self._name)
        finally:
            seconds = monotonic() - began
            self._seconds.observe(seconds)
            log("call", logging.DEBUG, call=self._name, seconds=seconds)

    async def _answer(self, scope: Scope, receive: Receive, send: Send, share: Share) -> None:
        headers = dict(scope["headers"])
        body = await self._read_body(int(headers.get(b"content-length", 0)), receive, share)
        if self._call.method in ("GET", "DELETE"):
            body.clear()
        if not self._worker.ready.is_set():
            await self._worker.ready.wait()
        order = Order(self._name, scope["path_params"].get("name", ""), sum(map(len, body)))
        if order.size <= _SMALL_BYTES and self._call.place is not Place.JOB:
            reply = await self._answer_here(order.name, b"".join(body))
            if self._call.method == "DELETE":
                return await Response(status_code=204)(scope, receive, send)
            if reply is not None:
                await _begin(send, _JSON, len(reply))
                return await send({"type": "http.response.body", "body": reply})
        wants_events = self._call.reports and _EVENTS in headers.get(b"accept", b"")
        sender = _Events(send) if wants_events else _Document(send)
        try:
            pieces = await _while_connected(
                self._worker.jobs.run(order, body, sender.progress), receive
            )
        except ClientDisconnect:
            raise
        except asyncio.CancelledError:  # only a shutdown cancels a call
            return await sender.fail(Busy("The server is shutting down. Retry."))
        except Exception as error:
            return await sender.fail(error)
        share.resize(sum(map(len, pieces)), force=True)
        await sender.result(pieces)
        return None

    async def _read_body(self, declared: int, receive: Receive, share: Share) -> list[bytes]:
        config = self._worker.config
        config.check("max_body_bytes", declared)
        if declared > _SMALL_BYTES:
            self._worker.jobs.check_room()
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

    async def _answer_here(self, name: str, body: bytes) -> bytes | None:
        """The reply, unless a small request turns out to be a large job."""
        worker = self._worker
        document = self._call.read(name, body)
        if self._call.place is Place.DATABASE:
            return await worker.database_threads.run(self._if_quick, document)
        if isinstance(stored := document.get("model"), str):
            document["model"] = await worker.database_threads.run(worker.context.find_model, stored)
        return self._if_quick(document)

    def _if_quick(self, document: dict[str, Any]) -> bytes | None:
        plan = self._call.plan(document, self._worker.context)
        return write_json(plan.run()) if plan.work <= QUICK_WORK else None


class _Document:
    """Sends a job's reply as one JSON document."""

    def __init__(self, send: Send) -> None:
        self._send = send

    async def progress(self, progress: dict[str, Any]) -> None:
        pass

    async def fail(self, error: Exception) -> None:
        raise error

    async def result(self, pieces: list[bytes]) -> None:
        await _begin(self._send, _JSON, sum(map(len, pieces)))
        await _write(self._send, pieces, last=True)


class _Events:
    """Sends a job's progress and reply as server-sent events."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._begun = False

    async def progress(self, progress: dict[str, Any]) -> None:
        await self._event(b"progress", [write_json(progress)], last=False)

    async def fail(self, error: Exception) -> None:
        if not self._begun:  # it can still have its own status
            raise error
        if not isinstance(error, TrellisError):
            logger.error("call failed", exc_info=error)
            error = Fault()
        await self._event(b"error", [write_json(problem(error))], last=True)

    async def result(self, pieces: list[bytes]) -> None:
        await self._event(b"result", pieces, last=True)

    async def _event(self, name: bytes, data: list[bytes], last: bool) -> None:
        if not self._begun:
            self._begun = True
            await _begin(self._send, _EVENTS, None)
        await _write(self._send, [b"event: %b\ndata: " % name, *data, b"\n\n"], last)


async def _begin(send: Send, media_type: bytes, length: int | None) -> None:
    if length is None:  # tell proxies to pass each event on as it comes
        headers = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]
    else:
        headers = [(b"content-length", b"%d" % length)]
    headers.append((b"content-type", media_type))
    await send({"type": "http.response.start", "status": 200, "headers": headers})


async def _write(send: Send, pieces: list[bytes], last: bool) -> None:
    for piece in pieces:
        await send({"type": "http.response.body", "body": piece, "more_body": True})
        await asyncio.sleep(0)  # `send` does not yield to a client that keeps up
    if last:
        await send({"type": "http.response.body"})


async def _while_connected(work: Coroutine[Any, Any, Result], receive: Receive) -> Result:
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
