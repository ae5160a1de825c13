"""uvicorn's websocket protocol, made to answer messages as they are read.

Waking an ASGI task costs several times what a step does. So the app finds its `Link` among the
scope's extensions, and gives it a function to call for each message. No message is read before
the app wants it. The handshake, pings, closing and every unusual frame stay with uvicorn.
"""

import asyncio
from collections.abc import Callable
from struct import Struct
from time import monotonic
from typing import Any, TypeVar

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import apply_mask  # type: ignore[attr-defined]
from websockets.http11 import Request

from trellisd.service.limits import Budget
from trellisd.service.socket.arrival import Arrival
from trellisd.service.threads import TURN_SECONDS

Later = TypeVar("Later")

EXTENSION = "trellisd.link"

_SMALL_BYTES = 32 * 1024
# RFC 6455, section 5.2. A length over 125 announces a longer one.
_WHOLE_TEXT, _CONTROL, _MASKED = 0x81, 0x08, 0x80
_LONG = {126: Struct("!2xH"), 127: Struct("!2xQ")}
_HEAD, _HEAD_16, _HEAD_64 = Struct("!BB").pack, Struct("!BBH").pack, Struct("!BBQ").pack


class Link(WebSocketsSansIOProtocol):
    budget: Budget  # that a large message draws on until it is answered

    _hear: Callable[[bytes | None], Any] | None = None  # set while the app wants messages
    _unread = b""
    _ended = False  # the client has sent its last byte
    _owed = 0  # bytes of the frame that is being passed on to uvicorn
    _in_message = False  # whether that frame is part of a message
    _arrived = 0  # bytes of that message, until it is whole
    _arrival: Arrival | None = None  # once it is large

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._replies: list[bytes] = []

    def begin(self, budget: Budget, seconds: float) -> None:
        """Call once the socket is accepted. A large message has `seconds` to arrive."""
        self.budget, self._seconds = budget, seconds
        del self.request, self.response  # their headers are a tenth of a small stream's memory

    async def listen(self, hear: Callable[[bytes | None], bytes | Later]) -> Later | None:
        """Send what `hear` makes of each message, in which `None` stands for a binary one.

        Returns the first answer that is not bytes, or `None` once the socket has closed.
        """
        self._release_message()
        self._hear = hear
        self._read_on()
        if self._ended:
            self.transport.close()
        try:
            event: Any = await self.queue.get()
        finally:
            self._hear = None
        later: Later | None = event.get("later")
        return later

    async def say(self, reply: bytes) -> None:
        """Send a reply outside `listen`, and wait until the client has read most of it."""
        self._replies += _head(len(reply)), reply
        self._flush()
        await self.writable.wait()

    def handle_connect(self, event: Request) -> None:
        super().handle_connect(event)
        if not self.close_sent:
            self.scope["extensions"][EXTENSION] = {"link": self}

    def eof_received(self) -> bool:  # type: ignore[override]
        """Stays open while a reply is still owed."""
        self._ended = True
        return self._hear is None and not self.close_sent

    def resume_writing(self) -> None:
        super().resume_writing()
        self.loop.call_soon(self._read_on)

    def on_task_complete(self, task: "asyncio.Task[None]") -> None:
        super().on_task_complete(task)
        self.scope["extensions"].clear()
        if self._ended or self._arrived:  # no orderly close can follow
            self.transport.close()
        self._release_message()
        self._read_on()  # the client's close may lie behind messages that no one wants

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        # The parser is part of a cycle, so half a message would stay until the next collection.
        self.conn.reader.discard()
        self.frames, self._unread = [], b""

    def _read_on(self) -> None:
        self.data_received(b"")

    def data_received(self, data: bytes) -> None:
        if not self.handshake_initiated:  # uvicorn passes the request on alone
            super().data_received(data)
            return
        data, at, waiting = self._unread + data, 0, False
        turn_ends = monotonic() + TURN_SECONDS
        while at < len(data) and not waiting and not self.transport.is_closing():
            if at and monotonic() > turn_ends:
                self.loop.call_soon(self._read_on)
                waiting = True
            elif self._owed:
                at = self._pass_on(data, at)
            elif not self._wants(data[at]):
                waiting = True
            elif (taken := self._begin_frame(data, at)) is not None:
                at += taken
            else:
                break
        self._unread = data[at:]
        self._flush()
        if waiting != self.read_paused and not self.transport.is_closing():
            self.read_paused = waiting
            (self.transport.pause_reading if waiting else self.transport.resume_reading)()

    def _wants(self, kind: int) -> bool:
        if kind & _CONTROL:
            return self.writable.is_set()  # or pongs would pile up for a client that never reads
        return self._hear is not None or self.close_sent

    def _begin_frame(self, data: bytes, at: int) -> int | None:
        """Answer a plain frame that is here whole, or else note its size.

        Gives the bytes that it took, or `None` if the frame's head is cut short.
        """
        if at + 2 > len(data):
            return None
        mask, length, masked = at + 2, data[at + 1] & ~_MASKED, data[at + 1] >= _MASKED
        if length > 125:
            if data[at] & _CONTROL:  # uvicorn would gather it all before refusing it
                self._fail(1002, "A control frame may hold 125 bytes.")
                return None
            long = _LONG[length]
            if (mask := at + long.size) > len(data):
                return None
            (length,) = long.unpack_from(data, at)
        end = mask + 4 * masked + length
        plain = data[at] == _WHOLE_TEXT and masked and not self.frames
        if plain and length <= _SMALL_BYTES and end <= len(data):
            self._deliver(apply_mask(data[mask + 4 : end], data[mask : mask + 4]))
            return end - at
        self._owed, self._in_message = end - at, not data[at] & _CONTROL
        return 0

    def _pass_on(self, data: bytes, at: int) -> int:
        piece = data[at : at + self._owed]
        self._owed -= len(piece)
        self._flush()  # uvicorn may write, or close
        if self._in_message and not self.close_sent:
            self._arrived += len(piece)
            if self._arrived > _SMALL_BYTES:
                self._arrival = self._arrival or Arrival(self.budget, self._seconds, self._fail)
                self._arrival.grow(self._arrived)
        if not (self._in_message and self.close_sent):
            super().data_received(piece)
        return at + len(piece)

    def _release_message(self) -> None:
        if self._arrival:
            self._arrival.release()
            self._arrival = None

    def send_receive_event_to_app(self) -> None:
        message, self.frames, self._arrived = b"".join(self.frames), [], 0
        if self._arrival:
            self._arrival.complete()
        self._deliver(message if self.curr_msg_data_type == "text" else None)
        if self._hear:
            self._release_message()

    def _deliver(self, message: bytes | None) -> None:
        if self._hear is None or self.close_sent:
            return
        if message and not message.isascii():
            try:
                message.decode()
            except UnicodeDecodeError:
                self._fail(1007, "A text frame must hold UTF-8.")
                return
        reply = self._hear(message)
        if type(reply) is bytes:
            self._replies += _head(len(reply)), reply
        else:
            self._hear = None
            self.queue.put_nowait({"later": reply})  # type: ignore[arg-type]

    def _flush(self) -> None:
        """Replies to messages that came together leave in one system call."""
        if self._replies:
            if not (self.close_sent or self.transport.is_closing()):
                self.transport.writelines(self._replies)
            self._replies = []

    def _fail(self, code: int, reason: str) -> None:
        self._flush()
        if not (self.close_sent or self.transport.is_closing()):
            self.conn.fail(code, reason)
            self.handle_parser_exception()
        self.transport.close()


def _head(length: int) -> bytes:
    if length < 126:
        return _HEAD(_WHOLE_TEXT, length)
    if length < 1 << 16:
        return _HEAD_16(_WHOLE_TEXT, 126, length)
    return _HEAD_64(_WHOLE_TEXT, 127, length)
