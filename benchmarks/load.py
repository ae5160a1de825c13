"""`python -m benchmarks.load [streams] [memory] [latency]`: one server process under load.

Each part starts a server of its own on loopback, and ends by itself. It exits with 1 if a target
is missed.
"""

import argparse
import asyncio
import gc
import json
import resource
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import perf_counter, process_time, sleep

import httpx
import numpy as np
import psutil
import uvloop
from websockets.sync.client import connect

from benchmarks.abusers import abuse
from benchmarks.saved import show
from benchmarks.sockets import frame, open_streams
from tests.servers import Server, running_server
from trellisd.client import calls

Result = tuple[str, str, str, bool]  # the load, the figure, the target, and whether it was met

_RATE = 10  # steps a second on each stream
_BATCH = 50_000
_LEAD_SECONDS = 2  # for the abusers to reach full strength


def _resident_mib(server: Server) -> float:
    return float(psutil.Process(server.process.pid).memory_info().rss / 2**20)


def streams(scale: float) -> Iterator[Result]:
    count = round(10_000 * scale)

    async def hold(server: Server) -> tuple[float, float]:
        async with open_streams(server.ws_url, count):
            metrics = httpx.get(f"{server.url}/metrics", trust_env=False).text
            assert f"trellisd_streams_open {count}.0" in metrics
            process = psutil.Process(server.process.pid)
            family = [process, *process.children(recursive=True)]
            return _resident_mib(server), sum(p.memory_full_info().pss for p in family) / 2**20

    with running_server() as server:
        idle = _resident_mib(server)
        held, in_all = uvloop.run(hold(server))
    figure = f"{held:.0f} MiB ({idle:.0f} idle; {in_all:.0f} with its child processes)"
    yield f"{count:,} open streams, 8 states, lag 32", figure, "under 600 MiB", held < 600


def memory(scale: float) -> Iterator[Result]:
    messages = max(20, round(100_000_000 * scale / _BATCH))
    scores = np.random.default_rng(0).normal(size=(_BATCH, 2)).astype(np.float32)
    message = json.dumps({"type": "steps", **json.loads(calls.decode(scores).body or "")}).encode()
    for name, settings in {
        "paths that merge": {"transition": {"type": "switch", "cost": 2}},
        "paths that never merge": {"transition": {"type": "switch", "cost": None}},
    }.items():
        start = {"type": "start", "lag": 1024, "explain": False, **settings}
        sizes = []
        with (
            running_server() as server,
            connect(server.ws_url, proxy=None, max_size=None, compression=None) as stream,
        ):
            stream.send(json.dumps(start))
            began = perf_counter()
            for _ in range(messages):  # one message ahead, so that the server never waits
                stream.send(message, text=True)
                stream.recv(60, decode=False)
                sizes.append(_resident_mib(server))
            assert json.loads(stream.recv(60))["next_index"] == messages * _BATCH
        early, peak = max(sizes[: messages // 10]), max(sizes)
        rate = messages * _BATCH / (perf_counter() - began) / 1e6
        figure = f"{early:.1f} MiB in the first tenth, {peak:.1f} at most ({rate:.1f}M steps/s)"
        load = f"{messages * _BATCH:,} steps of one stream, 2 states, lag 1,024, {name}"
        yield load, figure, "flat", peak < 1.05 * early


def _cpu_seconds(server: Server) -> np.ndarray:
    """Of the server, and of this process."""
    return np.array([sum(psutil.Process(server.process.pid).cpu_times()[:2]), process_time()])


async def reply_times(server: Server, count: int, seconds: float, abused: bool) -> Result:
    rows = np.random.default_rng(2).normal(size=(997, 8)).round(3).tolist()
    steps = [frame({"type": "step", "scores": row}) for row in rows]
    loop = asyncio.get_running_loop()
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        async with open_streams(server.ws_url, count) as devices:
            # A first probe imports much, and would take a core from the server while it is timed.
            warming = [loop.run_in_executor(pool, _slowest_probe, server.url, 1) for _ in range(2)]
            await asyncio.gather(*warming)
            if abused:
                abusing = pool.submit(abuse, server.ws_url, seconds + _LEAD_SECONDS)
                await asyncio.sleep(_LEAD_SECONDS)
            probing = pool.submit(_slowest_probe, server.url, seconds)
            gc.disable()  # a pause here would count against the server
            before = _cpu_seconds(server)
            began, total, sent = perf_counter(), round(seconds * count * _RATE), 0
            while sent < total:  # on schedule, whether or not the replies keep up
                due = min(total, int((perf_counter() - began) * count * _RATE))
                for turn in range(sent, due):
                    devices[turn % count].send(steps[turn % len(steps)])
                sent = due
                await asyncio.sleep(0.001)
            await asyncio.gather(*(device.answered() for device in devices))
            serving, sending = (_cpu_seconds(server) - before) / seconds
            gc.enable()
    waits = np.concatenate([device.waits for device in devices]) * 1000
    assert len(waits) == total
    median, p99 = np.percentile(waits, [50, 99])
    load = f"{count:,} streams at {_RATE} steps a second for {seconds:g} s"
    if abused:
        load += f", beside {'; '.join(abusing.result())}"
    figure = (
        f"p99 {p99:.1f} ms (median {median:.1f}, slowest {waits.max():.0f}; "
        f"slowest /readyz {probing.result() * 1000:.0f}); "
        f"the server used {serving:.0%} of a core, and the clients {sending:.0%}"
    )
    target = 50 if abused else 10
    return load, figure, f"p99 under {target} ms", p99 < target


def _slowest_probe(url: str, seconds: float) -> float:
    times, until = [], perf_counter() + seconds
    with httpx.Client(trust_env=False, timeout=60, verify=False) as http:  # no TLS, no certificates
        while perf_counter() < until:
            times.append(http.get(f"{url}/readyz").raise_for_status().elapsed.total_seconds())
            sleep(0.1)
    return max(times)


def latency(scale: float) -> Iterator[Result]:
    with running_server() as server:
        for abused in False, True:
            yield uvloop.run(reply_times(server, round(1000 * scale), 10, abused))


def report(
    suite: str, description: str | None, *all_parts: Callable[[float], Iterator[Result]]
) -> None:
    """Run the parts that the command line names."""
    parts = {part.__name__: part for part in all_parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="a share of the full size")
    parser.add_argument("--save", action="store_true", help="keep the table in results/")
    options = parser.parse_args()
    if options.save and (options.parts or options.scale != 1):
        parser.error("--save replaces the whole table, so it needs every part at full size")
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"no part is named {unknown.pop()}")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    missed = False

    def table() -> Iterator[str]:
        nonlocal missed
        yield "| Load | Measured | Target |\n|---|---|---|"
        for name in options.parts or parts:
            for load, figure, target, met in parts[name](options.scale):
                yield f"| {load} | {figure} | {target}{'' if met else ', **missed**'} |"
                missed |= not met

    show(suite, table(), options.save)
    sys.exit(missed)


if __name__ == "__main__":
    report("load", __doc__, streams, memory, latency)
