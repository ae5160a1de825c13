"""Clients that ask too much of a benchmark's own server, each for a set time."""

import json
import os
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from time import monotonic, sleep

import httpx
import numpy as np
from websockets.sync.client import connect

from benchmarks.sockets import START, frame, handshake
from trellisd.client import calls

_random = np.random.default_rng(0)


@contextmanager
def _raw_stream(url: str) -> Iterator[socket.socket]:
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port or 0), 30) as raw:
        raw.sendall(handshake(url)[1])
        raw.recv(65536)
        raw.sendall(frame(START))
        yield raw


def _burst() -> bytes:
    return frame({"type": "step", "scores": _random.normal(size=8).tolist()}) * 1000


def flood(url: str, until: float) -> str:
    """Sends single steps as fast as the server takes them, and drains the replies."""
    burst, sent = _burst(), 0

    def drain(raw: socket.socket) -> None:
        with suppress(OSError):
            while monotonic() < until and raw.recv(1 << 20):
                sleep(0.005)

    with _raw_stream(url) as raw, ThreadPoolExecutor() as pool, suppress(TimeoutError):
        pool.submit(drain, raw)
        while (left := until - monotonic()) > 0:
            raw.settimeout(left)
            raw.sendall(burst)
            sent += 1000
    return f"a flood of {sent:,} messages"


def never_read(url: str, until: float) -> str:
    burst = _burst()
    with _raw_stream(url) as raw, suppress(TimeoutError):
        while (left := until - monotonic()) > 0:
            raw.settimeout(left)
            raw.sendall(burst)
    return "a client that never reads"


def huge_messages(url: str, until: float) -> str:
    steps = json.loads(calls.decode(_random.normal(size=(100_000, 8))).body or "")
    message, sent = json.dumps({"type": "steps", **steps}), 0
    with connect(url, proxy=None, max_size=None, compression=None) as stream:
        stream.send(json.dumps(START))
        stream.recv(30)
        while monotonic() < until:
            stream.send(message)
            assert b'"commit"' in stream.recv(60, decode=False)[:40]
            sent += 1
    return f"{sent} messages of 100,000 steps"


def _post_until(url: str, until: float, call: calls.Call[object]) -> int:
    """How many times the call was sent. The last is left unfinished."""
    target, sent = httpx.URL(url).copy_with(scheme="http", path=call.path), 0
    with httpx.Client(trust_env=False) as http, suppress(httpx.TimeoutException):
        while (left := until - monotonic()) > 0:
            sent += 1
            http.post(target, content=call.body, timeout=left).raise_for_status()
    return sent


def huge_batches(url: str, until: float) -> str:
    call = calls.decode_batch(_random.normal(size=(500, 1000, 8)), transition=START["transition"])
    return f"{_post_until(url, until, call)} batches of {len(call.body or '') >> 20} MiB"


def long_fits(url: str, until: float) -> str:
    options = {"states": 8, "restarts": 2, "max_iterations": 500, "tolerance": 0}
    call = calls.fit([_random.normal(size=100_000)], emission="gaussian", **options)
    return f"{_post_until(url, until, call)} long fits"


ABUSERS: list[Callable[[str, float], str]] = [
    flood,
    never_read,
    huge_messages,
    huge_batches,
    long_fits,
]


def abuse(url: str, seconds: float) -> list[str]:
    """Run them all at once. Returns what each got done."""
    # They stand for other machines, so they get only the time that nothing else wants.
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    until = monotonic() + seconds
    with ThreadPoolExecutor(len(ABUSERS)) as pool:
        return list(pool.map(lambda abuser: abuser(url, until), ABUSERS))
