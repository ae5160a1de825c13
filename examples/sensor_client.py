"""A vibration sensor that reports whether its machine is idle, running or straining.

Start `trellisd serve`, then run this with `--rate 10`. Stop and restart the server meanwhile: the
output pauses, and goes on as if nothing had happened.
"""

import argparse
import logging
import os
import time
from collections.abc import Iterable, Iterator

from trellisd.client import Client
from trellisd.errors import TrellisError

MODEL = {
    "states": ["idle", "running", "straining"],
    "transitions": [[0.97, 0.03, 0], [0.02, 0.96, 0.02], [0, 0.05, 0.95]],
    "emission": {"type": "gaussian", "means": [0.5, 2, 3.5], "variances": [0.3, 0.6, 0.8]},
}


def sensor(readings: Iterable[object], rate: float) -> Iterator[object]:
    """Plays back readings as a device would give them: slowly, and once garbled."""
    for index, reading in enumerate(readings):
        time.sleep(1 / rate)
        yield "ERR" if index == 100 else reading


def as_missing(error: TrellisError) -> None:
    print(f"step {error.step:4}: unreadable, so treated as missing")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default=os.environ.get("TRELLISD_URL", "http://127.0.0.1:8000"))
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--rate", type=float, default=300, help="readings a second")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")  # shows each reconnection

    with Client(options.url, os.environ.get("TRELLISD_API_KEY")) as client:
        truth = client.sample(MODEL, options.steps, seed=1)
        readings = sensor(truth.observations or [], options.rate)
        state, right = None, 0
        with client.stream(readings, model=MODEL, lag=10, mend=as_missing) as stream:
            for record in stream:
                right += record.state_id == truth.state_ids[record.index]
                if record.state_id != state:
                    state = record.state_id
                    print(f"step {record.index:4}: {state}", flush=True)
    print(f"{right} of {options.steps} states right, after {stream.reconnections} reconnections")


if __name__ == "__main__":
    main()
