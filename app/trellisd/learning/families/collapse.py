"""Finding and mending variances that have collapsed.

A state that holds only repeats of one value, or only a few readings, can shrink its variance and
gain likelihood without limit. That gain says nothing about the data, so runs are compared without
it, and the state borrows some spread from the others.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trellisd.compiled import Cube, Floats, OutMatrix, kernel
from trellisd.learning.kernels.matrices import factor


class Collapse(NamedTuple):
    gain: float  # the log-likelihood that is owed to it
    extra: Cube  # what mends it, when added to the covariances
    floors: Floats | None  # what would have prevented it, if its cause is repeated values


def find_collapse(
    covariances: Cube, floors: Floats, grains: Floats, usage: Floats, few: NDArray[np.bool_]
) -> Collapse | None:
    """`usage` counts each component's readings, and `few` marks those with too few to trust.

    `grains` are the steps that the features are rounded to.
    """
    pivots = conditional_variances(covariances)
    floors = np.maximum(floors, 1e-11 * np.diagonal(covariances, axis1=1, axis2=2))
    floored = pivots <= 2 * floors
    if not (floored.any() or few.any()):
        return None
    sound = ~(floored | few[:, None])
    lent = sound.any(axis=0)
    # Where no state has any spread, as in a constant column, all get the same, to favour none.
    narrowest = np.where(
        lent, np.where(sound, pivots, np.inf).min(axis=0), 1e3 * floors.max(axis=0)
    )
    collapsed = floored | (few[:, None] & lent & (pivots < 0.02 * narrowest))
    if not collapsed.any():
        return None
    readings = np.maximum(usage, 1)[:, None]
    typical = (readings * sound * pivots).sum(axis=0) / np.maximum(
        (readings * sound).sum(axis=0), 1
    )
    # Narrower than about half a grain, a density gives rounded values more than all the chance.
    least = np.maximum(np.minimum(typical / 16, narrowest), np.minimum(grains**2 / 3, typical))
    # A lone reading gets the spread that one more, a usual distance away, would give.
    extra = np.where(lent, np.maximum(narrowest / readings, least), narrowest) * collapsed
    gains = np.log(np.maximum(narrowest / np.maximum(pivots, floors), 1)) + 1
    repeats = (floored & ~few[:, None]).any(axis=0) & lent
    return Collapse(
        gain=float((collapsed * gains * usage[:, None]).sum() / 2),
        extra=extra[:, :, None] * np.eye(len(least)),
        floors=least * repeats if repeats.any() else None,
    )


def conditional_variances(covariances: Cube) -> OutMatrix:
    """Of each feature, given the features before it."""
    count, width, _ = covariances.shape
    pivots = np.empty((count, width))
    _fill_pivots(covariances, np.zeros(width), np.empty((width, width)), pivots)
    return pivots


@kernel
def _fill_pivots(covariances: Cube, zeros: Floats, root: OutMatrix, out: OutMatrix) -> None:
    for component in range(len(covariances)):
        factor(covariances[component], zeros, root)
        for i in range(len(root)):
            out[component, i] = root[i, i] ** 2
