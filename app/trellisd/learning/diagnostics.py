"""Whether chains agree, and how many independent draws they are worth.

Rank-normalised split R-hat and bulk effective sample size, after Vehtari, Gelman, Simpson,
Carpenter and Bürkner (Bayesian Analysis 16, 2021). Draws are parameters x chains x draws.
"""

from functools import lru_cache
from statistics import NormalDist

import numpy as np

from trellisd.compiled import Cube, Floats, Matrix, OutFloats, Sizes, kernel


def diagnose(draws: Cube) -> tuple[Floats, Floats]:
    """R-hat and effective sample size of each parameter. None may be constant."""
    half = draws.shape[2] // 2
    split = np.concatenate([draws[:, :, :half], draws[:, :, -half:]], axis=1)
    bulk = _rank_normalised(split)
    tails = _rank_normalised(np.abs(split - np.median(split, axis=(1, 2), keepdims=True)))
    return np.fmax(_r_hat(bulk), _r_hat(tails)), _effective_size(bulk)


def _rank_normalised(draws: Cube) -> Cube:
    rows = draws.reshape(len(draws), -1)
    out = np.empty(rows.shape)
    quantiles = _normal_quantiles(rows.shape[1])
    for row, scores in zip(rows, out, strict=True):
        _score_ranks(np.ascontiguousarray(row), np.argsort(row), quantiles, scores)
    return out.reshape(draws.shape)


@lru_cache(maxsize=2)
def _normal_quantiles(count: int) -> Floats:
    """Blom's scores for the ranks 1, 1.5, 2, ... `count`. Tied draws share their mean rank."""
    shares = (np.arange(2, 2 * count + 1) / 2 - 0.375) / (count + 0.25)
    return np.fromiter(map(NormalDist().inv_cdf, shares.tolist()), np.float64)


@kernel
def _score_ranks(values: Floats, order: Sizes, quantiles: Floats, out: OutFloats) -> None:
    first = 0
    for last in range(len(order)):
        if last + 1 == len(order) or values[order[last + 1]] != values[order[last]]:
            for rank in range(first, last + 1):
                out[order[rank]] = quantiles[first + last]
            first = last + 1


def _variances(draws: Cube) -> tuple[Floats, Floats]:
    """The variance within chains, and the estimate that adds the variance between them."""
    length = draws.shape[2]
    # Chains stuck on one value each have no variance within; their R-hat must stay finite.
    within = np.maximum(draws.var(axis=2, ddof=1).mean(axis=1), 1e-12)
    return within, within * (length - 1) / length + draws.mean(axis=2).var(axis=1, ddof=1)


def _r_hat(draws: Cube) -> Floats:
    within, overall = _variances(draws)
    return np.sqrt(overall / within)


def _effective_size(draws: Cube) -> Floats:
    count, chains, length = draws.shape
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(draws - draws.mean(axis=2, keepdims=True), padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariances = np.fft.irfft(power, padded)[:, :length] / length
    within, overall = _variances(draws)
    correlations = 1 - (within[:, None] - covariances) / overall[:, None]
    correlations[:, 0] = 1
    times = np.empty(count)
    _correlation_times(correlations, times)
    total = chains * length
    sizes: Floats = total / np.maximum(times, 1 / np.log10(total))
    return sizes


@kernel
def _correlation_times(correlations: Matrix, out: OutFloats) -> None:
    """Geyer's rule: sum pairs of lags while they stay positive, never letting one rise."""
    count, length = correlations.shape
    for row in range(count):
        total, bound, lag = 0.0, np.inf, 0
        while True:
            even = correlations[row, lag]
            pair = even + correlations[row, lag + 1]
            if pair <= 0 or lag + 4 >= length:
                break
            bound = min(bound, pair)
            total += bound
            lag += 2
        out[row] = 2 * total - 1 + (even if even > 0 or pair >= 0 else 0.0)
