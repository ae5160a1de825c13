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
        self._protocol.receive_data(data)
        for event in self._protocol.events_received():
            if isinstance(event, Frame) and event.opcode is not Opcode.TEXT:
                self.transport.writelines(self._protocol.data_to_send())  # the pong
                continue
            if isinstance(event, Frame) and b'"error"' in event.data[:20]:
                self.failure = event.data
            self.waits.append(perf_counter() - self._sent_at.popleft())
        if not self._sent_at:
            self._quiet.set()

    async def answered(self) -> None:
        await asyncio.wait_for(self._quiet.wait(), 60)
        assert not self.failure, self.failure


@asynccontextmanager
async def fleet(url: str, count: int) -> AsyncIterator[list[Device]]:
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
