"""uvicorn's websocket protocol, made to answer messages as they are read.

Waking an ASGI task costs several times what a step does. So the app finds its `Link` among the
scope's extensions, and gives it a function to call for each message. The handshake, pings, closing
and every unusual frame stay with uvicorn.

While the app is busy, reading goes on into an `Inbox`, since a ping or a close may lie behind the
messages that wait. Once that is full nothing is read, and only a write can tell whether the client
is still there, or show it that the server is. So a busy link also sends a pong now and then, which
RFC 6455 allows as a heartbeat.
"""

import asyncio
import sys
from collections.abc import Callable
from struct import Struct
from time import monotonic
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import apply_mask  # type: ignore[attr-defined]
from websockets.http11 import Request

from trellisd.service.admission.limits import Budget
from trellisd.service.socket.inbox import Inbox
from trellisd.service.threads import TURN_SECONDS

EXTENSION = "trellisd.link"

_HEARTBEAT_SECONDS = 0.5
_PLAIN_BYTES = 64 * 1024  # under any size limit that uvicorn is given
# RFC 6455, section 5.2. A length over 125 announces a longer one.
_WHOLE_TEXT, _PONG, _CONTROL, _MASKED = 0x81, 0x8A, 0x08, 0x80
_LONG = {126: Struct("!2xH"), 127: Struct("!2xQ")}
_HEAD, _HEAD_16, _HEAD_64 = Struct("!BB").pack, Struct("!BBH").pack, Struct("!BBQ").pack


class Link(WebSocketsSansIOProtocol):
    inbox: Inbox

    _hear: Callable[[bytes | None], Any] | None = None  # set while the app wants messages
    _has_begun = False
    _in_hand = False  # whether the app is at work on the inbox's first message
    _unread = b""
    _ended = False  # the client has sent its last byte
    _owed = 0  # bytes of the frame that is being passed on to uvicorn
    _in_message = False  # whether that frame is part of a message
    _last_read = 0.0
    _heartbeat: asyncio.TimerHandle | None = None

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._replies: list[bytes] = []

    @property
    def is_over(self) -> bool:
        """Whether no more replies can be sent. Any thread may ask."""
        return self.close_sent or self.transport.is_closing()

    def begin(self, budget: Budget, seconds: float) -> None:
        """Call once the socket is accepted. A large message has `seconds` to arrive."""
        self.inbox = Inbox(budget, self.config.ws_max_size, seconds, self._fail)
        self._has_begun = True
        del self.request, self.response  # their headers are a tenth of a small stream's memory
        self._read_on()

    async def listen[Later](self, hear: Callable[[bytes | None], bytes | Later]) -> Later | None:
        """Send what `hear` makes of each message, in which `None` stands for a binary one.

        Returns the first answer that is not bytes, or `None` once the socket has closed.
        """
        if self._in_hand:
            self._in_hand = False
            self.inbox.remove_first()
        self._hear = hear
        self._read_on()
        try:
            event: Any = await self.queue.get()
        finally:
            self._hear = None
        later: Later | None = event.get("later")
        return later

    async def say(self, *replies: bytes) -> None:
        """Send replies outside `listen`, and wait until the client has read most of them."""
        for reply in replies:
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
        return not self.close_sent and (self._hear is None or bool(self.inbox.waiting))

    def keepalive_timeout(self) -> None:
        """The client's pong may be behind messages that are still coming, or are yet to be read."""
        seconds = self.ping_timeout or 0
        is_behind = self.read_paused and self.writable.is_set()
        if is_behind or monotonic() - self._last_read < seconds:
            self.pong_timer = self.loop.call_later(seconds, self.keepalive_timeout)
        else:
            super().keepalive_timeout()

    def resume_writing(self) -> None:
        super().resume_writing()
        self.loop.call_soon(self._read_on)

    def on_task_complete(self, task: asyncio.Task[None]) -> None:
        super().on_task_complete(task)
        self.scope["extensions"].clear()
        if self._ended:
            self.transport.close()
        if self._has_begun:
            if self.inbox.arrived and not self.transport.is_closing():
                # uvicorn is inside a message, and cannot find the client's close. To hang up with
                # bytes unread could lose the last replies, so skip all until the client does.
                self._owed, self._in_message = sys.maxsize, True
                self._discard()
                self.transport.write_eof()
            self.inbox.clear()
        self._read_on()  # the client's close may lie behind messages that no one wants

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._discard()

    def _discard(self) -> None:
        """The parser is part of a cycle, so half a message would stay until the next collection."""
        self.conn.reader.discard()
        self.frames, self._unread = [], b""

    def _read_on(self) -> None:
        self.data_received(b"")

    def data_received(self, data: bytes) -> None:
        if not self.handshake_initiated:  # uvicorn passes the request on alone
            super().data_received(data)
            return
        self._last_read = monotonic()
        turn_ends = self._last_read + TURN_SECONDS
        data, at, is_stuck, has_worked = self._unread + data, 0, False, False
        while not is_stuck and not self.transport.is_closing():
            is_due = self._hear and self.inbox.waiting
            if not is_due and at == len(data):
                break
            if has_worked and monotonic() > turn_ends:
                self.loop.call_soon(self._read_on)
                is_stuck = True
            elif is_due:
                self._answer_first()
            elif self._owed:
                at = self._pass_on(data, at)
            elif (head := self._read_head(data, at)) is None:
                break
            elif self._wants(data[at], head[1]):
                at = self._begin_frame(data, at, *head)
            else:
                is_stuck = True
            has_worked = True
        self._unread = data[at:]
        self._flush()
        if self.transport.is_closing():
            return
        if self._ended:
            if self._hear and not is_stuck:
                self.transport.close()
        elif is_stuck != self.read_paused:
            self.read_paused = is_stuck
            (self.transport.pause_reading if is_stuck else self.transport.resume_reading)()
        if self._heartbeat is None and self._is_busy():
            self._heartbeat = self.loop.call_later(_HEARTBEAT_SECONDS, self._beat)

    def _is_busy(self) -> bool:
        return self._has_begun and (self._hear is None or self.inbox.arrived > 0)

    def _beat(self) -> None:
        self._heartbeat = None
        if self._is_busy() and not self.is_over:
            self._heartbeat = self.loop.call_later(_HEARTBEAT_SECONDS, self._beat)
            if self.writable.is_set():
                self._replies.append(_HEAD(_PONG, 0))
                self._flush()

    def _wants(self, kind: int, length: int) -> bool:
        if not kind & _CONTROL and (self._hear or self.close_sent):
            return True
        if not self.writable.is_set():  # or pongs would pile up for a client that never reads
            return False
        return bool(kind & _CONTROL) or (self._has_begun and self.inbox.has_room(length))

    def _read_head(self, data: bytes, at: int) -> tuple[int, int] | None:
        """Where a frame's mask begins, and its length. `None` if its head is cut short."""
        if at + 2 > len(data):
            return None
        length = data[at + 1] & ~_MASKED
        if length <= 125:
            return at + 2, length
        if data[at] & _CONTROL:  # uvicorn would gather it all before refusing it
            self._fail(1002, "A control frame may hold 125 bytes.")
            return None
        long = _LONG[length]
        if at + long.size > len(data):
            return None
        return at + long.size, long.unpack_from(data, at)[0]

    def _begin_frame(self, data: bytes, at: int, mask: int, length: int) -> int:
        """Take a plain frame that is here whole, or else note its size. Gives where to go on."""
        masked = data[at + 1] >= _MASKED
        end = mask + 4 * masked + length
        plain = data[at] == _WHOLE_TEXT and masked and not self.frames
        if plain and length <= _PLAIN_BYTES and end <= len(data):
            message = apply_mask(data[mask + 4 : end], data[mask : mask + 4])
            if self._may_deliver(message):
                if self._hear:
                    self._answer(self._hear, message)
                else:
                    self.inbox.put(message)
            return end
        self._owed, self._in_message = end - at, not data[at] & _CONTROL
        return at

    def _pass_on(self, data: bytes, at: int) -> int:
        piece = data[at : at + self._owed]
        self._owed -= len(piece)
        self._flush()  # uvicorn may write, or close
        if self._in_message and not self.close_sent:
            self.inbox.grow(len(piece))
        if not (self._in_message and self.close_sent):
            super().data_received(piece)
        return at + len(piece)

    def send_receive_event_to_app(self) -> None:
        data, self.frames = b"".join(self.frames), []
        message = data if self.curr_msg_data_type == "text" else None
        if self._may_deliver(message):
            self.inbox.put(message)

    def _may_deliver(self, message: bytes | None) -> bool:
        if message and not message.isascii():
            try:
                message.decode()
            except UnicodeDecodeError:
                self._fail(1007, "A text frame must hold UTF-8.")
        return not self.close_sent

    def _answer_first(self) -> None:
        assert self._hear
        self._in_hand = not self._answer(self._hear, self.inbox.waiting[0])
        if not self._in_hand:
            self.inbox.remove_first()

    def _answer(self, hear: Callable[[bytes | None], Any], message: bytes | None) -> bool:
        """False if the app has taken the message away to work on."""
        reply = hear(message)
        if type(reply) is bytes:
            self._replies += _head(len(reply)), reply
            return True
        self._hear = None
        self.queue.put_nowait({"later": reply})  # type: ignore[arg-type]
        return False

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
