"""What the cycle works on, for T steps and K states. Arrays are flat.

A run's V `values` are `initial` (K), the transitions or rates (K x K), any effects of covariates
(K x K x C), and then those of each learner.
"""

from trellisd.compiled import Floats, Ints, OutFloats, OutInts, Sizes
from trellisd.compiled.struct import Struct


class Objective(Struct):
    """The shape of the data and the priors, which all runs share."""

    states: int
    bounds: Sizes  # where each sequence starts, then T
    labels: Ints  # T, with -1 for unknown; or empty
    known: bool  # whether every step has a label
    counted: bool  # and that leaves nothing hidden
    stationary: bool  # whether Gibbs sampling ties `initial` to the transitions
    tolerance: float
    horizon: float
    concentrations: Floats  # V: a and b of each prior x^(a-1) exp(-b x), or 0 where there is none
    exposures: Floats
    chain_size: int  # how many of the values are the chain's
    ridge: float  # the precision of each effect's normal prior
    held: Sizes  # the places of the values that `fixed` holds
    held_values: Floats


class Jumps(Struct):
    """The law that jumps are proposed from, for the last N of `values`, F of them free."""

    centre: Floats  # N
    axes: Floats  # F x N, or empty for no jumps
    inverse: Floats  # F x N: from values back to steps along the axes
    arrays: Sizes  # where each array of `values` starts, then V
    key: Floats  # weights for a state's emission values; states are kept in order of the sum
    groups: Sizes  # K: only states of one group may trade places


class Run(Struct):
    """One set of parameters on its way."""

    values: OutFloats
    iterations: int
    objective: float
    gain: float
    converged: bool
    kept: OutFloats  # Gibbs copies `values` to the next row after every `thinning` iterations
    thinning: int
    jumps: int  # how many were accepted


class Room(Struct):
    """What one thread has to itself, beside the workspace of forward-backward."""

    learners: Sizes  # for each: the addresses of its data and two kernels, and its span of `values`
    spare: OutFloats  # T x K, for the scores of any learner but the first
    path: OutInts  # T
    counts: OutFloats  # K starts, then K x K moves
    chain: Sizes  # if moves vary: the addresses of a `Design` and its two kernels; else empty
    matrices: Floats  # and the stack of matrices that those make
