"""uvicorn's HTTP protocol, made to decline upgrades and to close connections that stall."""

import asyncio
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

WAITING = "trellisd.waiting"  # in a scope: the task of a call that only waits for news

_MOST_HEAD_BYTES = 64 * 1024


class HttpConnection(HttpToolsProtocol):
    """Whenever no request is being answered, uvicorn's keep-alive timer runs.

    uvicorn starts it only after a reply, and stops it at any byte. Here only a request's whole
    head stops it, and a new connection or a head that has begun has just `head_seconds`.
    """

    _head_bytes: int | None = None  # of an unfinished head, not counting its first read
    _declining = False

    def __init__(self, head_seconds: float, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._head_seconds = head_seconds

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_head()

    def data_received(self, data: bytes | memoryview) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        except httptools.HttpParserUpgrade:
            if self._should_upgrade():
                self.handle_websocket_upgrade()
        if self._head_bytes is None:
            return
        if self._head_bytes > _MOST_HEAD_BYTES:
            self.send_400_response(f"The URL and headers may hold {_MOST_HEAD_BYTES:,} bytes.")
        elif self._head_bytes == 0 and self.cycle and self.cycle.response_complete:
            self._await_head()

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._declining = (
            self.parser.should_upgrade()
            and not self._should_upgrade()
            and self.parser.get_method() != b"CONNECT"
        )
        if not self._declining:
            self._unset_keepalive_if_required()
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self._declining:
            super().on_message_complete()

    def shutdown(self) -> None:
        """Other calls get time to finish."""
        super().shutdown()
        if self.cycle and (task := self.cycle.scope.get(WAITING)):
            task.cancel()  # type: ignore[attr-defined]
            if self.transport.get_write_buffer_size():  # its client may never read that
                self.transport.abort()

    def _parse(self, data: bytes | memoryview) -> None:
        """A request may offer another protocol, as Java and curl offer h2c, and still be served.

        The parser skips the body of such a request. So a new one reads it again without the offer.
        """
        rest: bytes | memoryview = data
        while True:
            try:
                self.parser.feed_data(rest)
                return
            except httptools.HttpParserUpgrade as upgrade:
                if not self._declining:
                    raise
                rest = memoryview(rest)[upgrade.args[0] :]
            version = self.parser.get_http_version().encode()
            lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
            lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
            self.parser = httptools.HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's
            self.parser.feed_data(b"\r\n".join([*lines, b"", b""]))

    def _await_head(self) -> None:
        self._unset_keepalive_if_required()
        self.timeout_keep_alive_task = self.loop.call_later(
            self._head_seconds, self.timeout_keep_alive_handler
        )
