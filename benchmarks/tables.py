"""A fleet's log of ten million rows, decoded from Parquet by the command as a whole process."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import Row, duration
from trellisd import HMM, decode_path

DEVICES, STEPS = 10_000, 1000
MODEL = {
    "states": ["off", "idle", "low", "high"],
    "transition_rates": np.full((4, 4), 1e-4).tolist(),
    "emission": {
        "type": "gaussian",
        "features": ["watts"],
        "means": [0, 2, 4, 6],
        "variances": [1, 1, 1, 1],
    },
}
# A child's peak memory starts at its parent's, so a small process stands between.
LAUNCH = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "trellisd", *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def make_log() -> pa.Table:
    """The devices take turns, and every gap differs."""
    random, shape = np.random.default_rng(0), (STEPS, DEVICES)
    states = np.cumsum(random.random(shape) < 0.02, axis=0) % 4
    micros = 1_800_000_000 * 10**6 + np.cumsum(random.integers(1, 120 * 10**6, shape), axis=0)
    names = pa.array([f"pump-{number:05}" for number in range(DEVICES)])
    return pa.table(
        {
            "device": names.take(np.tile(np.arange(DEVICES), STEPS)),
            "time": micros.ravel().astype("datetime64[us]"),
            "watts": random.normal(2 * states).ravel(),
        }
    )


def rows() -> Iterator[Row]:
    log = make_log()
    own = log.take(np.arange(7, len(log), DEVICES))
    expected = decode_path(own, model=HMM.from_dict(MODEL), times=own["time"]).state_ids
    allowed = 3 * log.nbytes / 2**20 + 400
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.json").write_text(json.dumps(MODEL))

        def decode(table: pa.Table) -> tuple[float, float]:
            """Seconds, and the peak memory in MiB."""
            pq.write_table(table, folder / "log.parquet")
            arguments = "log.parquet --model model.json --by device --time time -o out.parquet"
            command = [sys.executable, "-c", LAUNCH, "decode", *arguments.split()]
            started = time.perf_counter()
            done = subprocess.run(command, cwd=folder, capture_output=True, check=True)
            seconds = time.perf_counter() - started
            return seconds, int(done.stdout) / (2**20 if sys.platform == "darwin" else 2**10)

        decode(own)  # compiles, if nothing has yet
        for work, order in (
            (f"`decode --by --time`, {len(log):,} rows of {DEVICES:,} devices", None),
            ("The same, shuffled", np.random.default_rng(0).permutation(len(log))),
        ):
            seconds, memory = decode(log if order is None else log.take(order))
            found = pq.read_table(folder / "out.parquet", filters=[("device", "=", "pump-00007")])
            assert found.sort_by("time")["state_id"].to_pylist() == expected
            yield Row(work, duration(seconds), "10 s", seconds / 10, 1, at_most=True)
            beside = f"three times the table in Arrow and 400 MiB, {allowed:,.0f} MiB"
            yield Row("Its memory", f"{memory:,.0f} MiB", beside, memory / allowed, 1, at_most=True)
