"""The two ways to send the outcome of a call."""

import asyncio
from typing import Any

from starlette.types import Scope, Send

from trellisd.errors import TrellisError
from trellisd.service.http.problems import problem, problem_response
from trellisd.wire.codec import write_json

_EVENTS = b"text/event-stream"


def wants_events(scope: Scope) -> bool:
    return _EVENTS in dict(scope["headers"]).get(b"accept", b"")


class Document:
    """One JSON document."""

    def __init__(self, send: Send) -> None:
        self._send = send

    async def progress(self, progress: dict[str, Any]) -> None:
        pass

    async def result(self, pieces: list[bytes]) -> None:
        length = b"%d" % sum(map(len, pieces))
        await self._begin(
            200, [(b"content-type", b"application/json"), (b"content-length", length)]
        )
        await self._write(pieces, last=True)

    async def nothing(self) -> None:
        await self._begin(204, [])
        await self._write([b""], last=True)

    async def error(self, error: TrellisError) -> None:
        response = problem_response(error)
        await self._begin(response.status_code, response.raw_headers)
        await self._write([bytes(response.body)], last=True)

    async def _begin(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _write(self, pieces: list[bytes], last: bool) -> None:
        for piece in pieces[:-1]:
            await self._send({"type": "http.response.body", "body": piece, "more_body": True})
            await asyncio.sleep(0)  # `send` does not yield to a client that keeps up
        await self._send({"type": "http.response.body", "body": pieces[-1], "more_body": not last})


class Events(Document):
    """Server-sent events: progress, and then the result or an error."""

    _begun = False

    async def progress(self, progress: dict[str, Any]) -> None:
        await self._event(b"progress", [write_json(progress)], last=False)

    async def result(self, pieces: list[bytes]) -> None:
        await self._event(b"result", pieces, last=True)

    async def error(self, error: TrellisError) -> None:
        if self._begun:
            await self._event(b"error", [write_json(problem(error))], last=True)
        else:  # it can still have its own status
            await super().error(error)

    async def write(self, *pieces: bytes, last: bool = False) -> None:
        if not self._begun:
            unbuffered = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]
            await self._begin(200, [(b"content-type", _EVENTS), *unbuffered])
            self._begun = True
        await self._write(list(pieces), last)

    async def _event(self, name: bytes, data: list[bytes], last: bool) -> None:
        pieces = [b"event: %b\ndata: " % name, *data, b"\n\n"]
        # Progress goes in one piece. Cut short by a cancel, it would run into the error after it.
        await self.write(*pieces if last else [b"".join(pieces)], last=last)
