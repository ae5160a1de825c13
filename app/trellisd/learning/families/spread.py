"""The scales of real-valued data, from which floors and priors take their size.

Each is proportional to the data's unit and blind to its offset, so a fit is too.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trellisd.compiled import Floats, Matrix

_SAMPLE = 4096  # readings enough to judge a scale
_REDUNDANT = 1e-6  # what is left of a column that the ones before it determine, beside its spread


def thinned(values: NDArray[Any]) -> NDArray[Any]:
    """At most `_SAMPLE` rows, picked so as not to fall in step with any period of the data."""
    if len(values) <= _SAMPLE:
        return values
    return values[(np.arange(_SAMPLE) * 0.6180339887498949 % 1 * len(values)).astype(np.int64)]


def centre_and_scale(column: Floats) -> tuple[float, float]:
    """The median and a deviation that outliers do not move. 0 only for a constant."""
    ordered = np.sort(thinned(column))
    tail = len(ordered) // 20
    centre, scale = ordered[len(ordered) // 2], (ordered[-1 - tail] - ordered[tail]) / 3.3
    if scale == 0 and len(others := column[column != centre]):
        scale = np.median(np.abs(others - centre))
    return float(centre), float(scale)


def finest_spread(column: Floats, parts: int) -> float:
    """Roughly the deviation of the narrowest of `parts` clusters in a column of scale 1.

    It comes from where distinct values lie closest, so repeats, outliers and the distances between
    clusters play no part.
    """
    ordered = np.sort(thinned(column))
    distinct = ordered[np.diff(ordered, prepend=-np.inf) > 1e-10]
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

    @classmethod
    def of(cls, readings: Matrix, rows: Matrix, parts: int, correlated: bool) -> "Spread":
        """`rows` is a sample of complete [1, lagged readings, reading]."""
        width = readings.shape[1]
        inputs = rows.shape[1] - width
        deviations = np.array([finest_spread(c[~np.isnan(c)], parts) for c in readings.T])
        links = np.diag((np.nanmax(np.abs(readings), axis=0) > 0).astype(np.float64))
        for i in range(width if len(rows) > rows.shape[1] + 1 else 0):
            given = rows[:, : inputs + i * correlated]
            if given.shape[1] == 1:
                continue
            slopes = np.linalg.lstsq(given, rows[:, inputs + i], rcond=1e-10)[0]
            left = rows[:, inputs + i] - given @ slopes
            if np.abs(left).max() > _REDUNDANT * deviations[i]:
                deviations[i] = min(deviations[i], finest_spread(left, parts))
            else:
                links[i] = slopes[inputs:] @ links[: i * correlated]
        root = links * deviations
        return cls(deviations, root @ root.T)

    @property
    def floors(self) -> Floats:
        """Far below any real variance: only repeats and lone readings come down to these."""
        return (1e-3 * self.deviations) ** 2
