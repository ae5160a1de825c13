"""uvicorn's websocket protocol, with its reading paced for many streams in one process."""

from uvicorn._types import ASGIReceiveEvent
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

_PIECE_BYTES = 8192


class PacedProtocol(WebSocketsSansIOProtocol):
    _unparsed = b""

    def data_received(self, data: bytes) -> None:
        """Parse only as far as the app keeps up. One read may hold thousands of messages."""
        data, at = self._unparsed + data, 0
        while at < len(data) and not self.read_paused and not self.transport.is_closing():
            super().data_received(data[at : at + _PIECE_BYTES])
            at += _PIECE_BYTES
        self._unparsed = data[at:]

    def send_receive_event_to_app(self) -> None:
        """Stop reading when a second message waits. Doing so at each costs two system calls."""
        if self.read_paused or not self.queue.empty():
            super().send_receive_event_to_app()
        else:
            self.read_paused = True
            super().send_receive_event_to_app()
            self.read_paused = False

    async def receive(self) -> ASGIReceiveEvent:
        message = await super().receive()
        if self._unparsed and not self.read_paused:
            self.data_received(b"")
        return message
