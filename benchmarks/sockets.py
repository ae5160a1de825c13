"""Many streams from one process, light enough that the server is what gets measured."""

import asyncio
import json
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import perf_counter
from typing import Any

import numpy as np
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.protocol import State
from websockets.uri import parse_uri

_COSTS = np.random.default_rng(0).uniform(1, 4, (8, 8)) * (1 - np.eye(8))
START: dict[str, Any] = {
    "type": "start",
    "lag": 32,
    "transition": {"type": "matrix", "costs": _COSTS.round(3).tolist()},
}


def frame(message: dict[str, Any]) -> bytes:
    return Frame(Opcode.TEXT, json.dumps(message).encode()).serialize(mask=True)


def handshake(url: str) -> tuple[ClientProtocol, bytes]:
    protocol = ClientProtocol(parse_uri(url))
    protocol.send_request(protocol.connect())
    return protocol, b"".join(protocol.data_to_send())


class Device(asyncio.Protocol):
    """Sends ready-made frames, and notes how long each good reply took."""

    def __init__(self, url: str) -> None:
        self._protocol, self._request = handshake(url)
        self._sent_at: deque[float] = deque()
        self._quiet = asyncio.Event()
        self._unread = b""
        self.waits: list[float] = []
        self.failure: object = None

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        self.send(self._request)

    def connection_lost(self, cause: Exception | None) -> None:
        self.failure = self.failure or cause or "The server closed the socket."
        self._quiet.set()

    def send(self, data: bytes) -> None:
        self._sent_at.append(perf_counter())
        self._quiet.clear()
        self.transport.write(data)

    def data_received(self, data: bytes) -> None:
        """Splits the frames itself, as the library's parser would cost as much as the server."""
        if self._protocol.state is State.CONNECTING:
            self._protocol.receive_data(data)
            if self._protocol.state is State.OPEN:
                self._note_reply()
            return
        data = self._unread + data
        while len(data) >= 2:
            head = 2 if data[1] < 126 else 4  # no reply here reaches 64 KiB
            end = head + (data[1] if head == 2 else int.from_bytes(data[2:4]))
            if len(data) < end:
                break
            opcode, content, data = data[0] & 0x0F, data[head:end], data[end:]
            if opcode == Opcode.PING:
                self.transport.write(Frame(Opcode.PONG, content).serialize(mask=True))
            elif opcode == Opcode.TEXT and not content.startswith(b'{"type":"error"'):
                self._note_reply()
            elif opcode != Opcode.PONG:  # a busy server's heartbeat
                self.failure = content
                self._quiet.set()
        self._unread = data

    def _note_reply(self) -> None:
        self.waits.append(perf_counter() - self._sent_at.popleft())
        if not self._sent_at:
            self._quiet.set()

    async def answered(self) -> None:
        await asyncio.wait_for(self._quiet.wait(), 60)
        assert not self.failure, self.failure


@asynccontextmanager
async def open_streams(url: str, count: int) -> AsyncIterator[list[Device]]:
    """Open streams, each well past its lag."""
    scores = np.random.default_rng(1).normal(size=(100, 8)).round(3).tolist()
    opening = [frame(START), frame({"type": "steps", "scores": scores})]
    devices: list[Device] = []

    async def add() -> None:
        loop, port = asyncio.get_running_loop(), parse_uri(url).port
        _, device = await loop.create_connection(lambda: Device(url), "127.0.0.1", port)
        devices.append(device)
        await device.answered()
        for message in opening:
            device.send(message)
            await device.answered()
        device.waits.clear()

    try:
        while len(devices) < count:
            await asyncio.gather(*(add() for _ in range(min(100, count - len(devices)))))
        yield devices
    finally:
        for device in devices:
            device.transport.abort()
