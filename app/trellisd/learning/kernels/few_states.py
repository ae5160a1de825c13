"""Forward and backward passes for a chain whose row of states fits one vector.

Fits make these passes thousands of times, nearly always with few states and no move ruled out.
Then no state can be lost to underflow, and a row can stay in a register, unnormalised, which is
several times faster than the general passes of `trellisd.hmm`.
"""

import math

from trellisd.compiled import Floats, OutFloats, Random, Sizes, inline, routine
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
from trellisd.learning.kernels.structs import Problem, Run, Scratch

_LEAST_MOVE = 1e-40
_RESCALE_BELOW = 1e-30
_NEGLIGIBLE_SCORE = -400.0  # beside a step's best; products with less would be slow denormals
_SQUARE = LANES * LANES
TABLE_SIZE = 3 * _SQUARE  # the transitions, their transpose and the expected moves


@routine
def filter_few(problem: Problem, run: Run, scratch: Scratch) -> float:
    """The log-likelihood, or NaN if this needs the general pass.

    Each row of `scratch.filtered` is left in a scale of its own.
    """
    count, table = problem.states, scratch.table
    if count > LANES:
        return math.nan
    for at in range(len(table)):
        table[at] = 0.0
    for i in range(count):
        for j in range(count):
            move = table[i * LANES + j] = run.transitions[i * count + j]
            table[_SQUARE + j * LANES + i] = move
            if move < _LEAST_MOVE:
                return math.nan
    # A constant size unrolls the loops over states.
    if count == 2:
        return _filter(2, 2, problem.bounds, run.initial, scratch)
    if count == 3:
        return _filter(3, 3, problem.bounds, run.initial, scratch)
    if count == 4:
        return _filter(4, 4, problem.bounds, run.initial, scratch)
    return _filter(LANES, count, problem.bounds, run.initial, scratch)


@inline
def _filter(size: int, count: int, bounds: Sizes, initial: Floats, scratch: Scratch) -> float:
    table, filtered, densities = scratch.table, scratch.filtered, scratch.densities
    log_likelihood, zero = _find_densities(count, scratch.scores, densities), splat(0.0)
    for sequence in range(len(bounds) - 1):
        predicted, mass = load_first(initial, 0, count, zero), 1.0
        for t in range(bounds[sequence], bounds[sequence + 1]):
            row = predicted * load_first(densities, t * count, count, zero)
            mass = total(row)
            if not mass > _RESCALE_BELOW:
                if not mass > _RESCALE_BELOW * _LEAST_MOVE:
                    return math.nan
                log_likelihood += math.log(mass)
                row, mass = row * (1 / mass), 1.0
            store(filtered, t * count, row)  # what spills into the next row is then overwritten
            predicted = load_padded(table, 0, zero) * row[0]
            for i in range(1, size):
                predicted = fma(load_padded(table, i * LANES, zero), row[i], predicted)
        log_likelihood += math.log(mass)
    return log_likelihood


@inline
def _find_densities(count: int, scores: Floats, densities: OutFloats) -> float:
    """Each step's densities beside its greatest. Returns the log of the product of those."""
    tops, row, out = 0.0, raw(scores), raw(densities)
    for first in range(0, len(scores), count):
        top = row[first]
        for i in range(1, count):
            top = larger(top, row[first + i])
        for i in range(count):
            out[first + i] = row[first + i] - top
        tops += top
    for at in range(0, len(densities), LANES):
        gaps = load(densities, at, splat(0.0))
        store(densities, at, where_above(gaps, _NEGLIGIBLE_SCORE, exp(gaps), 0.0))
    return tops


@routine
def smooth_few(problem: Problem, scratch: Scratch) -> None:
    """After `filter_few`: smoothed probabilities to `scratch.weights`, and the expected moves."""
    count, table = problem.states, scratch.table
    if count == 2:
        _smooth(2, 2, problem.bounds, scratch)
    elif count == 3:
        _smooth(3, 3, problem.bounds, scratch)
    elif count == 4:
        _smooth(4, 4, problem.bounds, scratch)
    else:
        _smooth(LANES, count, problem.bounds, scratch)
    for i in range(count):
        for j in range(count):
            scratch.moves[i * count + j] = table[i * LANES + j] * table[2 * _SQUARE + i * LANES + j]


@inline
def _smooth(size: int, count: int, bounds: Sizes, scratch: Scratch) -> None:
    table, filtered, densities = scratch.table, scratch.filtered, scratch.densities
    weights, zero = scratch.weights, splat(0.0)
    for sequence in range(len(bounds) - 1):
        # Given each state at the next step, and now: the likelihood of all later readings.
        ahead, behind = zero, splat(1.0)
        for t in range(bounds[sequence + 1] - 1, bounds[sequence] - 1, -1):
            row = load_first(filtered, t * count, count, zero)
            row = row * (1 / total(row * behind))
            store_first(weights, t * count, count, row * behind)
            for i in range(size):
                at = 2 * _SQUARE + i * LANES
                store_padded(table, at, fma(ahead, row[i], load_padded(table, at, zero)))
            ahead = behind * load_first(densities, t * count, count, zero)
            if total(ahead) < _RESCALE_BELOW:
                ahead = ahead * (1 / total(ahead))
            behind = load_padded(table, _SQUARE, zero) * ahead[0]
            for j in range(1, size):
                behind = fma(load_padded(table, _SQUARE + j * LANES, zero), ahead[j], behind)


@routine
def draw_few(problem: Problem, scratch: Scratch, random: Random) -> None:
    """After `filter_few`: draw `scratch.path`."""
    count, bounds, path, zero = problem.states, problem.bounds, raw(scratch.path), splat(0.0)
    table, filtered = scratch.table, raw(scratch.filtered)
    for sequence in range(len(bounds) - 1):
        last, state = bounds[sequence + 1] - 1, 0
        for t in range(last, bounds[sequence] - 1, -1):
            # The draw is made for every next state at once, so that it need not wait for that one.
            at, sums = t * count, zero
            for i in range(count):
                moves = load_padded(table, i * LANES, zero) if t < last else splat(1.0)
                sums = fma(moves, filtered[at + i], sums)
            targets, sums, chosen = sums * (1 - random.random()), zero, 0
            for i in range(count - 1):
                moves = load_padded(table, i * LANES, zero) if t < last else splat(1.0)
                sums = fma(moves, filtered[at + i], sums)
                chosen += lanes_below(sums, targets) >> state & 1
            path[t] = state = chosen
