"""Finding and mending variances that have collapsed.

A state that holds only repeats of one value, or only a few readings, can shrink its variance and
gain likelihood without limit. That gain says nothing about the data, so runs are compared without
it, and the state borrows some spread from the others.
"""

import numpy as np
from numpy.typing import NDArray

from trellisd.compiled import Cube, Floats, OutMatrix, kernel
from trellisd.learning.kernels.matrices import factor


def widen_collapsed(
    covariances: Cube, floors: Floats, usage: Floats, few: NDArray[np.bool_]
) -> tuple[float, Cube]:
    """The log-likelihood that collapse gained, and the covariances without collapse.

    `usage` counts each component's readings, and `few` marks those with too few to trust.
    """
    count, width, _ = covariances.shape
    pivots = np.empty((count, width))
    _conditional_variances(covariances, np.zeros(width), np.empty((width, width)), pivots)
    floors = np.maximum(floors, 1e-11 * np.diagonal(covariances, axis1=1, axis2=2))
    floored = pivots <= 2 * floors
    if not (floored.any() or few.any()):
        return 0.0, covariances
    narrowest = np.where(floored | few[:, None], np.inf, pivots).min(axis=0)
    lent = np.isfinite(narrowest)
    # Where no state has any spread, as in a constant column, all get the same, to favour none.
    narrowest = np.where(lent, narrowest, 1000 * floors.max(axis=0))
    collapsed = floored | (few[:, None] & lent & (pivots < 0.02 * narrowest))
    readings = np.maximum(usage, 1)[:, None]
    gains = np.log(np.maximum(narrowest / np.maximum(pivots, floors), 1)) + 1
    # As much as one more reading, a typical distance away, would add.
    extra = np.where(lent, np.maximum(narrowest / readings, floors), narrowest) * collapsed
    gain = float((collapsed * gains * usage[:, None]).sum() / 2)
    return gain, covariances + extra[:, :, None] * np.eye(width)


@kernel
def _conditional_variances(
    covariances: Cube, zeros: Floats, root: OutMatrix, out: OutMatrix
) -> None:
    """Of each feature, given the features before it."""
    for component in range(len(covariances)):
        factor(covariances[component], zeros, root)
        for i in range(len(root)):
            out[component, i] = root[i, i] ** 2
