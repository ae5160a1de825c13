"""One HTTP call on its way: the request to send, and the reply as it comes in."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import Any

import httpx
import msgspec
from socksio import SOCKSError

from trellisd.client.calls import Call
from trellisd.client.endpoint import Endpoint
from trellisd.client.problems import Unreachable, read_problem, unreachable

_EVENTS = "text/event-stream"


class Exchange[Result]:
    def __init__(self, call: Call[Result], endpoint: Endpoint) -> None:
        self._call = call
        self._url = endpoint.url + call.path
        self._proxy = endpoint.proxy
        self._event = b""
        self._pending = bytearray()
        self._body: bytes | None = None

    def request(self, timeout: float) -> dict[str, Any]:
        call = self._call
        headers = {"accept": _EVENTS if call.progress else "application/json"}
        if call.body is not None:
            headers["content-type"] = "application/json"
        request = {"method": call.method, "url": self._url, "content": call.body}
        silence = min(timeout, call.timeout) + call.wait
        waits = httpx.Timeout(None if silence == inf else silence, connect=10)
        return request | {"headers": headers, "timeout": waits}

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (httpx.RequestError, SOCKSError) as error:
            raise unreachable(self._url, error, self._proxy) from error

    @staticmethod
    def has_events(response: httpx.Response) -> bool:
        return str(response.headers.get("content-type")).startswith(_EVENTS)

    def take_body(self, status: int, body: bytes) -> None:
        if not httpx.codes.is_success(status):
            raise read_problem(self._url, status, body)
        self._body = body

    def take_events(self, chunk: bytes) -> None:
        # Not httpx's `iter_lines`, which also splits at separators that a state's id may hold.
        self._pending += chunk
        if b"\n" not in chunk:
            return
        *lines, self._pending = self._pending.split(b"\n")
        for line in lines:
            name, _, value = bytes(line).partition(b": ")
            if name == b"event":
                self._event = value
            elif name == b"data":
                self._take_event(value)

    def _take_event(self, data: bytes) -> None:
        if self._event == b"error":
            raise read_problem(self._url, 200, data)
        if self._event == b"result":
            self._body = data
        elif self._event == b"progress" and self._call.progress:
            self._call.progress(msgspec.json.decode(data))

    def result(self) -> Result:
        if self._body is None:
            raise Unreachable(f"The reply from {self._url} was cut short. Try again.")
        try:
            return self._call.read(self._body)
        except msgspec.DecodeError as error:
            raise read_problem(self._url, 200, b"") from error
