"""From a user's frame or file to a table, and from columns back to that kind of frame."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from trellisd.data.frames import open_frame
from trellisd.errors import InvalidRequest
from trellisd.tables.cells import tidy
from trellisd.tables.layout import Hints
from trellisd.tables.reading import read_file
from trellisd.tables.table import Table, Tell
from trellisd.tables.writing import output_names, typed_column

_NOT_CONVERTED = (
    ImportError,
    TypeError,
    ValueError,
    OverflowError,
    NotImplementedError,
    pl.exceptions.PolarsError,
)


class Source:
    """A pandas, Polars or Arrow frame, a file's path, or a `Table` that was read from a file.

    A file's results are Polars frames.
    """

    def __init__(self, given: Any, hints: Hints, tell: Tell) -> None:
        self._frame: Any = None
        if isinstance(given, str | os.PathLike):
            with open(given, "rb") as file:
                given = read_file(file, hints)
        if isinstance(given, Table):
            self.table = replace(given, in_python=True)
            tell(*self.table.notes)
            return
        self._frame = frame = open_frame(given, "or a file's path")
        if not len(frame):
            raise InvalidRequest("The frame has no rows.")
        self._columns = list(frame.iter_columns())
        index: Any = nw.maybe_get_index(frame)  # in pandas, its named levels are columns too
        for name in [] if index is None else index.names:
            if name is not None and name not in frame.columns:
                level = index.get_level_values(name).to_series()
                self._columns.append(nw.from_native(level, series_only=True))
        names = [tidy(str(column.name)) for column in self._columns]
        cells = pl.DataFrame({f"c{at}": _in_polars(c) for at, c in enumerate(self._columns)})
        lines = np.arange(len(frame), dtype=np.uint32)
        self.table = Table(names, cells, lines, form="frame", in_python=True)

    def with_columns(self, added: Mapping[str, pl.Series]) -> Any:
        """Every row and column, and then the `added`."""
        frame = self._frame
        if frame is None:
            return self.of_rows(np.arange(len(self.table)), range(len(self.table.names)), added)
        old = list(map(str, frame.columns))
        new = zip(frame.columns, old, output_names(old, list(added)), strict=False)
        frame = frame.rename({label: name for label, was, name in new if name != was})
        return frame.with_columns(
            *map(self._native, added, added.values(), strict=True)
        ).to_native()

    def of_rows(self, rows: Any, columns: Sequence[int], added: Mapping[str, Any]) -> Any:
        """A new frame of these columns at these rows, and then the `added`.

        One of those may be a pair of a column and rows, which then keeps its type.
        """
        kept = [self.table.names[column] or f"column{column + 1}" for column in columns]
        wanted = [*((column, rows) for column in columns), *added.values()]
        named = dict(zip(output_names(kept, list(added)), wanted, strict=True))
        if self._frame is None:
            return pl.DataFrame({name: self._from_file(cells) for name, cells in named.items()})
        first, *others = (
            self._columns[cells[0]][cells[1]].alias(name)
            if isinstance(cells, tuple)
            else self._native(name, cells)
            for name, cells in named.items()
        )
        return nw.maybe_reset_index(first.to_frame().with_columns(*others)).to_native()

    def _from_file(self, cells: Any) -> pl.Series:
        if isinstance(cells, tuple):
            return typed_column(self.table, cells[0]).gather(cells[1])
        return pl.Series(cells.cast(pl.String) if cells.dtype == pl.Enum else cells)

    def _native(self, name: str, cells: pl.Series) -> Any:
        backend = self._frame.implementation
        if isinstance(
            cells.dtype, pl.Enum
        ):  # a few words, which each library spreads over the rows itself
            words = nw.new_series(name, [*cells.dtype.categories, None], nw.String, backend=backend)
            places = cells.to_physical().cast(pl.Int64).fill_null(len(words) - 1).to_numpy()
            return nw.maybe_reset_index(words[places])
        return nw.new_series(name, cells.to_numpy(), backend=backend)


def _in_polars(column: Any) -> pl.Series:
    """Arrow need not be installed, and mixed objects, periods or UUIDs become text."""
    native = column.to_native()
    if isinstance(native, pl.Series) and native.dtype != pl.Object:
        return native
    with suppress(*_NOT_CONVERTED):
        if not (converted := pl.Series(column.to_polars())).dtype.is_extension():
            return converted
    cells = zip(column.to_list(), column.is_null().to_list(), strict=True)
    return pl.Series([None if gap else str(cell) for cell, gap in cells], dtype=pl.String)
