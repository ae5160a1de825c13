"""What `unusual` costs a row, and the alarms that it raises on real data."""

import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import Row, best_times, duration, one_core
from trellisd import HMM, fit_table
from trellisd.fleets import Fleet
from trellisd.fleets.watch import Watch

DEVICES = 5000
# Of machine_temperature.csv, as the Numenta Anomaly Benchmark labels them.
WINDOWS = [
    ("2013-12-10 06:25", "2013-12-12 05:35"),
    ("2013-12-15 17:50", "2013-12-17 17:00"),
    ("2014-01-27 14:20", "2014-01-29 13:30"),
    ("2014-02-07 14:55", "2014-02-09 14:05"),
]


def alarms(model: HMM, table: pl.DataFrame, time: str) -> list[dict]:
    events = Fleet(model=model, lag=8, time=time).take(table)["events"]
    return [event for event in events if event["type"] == "unusual"]


def speed() -> Row:
    emission = {"type": "gaussian", "means": [0, 2, 4, 6], "variances": [1] * 4}
    model = HMM.from_dict({"transitions": 0.01 + 0.96 * np.eye(4), "emission": emission})
    watch, readings = Watch(model), model.sample(DEVICES, seed=0).observations
    memory, firsts = np.zeros((DEVICES, watch.width)), np.arange(DEVICES)
    given = memory, 0, firsts, firsts + 1, readings, model.emission.score(readings), None
    with one_core():
        (seconds,) = best_times(lambda: watch.follow(*given))
    return Row(f"A row, 4 states, one each of {DEVICES:,} devices", duration(seconds / DEVICES))


def machine(folder: Path) -> Iterator[Row]:
    table = pl.read_csv(folder / "machine_temperature.csv", try_parse_dates=True)
    windows = [tuple(map(datetime.fromisoformat, window)) for window in WINDOWS]
    for what, training in (
        ("the week before the first window", table.filter(pl.col("timestamp") < windows[0][0])),
        ("its first 15%", table.head(len(table) * 15 // 100)),
    ):
        model = fit_table(training, time="timestamp", states=3, seed=0).model
        found = alarms(model, table.with_columns(device=pl.lit("machine")), "timestamp")
        times = [datetime.fromisoformat(event["time"]) for event in found]
        inside = np.array([[start <= time <= end for start, end in windows] for time in times])
        yield Row(
            f"`machine_temperature.csv`, {len(table):,} rows; 3 states fitted on {what}",
            f"{inside.any(axis=0).sum()} of 4 windows; false alarms: {(~inside.any(axis=1)).sum()}",
        )


def wearables(folder: Path) -> Row:
    table, found = pl.read_csv(folder / "wearables.csv"), []
    devices = sorted(table["device"].unique())
    for fold in range(3):
        held_out = pl.col("device").is_in(devices[fold::3])
        roles = {"by": "device", "time": "time", "time_unit": "s", "labels": "activity"}
        found += alarms(
            fit_table(table.filter(~held_out), **roles).model, table.filter(held_out), "time"
        )
    return Row(
        f"`wearables.csv`, {len(table):,} rows of {len(devices)} devices, held out in three folds",
        f"false alarms: {len(found)}, on {len({event['device'] for event in found})} devices",
    )


def rows() -> Iterator[Row]:
    yield speed()
    if folder := os.environ.get("TRELLISD_TEST_DATA"):
        yield from machine(Path(folder))
        yield wearables(Path(folder))
