"""The scales of real-valued data, from which floors and priors take their size.

Each is proportional to the data's unit and blind to its offset, so a fit is too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trellisd.compiled import Floats, Matrix
from trellisd.errors import InvalidRequest

LARGEST = 1e100  # squares of readings, and sums of those, must stay far from overflow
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


@dataclass(frozen=True)
class Standardised:
    """`values` is (readings - centres) / scales."""

    values: Matrix
    centres: Floats
    scales: Floats

    @classmethod
    def of(cls, readings: Matrix, one_scale: bool = False, centred: bool = True) -> Standardised:
        if np.nanmax(np.abs(readings)) > LARGEST:
            raise InvalidRequest(f"A reading is beyond {LARGEST:g}. Rescale, or send it as null.")
        centres, scales = np.array([centre_and_scale(c[~np.isnan(c)]) for c in readings.T]).T
        if one_scale:
            scales = np.full(len(scales), scales.max())
        if ((scales > 0) & (scales < 1 / LARGEST)).any():
            raise InvalidRequest(f"A feature varies by less than {1 / LARGEST:g}. Rescale it.")
        scales = np.where(scales > 0, scales, 1.0)
        centres = centres * centred
        values = (readings - centres) / scales
        if np.nanmax(np.abs(values)) > 1e45:
            raise InvalidRequest(
                "A reading is over 1e45 deviations from the rest. Send it as null."
            )
        return cls(values, centres, scales)


def _distinct(column: Floats) -> Floats:
    ordered = np.sort(thinned(column))
    return ordered[np.diff(ordered, prepend=-np.inf) > 1e-10]


def rounding_step(column: Floats, quantile: float = 0.25) -> float:
    """The step that values seem to be rounded to: a low `quantile` of the gaps between them.

    A few distinct levels show none.
    """
    gaps = np.sort(np.diff(_distinct(column[~np.isnan(column)])))
    return float(gaps[int(len(gaps) * quantile)]) if len(gaps) > 3 else 0.0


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

    @classmethod
    def of(
        cls, readings: Matrix, parts: int, rows: Matrix | None = None, correlated: bool = False
    ) -> Spread:
        """`rows` is a sample of complete [1, lagged readings, reading], if features are linked."""
        width = readings.shape[1]
        columns = [column[~np.isnan(column)] for column in readings.T]
        deviations = np.array([_finest_spread(_distinct(column), parts) for column in columns])
        links = np.diag([float(column.any()) for column in columns])
        if rows is not None and len(rows) > rows.shape[1] + 1:
            inputs = rows.shape[1] - width
            for i, (left, slopes) in enumerate(_regressions(rows, inputs, correlated)):
                if np.abs(left).max() > _REDUNDANT * deviations[i]:
                    deviations[i] = min(deviations[i], _finest_spread(_distinct(left), parts))
                else:
                    links[i] = slopes[inputs:] @ links
        root = links * deviations
        return cls(deviations, root @ root.T)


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
