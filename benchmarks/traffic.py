"""Rows from many simulated devices, and senders that cost far less than the server does."""

import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from itertools import count
from urllib.parse import urlsplit

import msgspec
import numpy as np

from trellisd import HMM

LAG = 8
MODEL = HMM.from_dict(
    {
        "states": ["off", "idle", "running", "strained"],
        "transitions": 0.95 * np.eye(4) + 0.05 / 3 * (1 - np.eye(4)),
        "emission": {
            "type": "gaussian",
            "features": ["x"],
            "means": [0, 2, 4, 6],
            "variances": [1] * 4,
        },
    }
)
_STEPS = 100  # after which the readings come round again


def time_of(step: int) -> str:
    """Without its fraction or zone."""
    return datetime.fromtimestamp(1.7e9 + step, UTC).isoformat()[:19]


class Traffic:
    """Devices report in turn, in blocks of `size`. Each call is one block in one second."""

    def __init__(self, devices: int, size: int) -> None:
        self.size, self.blocks = size, devices // size
        drawn = np.ravel(MODEL.sample(size * _STEPS, seed=1).observations)
        self._bodies = [
            msgspec.json.encode(
                [
                    {"device": f"pump-@-{n}", "time": f"#.{n % 1000:03}Z", "x": x}
                    for n, x in enumerate(step)
                ]
            )
            for step in drawn.round(3).reshape(size, _STEPS).T.tolist()
        ]

    def first_calls(self) -> Iterator[bytes]:
        """Every device once, shuffled, so that later calls find theirs scattered in memory."""
        order = np.random.default_rng(0).permutation(self.blocks * self.size)
        for some in np.array_split(order, max(len(order) // 5000, 1)):
            ids = (f"pump-{n // self.size}-{n % self.size}" for n in some.tolist())
            yield msgspec.json.encode([{"device": d, "time": time_of(0), "x": 0} for d in ids])

    def calls(self, steps: range | None = None) -> Iterator[bytes]:
        for step in steps or count(1):
            for block in range(self.blocks):
                body = self._bodies[(step + block) % _STEPS].replace(b"@", b"%d" % block)
                yield body.replace(b"#", time_of(step).encode())


@asynccontextmanager
async def connection(url: str):
    address = urlsplit(url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port, limit=1 << 24)
    try:
        yield reader, writer
    finally:
        writer.close()


async def post(link, path: str, body: bytes) -> dict:
    reader, writer = link
    head = b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    writer.write(head % path.encode() + b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
    headers = await reader.readuntil(b"\r\n\r\n")
    reply = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", headers)[1]))
    assert headers.startswith(b"HTTP/1.1 200"), reply
    return msgspec.json.decode(reply)


async def send(
    url: str, fleet: str, calls: Iterator[bytes], senders: int, seconds: float = 3600
) -> tuple[float, list[float]]:
    """Until the calls or the seconds run out. Gives rows taken a second, and each call's time."""
    taken, waits, began = 0, [], time.perf_counter()

    async def sender() -> None:
        nonlocal taken
        async with connection(url) as link:
            while time.perf_counter() < began + seconds and (body := next(calls, None)):
                sent = time.perf_counter()
                answer = await post(link, f"/v1/fleets/{fleet}/readings", body)
                waits.append(time.perf_counter() - sent)
                assert not answer["refused"], answer["refused"][0]
                taken += answer["taken"]

    await asyncio.gather(*(sender() for _ in range(senders)))
    return taken / (time.perf_counter() - began), waits
