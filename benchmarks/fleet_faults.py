"""`python -m benchmarks.fleet_faults sqlite|postgresql`: a fleet through kills and outages.

Senders feed one server on SQLite, or two on a PostgreSQL of the run's own, behind HAProxy. At the
end each device must have taken just the rows that were answered, its changes must be those of a
plain NumPy decoder, and each watcher must have seen every event once.
"""

import argparse
import json
import os
import random
import signal
import sqlite3
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import cycle, islice
from typing import Any

import httpx
import numpy as np

from benchmarks.cluster import Cluster, running_cluster, running_postgres
from benchmarks.fleet_clients import FLEET, GROUP, KEYS, MEANS, Sender, Watcher, client, readings
from benchmarks.saved import show
from tests.service.talk import forks, wait_for

LAG = 8
MOVES = np.full((4, 4), 0.03) + 0.88 * np.eye(4)
MODEL = {
    "initial": [0.25] * 4,
    "transitions": MOVES.tolist(),
    "emission": {"type": "gaussian", "means": MEANS.tolist(), "variances": [1] * 4},
}
FAULTS = ["kill -9 server", "kill -9 fleets", "kill -9 sender", "freeze", "database", "cut"]
ERRORS = ["lost", "decoded twice", "wrong changes", "events missed", "events repeated", "disorder"]

Changes = list[tuple[int, str]]  # each one's time and new state


def plain_decode(values: np.ndarray) -> np.ndarray:
    """Fixed-lag Viterbi over steps x devices, and a flush at the end."""
    scores, devices = -0.5 * (values[:, :, None] - MEANS) ** 2, np.arange(values.shape[1])
    best, sources, path = scores[0], np.zeros(scores.shape, int), np.zeros(values.shape, int)
    for t in range(len(values)):
        if t:
            moves = best[:, :, None] + np.log(MOVES)
            sources[t], best = moves.argmax(axis=1), moves.max(axis=1) + scores[t]
        state = best.argmax(axis=1)
        for back in range(t, max(t - LAG, 0) - 1, -1):  # a step's last guess is its commit
            path[back], state = state, sources[back, devices, state]
    return path


def expected_devices(senders: list[Sender], seed: int) -> Iterator[tuple[str, int, Changes]]:
    """Each device, with its number of answered rows and its changes."""
    for sender, group in ((each, group) for each in senders for group in each.groups):
        values = np.concatenate([readings(seed, group, t) for t in range(sender.turns(group))])
        for at, path in enumerate(plain_decode(values).T):
            times = np.flatnonzero(np.diff(path, prepend=-1)).tolist()
            yield f"d{group * GROUP + at}", len(path), [(t, str(path[t])) for t in times]


def find_errors(
    expected: list[tuple[str, int, Changes]],
    taken: dict[str, int],
    events: list[Any],
    watched: list[list[Any]],
) -> Counter[str]:
    errors, changes = Counter(dict.fromkeys(ERRORS, 0)), defaultdict(list)
    for event in (event for event in events if event["type"] == "change"):
        changes[event["device"]].append((event["time"], event["state_id"]))
    for device, rows, own in expected:
        errors["lost"] += max(rows - taken.get(device, 0), 0)
        errors["decoded twice"] += max(taken.get(device, 0) - rows, 0)
        errors["wrong changes"] += changes[device] != own
    for seen in watched:
        ids = {event["id"] for event in seen}
        errors["events missed"] += sum(event["id"] not in ids for event in events)
        errors["events repeated"] += len(seen) - len(ids)
        errors["disorder"] += seen != events
    return errors


class Harm:
    """`outage` takes the database away for some seconds."""

    def __init__(
        self, cluster: Cluster, senders: list[Sender], outage: Callable[[float], None], seed: int
    ) -> None:
        self._cluster, self._senders, self._outage = cluster, senders, outage
        self._chance = random.Random(seed)

    def do(self, count: int, longest: float) -> Counter[str]:
        faults = list(islice(cycle(FAULTS), count))
        self._chance.shuffle(faults)
        for fault in faults:
            self._wait_for_rows()
            self._strike(fault, self._chance.uniform(longest / 2, longest))
        self._wait_for_rows()
        return Counter(faults)

    def _wait_for_rows(self) -> None:
        """Strike where rows are flowing, or the fault would prove nothing."""
        wait_for(self._cluster.connections)
        before = {sender: sender.answered for sender in self._senders}
        wait_for(lambda: all(sender.answered > count + 1 for sender, count in before.items()))
        time.sleep(self._chance.uniform(0, 0.3))

    def _strike(self, fault: str, seconds: float) -> None:
        target = self._chance.randrange(len(self._cluster.replicas))
        replica = self._cluster.replicas[target]
        if fault == "kill -9 server":
            replica.restart(signal.SIGKILL)
        elif fault == "kill -9 fleets":
            wait_for(lambda: forks(replica.server, jobs=False))
            forks(replica.server, jobs=False).pop().kill()
        elif fault == "kill -9 sender":
            (sender := self._chance.choice(self._senders)).kill()
            sender.start()
        elif fault == "freeze":
            os.killpg(replica.server.process.pid, signal.SIGSTOP)
            time.sleep(seconds)
            os.killpg(replica.server.process.pid, signal.SIGCONT)
        elif fault == "database":
            self._outage(seconds)
        else:
            self._cluster.cut(target)


def _open_database(kind: str, stack: ExitStack) -> tuple[str, Callable[[float], None]]:
    """Its URL, and its outage. SQLite has no server to restart, so it is locked."""
    if kind == "postgresql":
        server = stack.enter_context(running_postgres())

        def restart(seconds: float) -> None:
            server.crash()
            time.sleep(seconds)
            server.start()

        return server.url, restart
    path = f"{stack.enter_context(tempfile.TemporaryDirectory())}/fleets.db"

    def lock(seconds: float) -> None:
        with closing(sqlite3.connect(path, timeout=60)) as connection:
            connection.execute("BEGIN EXCLUSIVE")
            time.sleep(seconds)

    return f"sqlite:///{path}", lock


def _listed(http: httpx.Client, what: str) -> Iterator[Any]:
    query: dict[str, Any] = {"limit": 10_000, "after": ""}
    while query["after"] is not None:
        page = http.get(f"{FLEET}/{what}", params=query).raise_for_status().json()
        yield from page[what]
        query["after"] = page["next"] if page[what] else None


def run(kind: str, devices: int, faults: int, seed: int = 0, longest: float = 8) -> dict[str, int]:
    """A freeze or an outage lasts up to `longest` seconds."""
    with ExitStack() as stack:
        url, outage = _open_database(kind, stack)
        env = KEYS | {"TRELLISD_DATABASE_URL": url}
        cluster = stack.enter_context(running_cluster(env, 1 if kind == "sqlite" else 2))
        http = stack.enter_context(client(cluster.url, KEYS["TRELLISD_API_KEYS"]))
        http.put(FLEET, json={"model": MODEL, "lag": LAG}).raise_for_status()
        start, groups = http.get(f"{FLEET}/events").json()["next"], devices // GROUP
        count = min(groups, 4)
        senders = [Sender(cluster.url, seed, range(at, groups, count)) for at in range(count)]
        watchers = [Watcher(cluster.url, start, by_socket) for by_socket in (False, True)]
        for sender in senders:
            sender.start()
            stack.callback(sender.kill)
        for watcher in watchers:
            watcher.start()
            stack.callback(setattr, watcher, "stopping", True)
        wait_for(lambda: all(sender.answered >= len(sender.groups) for sender in senders))
        done = Harm(cluster, senders, outage, seed).do(faults, longest)
        for sender in senders:
            sender.finish()
        for replica in cluster.replicas:  # until each has got over the last fault
            with client(replica.server.url, KEYS["TRELLISD_API_KEYS"]) as direct:
                wait_for(lambda direct=direct: direct.post(f"{FLEET}/flush").is_success)
        with client(cluster.url, KEYS["TRELLISD_READ_KEYS"]) as reader:
            events = list(_listed(reader, "events"))
            taken = {each["device"]: each["readings"] for each in _listed(reader, "devices")}
        wait_for(lambda: all(watcher.last_id == events[-1]["id"] for watcher in watchers))
    watched = [list(map(json.loads, watcher.events)) for watcher in watchers]
    expected = list(expected_devices(senders, seed))
    return {
        "devices": len(expected),
        **{fault: done[fault] for fault in FAULTS},
        "rows": sum(rows for _, rows, _ in expected),
        "calls stored but unanswered": sum(sender.stored_before for sender in senders),
        "events": len(events),
        "reconnections": sum(watcher.connections - 1 for watcher in watchers),
        **find_errors(expected, taken, events, watched),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", choices=["sqlite", "postgresql"])
    parser.add_argument("--devices", type=int, default=10_000)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", action="store_true", help="keep the table in results/")
    options, began = parser.parse_args(), time.monotonic()
    counts = run(options.database, options.devices, options.faults, options.seed)
    counts["seconds"] = round(time.monotonic() - began)
    rows = [f"| {name} | {count:,} |" for name, count in counts.items()]
    show(f"fleet_faults_{options.database}", ["| What | Count |\n|---|---|", *rows], options.save)
    sys.exit(any(counts[kind] for kind in ERRORS))


if __name__ == "__main__":
    main()
