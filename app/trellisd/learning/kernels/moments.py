"""Statistics of the normal families, each a regression of a reading on [1, lagged readings].

Moments are taken of the residuals under the present parameters, not of the readings, so a narrow
state far from the others loses no precision.
"""

import math

import numpy as np

from trellisd.compiled import Floats, Matrix, OutFloats, OutInts, OutMatrix, Random, inline, routine
from trellisd.compiled.simd import LANES, load_padded, splat, total
from trellisd.learning.kernels.counts import clear, copy
from trellisd.learning.kernels.matrices import sweep
from trellisd.learning.kernels.structs import ABSENT, DIAGONAL, PARTIAL, Problem, Run, Scratch

_BLOCK = 256
# Most states have no share in most steps. Leaving these out moves EM's bound by no more.
_NEGLIGIBLE = 1e-15


@routine(allocates=True)
def gather_moments(
    problem: Problem, run: Run, scratch: Scratch, weights: Floats, random: Random, draw: bool
) -> None:
    """Add to `scratch.moments` by `weights` (T x C), or by `scratch.picks` if there are none."""
    width, count = problem.width, len(run.usage)
    inputs = 1 + problem.order * width
    size = inputs + width
    presence, moments = problem.presence, scratch.moments.reshape((count, size, size))
    covariances = run.covariances.reshape((count, width, width))
    # A block of steps lies along the rows, so that each sum over steps is a dot product.
    block, values = np.zeros((size, _BLOCK)), np.zeros((size, _BLOCK))
    places, shares = np.empty(_BLOCK, np.int32), np.empty(_BLOCK + LANES)
    room = np.empty((width, width))
    for first in range(0, len(presence), _BLOCK):
        length = min(_BLOCK, len(presence) - first)
        _lay_out(problem, first, length, block)
        for component in range(count):
            used = 0
            if len(weights):
                column = weights[first * count + component :]
                for n in range(length):
                    shares[n] = column[np.uint64(n * count)] * block[0, n]
            else:
                for n in range(length):
                    shares[n] = (scratch.picks[np.uint64(first + n)] == component) * block[0, n]
            for n in range(length):
                used += shares[n] > _NEGLIGIBLE
            if not used:
                continue
            if 4 * used > length and not problem.partial:
                used = length
                for i in range(size):
                    copy(block[i], values[i])
            else:
                _pack(block, shares[:length], places, values)
            clear(shares[used : used + LANES])
            _subtract_means(run, component, inputs, values, used)
            sums = moments[component]
            for n in range(used if problem.partial else 0):
                if presence[first + places[n]] == PARTIAL:
                    _fill(covariances[component], values, n, shares[n], sums, room, random, draw)
            for a in range(size):
                for b in range(a + 1):
                    if b < inputs or b == a or problem.covariance < DIAGONAL:
                        sums[a, b] += _dot(shares, values[a], values[b], used)


@routine
def _lay_out(problem: Problem, first: int, length: int, block: OutMatrix) -> None:
    """A column of [1, lagged readings, reading] for each step, or of zeros if it is no use."""
    readings, presence, width = problem.readings, problem.presence[first:], problem.width
    for n in range(length):
        block[0, n] = presence[n] != ABSENT
    for i in range(len(block) - 1):
        lag = (1 + i // width) % (problem.order + 1)
        at, row = (first - lag) * width + i % width, block[1 + i]
        for n in range(length):
            row[n] = readings[np.uint64(at + n * width)] if presence[n] != ABSENT else 0.0


@routine
def _pack(block: Matrix, shares: OutFloats, places: OutInts, values: OutMatrix) -> None:
    """Move the columns that have a share, and their shares, to the front."""
    used = 0
    for n in range(len(shares)):
        places[np.uint64(used)] = n
        used += shares[n] > _NEGLIGIBLE
    for n in range(used):
        shares[n] = shares[places[n]]
    for i in range(len(block)):
        for n in range(used):
            values[i, n] = block[i, np.uint64(places[n])]


@routine
def _subtract_means(run: Run, component: int, inputs: int, values: OutMatrix, used: int) -> None:
    width = len(values) - inputs
    for feature in range(width):
        row, at = values[inputs + feature], component * width + feature
        for i in range(inputs):
            slope, given = run.slopes[at * (inputs - 1) + i - 1] if i else run.means[at], values[i]
            for n in range(used):
                row[n] -= slope * given[n]


@inline
def _dot(shares: Floats, a: Floats, b: Floats, length: int) -> float:
    sums = splat(0.0)
    for n in range(0, length, LANES):
        weighed = load_padded(shares, n, sums) * load_padded(a, n, sums)
        sums = sums + weighed * load_padded(b, n, sums)
    result: float = total(sums)
    return result


@routine
def _fill(
    covariance: Matrix,
    values: OutMatrix,
    column: int,
    share: float,
    sums: OutMatrix,
    room: OutMatrix,
    random: Random,
    draw: bool,
) -> None:
    """Fill the missing residuals of a column from their law given the others.

    Gibbs draws them. EM takes their mean, and adds their covariance to `sums`.
    """
    width = len(covariance)
    first = len(values) - width
    for i in range(width):
        for j in range(width):
            room[i, j] = covariance[i, j]
    for i in range(width):
        if not math.isnan(values[first + i, column]):
            sweep(room, i, 0.0)
    # A swept feature has no positive diagonal, which tells it from the ones still to fill.
    for i in range(width):
        if not math.isnan(values[first + i, column]):
            continue
        value = 0.0
        for j in range(width):
            if room[j, j] < 0:
                value += room[i, j] * values[first + j, column]
            elif j <= i and not draw:
                sums[first + i, first + j] += share * room[i, j]
        if draw:
            value += math.sqrt(max(room[i, i], 0.0)) * random.standard_normal()
            sweep(room, i, 0.0)
        values[first + i, column] = value
