"""`python -m benchmarks.faults`: streams through kills, restarts and cut connections.

Clients stream to two servers behind HAProxy. At the end, each client's records must equal those
of an unbroken decoder in this process, bit for bit. It needs `haproxy`, and a PostgreSQL database
in `TRELLISD_TEST_DATABASE_URL`.
"""

import argparse
import asyncio
import logging
import os
import random
import signal
import sys
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from itertools import cycle
from time import monotonic
from typing import Any

import msgspec
import numpy as np

from benchmarks.cluster import Cluster, running_cluster
from trellisd import HMM, decode_path_fixed_lag
from trellisd.client import AsyncClient, Record

KEY = "fault-run"
NAME = "fault-run"
MODEL = {
    "transitions": [[0.9, 0.1, 0], [0, 0.9, 0.1], [0.1, 0, 0.9]],
    "emission": {
        "type": "gaussian",
        "means": [[-1] * 3, [0] * 3, [1] * 3],
        "variances": [[2] * 3] * 3,
    },
}
RING = [[0, 1, None], [None, 0, 1], [1, None, 0]]
SETTINGS: list[dict[str, Any]] = [
    {"lag": 16, "model": NAME},
    {"lag": 3, "model": NAME, "confidence": True, "pin_commits": True},
    {"lag": 1, "transition": {"type": "matrix", "costs": RING}},
    {"lag": 4, "transition": {"type": "switch", "cost": None}},
    {"lag": 64, "transition": {"type": "switch", "cost": 2}, "early_commit": True},
    {"lag": 8, "transition": {"type": "distance", "metric": "squared"}, "min_duration": 3},
]
SIGNALS = {"kill -9": signal.SIGKILL, "SIGTERM": signal.SIGTERM}


@dataclass
class Sensor:
    settings: dict[str, Any]
    seed: int
    steps: list[np.ndarray] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    reconnections: int = 0

    async def run(self, client: AsyncClient, stop: asyncio.Event) -> None:
        buffer = 100 if self.seed % 4 else 10_000  # a small one asks for checkpoints often
        source = self._readings(stop)
        options = {"buffer": buffer, "connect_seconds": 60, "retry_seconds": 120}
        async with client.stream(source, **options, **self.settings) as stream:
            async for commits in stream.batches():
                self.records += commits.records()
        self.reconnections = stream.reconnections

    async def _readings(self, stop: asyncio.Event) -> AsyncIterator[np.ndarray]:
        generator = np.random.default_rng(self.seed)
        while not stop.is_set():
            self.steps.append(burst := generator.normal(size=(generator.integers(1, 20), 3)))
            for step in burst:
                yield step
            await asyncio.sleep(generator.uniform(0, 0.4))

    def errors(self) -> Counter[str]:
        settings = self.settings | (
            {"model": HMM.from_dict(MODEL)} if "model" in self.settings else {}
        )
        path = decode_path_fixed_lag(np.concatenate(self.steps), **settings)
        expected = msgspec.json.decode(msgspec.json.encode(path.steps), type=list[Record])
        indices = [record.index for record in self.records]
        return Counter(
            lost=len(set(range(len(expected))) - set(indices)),
            repeated=len(indices) - len(set(indices)),
            changed=sum(got != wanted for got, wanted in zip(self.records, expected, strict=False))
            + max(0, len(set(indices)) - len(expected)),
        )


async def _do_harm(cluster: Cluster, sensors: list[Sensor], count: int, seed: int) -> Counter[str]:
    chance = random.Random(seed)
    faults = [kind for kind, _ in zip(cycle([*SIGNALS, "cut"]), range(count))]
    chance.shuffle(faults)
    for fault in faults:
        # Strike where streams are flowing, or the fault would prove nothing.
        async with asyncio.timeout(120):
            while sum(connections := cluster.connections()) < len(sensors) / 2:
                await asyncio.sleep(0.05)
        await asyncio.sleep(chance.uniform(0, 0.3))
        (target,) = chance.choices(range(len(connections)), connections)
        if fault == "cut":
            cluster.cut(target)
        else:
            await asyncio.to_thread(cluster.replicas[target].restart, SIGNALS[fault])
    return Counter(faults)


async def _drive(cluster: Cluster, sensors: list[Sensor], count: int, seed: int) -> Counter[str]:
    stop = asyncio.Event()
    async with AsyncClient(cluster.url, KEY) as client, asyncio.TaskGroup() as tasks:
        await client.put_model(NAME, MODEL)
        for sensor in sensors:
            tasks.create_task(sensor.run(client, stop))
        async with asyncio.timeout(120):
            while not all(sensor.records for sensor in sensors):
                await asyncio.sleep(0.05)
        # The name moves on, and the open streams must not.
        await client.put_model(NAME, MODEL | {"transitions": [[1 / 3] * 3] * 3})
        faults = await _do_harm(cluster, sensors, count, seed)
        stop.set()
    return faults


def run(database_url: str, streams: int, faults: int, seed: int = 0) -> dict[str, int]:
    sensors = [Sensor(SETTINGS[i % len(SETTINGS)], seed + i) for i in range(streams)]
    env = {"TRELLISD_DATABASE_URL": database_url, "TRELLISD_API_KEYS": KEY}
    with running_cluster(env) as cluster:
        done = asyncio.run(_drive(cluster, sensors, faults, seed))
    errors = [sensor.errors() for sensor in sensors]
    return {
        "streams": streams,
        **done,
        "reconnections": sum(sensor.reconnections for sensor in sensors),
        "commits": sum(len(sensor.records) for sensor in sensors),
        **{kind: sum(found[kind] for found in errors) for kind in ("lost", "repeated", "changed")},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not (database_url := os.environ.get("TRELLISD_TEST_DATABASE_URL")):
        sys.exit("Set TRELLISD_TEST_DATABASE_URL to a PostgreSQL database that this may write to.")
    logging.getLogger("trellisd.client").setLevel(logging.ERROR)
    began = monotonic()
    counts = run(database_url, options.streams, options.faults, options.seed)
    for name, count in (counts | {"seconds": round(monotonic() - began)}).items():
        print(f"{name:>14} {count:,}")
    sys.exit(counts["lost"] + counts["repeated"] + counts["changed"] > 0)


if __name__ == "__main__":
    main()
