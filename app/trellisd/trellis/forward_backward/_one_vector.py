"""The passes for a chain whose row of states fits one vector.

Fits make thousands of passes, nearly always with few states and no move ruled out. Every state
then gets a share of the likeliest at each step, so none can be lost to underflow. A row of alpha
or beta stays in a register, and is rescaled only when it grows small.

`work.vectors` holds three vectors for each state i of each matrix A: A[i, :], A[:, i], and the
expected moves out of i, not yet multiplied by A[i, :].
"""

import math

from trellisd.compiled import Floats, OutFloats, OutInts, Random, inline, kernel, routine
from trellisd.compiled.simd import (
    LANES,
    lanes_below,
    larger,
    load,
    load_padded,
    raw,
    splat,
    store,
    total,
)
from trellisd.compiled.simd_math import exp, fma, load_first, store_first, store_padded, where_above
from trellisd.trellis.forward_backward.workspace import Workspace, matrix_into

LEAST_MOVE = 1e-40
RESCALE_BELOW = 1e-30
NEGLIGIBLE_SCORE = -400.0  # beside a step's best; products with less would be slow denormals
_ROW, _COLUMN, _COUNTS, _STRIDE = range(0, 4 * LANES, LANES)


@routine
def filter_states(work: Workspace, initial: Floats, transitions: Floats) -> float:
    """The log-likelihood, or NaN if the chain or its scores need `_scaled`."""
    states, vectors = work.states, work.vectors
    if states > LANES:
        return math.nan
    for at in range(len(vectors)):
        vectors[at] = 0.0
    for first in range(0, work.matrices * states, states):
        for i in range(states):
            for j in range(states):
                move = transitions[(first + i) * states + j]
                if move < LEAST_MOVE:
                    return math.nan
                vectors[(first + i) * _STRIDE + _ROW + j] = move
                vectors[(first + j) * _STRIDE + _COLUMN + i] = move
    # A constant number of lanes unrolls the loops over states. Spare lanes hold zeros.
    if states == 2:
        return _filter(2, 2, work, initial)
    if states == 3:
        return _filter(3, 3, work, initial)
    if states == 4:
        return _filter(4, 4, work, initial)
    return _filter(LANES, states, work, initial)


@inline
def _filter(lanes: int, states: int, work: Workspace, initial: Floats) -> float:
    vectors, alpha, densities = work.vectors, work.alpha, work.densities
    bounds, index, zero = work.bounds, work.matrix_index, splat(0.0)
    log_likelihood = _find_densities(states, work.scores, densities)
    for sequence in range(len(bounds) - 1):
        predicted, mass = load_first(initial, 0, states, zero), 1.0
        for t in range(bounds[sequence], bounds[sequence + 1]):
            row = predicted * load_first(densities, t * states, states, zero)
            mass = total(row)
            if not mass > RESCALE_BELOW:
                if not mass > RESCALE_BELOW * LEAST_MOVE:
                    return math.nan
                log_likelihood += math.log(mass)
                row, mass = row * (1 / mass), 1.0
            store(alpha, t * states, row)  # what spills into the next row is then overwritten
            at = matrix_into(index, t + 1) * states * _STRIDE + _ROW
            predicted = load_padded(vectors, at, zero) * row[0]
            for i in range(1, lanes):
                predicted = fma(load_padded(vectors, at + i * _STRIDE, zero), row[i], predicted)
        log_likelihood += math.log(mass)
    return log_likelihood


@inline
def _find_densities(states: int, scores: Floats, densities: OutFloats) -> float:
    """Each step's densities beside its greatest. Returns the log of the product of those."""
    tops, row, out = 0.0, raw(scores), raw(densities)
    for first in range(0, len(scores), states):
        top = row[first]
        for i in range(1, states):
            top = larger(top, row[first + i])
        for i in range(states):
            out[first + i] = row[first + i] - top
        tops += top
    for at in range(0, len(densities), LANES):
        gaps = load(densities, at, splat(0.0))
        store(densities, at, where_above(gaps, NEGLIGIBLE_SCORE, exp(gaps), 0.0))
    return tops


@kernel
def normalise(work: Workspace) -> None:
    """Make each row of alpha sum to 1. The other passes take any scale."""
    states, alpha = work.states, raw(work.alpha)
    for first in range(0, len(work.alpha), states):
        mass = 0.0
        for at in range(first, first + states):
            mass += alpha[at]
        for at in range(first, first + states):
            alpha[at] /= mass


@routine
def smooth(work: Workspace) -> None:
    states, vectors, counts = work.states, work.vectors, work.transition_counts
    if states == 2:
        _smooth(2, 2, work)
    elif states == 3:
        _smooth(3, 3, work)
    elif states == 4:
        _smooth(4, 4, work)
    else:
        _smooth(LANES, states, work)
    for i in range(len(counts) // states):
        for j in range(states):
            at = i * _STRIDE + j
            counts[i * states + j] = vectors[at + _ROW] * vectors[at + _COUNTS]


@inline
def _smooth(lanes: int, states: int, work: Workspace) -> None:
    vectors, alpha, densities = work.vectors, work.alpha, work.densities
    bounds, index, responsibilities = work.bounds, work.matrix_index, work.responsibilities
    zero = splat(0.0)
    for sequence in range(len(bounds) - 1):
        # `ahead` is beta times the densities, at step t + 1. The matrix into that step is `at`.
        ahead, beta, at = zero, splat(1.0), 0
        for t in range(bounds[sequence + 1] - 1, bounds[sequence] - 1, -1):
            row = load_first(alpha, t * states, states, zero)
            row = row * (1 / total(row * beta))
            store_first(responsibilities, t * states, states, row * beta)
            for i in range(lanes):
                cell = at + i * _STRIDE + _COUNTS
                store_padded(vectors, cell, fma(ahead, row[i], load_padded(vectors, cell, zero)))
            ahead = beta * load_first(densities, t * states, states, zero)
            if total(ahead) < RESCALE_BELOW:
                ahead = ahead * (1 / total(ahead))
            at = matrix_into(index, t) * states * _STRIDE
            beta = load_padded(vectors, at + _COLUMN, zero) * ahead[0]
            for j in range(1, lanes):
                beta = fma(load_padded(vectors, at + j * _STRIDE + _COLUMN, zero), ahead[j], beta)


@routine
def draw_path(work: Workspace, random: Random, path: OutInts) -> None:
    states, bounds, index, zero = work.states, work.bounds, work.matrix_index, splat(0.0)
    vectors, alpha, drawn = work.vectors, raw(work.alpha), raw(path)
    for sequence in range(len(bounds) - 1):
        last, state = bounds[sequence + 1] - 1, 0
        for t in range(last, bounds[sequence] - 1, -1):
            # The draw is made for every next state at once, so that it need not wait for that one.
            at, running = matrix_into(index, t + 1) * states * _STRIDE + _ROW, zero
            for i in range(states):
                moves = load_padded(vectors, at + i * _STRIDE, zero) if t < last else splat(1.0)
                running = fma(moves, alpha[t * states + i], running)
            targets, running, chosen = running * (1 - random.random()), zero, 0
            for i in range(states - 1):
                moves = load_padded(vectors, at + i * _STRIDE, zero) if t < last else splat(1.0)
                running = fma(moves, alpha[t * states + i], running)
                chosen += lanes_below(running, targets) >> state & 1
            drawn[t] = state = chosen
