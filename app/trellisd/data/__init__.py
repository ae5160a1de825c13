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

__all__ = [
    "Columns",
    "Series",
    "as_steps",
    "infer_columns",
    "is_table",
    "read_sequences",
    "read_series",
    "read_whole",
]
