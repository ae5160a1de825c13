"""Normal log-densities of T readings of D features, for `LANES` states at a time.

    log N(x; m, S) = -|z|^2 / 2 - sum(log diag L) - D log(2 pi) / 2,  with S = L L' and L z = x - m

The mean m may be a linear function of earlier readings. A missing feature is marginalised: the
density is that of the features present.
"""

import math

import numpy as np

from trellisd.compiled import (
    Cube,
    Floats,
    Ints,
    Matrix,
    OutCube,
    OutFloats,
    OutMatrix,
    inline,
    kernel,
    routine,
)
from trellisd.compiled.aligned import aligned
from trellisd.compiled.simd import LANES, load_padded, splat, store
from trellisd.compiled.simd_math import (
    divide,
    fma,
    log,
    sqrt,
    store_first,
    store_padded,
    where_above,
)
from trellisd.emissions.special import LOG_ROOT_TWO_PI
from trellisd.emissions.tables import LOWEST_SCORE, new_table, set_entry


def estimate_work(table: Cube, with_gaps: float) -> float:
    """Nanoseconds to score a step, where missing values may add up to `with_gaps`.

    Limits are set by this before the readings are seen. Counting a part of the worst case keeps
    gaps from buying much more time, without refusing long sequences that have none.
    """
    return 4 + table.size / 12 + with_gaps / 16


@kernel(allocates=True)
def diagonal_table(means: Matrix, variances: Matrix) -> OutCube:
    table = new_table(len(means), 3 * means.shape[1])
    for state in range(len(means)):
        for feature in range(means.shape[1]):
            deviation = math.sqrt(variances[state, feature])
            set_entry(table, state, 3 * feature, means[state, feature])
            set_entry(table, state, 3 * feature + 1, 1 / deviation)
            set_entry(table, state, 3 * feature + 2, -math.log(deviation) - LOG_ROOT_TWO_PI)
    return table


@kernel
def score_diagonal(table: Cube, readings: Matrix, scores: OutMatrix) -> None:
    states, width, zero = scores.shape[1], readings.shape[1], splat(0.0)
    for step in range(len(scores)):
        for k in range(0, states, LANES):  # what spills into the next row is then overwritten
            peak = squares = zero
            for feature in range(width):
                value = readings[step, feature]
                if not math.isnan(value):
                    at = 3 * (k * width + feature * LANES)
                    z = (value - load_padded(table, at, zero)) * load_padded(
                        table, at + LANES, zero
                    )
                    squares = fma(z, z, squares)
                    peak = peak + load_padded(table, at + 2 * LANES, zero)
            score = fma(squares, -0.5, peak)
            store(scores, step * states + k, where_above(score, LOWEST_SCORE, score, LOWEST_SCORE))


# A regression table holds, in this order: the factor of the whole covariance matrix, that matrix's
# lower triangle, and for each feature an intercept and its slopes. A factor is the lower triangle
# of Cholesky's with the diagonal inverted, and then the log-density at the mean.


@inline
def triangle(width: int) -> int:
    return width * (width + 1) >> 1


@kernel(allocates=True)
def regression_table(slopes: Cube, intercepts: Matrix, covariances: Cube) -> OutCube:
    """`slopes[k, i, lag * D + j]` is the effect on feature i of feature j, `lag` + 1 steps back."""
    states, width, inputs = slopes.shape
    cells = triangle(width)
    table = new_table(states, 2 * cells + 1 + width * (1 + inputs))
    for state in range(states):
        for i in range(width):
            for j in range(i + 1):
                set_entry(table, state, cells + 1 + triangle(i) + j, covariances[state, i, j])
            entry = 2 * cells + 1 + i * (1 + inputs)
            set_entry(table, state, entry, intercepts[state, i])
            for j in range(inputs):
                set_entry(table, state, entry + 1 + j, slopes[state, i, j])
    complete = np.zeros(width)
    for group in range(len(table)):
        entries = table[group].reshape(-1)
        _factorise(entries, complete, entries)
    return table


@routine
def _factorise(entries: Floats, reading: Floats, factor: OutFloats) -> None:
    """Factor the covariance of the features that `reading` has. The others get zeros."""
    peak = zero = splat(0.0)
    matrix = (triangle(len(reading)) + 1) * LANES
    for i in range(len(reading)):
        row = triangle(i) * LANES
        for j in range(i + 1):
            other, at = triangle(j) * LANES, row + j * LANES
            if math.isnan(reading[i]) or math.isnan(reading[j]):
                store_padded(factor, at, zero)
                continue
            rest = whole = load_padded(entries, matrix + at, zero)
            for n in range(0, j * LANES, LANES):
                left, right = (
                    load_padded(factor, row + n, zero),
                    load_padded(factor, other + n, zero),
                )
                rest = rest - left * right
            if j < i:
                store_padded(factor, at, rest * load_padded(factor, other + j * LANES, zero))
            else:
                least = fma(whole, 1e-16, 5e-324)  # rounding must not leave a variance of 0
                deviation = sqrt(where_above(rest, least, rest, least))
                store_padded(factor, at, divide(1.0, deviation))
                peak = peak - (log(deviation) + LOG_ROOT_TWO_PI)
    store_padded(factor, matrix - LANES, peak)


@kernel(allocates=True)
def score_regression(table: Cube, order: int, readings: Matrix, scores: OutMatrix) -> None:
    """Score the last `len(scores)` readings: 0 unless the `order` before are all complete."""
    states, width, zero = scores.shape[1], readings.shape[1], splat(0.0)
    skip = len(readings) - len(scores)
    partial, whitened = aligned((triangle(width) + 1) * LANES), aligned(width * LANES)
    for group in range(len(table)):
        entries, k = table[group].reshape(-1), group * LANES
        complete, factored = 0, -1  # the run of complete readings; the step that `partial` fits
        for step in range(max(skip - order, 0), len(readings)):
            gaps, refit = False, factored < 0
            for i in range(width):
                gaps |= math.isnan(readings[step, i])
            if step >= skip:
                at = (step - skip) * states + k
                if complete < order:
                    store_first(scores, at, states - k, zero)
                elif not gaps:
                    _score_one(entries, entries, order, readings, step, whitened, scores, at, k)
                else:
                    for i in range(width):
                        refit |= math.isnan(readings[step, i]) != math.isnan(readings[factored, i])
                    if refit:
                        _factorise(entries, readings[step], partial)
                        factored = step
                    _score_one(entries, partial, order, readings, step, whitened, scores, at, k)
            complete = 0 if gaps else complete + 1


@inline
def _score_one(
    entries: Floats,
    factor: Floats,
    order: int,
    readings: Matrix,
    step: int,
    whitened: OutFloats,
    scores: OutMatrix,
    place: int,
    k: int,
) -> None:
    width, zero = readings.shape[1], splat(0.0)
    squares, at, row = zero, (2 * triangle(width) + 1) * LANES, 0
    for i in range(width):
        mean = load_padded(entries, at, zero)
        at += LANES
        for lag in range(1, order + 1):
            for j in range(width):
                mean = fma(load_padded(entries, at, zero), readings[step - lag, j], mean)
                at += LANES
        rest = zero if math.isnan(readings[step, i]) else mean - readings[step, i]
        for j in range(0, i * LANES, LANES):
            rest = fma(load_padded(factor, row + j, zero), load_padded(whitened, j, zero), rest)
        z = rest * load_padded(factor, row + i * LANES, zero)
        store_padded(whitened, i * LANES, 0.0 - z)
        squares = fma(z, z, squares)
        row += (i + 1) * LANES
    score = fma(squares, -0.5, load_padded(factor, row, zero))
    score = where_above(score, LOWEST_SCORE, score, LOWEST_SCORE)
    store_first(scores, place, scores.shape[1] - k, score)


@kernel
def colour_noise(means: Matrix, factors: Cube, path: Ints, noise: OutMatrix) -> None:
    """Turn standard normal `noise` into draws along `path`, by each state's Cholesky factor."""
    for step in range(len(path)):
        state = path[step]
        for i in range(noise.shape[1] - 1, -1, -1):
            value = 0.0
            for j in range(i + 1):
                value += factors[state, i, j] * noise[step, j]
            noise[step, i] = means[state, i] + value
