"""The log-likelihood of counted moves whose matrices depend on gaps or covariates, with its prior.

Steps with the same gap and covariates share one of M matrices. A *point* holds the K x K logs of
the transitions or rates, and then the K x K x C effects. Arrays are flat.
"""

import math

import numpy as np

from trellisd.compiled import Floats, Matrix, OutCube, OutFloats, branch, inline, routine
from trellisd.compiled.simd import LANES, load, raw, splat, total
from trellisd.compiled.simd_math import log, where_above
from trellisd.compiled.struct import Struct
from trellisd.emissions.matrices import sweep
from trellisd.hmm.move_kernels import driven_moves, timed_moves
from trellisd.hmm.squares import row_sum
from trellisd.learning.kernels.rate_gradient import rate_gradients

_LOWEST, _HIGHEST = -600.0, 200.0  # of a free log, so that a run's values can hold it


class Design(Struct):
    """What the M matrices depend on, and one thread's room for them."""

    states: int
    timed: bool
    gaps: Floats  # M, even if not timed
    covariates: Floats  # M x C
    free: Floats  # for each entry of a point: 1 if it is fitted, and else 0
    smoothing: float  # how often the prior imagines each move, with the covariates at 0
    patience: float  # if timed: the time that it imagines for each of those
    ridge: float  # the precision of each effect's normal prior
    most_steps: int  # of one climb
    slack: float  # which ends sooner if a step promises less than this share of its gain so far
    matrices: OutFloats  # M x K x K
    gradients: OutFloats  # M x K x K, if timed


@routine(allocates=True)
def _covariates(design: Design) -> Matrix:
    count = len(design.gaps)
    return design.covariates.reshape((count, len(design.covariates) // count))


@branch(allocates=True)
def fill_matrices(design: Design, point: Floats) -> None:
    states, z = design.states, _covariates(design)
    logs, effects = point[: states * states], point[states * states :]
    if design.timed:
        timed_moves(states, logs, effects, z, design.gaps, design.matrices)
    else:
        driven_moves(states, logs, effects, z, design.matrices)


@branch
def height_at(design: Design, point: Floats, counts: Floats) -> float:
    """What the fit maximises. Like `gradient_at`, it needs the matrices of `point`."""
    states, sums = design.states, splat(0.0)
    for at in range(0, len(counts), LANES):
        seen, moves = load(counts, at, splat(0.0)), load(design.matrices, at, splat(1.0))
        logs = where_above(moves, 1e-307, log(moves), -math.inf)
        sums = sums + where_above(seen, 1e-100, seen * logs, 0.0)
    height: float = total(sums)
    for first in range(0, states * states, states):
        allowed, mass = _row_of_prior(design, point, first)
        prior = -design.patience * mass if design.timed else -allowed * math.log(mass)
        for at in range(first, first + states):
            if point[at] > -math.inf:
                prior += point[at]
                beyond = max(_LOWEST - point[at], point[at] - _HIGHEST, 0.0)
                height -= design.free[at] * 1e6 * beyond
        height += design.smoothing * prior
    for at in range(states * states, len(point)):
        height -= design.free[at] * design.ridge * point[at] ** 2 / 2
    return height


@routine
def _row_of_prior(design: Design, point: Floats, first: int) -> tuple[int, float]:
    """How many of its moves are allowed, and the sum of their weights."""
    allowed, mass = 0, 0.0
    for at in range(first, first + design.states):
        allowed += point[at] > -math.inf
        mass += math.exp(point[at])
    return allowed, mass


@branch(allocates=True)
def gradient_at(design: Design, point: Floats, counts: Floats, gradient: OutFloats) -> None:
    """0 for what is not free."""
    states, size, z = design.states, design.states**2, _covariates(design)
    width, moves, seen, out = z.shape[1], raw(design.matrices), raw(counts), raw(gradient)
    for first in range(0, size, states):
        allowed, mass = _row_of_prior(design, point, first)
        exposure = design.patience if design.timed else allowed / mass
        for at in range(first, first + states):
            gradient[at] = design.smoothing * (1 - exposure * math.exp(point[at]))
    for at in range(size, len(point)):
        gradient[at] = -design.ridge * point[at]
    timed, by_rate = design.timed, raw(design.gradients)
    if timed:
        rate_gradients(states, point[:size], point[size:], z, design.gaps, counts, design.gradients)
    for m in range(len(z)):
        for first in range(0, size, states):
            leaving = 0.0 if timed else row_sum(counts, m * size + first, states)
            for move in range(first, first + states):
                at = m * size + move
                slope = by_rate[at] if timed else seen[at] - leaving * moves[at]
                out[move] += slope
                for column in range(width):
                    out[size + move * width + column] += slope * z[m, column]
    for at in range(len(gradient)):
        gradient[at] = gradient[at] if design.free[at] else 0.0


@branch(allocates=True)
def guess_covariances(design: Design, point: Floats, counts: Floats, gradient: Floats) -> OutCube:
    """For each move, a guess at the inverse curvature in its log and its effects.

    It is that of a logistic regression of the move, which is nearly right while moves are rare.
    The mean of the expected and the observed squared residual keeps far steps short.

    A rate also acts through moves of several jumps. It gets no more curvature than its expected
    jumps could give, and no less than its slope, which makes a step of 1 where nothing is known.
    """
    states, size, z = design.states, design.states**2, _covariates(design)
    width, moves, seen = z.shape[1], raw(design.matrices), raw(counts)
    blocks, spent = np.zeros((size, 1 + width, 1 + width)), np.zeros(size)
    for m in range(len(z)):
        for first in range(0, size, states):
            leaving = row_sum(counts, m * size + first, states)
            for move in range(first, first + states):
                made, chance = seen[m * size + move], moves[m * size + move]
                weight = (made * (1 - 2 * chance) + leaving * chance) / 2
                blocks[move, 0, 0] += weight
                spent[move] += leaving * design.gaps[m]
                for a in range(width):
                    blocks[move, 1 + a, 0] += weight * z[m, a]
                    for b in range(a + 1):
                        blocks[move, 1 + a, 1 + b] += weight * z[m, a] * z[m, b]
    for move in range(size):
        block, rate, scale, lack = blocks[move], math.exp(point[move]), 1.0, 0.0
        if design.timed:
            scale = min(2 * rate * spent[move] / (block[0, 0] + 1e-300), 1.0)
            lack = max(abs(gradient[move]) - scale * block[0, 0], 0.0)
        prior = design.smoothing * (1 + design.patience * rate) / 2
        for a in range(1 + width):
            for b in range(a + 1):
                block[b, a] = block[a, b] = scale * block[a, b]
            block[a, a] += lack + (design.ridge if a else prior)
        least = 1e-12 * block[0, 0]  # what is left of a covariate that others determine
        for a in range(1 + width):
            sweep(block, a, least if design.free[place(size, width, move, a)] else math.inf)
    return -blocks


@inline
def place(size: int, width: int, move: int, term: int) -> int:
    """Where a point holds a move's log (term 0) or one of its effects."""
    return size + move * width + term - 1 if term else move
