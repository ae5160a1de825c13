"""CSV, TSV and JSON Lines files as people save them."""

from trellisd.tables.layout import Hints
from trellisd.tables.reading import read_file, read_pieces, read_table
from trellisd.tables.table import Table
from trellisd.tables.writing import write_header, write_rows, written_rows

__all__ = [
    "Hints",
    "Table",
    "read_file",
    "read_pieces",
    "read_table",
    "write_header",
    "write_rows",
    "written_rows",
]
