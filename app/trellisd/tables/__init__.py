"""CSV, TSV, JSON Lines and Parquet files as people save them, held in Polars frames.

Polars starts threads, which a fork does not copy: import this package after forking.
"""

import signal
from contextlib import suppress

from trellisd.tables.layout import Hints
from trellisd.tables.reading import read_file, read_pieces, read_table
from trellisd.tables.rows import read_rows
from trellisd.tables.table import BadCell, Table
from trellisd.tables.writing import as_csv, csv_rows, output_names, write_rows

__all__ = [
    "BadCell",
    "Hints",
    "Table",
    "as_csv",
    "csv_rows",
    "output_names",
    "read_file",
    "read_pieces",
    "read_rows",
    "read_table",
    "write_rows",
]

# Importing Polars installs a handler under which Ctrl-C no longer ends a wait for input.
with suppress(ValueError, TypeError):  # outside Python's main thread
    signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))
