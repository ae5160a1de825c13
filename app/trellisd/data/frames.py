"""The columns of pandas, Polars and Arrow frames, through Narwhals."""

import sys
from collections.abc import Collection
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.exceptions import DuplicateError

from trellisd.errors import InvalidRequest


def open_frame(native: Any, otherwise: str) -> Any:
    """`otherwise` says what else the caller would take."""
    try:
        if type(native).__name__ == "RecordBatch":  # Narwhals takes only Arrow's tables
            native = nw.from_arrow(native, backend="pyarrow")
        return nw.from_native(native, eager_only=True)
    except DuplicateError:
        raise InvalidRequest("The frame has two columns of one name. Rename one.") from None
    except TypeError:
        raise InvalidRequest(
            f"A {type(native).__name__} cannot be read. Use a pandas, Polars or Arrow frame "
            f"that is in memory, {otherwise}."
        ) from None


class Frame:
    def __init__(self, native: Any) -> None:
        self._frame = open_frame(native, "an array or a list")
        self.labels: list[Any] = self._frame.columns
        if not self.labels:
            raise InvalidRequest("The frame has no columns. Give it the readings.")

    def cells(self, column: int) -> Any:
        """An array if the column's type is a number, and else a list. Nulls are NaN or None.

        Whole numbers too long for float64 come as a list, since they may be symbols.
        """
        cells = self._frame.get_column(self.labels[column])
        whole = cells.dtype.is_integer() and cells.null_count() < len(cells)
        too_long = whole and max(int(cells.max()), -int(cells.min())) > 2**53
        if cells.dtype.is_numeric() and not too_long:
            return cells.cast(nw.Float64).to_numpy()
        return _listed(cells)

    def without(self, names: Collection[str]) -> Any:
        """The native frame less those columns, or None if it has no others."""
        dropped = [label for label in self.labels if label in names]
        return self._frame.drop(dropped).to_native() if dropped != self.labels else None


def frame_rows(native: Any) -> list[dict[Any, Any]]:
    """Each row as a dict, with None for a null."""
    frame = open_frame(native, "or a list of dicts")
    columns = [_listed(frame.get_column(label)) for label in frame.columns]
    return [dict(zip(frame.columns, row, strict=True)) for row in zip(*columns, strict=True)]


def open_times(native: Any) -> tuple[Any, Any, bool] | None:
    """A column or an index: what to echo, a list or a typed array, and whether it has a zone."""
    if hasattr(native, "to_series"):  # a pandas index
        native = native.to_series()
    elif hasattr(native, "to_pylist") and not hasattr(native, "chunks"):  # a plain Arrow array
        native = sys.modules["pyarrow"].chunked_array([native])
    try:
        column = nw.from_native(native, series_only=True)
    except TypeError:
        return None
    if column.dtype in (nw.Datetime, nw.Duration):
        if zoned := getattr(column.dtype, "time_zone", None) is not None:
            return (
                column,
                column.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy(),
                zoned,
            )
        return column, column.to_numpy(), zoned
    if column.dtype.is_numeric() and not column.null_count():
        whole = column.dtype.is_integer()
        numbers = column.cast(nw.Int64 if whole else nw.Float64).to_numpy().copy()
        return numbers, numbers, False
    listed = _listed(column)
    return listed, listed, False


def _listed(cells: Any) -> list[Any]:
    listed: list[Any] = cells.to_list()
    for row in np.flatnonzero(cells.is_null().to_numpy()).tolist():
        listed[row] = None
    return listed
