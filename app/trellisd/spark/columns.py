"""Finding a Spark frame's columns, and hashing its devices."""

from collections.abc import Sequence
from typing import Any

import polars as pl
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from trellisd.errors import InvalidRequest
from trellisd.tables.frames import Source
from trellisd.tables.layout import Hints


def numbered(frame: Any) -> DataFrame:
    """With the columns c0, c1, ..., since Spark would parse a name such as `temp.max`."""
    if not isinstance(frame, DataFrame):
        raise InvalidRequest(
            f"A {type(frame).__name__} of {type(frame).__module__.partition('.')[0]} is no Spark "
            "DataFrame. Without Spark, use decode_table or Fleet."
        )
    return frame.toDF(*(f"c{at}" for at in range(len(frame.columns))))


def find_columns(frame: DataFrame, names: Sequence[str]) -> list[int]:
    """Their places, by the rules of any table. So a wrong name is refused before a job starts."""
    header = pl.DataFrame({name: [0] for name in frame.columns})
    if header.width < len(frame.columns):
        raise InvalidRequest("The frame has two columns of one name. Rename one.")
    return Source(header, Hints(), print).table.find(names)


def device_hash(ids: Sequence[int]) -> Column:
    """`ids` are the places of the columns that name a device. Checkpoints depend on this hash."""
    texts = [sql.trim(sql.col(f"c{at}").cast("string")) for at in ids]
    return sql.xxhash64(*texts) if texts else sql.lit(0)
