"""What a reading of a family may be."""

import math
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from trellisd.compiled import Matrix, kernel
from trellisd.compiled.simd import raw
from trellisd.data import Series
from trellisd.data.cells import refuse
from trellisd.data.reading import naming_sequence


class Support(NamedTuple):
    """Finite numbers from `least` to `most`, perhaps only `whole` ones. `rule` says so in words."""

    rule: str
    least: float = -math.inf
    most: float = math.inf
    whole: bool = False
    symbolic: bool = False  # the numbers are codes of symbols
    boolean: bool = False  # false and true stand for 0 and 1
    circular: bool = False  # no reading is higher than another
    atom: bool = False  # 0 has a probability, where other values have a density

    def with_zeros(self) -> Support:
        if self.whole:
            return self
        return self._replace(rule="a reading is 0 or more", least=0.0, atom=True)

    def check(self, series: Series, first_step: int = 0) -> None:
        if (at := self.first_outside(series.values)) >= 0:
            row, column = divmod(at, series.columns.width)
            sequence, step = series.locate(row)
            fault = f"holds {series.values[row, column]}, but {self.rule}"
            with naming_sequence(sequence) if series.lengths else nullcontext():
                refuse(first_step + step, fault, series.columns.name(column))

    def holds(self, values: Matrix) -> Any:
        """A mask of the values that can be taken."""
        whole = values == np.floor(values) if self.whole else True
        return np.isfinite(values) & (values >= self.least) & (values <= self.most) & whole

    def first_outside(self, values: Matrix) -> int:
        """Its place in the flattened array, or -1. Whatever has a code is a symbol."""
        if self.symbolic:
            return -1
        if values.size == 1 and not self.whole and self.least < values.item() < self.most:
            return -1  # a stream's usual step, for which calling a kernel would cost more
        return _first_outside(values, self.least, self.most, self.whole)


NUMBERS = Support("a reading cannot be infinite; send null for a missing value")
ANGLES = NUMBERS._replace(circular=True)
ABOVE_ZERO = Support('a reading is above 0, or with "zeros" is 0', math.ulp(0))
FLAGS = Support("a reading is 0, 1, false or true", 0.0, 1.0, whole=True, boolean=True)
COUNTS = Support("a count is a whole number, 0 or more", 0.0, whole=True)
SYMBOLS = Support("a symbol is a string or a whole number", symbolic=True)


@kernel
def _first_outside(values: Matrix, least: float, most: float, whole: bool) -> int:
    cells, all_fit = raw(values), True
    for at in range(values.size):  # with no early exit, this runs on vectors
        all_fit &= abs(cells[at]) != math.inf
    if all_fit and least == -math.inf and not whole:
        return -1
    for at in range(values.size):
        value = cells[at]
        outside = (abs(value) == math.inf) | (value < least) | (value > most)
        if outside | (whole & (value > np.floor(value))):
            return at
    return -1
