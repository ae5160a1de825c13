"""What the kernels of a normal fit work on.

There are T steps, C components (states, unless it is a mixture), D features, and L = order x D
lagged values.
"""

from typing import NamedTuple

from trellisd.compiled import Floats, Ints, OutCube, OutFloats, OutMatrix, Sizes, routine
from trellisd.compiled.records import record
from trellisd.compiled.struct import Struct

FULL, TIED, DIAGONAL, SPHERICAL = range(4)
ABSENT, WHOLE, PARTIAL = range(3)


class Regression(Struct):
    width: int
    order: int
    covariance: int  # FULL and so on
    readings: Floats  # T x D, standardised
    presence: Ints  # T: how much of each reading can be used
    partial: bool  # whether any is PARTIAL
    bounds: Sizes  # where each sequence starts, then T
    floors: Floats  # D: the least variance of a feature, given those before it
    blur: float  # added to every variance
    holds_means: bool  # at their present values
    holds_slopes: bool
    holds_covariances: bool
    # The normal-inverse-Wishart prior, which only Gibbs sampling uses.
    mean_prior: Floats  # D
    mean_weight: float
    scatter_prior: Floats  # D x D
    degrees: float


@record
class Components(NamedTuple):
    means: OutMatrix  # C x D; the intercepts of an autoregression
    slopes: OutCube  # C x D x L
    covariances: OutCube  # C x D x D
    usage: OutFloats  # C: how many readings each explained


@routine(allocates=True)
def components_in(data: Regression, values: OutFloats) -> Components:
    width, lagged = data.width, data.order * data.width
    count = len(values) // (width * (1 + lagged + width) + 1)
    slopes, covariances = count * width, count * width * (1 + lagged)
    return Components(
        values[:slopes].reshape((count, width)),
        values[slopes:covariances].reshape((count, width, lagged)),
        values[covariances:-count].reshape((count, width, width)),
        values[-count:],
    )
