"""A fleet of simulated pumps. Some way in, one falls silent and another's sensor goes wrong.

It starts a server of its own, unless --url or TRELLISD_URL names one. Run it with `--seconds 600`
and watch the fleet in the console.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

import numpy as np

from trellisd.client import Client, Unreachable
from trellisd.errors import Busy

FLEET = "simulated-pumps"
TICK_SECONDS = 0.1
MOVES = np.array([[0.98, 0.02, 0], [0.01, 0.98, 0.01], [0, 0.04, 0.96]])
MEANS = np.array([[1, 0.5], [30, 2.5], [18, 5]])  # of flow and vibration, in each state
SPREADS = np.array([[1, 0.3], [5, 0.8], [5, 1]])
MODEL = {
    "states": ["off", "pumping", "straining"],
    "transitions": MOVES,
    "emission": {
        "type": "gaussian",
        "features": ["flow", "vibration"],
        "means": MEANS,
        "variances": SPREADS**2,
    },
}


def pumps(count: int, ticks: int) -> Iterator[list[dict[str, object]]]:
    """A row from each pump at each tick."""
    random, states = np.random.default_rng(1), np.arange(count) % 3
    for tick in range(ticks):
        states = (random.random((count, 1)) > MOVES[states].cumsum(axis=1)[:, :-1]).sum(axis=1)
        readings, has_begun = random.normal(MEANS[states], SPREADS[states]), tick > ticks // 4
        readings[-1, 1] += 15 * has_begun
        now = time.time()
        rows = [
            {"device": f"pump-{number}", "time": now, "flow": flow, "vibration": vibration}
            for number, (flow, vibration) in enumerate(readings.tolist(), 1)
        ]
        yield rows[has_begun:]
        time.sleep(TICK_SECONDS)


@contextmanager
def own_server() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "trellisd", "serve", "--host=127.0.0.1", f"--port={port}"]
    print("Starting a server. The first time, it compiles for a minute or two.", flush=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            command, cwd=folder, env=os.environ | {"TRELLISD_LOG_LEVEL": "warning"}
        ) as server,
        Client(url := f"http://127.0.0.1:{port}") as client,
    ):
        try:
            while server.poll() is None:
                with suppress(Unreachable, Busy):
                    client.check_ready()
                    break
                time.sleep(0.2)
            yield url
        finally:
            server.terminate()


def simulate(client: Client, count: int, seconds: float) -> None:
    client.put_fleet(FLEET, MODEL, lag=5, offline_after=1, keep_days=1)
    after = client.list_events(FLEET, after="now")["next"]
    for rows in pumps(count, round(seconds / TICK_SECONDS)):
        client.send_rows(FLEET, rows)
        for event in client.events(FLEET, after=after):
            after = event["id"]
            if event["type"] != "change":
                print(f"{event['device']} is {event['type']}", flush=True)
            elif event["device"] == "pump-2":
                print(f"pump-2 is {event['state_id']}", flush=True)
    fleet = client.get_fleet(FLEET)
    print(f"{fleet['devices']:,} pumps: {fleet['by_state']}, {fleet['by_status']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default=os.environ.get("TRELLISD_URL"))
    parser.add_argument("--devices", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=4)
    options = parser.parse_args()
    with (
        suppress(KeyboardInterrupt),
        nullcontext(options.url) if options.url else own_server() as url,
        Client(url, os.environ.get("TRELLISD_API_KEY")) as client,
    ):
        print(f"The fleet {FLEET} is at {url}. Here are pump-2's changes, and all alarms.")
        simulate(client, options.devices, options.seconds)


if __name__ == "__main__":
    main()
