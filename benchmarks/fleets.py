"""`python -m benchmarks.fleets [PART ...]`: fleets over HTTP, each row stored before its answer.

Each part starts servers of its own on loopback, and ends by itself. TRELLISD_TEST_DATABASE_URL
names a PostgreSQL, and TRELLISD_BYTEWAX_PYTHON a Python that has Bytewax and NumPy. It exits with 1
if a target is missed.
"""

import asyncio
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from urllib.parse import quote

import httpx
import numpy as np
import psutil
import psycopg
import uvloop

from benchmarks.cluster import running_cluster
from benchmarks.load import Result, reply_times, report
from benchmarks.traffic import LAG, MODEL, Traffic, connection, post, send
from tests.servers import Server, running_server
from trellisd import Fleet

_CALL = 5000  # rows
_SENDERS = 4  # of such calls
_SECONDS = 8


def _ask(url: str, path: str, method: str = "GET", **options) -> dict:
    reply = httpx.request(method, f"{url}/v1/fleets/{path}", trust_env=False, timeout=60, **options)
    return reply.raise_for_status().json()


def _fill(url: str, traffic: Traffic, name: str = "f") -> None:
    """Make the fleet, and take every device past its lag."""
    _ask(url, name, "PUT", json={"model": MODEL.to_dict(), "lag": LAG})
    for calls in traffic.first_calls(), traffic.calls(range(1, LAG + 1)):
        uvloop.run(send(url, name, calls, 1))


def _rate(url: str, devices: int, seconds: float = _SECONDS) -> float:
    _fill(url, traffic := Traffic(devices, _CALL), name := f"f{devices}")
    return uvloop.run(send(url, name, traffic.calls(range(LAG + 1, 10**6)), _SENDERS, seconds))[0]


@contextmanager
def _postgresql() -> Iterator[dict[str, str]]:
    """Settings for a schema that is dropped afterwards."""
    url, schema = os.environ["TRELLISD_TEST_DATABASE_URL"], f"bench_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE SCHEMA {schema}")
        try:
            yield {"TRELLISD_DATABASE_URL": f"{url}?options={quote(f'-csearch_path={schema}')}"}
        finally:
            admin.execute(f"DROP SCHEMA {schema} CASCADE")


def _bytewax(devices: int) -> float:
    """Its rows a second, once its changes are found to be ours."""
    calls = list(Traffic(devices, _CALL).calls(range(max(400_000 // devices, LAG + 4))))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.json").write_text(json.dumps(MODEL.to_dict() | {"lag": LAG}))
        Path(folder, "calls.jsonl").write_bytes(b"\n".join(calls))
        peer = Path(__file__).with_name("bytewax_peer.py")
        subprocess.run([os.environ["TRELLISD_BYTEWAX_PYTHON"], "-I", peer, folder], check=True)
        result = json.loads(Path(folder, "result.json").read_text())
    fleet = Fleet(MODEL, LAG)
    events = [event for call in calls for event in fleet.take(json.loads(call))["events"]]
    ours = {(e["device"], e["time"], e["state_id"]) for e in events if e["type"] == "change"}
    assert len(ours ^ set(map(tuple, result["changes"]))) < len(ours) / 500  # ties may differ
    return len(calls) * _CALL / result["seconds"]


def rate(scale: float) -> Iterator[Result]:
    for devices in 10_000, 100_000:
        peer, seconds = _bytewax(devices), _SECONDS * scale
        with running_server() as server:
            rates = [("SQLite", _rate(server.url, devices, seconds), 10)]
        with _postgresql() as settings, running_server(settings) as server:
            rates.append(("PostgreSQL", _rate(server.url, devices, seconds), 8))
        for database, ours, target in rates:
            figure = f"{ours:,.0f} rows/s, {ours / peer:.1f}x Bytewax's {peer:,.0f}"
            load = f"{devices:,} devices, calls of {_CALL:,} rows, {database}"
            yield load, figure, f"{target}x", ours >= target * peer


def replicas(scale: float) -> Iterator[Result]:
    rates = []
    for both in False, True:
        with _postgresql() as settings, running_cluster(settings) as cluster:
            if not both:
                cluster.replicas[1].stop()
                time.sleep(1)
            rates.append(_rate(cluster.url, 100_000, _SECONDS * scale))
    one, two = rates
    figure = f"{two:,.0f} rows/s, {two / one:.2f}x one replica's {one:,.0f}"
    yield "100,000 devices, two replicas behind HAProxy", figure, "1x", two >= one


def single(scale: float) -> Iterator[Result]:
    def measure(database: str, settings: dict[str, str]) -> Result:
        with running_server(settings) as server:
            _fill(server.url, traffic := Traffic(10_000, _CALL))
            calls = traffic.calls(range(LAG + 1, 1000))
            rows = (b"{%b}" % row for call in calls for row in call[2:-2].split(b"},{"))
            ours, waits = uvloop.run(send(server.url, "f", rows, 200, _SECONDS * scale))
        p99 = np.percentile(waits, 99) * 1000
        load, met = f"One row a call, 200 senders, {database}", ours >= 2000 and p99 < 150
        return load, f"{ours:,.0f} rows/s, p99 {p99:.0f} ms", "2,000 rows/s, 150 ms", met

    yield measure("SQLite", {})
    with _postgresql() as settings:
        yield measure("PostgreSQL", settings)


async def _delays(sent_to: str, watched: str, traffic: Traffic, seconds: float) -> list[float]:
    """From sending the row that commits a change, to its event. Calls keep their schedule."""
    sent, delays, idle = {}, [], asyncio.Queue()

    async def watch(reader: asyncio.StreamReader) -> None:
        while line := await reader.readline():
            if line.startswith(b"data:") and (event := json.loads(line[5:]))["type"] == "change":
                step = int(datetime.fromisoformat(event["time"]).timestamp() - 1.7e9) + LAG
                delays.append(time.perf_counter() - sent[step, int(event["device"].split("-")[1])])

    async def sender() -> None:
        async with connection(sent_to) as link:
            while True:
                await post(link, "/v1/fleets/f/readings", await idle.get())

    async with connection(watched) as (reader, writer):
        writer.write(b"GET /v1/fleets/f/events?after=now HTTP/1.1\r\nHost: localhost\r\n")
        writer.write(b"Accept: text/event-stream\r\n\r\n")
        await reader.readuntil(b"id:")
        tasks = list(map(asyncio.create_task, [watch(reader), *(sender() for _ in range(20))]))
        began, gap = time.perf_counter(), traffic.size / 10_000
        for n, body in enumerate(islice(traffic.calls(range(LAG + 1, 10**6)), int(seconds / gap))):
            await asyncio.sleep(began + n * gap - time.perf_counter())
            sent[LAG + 1 + n // traffic.blocks, n % traffic.blocks] = began + n * gap
            idle.put_nowait(body)
        await asyncio.sleep(1)
        for task in tasks:
            assert task.cancel(), task.exception()
    return delays


def events(scale: float) -> Iterator[Result]:
    def measure(where: str, sent_to: str, watched: str, target: int) -> Result:
        _fill(sent_to, traffic := Traffic(10_000, 100))
        _ask(watched, "f")
        delays = uvloop.run(_delays(sent_to, watched, traffic, 15 * scale))
        median, p99 = np.percentile(delays, [50, 99]) * 1000
        load = f"From a row to its event, at 10,000 rows/s in calls of 100, {where}"
        return load, f"p99 {p99:.0f} ms (median {median:.0f})", f"{target} ms", p99 < target

    with running_server() as server:
        yield measure("SQLite", server.url, server.url, 100)
    with _postgresql() as shared, running_server(shared) as one, running_server(shared) as other:
        yield measure("through another replica", one.url, other.url, 300)


def _mib(server: Server) -> float:
    """Of all its processes, with what they share counted once."""
    total, process = 0, psutil.Process(server.process.pid)
    for each in process, *process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += each.memory_full_info().pss
    return total / 2**20


@contextmanager
def _memory_samples(server: Server) -> Iterator[list[float]]:
    samples, done = [], threading.Event()

    def sample() -> None:
        while not done.wait(0.5):
            samples.append(_mib(server))

    (sampler := threading.Thread(target=sample)).start()
    try:
        yield samples
    finally:
        done.set()
        sampler.join()


def million(scale: float) -> Iterator[Result]:
    devices = round(1_000_000 * scale)
    load, name = f"{devices:,} devices", f"f{devices}"
    with running_server() as server:
        few = _rate(server.url, 10_000)
    with tempfile.TemporaryDirectory() as folder:
        settings = {"TRELLISD_DATABASE_URL": f"sqlite:///{folder}/fleets.db"}
        with running_server(settings) as server, _memory_samples(server) as sizes:
            ours = _rate(server.url, devices, 30 * scale)
            counts = _ask(server.url, name)
            os.killpg(server.process.pid, signal.SIGKILL)
        began = time.perf_counter()
        with running_server(settings) as server, httpx.Client(trust_env=False) as http:
            assert _ask(server.url, name) == counts
            restart, waits = time.perf_counter() - began, []
            for n in np.random.default_rng(0).integers(devices, size=1000).tolist():
                reply = http.get(
                    f"{server.url}/v1/fleets/{name}/devices/pump-{n // _CALL}-{n % _CALL}"
                )
                waits.append(reply.raise_for_status().elapsed.total_seconds() * 1000)
    median, p99 = np.percentile(waits, [50, 99])
    yield load, f"{ours:,.0f} rows/s; {few:,.0f} with 10,000", "within 2x", 2 * ours >= few
    yield f"{load}, memory", f"{max(sizes):,.0f} MiB at most", "2,048 MiB", max(sizes) < 2048
    yield f"{load}, serving after `kill -9`", f"{restart:.1f} s", "15 s", restart < 15
    yield f"{load}, one device's state", f"{median:.1f} ms (p99 {p99:.1f})", "5 ms", median < 5


def endurance(scale: float) -> Iterator[Result]:
    steps, marks = round(1000 * scale), []
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "fleets.db")
        with running_server({"TRELLISD_DATABASE_URL": f"sqlite:///{file}"}) as server:
            _fill(server.url, traffic := Traffic(10_000, _CALL))
            for tenth in range(10):
                span = range(LAG + 1 + tenth * steps, LAG + 1 + (tenth + 1) * steps)
                with _memory_samples(server) as sizes:
                    uvloop.run(send(server.url, "f", traffic.calls(span), _SENDERS))
                last_event = int(_ask(server.url, "f/events?after=now")["next"])
                marks.append((max(sizes), file.stat().st_size, last_event))
    (early, first_size, first_events), *_, (_, size, count) = marks
    peak, load = max(mark[0] for mark in marks), f"{steps * 100_000:,} rows of 10,000 devices"
    figure = f"{early:.0f} MiB in the first tenth, {peak:.0f} at most"
    yield f"{load}, memory", figure, "flat", peak < 1.1 * early
    each = (size - first_size) / (count - first_events)
    figure = f"grows {each:.0f} bytes for each of {count:,} events; the rest is "
    yield (
        f"{load}, disk",
        f"{figure}{(size - each * count) / 2**20:.0f} MiB",
        "by events",
        each < 250,
    )


def _keep_busy(url: str, seconds: float) -> float:
    os.nice(10)  # devices would be on other machines
    calls = Traffic(10_000, _CALL).calls(range(LAG + 1, 10**6))
    return uvloop.run(send(url, "f", calls, _SENDERS, seconds))[0]


def streams(scale: float) -> Iterator[Result]:
    with running_server() as server, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        _fill(server.url, Traffic(10_000, _CALL))
        yield uvloop.run(reply_times(server, round(1000 * scale), 10, False))
        busy = pool.submit(_keep_busy, server.url, 25)
        time.sleep(4)
        load, *rest = uvloop.run(reply_times(server, round(1000 * scale), 10, False))
        yield f"{load}, beside a fleet at {busy.result():,.0f} rows/s", *rest


if __name__ == "__main__":
    report("fleets", __doc__, rate, replicas, single, events, million, endurance, streams)
