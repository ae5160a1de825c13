"""The log-likelihood of counted moves whose matrices depend on gaps or covariates, with its prior.

Steps with the same gap and covariates share one of M matrices. A *point* holds the K x K logs of
the transitions or rates, and then the K x K x C effects. Arrays are flat.
"""

import math

import numpy as np

from trellisd.compiled import Floats, Matrix, OutCube, OutFloats, inline, routine
from trellisd.compiled.simd import LANES, load, raw, splat, total
from trellisd.compiled.simd_math import log, where_above
from trellisd.compiled.struct import Struct
from trellisd.emissions.matrices import sweep
from trellisd.hmm.move_kernels import driven_moves, timed_moves
from trellisd.learning.kernels.rate_gradient import rate_gradients

_UNINFORMED = 1e-10  # a parameter with less information than this is left where it is


class Design(Struct):
    """What the M matrices depend on, and one thread's room for them."""

    states: int
    timed: bool
    gaps: Floats  # M, even if not timed
    covariates: Floats  # M x C
    free: Floats  # for each entry of a point: 1 if it is fitted, and else 0
    pseudo_counts: Floats  # K x K moves that the prior imagines, with the covariates at 0
    pseudo_times: Floats  # K x K: the time in which it imagines them, if timed
    ridge: float  # the precision of each effect's normal prior
    matrices: OutFloats  # M x K x K
    gradients: OutFloats  # M x K x K, if timed


@routine(allocates=True)
def _covariates(design: Design) -> Matrix:
    count = len(design.gaps)
    return design.covariates.reshape((count, len(design.covariates) // count))


@routine(allocates=True)
def fill_matrices(design: Design, point: Floats) -> None:
    states, z = design.states, _covariates(design)
    logs, effects = point[: states * states], point[states * states :]
    if design.timed:
        timed_moves(states, logs, effects, z, design.gaps, design.matrices)
    else:
        driven_moves(states, logs, effects, z, design.matrices)


@routine
def height_at(design: Design, point: Floats, counts: Floats) -> float:
    """What the fit maximises. Like `gradient_at`, it needs the matrices of `point`."""
    states, sums = design.states, splat(0.0)
    for at in range(0, len(counts), LANES):
        seen, moves = load(counts, at, splat(0.0)), load(design.matrices, at, splat(1.0))
        logs = where_above(moves, 1e-307, log(moves), -math.inf)
        sums = sums + where_above(seen, 1e-100, seen * logs, 0.0)
    height: float = total(sums)
    for first in range(0, states * states, states):
        imagined, mass = _row_of_prior(design, point, first)
        for at in range(first, first + states):
            if design.pseudo_counts[at] > 0:
                height += design.pseudo_counts[at] * point[at]
                height -= design.pseudo_times[at] * math.exp(point[at])
        if not design.timed:
            height -= imagined * math.log(mass)
    for at in range(states * states, len(point)):
        height -= design.free[at] * design.ridge * point[at] ** 2 / 2
    return height


@routine
def _row_of_prior(design: Design, point: Floats, first: int) -> tuple[float, float]:
    """The sums of its pseudo-counts and of its weights."""
    imagined = mass = 0.0
    for at in range(first, first + design.states):
        imagined += design.pseudo_counts[at]
        mass += math.exp(point[at])
    return imagined, mass


@routine(allocates=True)
def gradient_at(design: Design, point: Floats, counts: Floats, gradient: OutFloats) -> None:
    """0 for what is not free."""
    states, size, z = design.states, design.states**2, _covariates(design)
    width, moves, seen, out = z.shape[1], raw(design.matrices), raw(counts), raw(gradient)
    for first in range(0, size, states):
        imagined, mass = _row_of_prior(design, point, first)
        for at in range(first, first + states):
            exposure = design.pseudo_times[at] if design.timed else imagined / mass
            gradient[at] = design.pseudo_counts[at] - exposure * math.exp(point[at])
    for at in range(size, len(point)):
        gradient[at] = -design.ridge * point[at]
    timed, by_rate = design.timed, raw(design.gradients)
    if timed:
        rate_gradients(states, point[:size], point[size:], z, design.gaps, counts, design.gradients)
    for m in range(len(z)):
        for first in range(0, size, states):
            leaving = 0.0 if timed else _row_sum(counts, m * size + first, states)
            for move in range(first, first + states):
                at = m * size + move
                slope = by_rate[at] if timed else seen[at] - leaving * moves[at]
                out[move] += slope
                for column in range(width):
                    out[size + move * width + column] += slope * z[m, column]
    for at in range(len(gradient)):
        gradient[at] = gradient[at] if design.free[at] else 0.0


@inline
def _row_sum(counts: Floats, first: int, states: int) -> float:
    leaving = 0.0
    for at in range(first, first + states):
        leaving += raw(counts)[at]
    return leaving


@routine(allocates=True)
def guess_covariances(design: Design, point: Floats, counts: Floats) -> OutCube:
    """For each move, a guess at the inverse curvature in its log and its effects.

    It is that of a logistic regression of the move, which is nearly right while moves are rare.
    The mean of the expected and the observed squared residual keeps far steps short.
    """
    states, size, z = design.states, design.states**2, _covariates(design)
    width, moves, seen = z.shape[1], raw(design.matrices), raw(counts)
    blocks = np.zeros((size, 1 + width, 1 + width))
    for m in range(len(z)):
        for first in range(0, size, states):
            leaving = _row_sum(counts, m * size + first, states)
            for move in range(first, first + states):
                made, chance = seen[m * size + move], moves[m * size + move]
                weight = (made * (1 - 2 * chance) + leaving * chance) / 2
                blocks[move, 0, 0] += weight
                for a in range(width):
                    blocks[move, 1 + a, 0] += weight * z[m, a]
                    for b in range(a + 1):
                        blocks[move, 1 + a, 1 + b] += weight * z[m, a] * z[m, b]
    for move in range(size):
        block = blocks[move]
        expected = design.pseudo_times[move] * math.exp(point[move])
        block[0, 0] += (design.pseudo_counts[move] + expected) / 2
        for a in range(1, 1 + width):
            block[a, a] += design.ridge
            for b in range(a):
                block[b, a] = block[a, b]
        least = _UNINFORMED * max(block[0, 0], 1.0)
        for a in range(1 + width):
            sweep(block, a, least if design.free[place(size, width, move, a)] else math.inf)
    return -blocks


@inline
def place(size: int, width: int, move: int, term: int) -> int:
    """Where a point holds a move's log (term 0) or one of its effects."""
    return size + move * width + term - 1 if term else move
