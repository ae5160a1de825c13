"""Statistics of the normal families, each a regression of a reading on [1, lagged readings].

Moments are taken of the residuals under the present parameters, not of the readings, so a narrow
state far from the others loses no precision.
"""

import math

import numpy as np

from trellisd.compiled import Floats, Ints, Matrix, OutMatrix, Random, inline, routine
from trellisd.compiled.simd import LANES, load_padded, splat, total
from trellisd.learning.kernels.matrices import sweep
from trellisd.learning.kernels.structs import ABSENT, DIAGONAL, PARTIAL, Problem, Run, Scratch

_BLOCK = 256
# Most states have no share in most steps. Leaving these out moves EM's bound by no more.
_NEGLIGIBLE = 1e-15


@routine(allocates=True)
def gather_moments(
    problem: Problem, run: Run, scratch: Scratch, weights: Floats, random: Random, draw: bool
) -> None:
    """Add to `scratch.moments` by `weights` (T x C), or by `scratch.members` if there are none."""
    width, count = problem.width, len(run.usage)
    inputs = 1 + problem.order * width
    size = inputs + width
    presence, members, soft = problem.presence, scratch.members, len(weights) > 0
    moments = scratch.moments.reshape((count, size, size))
    covariances = run.covariances.reshape((count, width, width))
    steps, shares = np.empty(_BLOCK + 1, np.int32), np.empty(_BLOCK + LANES)
    values, room = np.empty((size, _BLOCK)), np.empty((width, width))
    for first in range(0, len(presence), _BLOCK):
        for component in range(count):
            found = 0
            for t in range(first, min(first + _BLOCK, len(presence))):
                share = weights[t * count + component] if soft else members[t] == component
                steps[found], shares[found] = t, share
                found += (share > _NEGLIGIBLE) & (presence[t] != ABSENT)
            if not found:
                continue
            while found % LANES:
                steps[found], shares[found] = steps[0], 0.0
                found += 1
            _lay_out(problem, run, component, steps[:found], values)
            sums = moments[component]
            for n in range(found if problem.partial else 0):
                if presence[steps[n]] == PARTIAL:
                    _fill(covariances[component], values, n, shares[n], sums, room, random, draw)
            for a in range(size):
                for b in range(a + 1):
                    if b < inputs or b == a or problem.covariance < DIAGONAL:
                        sums[a, b] += _dot(shares, values[a], values[b], found)


@inline
def _lay_out(problem: Problem, run: Run, component: int, steps: Ints, values: OutMatrix) -> None:
    """One column of [1, lagged readings, residuals] for each of `steps`."""
    readings, width = problem.readings, problem.width
    lagged = problem.order * width
    for n in range(len(steps)):
        values[0, n] = 1.0
    for i in range(lagged):
        offset = i % width - (1 + i // width) * width
        for n in range(len(steps)):
            values[1 + i, n] = readings[steps[n] * width + offset]
    for feature in range(width):
        residuals, mean = values[1 + lagged + feature], run.means[component * width + feature]
        for n in range(len(steps)):
            residuals[n] = readings[np.uint64(steps[n] * width + feature)] - mean
        for i in range(lagged):
            slope = run.slopes[(component * width + feature) * lagged + i]
            for n in range(len(steps)):
                residuals[n] -= slope * values[1 + i, n]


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
