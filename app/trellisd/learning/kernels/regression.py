"""The parameters of the normal families from their moments: the maximum, or a conjugate draw."""

import numpy as np

from trellisd.compiled import Floats, OutFloats, OutMatrix, Random, inline, routine
from trellisd.learning.kernels.counts import gamma
from trellisd.learning.kernels.matrices import draw_inverse_wishart, factor, hold_above, sweep
from trellisd.learning.kernels.structs import DIAGONAL, SPHERICAL, TIED, Problem, Run, Scratch

_UNUSED = 1e-9  # a component with fewer readings than this keeps its parameters


@routine(allocates=True)
def update_regressions(
    problem: Problem, run: Run, scratch: Scratch, random: Random, draw: bool
) -> None:
    width, count = problem.width, len(run.usage)
    inputs = 1 + problem.order * width
    moments = scratch.moments.reshape((count, inputs + width, inputs + width))
    covariances = run.covariances.reshape((count, width, width))
    root, least, noise = np.empty((width, width)), np.empty(width), np.empty(inputs + width)
    for i in range(width):
        least[i] = 1e-6 * problem.floors[i]
    for component in range(count):
        run.usage[component] = moments[component, 0, 0]
        if draw:
            _add_prior(problem, run, component, moments[component])
        _regress(moments[component], inputs, noise)

    together = count if problem.covariance == TIED else 1
    for first in range(0, count, together):
        seen = 0.0
        for component in range(first, first + together):
            seen += run.usage[component]
        if seen < _UNUSED and not draw:
            continue
        covariance = covariances[first]
        for i in range(width):
            for j in range(i + 1):
                scatter = problem.scatter_prior[i * width + j] if draw else 0.0
                for component in range(first, first + together):
                    scatter += moments[component, inputs + i, inputs + j]
                covariance[i, j] = covariance[j, i] = scatter
        _covariance_from_scatter(problem, covariance, seen, least, root, random, draw)
        if draw:
            factor(covariance, least, root)
        for component in range(first, first + together):
            for i in range(width):
                for j in range(width):
                    covariances[component, i, j] = covariance[i, j]
            if draw:
                _add_noise(moments[component], root, noise, random)
            for i in range(width):
                for p in range(inputs):
                    _shift(run, component * width + i, p, moments[component, p, inputs + i])


@inline
def _shift(run: Run, row: int, column: int, change: float) -> None:
    if column == 0:
        run.means[row] += change
    else:
        run.slopes[row * (len(run.slopes) // len(run.means)) + column - 1] += change


@routine
def _add_prior(problem: Problem, run: Run, component: int, sums: OutMatrix) -> None:
    """The prior on the coefficients is one light reading for each input."""
    width, weight = problem.width, problem.mean_weight
    lagged = problem.order * width
    for p in range(1 + lagged):
        sums[p, p] += weight
        for i in range(width):
            row = component * width + i
            gap = -run.slopes[row * lagged + p - 1] if p else problem.mean_prior[i] - run.means[row]
            sums[1 + lagged + i, p] += weight * gap
            for j in range(i + 1):
                other = component * width + j
                if p:
                    product = -gap * run.slopes[other * lagged + p - 1]
                else:
                    product = gap * (problem.mean_prior[j] - run.means[other])
                sums[1 + lagged + i, 1 + lagged + j] += weight * product


@routine
def _regress(sums: OutMatrix, inputs: int, sizes: OutFloats) -> None:
    """Sweep the inputs out of moments that are given below the diagonal."""
    for i in range(len(sums)):
        sizes[i] = sums[i, i]
        for j in range(i):
            sums[j, i] = sums[i, j]
    for p in range(inputs):
        sweep(sums, p, 1e-13 * sizes[p])


@routine
def _covariance_from_scatter(
    problem: Problem,
    matrix: OutMatrix,
    seen: float,
    least: Floats,
    root: OutMatrix,
    random: Random,
    draw: bool,
) -> None:
    width = len(matrix)
    if problem.covariance >= DIAGONAL:
        together = width if problem.covariance == SPHERICAL else 1
        for first in range(0, width, together):
            scatter, size = 0.0, seen * together
            for i in range(first, first + together):
                scatter += matrix[i, i]
            if draw:
                size = 2 * gamma(random, (size + problem.degrees) / 2)
            for i in range(first, first + together):
                for j in range(width):
                    matrix[i, j] = 0.0
                matrix[i, i] = max(scatter / size, problem.floors[i])
        return
    if draw:
        factor(matrix, least, root)
        draw_inverse_wishart(root, seen + problem.degrees, random, matrix)
    else:
        for i in range(width):
            for j in range(width):
                matrix[i, j] /= seen
    factor(matrix, least, root)
    hold_above(matrix, root, problem.floors)


@routine
def _add_noise(sums: OutMatrix, root: OutMatrix, noise: OutFloats, random: Random) -> None:
    """Turn the fitted coefficients in swept `sums` into a matrix-normal draw.

    Each input's row is drawn given the rows before it, which uses up their block of `sums`.
    """
    width = len(root)
    inputs = len(sums) - width
    for p in range(inputs):
        variance = -sums[p, p]
        if variance <= 0:
            continue
        for i in range(width):
            noise[i] = random.standard_normal()
            change = 0.0
            for j in range(i + 1):
                change += root[i, j] * noise[j]
            for q in range(p, inputs):
                sums[q, inputs + i] -= change * sums[q, p] / np.sqrt(variance)
        for q in range(p + 1, inputs):
            for r in range(p + 1, inputs):
                sums[q, r] += sums[q, p] * sums[r, p] / variance
