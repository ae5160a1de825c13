"""What a reading of a family may be."""

import math
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from trellisd.compiled import Matrix, kernel
from trellisd.compiled.simd import raw
from trellisd.data import Series
from trellisd.data.cells import refuse
from trellisd.data.reading import naming_sequence


class Support(NamedTuple):
    """Finite numbers from `least` up, perhaps only `whole` ones. `rule` says so in words."""

    rule: str
    least: float = -math.inf
    whole: bool = False
    symbolic: bool = False  # the numbers are codes of symbols

    def check(self, series: Series, first_step: int = 0) -> None:
        if (at := self.first_outside(series.values)) >= 0:
            row, column = divmod(at, series.columns.width)
            sequence, step = series.locate(row)
            fault = f"holds {series.values[row, column]}, but {self.rule}"
            with naming_sequence(sequence) if series.lengths else nullcontext():
                refuse(first_step + step, fault, series.columns.name(column))

    def first_outside(self, values: Matrix) -> int:
        """Its place in the flattened array, or -1. Whatever has a code is a symbol."""
        return -1 if self.symbolic else _first_outside(values, self.least, self.whole)


NUMBERS = Support("a reading cannot be infinite; send null for a missing value")
COUNTS = Support("a count is a whole number, 0 or more", 0.0, whole=True)
SYMBOLS = Support("a symbol is a string or a whole number", symbolic=True)


@kernel
def _first_outside(values: Matrix, least: float, whole: bool) -> int:
    cells, all_fit = raw(values), True
    for at in range(values.size):  # with no early exit, this runs on vectors
        all_fit &= abs(cells[at]) != math.inf
    if all_fit and least == -math.inf and not whole:
        return -1
    for at in range(values.size):
        value = cells[at]
        if (abs(value) == math.inf) | (value < least) | (whole & (value > np.floor(value))):
            return at
    return -1
