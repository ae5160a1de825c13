"""The one type that holds readings, and how everything that users give is read into it.

It loads no Numba, so the client shares it.
"""

from trellisd.data.reading import (
    as_steps,
    infer_columns,
    is_table,
    read_sequences,
    read_series,
    read_whole,
)
from trellisd.data.series import Columns, Series
from trellisd.data.times import UTC, Clock, Times, json_time, read_times, read_times_of

__all__ = [
    "UTC",
    "Clock",
    "Columns",
    "Series",
    "Times",
    "as_steps",
    "infer_columns",
    "is_table",
    "json_time",
    "read_sequences",
    "read_series",
    "read_times",
    "read_times_of",
    "read_whole",
]
