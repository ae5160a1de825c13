"""The scales of real-valued data, from which floors and priors take their size.

Each is proportional to the data's unit and blind to its offset, so a fit is too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trellisd.compiled import Floats, Matrix

_SAMPLE = 4096  # readings enough to judge a scale
_PLACES = np.sort(np.arange(_SAMPLE) * (5**0.5 - 1) / 2 % 1)
_REDUNDANT = 1e-6  # what is left of a column that the ones before it determine, beside its spread


def thinned(values: NDArray[Any]) -> NDArray[Any]:
    """At most `_SAMPLE` rows, picked so as not to fall in step with any period of the data."""
    if len(values) <= _SAMPLE:
        return values
    rows: NDArray[np.int64] = (_PLACES * len(values)).astype(np.int64)
    return values.take(rows, axis=0)


def centre_and_scale(column: Floats) -> tuple[float, float]:
    """The median and a deviation that outliers do not move. 0 only for a constant."""
    ordered = np.sort(thinned(column))
    tail = len(ordered) // 20
    centre, scale = ordered[len(ordered) // 2], (ordered[-1 - tail] - ordered[tail]) / 3.3
    if scale == 0 and len(others := column[column != centre]):
        scale = np.median(np.abs(others - centre))
    return float(centre), float(scale)


def _distinct(column: Floats) -> Floats:
    ordered = np.sort(thinned(column))
    return ordered[np.diff(ordered, prepend=-np.inf) > 1e-10]


def _grain(distinct: Floats) -> float:
    """The step that values seem to be rounded to."""
    return float(np.median(np.diff(distinct))) if len(distinct) > 1 else 0.0


def _finest_spread(distinct: Floats, parts: int) -> float:
    """Roughly the deviation of the narrowest of `parts` clusters in a column of scale 1.

    It comes from where distinct values lie closest, so repeats, outliers and the distances between
    clusters play no part.
    """
    if len(distinct) < 2:
        return 1.0
    window = min(max(4, len(distinct) // (10 * parts)), max(len(distinct) // (2 * parts), 1))
    gap = (distinct[window:] - distinct[:-window]).min() / window
    return float(min(gap * max(0.4 * len(distinct) / parts, 0.5), 1.0))


@dataclass(frozen=True)
class Spread:
    """`deviations` are of each feature within a state, given its past and the features before it.

    `scatter` is a covariance of that size, in which a redundant feature follows the others exactly.
    """

    deviations: Floats
    scatter: Matrix
    grains: Floats

    @classmethod
    def of(cls, readings: Matrix, rows: Matrix, parts: int, correlated: bool) -> "Spread":
        """`rows` is a sample of complete [1, lagged readings, reading]."""
        width = readings.shape[1]
        inputs = rows.shape[1] - width
        columns = [column[~np.isnan(column)] for column in readings.T]
        distinct = list(map(_distinct, columns))
        deviations = np.array([_finest_spread(values, parts) for values in distinct])
        links = np.diag([float(column.any()) for column in columns])
        if (inputs > 1 or correlated) and len(rows) > rows.shape[1] + 1:
            for i, (left, slopes) in enumerate(_regressions(rows, inputs, correlated)):
                if np.abs(left).max() > _REDUNDANT * deviations[i]:
                    deviations[i] = min(deviations[i], _finest_spread(_distinct(left), parts))
                else:
                    links[i] = slopes[inputs:] @ links
        root = links * deviations
        return cls(deviations, root @ root.T, np.array(list(map(_grain, distinct))))

    @property
    def floors(self) -> Floats:
        """Far below any real variance: only repeats and lone readings come down to these."""
        return (1e-3 * self.deviations) ** 2


def _regressions(rows: Matrix, inputs: int, correlated: bool) -> Iterator[tuple[Floats, Floats]]:
    """The residuals and slopes of each column after the first `inputs`.

    It is regressed on those, and if `correlated` on all before it. This is Gram-Schmidt, passing
    over the columns that add nothing.
    """
    size = rows.shape[1]
    basis, recipes, found = np.empty((size, len(rows))), np.empty((size, size)), 0
    for at, column in enumerate(rows.T):
        left, slopes = column, np.zeros(size)
        for _ in range(2):  # the second time removes the rounding of the first
            shares = basis[:found] @ left
            left, slopes = left - shares @ basis[:found], slopes + shares @ recipes[:found]
        if at >= inputs:
            yield left, slopes
        length = np.linalg.norm(left)
        if (at < inputs or correlated) and length > 1e-10 * np.linalg.norm(column):
            basis[found], recipes[found] = left / length, -slopes / length
            recipes[found, at] = 1 / length
            found += 1
