"""Counts that vary more than Poisson counts do. With m = mean and r = dispersion,

    p(x | k) = Gamma(x + r) / (Gamma(r) x!) * (r / (r + m))^r * (m / (r + m))^x

The variance is m + m^2 / r, so as r grows the law becomes Poisson's. Features are independent.
"""

import math
from typing import Any

import numpy as np

from trellisd.compiled import Cube, Floats, Ints, Matrix, OutCube, OutMatrix, kernel
from trellisd.compiled.simd import store
from trellisd.compiled.simd_math import fma, log
from trellisd.emissions.parameters import Parameter, between
from trellisd.emissions.special import STIRLING_FROM, log_factorial, stirling_error, stirling_series
from trellisd.emissions.support import COUNTS
from trellisd.emissions.tables import STRIDE, each, entries_at, set_entry
from trellisd.emissions.univariate import Coordinate, Univariate
from trellisd.emissions.zeros import ZEROS

_ENTRIES = 4 + STIRLING_FROM  # small counts are looked up, and others use Stirling's series


@kernel
def _tabulate(parameters: Cube, table: OutCube) -> None:
    for state in range(parameters.shape[1]):
        for feature in range(parameters.shape[2]):
            m, r = parameters[0, state, feature], parameters[1, state, feature]
            score, first = -r * math.log1p(m / r), _ENTRIES * feature
            slope = math.log(m * r / (m + r)) - 1
            for at, entry in enumerate((r, 1 / r, slope, score - stirling_error(r))):
                set_entry(table, state, first + at, entry)
            for count in range(STIRLING_FROM):
                set_entry(table, state, first + 4 + count, score)
                score += math.log(m / (m + r) * (count + r) / (count + 1))


@kernel
def _log_density(table: Cube, readings: Matrix, scores: OutMatrix) -> None:
    states = scores.shape[1]
    for step in range(len(scores)):
        for k in range(0, states, STRIDE):  # what spills into the next row is then overwritten
            score = each(0.0)
            for feature in range(readings.shape[1]):
                count, first = readings[step, feature], _ENTRIES * feature
                if count >= STIRLING_FROM:
                    count = min(count, 1e280)
                    both = count + entries_at(table, k, first)
                    ratio = fma(count, entries_at(table, k, first + 1), 1.0)
                    score = fma(both - 0.5, log(ratio), score + stirling_series(both))
                    score = fma(count, entries_at(table, k, first + 2), score)
                    score = score + (entries_at(table, k, first + 3) - log_factorial(count))
                elif count >= 0:
                    score = score + entries_at(table, k, first + 4 + int(count))
            store(scores, step * states + k, score)


class NegativeBinomial(Univariate):
    """Independent counts with the variance mean + mean^2 / dispersion."""

    type, summary = "negative_binomial", "Bursty counts"
    parameters = (
        Parameter("means", check=between(1e-100, 1e15, "a mean lies between 1e-100 and 1e15")),
        Parameter("dispersions", check=between(1e-6, 1e9, "they lie between 1e-6 and 1e9")),
        ZEROS,
    )
    support = COUNTS
    coordinates = (
        Coordinate("means", prior_sd=2, least=1e-6, most=1e14),
        Coordinate("dispersions", prior_sd=2, least=1e-3, most=1e6),
    )
    entries, tabulate, log_density = _ENTRIES, _tabulate, _log_density

    @staticmethod
    def guess(readings: Floats) -> tuple[float, ...]:
        mean = min(max(readings.mean(), 0.1 / len(readings)), 1e13)
        excess = (readings.clip(0, 1e15).var() - mean) / mean**2
        return mean, 1 / min(max(excess, 0.02 / max(mean, 1), 1e-5), 100)

    def _draw(self, path: Ints, random: np.random.Generator) -> Any:
        means, dispersions = self._arrays.take(path, axis=1)
        return random.poisson(np.minimum(random.gamma(dispersions, means / dispersions), 1e18))
