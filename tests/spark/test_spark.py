import json
import os
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from tests.fleets.plain_fleet import LEVELS, changes, row, run_of, simulated_rows
from trellisd import HMM, InvalidRequest, decode_table
from trellisd.fleets import Fleet

pytest.importorskip("pyspark", reason="needs the spark extra, and Java")
from pyspark.sql.streaming.state import GroupState

from tests.spark.cluster import ROWS, small_cluster, start_query
from trellisd.spark import decode_frame, fleet_events
from trellisd.spark.streaming import _Bucket

pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas")

START = datetime(2025, 3, 1, tzinfo=UTC)
MIXED = HMM.from_dict(
    {
        "transition_rates": [[0, 0.02], [0.05, 0]],
        "emission": {
            "type": "independent",
            "parts": [
                {
                    "type": "gaussian",
                    "features": ["temp.max"],
                    "means": [0, 2],
                    "variances": [1, 1],
                },
                {
                    "type": "categorical",
                    "features": ["door"],
                    "symbols": ["open", "shut"],
                    "probabilities": [[0.2, 0.8], [0.7, 0.3]],
                },
            ],
        },
    }
)


@pytest.fixture(scope="module")
def spark():
    with small_cluster() as session:
        yield session


@pytest.fixture(scope="module")
def log():
    """Out of order, with holes, equal times, and columns that are no readings."""
    random, size = np.random.default_rng(0), 6000
    return pa.table(
        {
            "row": np.arange(size),
            "device": random.integers(2**60, 2**60 + 40, size),
            "time": [START + timedelta(seconds=s) for s in random.integers(0, 900, size).tolist()],
            "temp.max": pa.array(random.normal(1, 1.5, size), mask=random.random(size) < 0.1),
            "door": random.choice(np.array(["open", "shut", None]), size),
            "state_id": [[1, 2]] * size,
        }
    )


@pytest.mark.parametrize(
    "settings",
    [{}, {"lag": 3, "confidence": True, "explain": True, "max_gap": 20}, {"segments": True}],
)
def test_decode_frame_equals_decode_table(spark, log, settings):
    model = HMM.from_dict(MIXED.to_dict() | {"min_gap": 0.5})
    options = {"model": model, "by": "device", "time": "time", **settings}
    found = decode_frame(spark.createDataFrame(log), buckets=7, **options).toArrow()
    expected = decode_table(log, **options)
    assert_frame_equal(
        pl.DataFrame(found.cast(expected.schema)), pl.DataFrame(expected), check_row_order=False
    )
    assert spark.sparkContext._jsc.sc().getExecutorMemoryStatus().size() == 3  # and the driver


def test_mistakes_are_refused_before_a_job_starts(spark, log, tmp_path):
    frame, stream = spark.createDataFrame(log), spark.readStream.json(str(tmp_path), ROWS)
    for call, given, options, words in [
        (decode_frame, frame, {"model": MIXED, "by": "devise"}, "devise"),
        (decode_frame, frame, {"model": LEVELS, "by": "device"}, "x"),
        (decode_frame, frame, {"model": MIXED, "lagg": 1}, "lagg"),
        (decode_frame, frame, {"model": MIXED, "by": "device", "buckets": 0}, "buckets"),
        (decode_frame, log, {"model": MIXED}, "decode_table"),
        (decode_frame, stream, {"model": LEVELS}, "fleet_events"),
        (fleet_events, frame, {"model": MIXED, "lag": 1}, "decode_frame"),
        (fleet_events, stream, {"model": MIXED, "lag": 1}, "temp.max"),
        (fleet_events, stream, {"model": LEVELS, "lag": 1, "time": None}, "time must"),
    ]:
        with pytest.raises(InvalidRequest, match=words):
            call(given, **options)


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['pyspark'] = None; import trellisd.spark"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'trellisd[spark]'" in done.stderr


def send(folder, rows):
    """A file appears whole, and is newer than the last."""
    (folder / "rows").mkdir(exist_ok=True)
    number = len(list((folder / "rows").iterdir()))
    (draft := folder / "draft").write_text("\n".join(map(json.dumps, rows)))
    os.utime(draft, (1e9 + number,) * 2)
    draft.rename(folder / "rows" / f"{number}.json")


def events_in(spark, folder):
    return spark.read.parquet(str(folder / "events")).toArrow().sort_by("id").to_pylist()


def run_query(spark, folder, *schema, **fields):
    """Until all rows are taken. Gives each batch's counts."""
    query = start_query(spark, folder, *schema, **fields)
    try:
        query.processAllAvailable()
    finally:
        query.stop()
    return [each.observedMetrics["trellisd"] for each in query.recentProgress if each.numInputRows]


def wait_for(condition):
    deadline = time.monotonic() + 400
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def by_device(events):
    fields = "type", "time", "state_id", "previous", "missing"
    ordered = sorted(events, key=lambda event: event["device"])
    return [(event["device"], *map(event.get, fields)) for event in ordered]


def test_a_query_that_is_killed_and_restarted_gives_the_unbroken_events(spark, tmp_path):
    rows = simulated_rows(1, devices=60, steps=100)
    for each in rows:
        if each["device"] in ("d1", "d2") and 20 < each["time"] < 55:
            each["x"] = {"d1": 50.0, "d2": None}[each["device"]]
    for first in range(0, len(rows), 1500):
        send(tmp_path, rows[first : first + 1500])
    command = [sys.executable, "-m", "tests.spark.cluster", tmp_path]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], start_new_session=True) as driver:
        try:
            wait_for(lambda: (tmp_path / "checkpoint/offsets/2").exists() or driver.poll())
        finally:
            os.killpg(driver.pid, signal.SIGKILL)  # with its executors, as the third batch begins
    assert driver.returncode == -signal.SIGKILL
    assert run_query(spark, tmp_path)
    events, expected = events_in(spark, tmp_path), Fleet(LEVELS, 4).take(rows)["events"]
    assert by_device(events) == by_device(expected)
    assert {event["type"] for event in events} == {"change", "unusual", "usual"}
    assert len({event["id"] for event in events}) == len(events)


def test_rows_are_counted_and_a_restart_may_bring_a_model_but_no_other_buckets(spark, tmp_path):
    def at(second, x, device="a"):
        return row((START + timedelta(seconds=second, microseconds=7)).isoformat(), x, device)

    schema = "device string, time timestamp, x float"
    send(tmp_path, [at(t, 0) for t in range(10)] + [at(0, "NaN", f"b{n}") for n in range(30)])
    bad = [at(11, "Infinity"), at(11, 0, None), row(None, 0), at(1e10, 0)]
    send(tmp_path, [at(1, 4), at(9, 0), at(10, 0), *bad])
    first, second = run_query(spark, tmp_path, schema)
    assert tuple(first) == (40, 0, 0, 0, None)
    assert (second["taken"], second["repeats"], second["late"], second["refused"]) == (1, 1, 1, 4)
    assert 'Row: {"device":' in second["refusal"]

    send(tmp_path, [at(t, 0) for t in range(11, 20)])
    with pytest.raises(Exception, match="Use buckets=5"):
        run_query(spark, tmp_path, schema, buckets=4)
    lower = LEVELS.to_dict()
    lower["emission"]["means"] = [-9, 0, 9]
    run_query(spark, tmp_path, schema, model=lower)
    times = [START + timedelta(seconds=second, microseconds=7) for second in (0, 7)]
    expected = [(times[0], "off", None), (times[1], "low", "off")]
    assert changes(events_in(spark, tmp_path)) == {"a": expected}


def test_a_silent_device_is_flushed_and_goes_offline(spark, tmp_path):
    send(tmp_path, run_of([4, 4]))
    began, query = time.time(), start_query(spark, tmp_path, offline_after=0.5, time_unit="ms")
    try:
        wait_for(lambda: query.exception() or (tmp_path / "checkpoint/commits/0").exists())
        wait_for(lambda: len(events_in(spark, tmp_path)) == 2)
    finally:
        query.stop()
    change, offline = events_in(spark, tmp_path)
    assert (change["state_id"], change["time"], offline["type"]) == ("high", 0, "offline")
    assert began < offline["time"] / 1000 < time.time()


def test_time_that_a_query_spends_stopped_is_no_silence():
    def advance(value, now, started, rows=()):
        """One batch, on Spark's own state object and at a time of our choice."""
        given = value, 1000 * now, -1, "ProcessingTimeTimeout", False, False, bool(value)
        state = GroupState(*given, False, False, -1, b"", None)
        bucket = _Bucket({"model": LEVELS, "lag": 4, "offline_after": 60}, 1, None, started)
        (output,) = bucket.advance(
            (0,), [pd.DataFrame({"row": list(map(json.dumps, rows))})], state
        )
        return state.get, output["type"].dropna().tolist()

    state, _ = advance(None, 100, started=90, rows=[row(0, 0)])
    assert advance(state, 1000, started=90)[1] == ["change", "offline"]
    state, events = advance(state, 1000, started=990)
    assert not events
    assert advance(state, 1061, started=990)[1] == ["change", "offline"]
