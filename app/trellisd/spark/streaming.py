"""A `Fleet` for each bucket of a streaming DataFrame. Its snapshot is the bucket's state in Spark.

Rows reach Python as JSON, as they reach a server, so pandas changes no type on the way.
"""

import math
import time as clock
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.streaming.state import GroupState, GroupStateTimeout
from pyspark.sql.types import BinaryType, DataType, DoubleType, FloatType, NumericType

from trellisd.checks import read_count
from trellisd.data.times import PER_SECOND
from trellisd.errors import InvalidRequest, shown
from trellisd.fleets import Definition, Fleet
from trellisd.spark.columns import device_hash, find_columns, numbered
from trellisd.wire.fleets import Event

_COUNTS = ("taken", "repeats", "late", "refused")
_EVENT = {
    "id": "long",
    "type": "string",
    "device": "string",
    "time": "string",
    "state_id": "string",
    "previous": "string",
    "confidence": "double",
    "missing": "string",
}
# A bucket's counts travel as one more row, which has no type.
_OUTPUT = _EVENT | dict.fromkeys(_COUNTS, "long") | {"refusal": "string"}
_STATE = "snapshot binary, buckets long, now double"
_AS_JSON = {
    "ignoreNullFields": "false",
    "timeZone": "UTC",
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}


def fleet_events(
    frame: DataFrame,
    *,
    model: Any,
    lag: int,
    buckets: int = 64,
    name: str = "trellisd",
    **fields: Any,
) -> DataFrame:
    """The events of a fleet that takes these rows, to be written in append mode.

    The other keywords are those of `Fleet`. `buckets` is fixed for the life of a checkpoint. Each
    batch's progress counts the rows taken, repeated, late and refused in `observedMetrics[name]`.
    """
    rows, definition = numbered(frame), Definition.from_dict({"model": model, "lag": lag, **fields})
    if not frame.isStreaming:
        raise InvalidRequest("fleet_events needs a stream. For a batch, use decode_frame.")
    if definition.time is None:
        raise InvalidRequest("Spark keeps rows in no order, so time must name a column.")
    if definition.keep_days is not None:
        raise InvalidRequest("On Spark, the sink keeps the events. Leave keep_days out.")
    names = [definition.by, definition.time, *(definition.columns.names or ())]
    places, types = find_columns(frame, names), [field.dataType for field in frame.schema]
    if not definition.columns.names:
        names, places = [*names, "value"], [*places, _find_value(frame, places)]
    named = zip(names, places, strict=True)
    cells = (_plain(sql.col(f"c{at}"), types[at]).alias(field) for field, at in named)
    row = sql.to_json(sql.struct(*cells), _AS_JSON)

    buckets = read_count(buckets, "buckets", 1)
    bucket = sql.pmod(device_hash(places[:1]), sql.lit(buckets))
    time_type, unit = types[places[1]], PER_SECOND[definition.clock.time_unit or "s"]
    ticks = unit if isinstance(time_type, NumericType) else None
    timers = definition.max_wait is not None or definition.offline_after is not None
    output = (
        rows.select(bucket.alias("bucket"), row.alias("row"))
        .groupBy("bucket")
        .applyInPandasWithState(
            _Bucket(definition.to_dict(), buckets, ticks, clock.time()).advance,
            ", ".join(f"`{column}` {kind}" for column, kind in _OUTPUT.items()),
            _STATE,
            "append",
            GroupStateTimeout.ProcessingTimeTimeout if timers else GroupStateTimeout.NoTimeout,
        )
    )
    counts = (sql.coalesce(sql.sum(count), sql.lit(0)).alias(count) for count in _COUNTS)
    return (
        output.observe(name, *counts, sql.max("refusal").alias("refusal"))
        .where(sql.col("type").isNotNull())
        .select(
            *(each for each in _EVENT if each != "confidence" or definition.settings.confidence)
        )
        .withColumn("time", sql.col("time").try_cast(time_type))
    )


def _find_value(frame: DataFrame, taken: list[int]) -> int:
    others = [name for at, name in enumerate(frame.columns) if at not in taken]
    if "value" not in others and len(others) != 1:
        raise InvalidRequest(
            f"The model names no features, and the frame's other columns are {shown(others)}. "
            'Call the reading "value", or give the model "features".'
        )
    return int(frame.columns.index("value" if "value" in others else others[0]))


def _plain(column: Column, kind: DataType) -> Column:
    """As JSON can hold it. A Kafka key is bytes."""
    if isinstance(kind, FloatType | DoubleType):
        return sql.nanvl(column.cast("double"), sql.lit(None))
    return column.cast("string") if isinstance(kind, BinaryType) else column


@dataclass(frozen=True)
class _Bucket:
    """What the workers need to know."""

    definition: dict[str, Any]
    buckets: int
    ticks: float | None  # in a second, if times are numbers
    started: float  # when this run of the query began

    def advance(
        self, key: tuple[int], parts: Iterable[pd.DataFrame], state: GroupState
    ) -> Iterator[pd.DataFrame]:
        now = state.getCurrentProcessingTimeMs() / 1000  # the same if Spark runs the batch again
        fleet, events = self._resume(state, now)
        lines = [line for part in parts for line in part["row"].tolist()]
        answer = fleet.take(msgspec.json.Decoder().decode_lines("\n".join(lines)), now)
        events += answer["events"] + fleet.tick(now)
        state.update((fleet.snapshot(), self.buckets, now))
        if (due := fleet.next_due()) < math.inf:
            state.setTimeoutDuration(math.ceil(1000 * min(max(due - now, 0.001), 86_400)))

        refused = answer["refused"]
        counts = {**answer, "refused": len(refused)}
        if refused:
            counts["refusal"] = f"{refused[0]['detail']} Row: {lines[refused[0]['row']][:300]}"
        records = [*(self._record(event, int(key[0])) for event in events), counts]
        cells = {name: [record.get(name) for record in records] for name in _OUTPUT}
        yield pd.DataFrame(cells, dtype=object)

    def _resume(self, state: GroupState, now: float) -> tuple[Fleet, list[Event]]:
        if not state.exists:
            return Fleet(**self.definition), []
        snapshot, buckets, last = state.get
        if buckets != self.buckets:
            raise InvalidRequest(
                f"This checkpoint has its devices in {buckets} buckets, not {self.buckets}. "
                f"Use buckets={buckets}, or a new checkpoint."
            )
        fleet = Fleet.restore(bytes(snapshot))
        if last < self.started <= now:  # the query was down, which is no device's silence
            fleet.pause(now - last)
        return fleet, fleet.change(**self.definition)

    def _record(self, event: Event, bucket: int) -> dict[str, Any]:
        """With an id that no other bucket gives, and a time that Spark can cast to its column's."""
        time: Any = event["time"]
        if self.ticks and isinstance(time, str):  # from the clock, not from a row
            time = round(datetime.fromisoformat(time).timestamp() * self.ticks)
        return {**event, "id": int(event["id"]) * self.buckets + bucket, "time": str(time)}
