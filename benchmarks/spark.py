"""Many devices on a local Spark with two executor processes. It needs the `spark` extra."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from pyspark.sql import functions as sql

from benchmarks.measure import Row, best_times, duration
from tests.hmm.random_models import hmmlearn_twin
from tests.spark.cluster import local_cluster
from trellisd import HMM
from trellisd.spark import decode_frame, fleet_events

DEVICES = 10_000
MODEL = HMM.from_dict(
    {
        "transitions": 0.01 + 0.96 * np.eye(4),
        "emission": {
            "type": "gaussian",
            "features": ["watts"],
            "means": [0, 2, 4, 6],
            "variances": [1, 1, 1, 1],
        },
    }
)


def write_log(folder: Path, steps: int, files: int) -> str:
    """The devices take turns."""
    watts = MODEL.sample(DEVICES * steps, seed=0).observations.reshape(DEVICES, steps).T.ravel()
    names = pa.array([f"pump-{number:05}" for number in range(DEVICES)])
    devices, times = np.tile(np.arange(DEVICES), steps), np.arange(steps).repeat(DEVICES)
    log = pa.table({"device": names.take(devices), "time": times, "watts": watts})
    folder.mkdir()
    for number, part in enumerate(log.to_batches(len(log) // files)):
        pq.write_table(pa.table(part), folder / f"{number:03}.parquet")
    return str(folder)


def batch_row(spark: SparkSession, folder: Path, steps: int) -> Row:
    log, peer = spark.read.parquet(write_log(folder, steps, 2)), hmmlearn_twin(MODEL)

    def decode_device(rows: Any) -> Any:
        rows = rows.sort_values("time")
        return rows.assign(state_id=peer.predict(rows[["watts"]].to_numpy()))

    ours = decode_frame(log, model=MODEL, by="device", time="time")
    schema = "device string, time long, watts double, state_id long"
    theirs, sums = log.groupBy("device").applyInPandas(decode_device, schema), set()

    def run(frame: Any) -> None:
        each_row = sql.xxhash64("device", "time", "watts", sql.col("state_id").cast("long"))
        sums.add(frame.select(sql.bit_xor(each_row)).first()[0])

    mine, other = best_times(lambda: run(ours), lambda: run(theirs))
    assert len(sums) == 1
    work = f"`decode_frame`, {DEVICES:,} devices of {steps:,} rows"
    beside = f"`applyInPandas` over hmmlearn, {duration(other)}"
    return Row(work, duration(mine), beside, other / mine, 5)


def stream_row(spark: SparkSession, folder: Path) -> Row:
    spark.conf.set("spark.sql.shuffle.partitions", "2")
    reader = spark.readStream.schema("device string, time long, watts double")
    log = reader.option("maxFilesPerTrigger", 1).parquet(write_log(folder, 300, 6))
    writer = fleet_events(log, model=MODEL, lag=8).writeStream.trigger(availableNow=True)
    query = writer.start(f"{folder}-events", "parquet", checkpointLocation=f"{folder}-checkpoint")
    query.awaitTermination()
    batches = query.recentProgress[1:]  # the first is a warm-up
    taken = sum(each.observedMetrics["trellisd"]["taken"] for each in batches)
    assert taken == 250 * DEVICES
    rate = 1000 * taken / sum(each.batchDuration for each in batches)
    work = f"`fleet_events`, {DEVICES:,} devices, lag 8, batches of {taken // len(batches):,} rows"
    return Row(work, f"{rate:,.0f} rows a second")


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name, local_cluster() as spark:
        for steps in 100, 1000:
            yield batch_row(spark, Path(name, str(steps)), steps)
        yield stream_row(spark, Path(name, "stream"))
