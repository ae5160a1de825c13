"""The parameters of the normal families from their moments: the maximum, or a conjugate draw.

Sweeping the inputs out of the moments leaves the least-squares coefficients and the scatter of the
residuals. EM's covariance is that scatter over the readings' weight. Gibbs sampling draws the
covariance from an inverse Wishart law, and then the coefficients from a matrix normal law.
"""

import numpy as np

from trellisd.compiled import Floats, OutCube, OutFloats, OutMatrix, Random, branch, inline, routine
from trellisd.emissions.draws import gamma
from trellisd.emissions.matrices import draw_inverse_wishart, factor, hold_above, sweep
from trellisd.emissions.normal.structs import DIAGONAL, SPHERICAL, TIED, Components, Regression

_UNUSED = 1e-9  # a component with fewer readings than this keeps its parameters


@routine(allocates=True)
def update_regressions(
    data: Regression, now: Components, moments: OutCube, random: Random, draw: bool
) -> None:
    width, count = data.width, len(now.usage)
    inputs = 1 + data.order * width
    covariances = now.covariances
    root, least, noise = np.empty((width, width)), np.empty(width), np.empty(inputs + width)
    for i in range(width):
        least[i] = 1e-6 * data.floors[i]
    for component in range(count):
        now.usage[component] = moments[component, 0, 0]
        if draw:
            _add_prior(data, now, component, moments[component])
        _regress(data, moments[component], inputs, noise)

    together = count if data.covariance == TIED else 1
    for first in range(0, count, together):
        seen = 0.0
        for component in range(first, first + together):
            seen += now.usage[component]
        if seen < _UNUSED and not draw:
            continue
        covariance = covariances[first]
        if not data.holds_covariances:
            for i in range(width):
                for j in range(i + 1):
                    scatter = data.scatter_prior[i * width + j] if draw else 0.0
                    for component in range(first, first + together):
                        scatter += moments[component, inputs + i, inputs + j]
                    covariance[i, j] = covariance[j, i] = scatter
                covariance[i, i] += seen * data.blur
            _covariance_from_scatter(data, covariance, seen, least, root, random, draw)
        if draw:
            factor(covariance, least, root)
        for component in range(first, first + together):
            for i in range(width):
                for j in range(width):
                    covariances[component, i, j] = covariance[i, j]
            if draw:
                _add_noise(moments[component], root, noise, random)
            for i in range(width):
                if _is_free(data, 0):
                    now.means[component, i] += moments[component, 0, inputs + i]
                for p in range(1, inputs):
                    if _is_free(data, p):
                        now.slopes[component, i, p - 1] += moments[component, p, inputs + i]


@inline
def _is_free(data: Regression, given: int) -> bool:
    """Whether the coefficients of an input are fitted."""
    return not (data.holds_slopes if given else data.holds_means)


@branch
def _add_prior(data: Regression, now: Components, component: int, sums: OutMatrix) -> None:
    """The prior on the coefficients is one light reading for each input."""
    width, weight = data.width, data.mean_weight
    inputs, means, slopes = 1 + data.order * width, now.means[component], now.slopes[component]
    for p in range(inputs):
        if not _is_free(data, p):
            continue
        sums[p, p] += weight
        for i in range(width):
            gap = -slopes[i, p - 1] if p else data.mean_prior[i] - means[i]
            sums[inputs + i, p] += weight * gap
            for j in range(i + 1):
                other = -slopes[j, p - 1] if p else data.mean_prior[j] - means[j]
                sums[inputs + i, inputs + j] += weight * gap * other


@routine
def _regress(data: Regression, sums: OutMatrix, inputs: int, sizes: OutFloats) -> None:
    """Sweep the free inputs out of moments that are given below the diagonal."""
    for i in range(len(sums)):
        sizes[i] = sums[i, i]
        for j in range(i):
            sums[j, i] = sums[i, j]
    for p in range(inputs):
        if _is_free(data, p):
            sweep(sums, p, 1e-13 * sizes[p])


@routine
def _covariance_from_scatter(
    data: Regression,
    matrix: OutMatrix,
    seen: float,
    least: Floats,
    root: OutMatrix,
    random: Random,
    draw: bool,
) -> None:
    width = len(matrix)
    if data.covariance >= DIAGONAL:
        together = width if data.covariance == SPHERICAL else 1
        for first in range(0, width, together):
            scatter, size = 0.0, seen * together
            for i in range(first, first + together):
                scatter += matrix[i, i]
            if draw:
                size = 2 * gamma(random, (size + data.degrees) / 2)
            for i in range(first, first + together):
                for j in range(width):
                    matrix[i, j] = 0.0
                matrix[i, i] = max(scatter / size, data.floors[i])
        return
    if draw:
        factor(matrix, least, root)
        draw_inverse_wishart(root, seen + data.degrees, random, matrix)
    else:
        for i in range(width):
            for j in range(width):
                matrix[i, j] /= seen
    factor(matrix, least, root)
    hold_above(matrix, root, data.floors)


@branch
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
