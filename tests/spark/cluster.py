"""A real Spark on loopback, and a query for the tests to kill: `python -m tests.spark.cluster`."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from pyspark.sql import SparkSession

from tests.fleets.plain_fleet import LEVELS
from trellisd.spark import fleet_events

ROWS = "device string, time long, x double"


@contextmanager
def local_cluster(**settings):
    """Two executor processes, with one core each."""
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
    } | settings
    builder = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings)
    with patch.dict(os.environ, PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1"):
        session = builder.getOrCreate()
    with session:
        yield session


def small_cluster():
    """Quick to start, with few partitions, and with a clock that is not UTC's."""
    quick = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    settings = {f"spark.{role}.extraJavaOptions": quick for role in ("driver", "executor")}
    settings |= {"spark.sql.shuffle.partitions": "2", "spark.sql.session.timeZone": "Asia/Kolkata"}
    return local_cluster(**settings)


def start_query(spark, folder, schema=ROWS, **fields):
    """From the JSON Lines in `rows`, a file a batch, to Parquet in `events`."""
    rows = spark.readStream.option("maxFilesPerTrigger", 1).json(str(folder / "rows"), schema)
    events = fleet_events(rows, **{"model": LEVELS, "lag": 4, "buckets": 5} | fields)
    writer = events.writeStream.option("checkpointLocation", str(folder / "checkpoint"))
    return writer.start(str(folder / "events"), "parquet")


if __name__ == "__main__":
    with small_cluster() as spark:
        start_query(spark, Path(sys.argv[1])).awaitTermination(500)
