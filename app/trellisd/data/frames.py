"""The columns of pandas, Polars and Arrow frames, through Narwhals."""

from typing import Any

import narwhals as nw
import numpy as np
from narwhals.exceptions import DuplicateError

from trellisd.errors import InvalidRequest


class Frame:
    def __init__(self, native: Any) -> None:
        try:
            if type(native).__name__ == "RecordBatch":  # Narwhals takes only Arrow's tables
                native = nw.from_arrow(native, backend="pyarrow")
            self._frame = nw.from_native(native, eager_only=True)
        except DuplicateError:
            raise InvalidRequest("The frame has two columns of one name. Rename one.") from None
        except TypeError:
            raise InvalidRequest(
                f"A {type(native).__name__} cannot be read. Use a pandas, Polars or Arrow frame "
                "that is in memory, an array or a list."
            ) from None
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
        listed = cells.to_list()
        for row in np.flatnonzero(cells.is_null().to_numpy()).tolist():
            listed[row] = None
        return listed
