"""`decode_table` on each bucket of a batch DataFrame."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import ByteType, DataType, DoubleType, LongType, StringType, StructType

from trellisd.checks import read_count
from trellisd.errors import InvalidRequest, TrellisError
from trellisd.spark.columns import device_hash, find_columns, numbered
from trellisd.tables.api import decode_table, read_model, read_roles
from trellisd.tables.decoding import check_segments
from trellisd.tables.sequences import read_names
from trellisd.tables.writing import output_names, record_names
from trellisd.trellis import Settings

_BATCH_ROWS = 10_000  # handed back to Spark at a time


def decode_frame(
    frame: DataFrame,
    *,
    model: Any,
    by: Any = None,
    time: Any = None,
    columns: Any = None,
    segments: bool = False,
    buckets: int | None = None,
    **settings: Any,
) -> DataFrame:
    """Every row and column, in no particular order, and a column `state_id`.

    The other keywords are those of `decode_table`. A bucket of devices must fit in a worker's
    memory. By default Spark chooses how many there are, as for any shuffle.
    """
    rows, model = numbered(frame), read_model(model, "model")
    if frame.isStreaming:
        raise InvalidRequest("decode_frame needs whole sequences. For a stream, use fleet_events.")
    roles = read_roles(by, time, decoder := dict(settings))
    checked = Settings.from_dict({"explain": False, **decoder, "model": model})
    records = record_names(checked.explain, checked.confidence, checked.surprise)
    check_segments(segments, records, checked.n_best)
    wanted = [*(read_names(columns, "columns") or model.features or ()), *model.covariates]
    ids, times, _ = (find_columns(frame, each) for each in (roles.by, roles.time, wanted))

    names, types = frame.columns, [field.dataType for field in frame.schema]
    kept = ids if segments else list(range(len(names)))
    added: dict[str, DataType] = {"state_id": StringType()}
    added |= {name: ByteType() if name == "break" else DoubleType() for name in records}
    added |= {f"state_id_{rank}": StringType() for rank in range(2, checked.n_best + 1)}
    if segments:
        moment = types[times[0]] if len(times) == 1 else StringType()
        added |= {"start": moment, "end": moment} if times else {}
        added |= {"first_index": LongType(), "steps": LongType()}
    schema = StructType()
    for at, kind in enumerate([*(types[at] for at in kept), *added.values()]):
        schema.add(f"c{at}", kind)
    conf = frame.sparkSession.conf
    large = conf.get("spark.sql.execution.arrow.useLargeVarTypes") == "true"
    arrow_schema = to_arrow_schema(schema, timezone="UTC", prefers_large_types=large)
    settings.update(model=model, by=by, time=time, columns=columns, segments=segments)

    def decode_bucket(parts: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if not (batches := [part for part in parts if len(part)]):
            return
        table = pa.Table.from_batches(batches)
        order = table["order"].to_numpy().argsort(kind="stable")
        table = table.drop_columns("order").take(order).rename_columns(names)
        flat = table.select([field.name for field in table.schema if not field.type.num_fields])
        try:
            decoded = decode_table(flat, **settings)
        except TrellisError as error:
            raise type(error)(f"{error.detail} (Rows count within a bucket of devices.)") from None
        cells = decoded.columns[: len(kept)] if segments else table.columns
        for name in added:  # a bucket may have fewer paths than n_best
            cells.append(decoded[name] if name in decoded.column_names else pa.nulls(len(decoded)))
        yield from pa.table(cells, names=schema.names).cast(arrow_schema).to_batches(_BATCH_ROWS)

    # A partition is a bucket, which spares Spark a sort and lets it merge the small ones.
    count = [] if buckets is None else [read_count(buckets, "buckets", 1)]
    rows = rows.withColumn("order", sql.monotonically_increasing_id())  # a shuffle would lose it
    decoded = rows.repartition(*count, device_hash(ids)).mapInArrow(decode_bucket, schema)
    return decoded.toDF(*output_names([names[at] for at in kept], list(added)))
