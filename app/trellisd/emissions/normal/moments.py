"""The sufficient statistics of the normal families.

For each component they are the moments sum_t r[t] v[t] v[t]' of v = [1, lagged readings,
residuals], where r[t] is the component's responsibility for step t. Taking the residuals under the
present parameters, and not the readings, keeps the precision of a narrow state far from the others.
"""

import math

import numpy as np

from trellisd.compiled import (
    Floats,
    Ints,
    Matrix,
    OutCube,
    OutFloats,
    OutInts,
    OutMatrix,
    Random,
    branch,
    inline,
    routine,
)
from trellisd.compiled.simd import LANES, load_padded, splat, total
from trellisd.compiled.simd_math import store_padded
from trellisd.emissions.matrices import sweep
from trellisd.emissions.normal.structs import ABSENT, DIAGONAL, PARTIAL, Components, Regression

_BLOCK = 256
# Most states have no share in most steps. Leaving these out moves EM's bound by no more.
_NEGLIGIBLE = 1e-15


@routine(allocates=True)
def gather_moments(
    data: Regression,
    now: Components,
    responsibilities: Floats,
    path: Ints,
    random: Random,
    draw: bool,
) -> OutCube:
    """The lower triangles. `responsibilities` is T x C; if it is empty, `path` holds."""
    width, count = data.width, len(now.usage)
    inputs = 1 + data.order * width
    size = inputs + width
    presence, moments = data.presence, np.zeros((count, size, size))
    # A block of steps lies along the rows, so that each sum over steps is a dot product.
    block, values = np.zeros((size, _BLOCK)), np.zeros((size, _BLOCK))
    places, shares = np.empty(_BLOCK, np.int32), np.empty(_BLOCK + LANES)
    room = np.empty((width, width))
    for first in range(0, len(presence), _BLOCK):
        length = min(_BLOCK, len(presence) - first)
        _lay_out(data, first, length, block)
        for component in range(count):
            used = 0
            if len(responsibilities):
                column = responsibilities[first * count + component :]
                for n in range(length):
                    shares[n] = column[np.uint64(n * count)] * block[0, n]
            else:
                for n in range(length):
                    shares[n] = (path[np.uint64(first + n)] == component) * block[0, n]
            for n in range(length):
                used += shares[n] > _NEGLIGIBLE
            if not used:
                continue
            if 4 * used > length and not data.partial:
                used = length
                for i in range(size):
                    for n in range(_BLOCK):
                        values[i, n] = block[i, n]
            else:
                _pack(block, shares[:length], places, values)
            store_padded(shares, used, splat(0.0))
            _subtract_means(now, component, inputs, values, used)
            sums = moments[component]
            if data.partial:
                covariance = now.covariances[component]
                for n in range(used):
                    if presence[first + places[n]] == PARTIAL:
                        _fill(covariance, values, n, shares[n], sums, room, random, draw)
            for a in range(size):
                for b in range(a + 1):
                    if b < inputs or b == a or data.covariance < DIAGONAL:
                        sums[a, b] += _dot(shares, values[a], values[b], used)
    return moments


@routine
def _lay_out(data: Regression, first: int, length: int, block: OutMatrix) -> None:
    """A column of [1, lagged readings, reading] for each step, or of zeros if it is no use."""
    readings, presence, width = data.readings, data.presence[first:], data.width
    for n in range(length):
        block[0, n] = presence[n] != ABSENT
    for i in range(len(block) - 1):
        lag = (1 + i // width) % (data.order + 1)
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
def _subtract_means(
    now: Components, component: int, inputs: int, values: OutMatrix, used: int
) -> None:
    width = len(values) - inputs
    for feature in range(width):
        row = values[inputs + feature]
        for i in range(inputs):
            slope = now.slopes[component, feature, i - 1] if i else now.means[component, feature]
            given = values[i]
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


@branch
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
