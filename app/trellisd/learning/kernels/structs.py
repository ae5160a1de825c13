"""What the passes work on. Arrays are flat; comments give their shapes.

T steps, K states, M components a state (C = K * M in all), D features and L = order * D lagged
values. `rows` has K rows: symbol probabilities, Poisson rates or mixture weights.
"""

from trellisd.compiled import Floats, Ints, OutFloats, OutInts, Sizes
from trellisd.compiled.struct import Struct

CHAIN, CATEGORICAL, POISSON, NORMAL = range(4)
FULL, TIED, DIAGONAL, SPHERICAL = range(4)
ABSENT, WHOLE, PARTIAL = range(3)


class Problem(Struct):
    """The data and the priors, which all runs share."""

    family: int
    states: int
    components: int
    width: int
    order: int
    covariance: int
    readings: Floats  # T x D
    presence: Ints  # T: how much of each reading can be used
    partial: bool  # whether any is PARTIAL
    bounds: Sizes  # where each sequence starts, then T
    labels: Ints  # T, with -1 for unknown; or empty
    known: bool  # whether every step has a label
    tolerance: float
    floors: Floats  # D: the least variance of a feature, given those before it
    # Pseudo-counts for EM, concentrations for Gibbs. 0 where a zero must stay.
    initial_prior: Floats
    transitions_prior: Floats
    rows_prior: Floats
    exposure_prior: Floats  # K x D: the rate of each Poisson rate's gamma prior
    # The normal-inverse-Wishart prior, which only Gibbs uses.
    mean_prior: Floats  # D
    mean_weight: float
    scatter_prior: Floats  # D x D
    degrees: float
    # What a jump proposes for the V values of `transitions` and `rows`, F of them free; or empty.
    jump_centre: Floats  # V
    jump_axes: Floats  # F x V
    jump_inverse: Floats  # F x V: from values back to steps along the axes
    jump_key: Floats  # a weight for each column of `rows`; states are kept in order of the sum
    jump_groups: Sizes  # K: only states of one group may trade places


class Run(Struct):
    """One set of parameters on its way. The arrays are views of `values`."""

    values: OutFloats
    initial: OutFloats
    transitions: OutFloats
    rows: OutFloats
    means: OutFloats  # C x D; the intercepts of an autoregression
    slopes: OutFloats  # C x D x L
    covariances: OutFloats  # C x D x D
    usage: OutFloats  # C: how many readings each explained
    iterations: int
    objective: float
    gain: float
    converged: bool
    kept: OutFloats  # Gibbs copies `values` to the next row after every `thinning` iterations
    thinning: int
    jumps: int  # how many were accepted


class Scratch(Struct):
    """Room for one pass."""

    log_likelihood: float
    impossible: int  # the first step that no path reaches, or -1
    few: bool  # whether the passes for few states could be used
    table: OutFloats  # for those passes
    densities: OutFloats  # T x K, likewise
    scores: OutFloats  # T x K
    filtered: OutFloats  # T x K
    weights: OutFloats  # T x K: predicted, then smoothed probabilities
    parts: OutFloats  # T x C, for mixtures: scores, then probabilities of components
    path: OutInts  # T states, with -1 for none
    picks: OutInts  # T components; the same array as `path` unless M > 1
    starts: OutFloats  # K
    moves: OutFloats  # K x K
    tallies: OutFloats  # like `rows`
    exposure: OutFloats  # K x D: how many counts each Poisson tally sums
    moments: OutFloats  # C x Z x Z, of [1, lagged values, residuals]; Z = 1 + L + D
