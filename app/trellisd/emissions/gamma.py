"""Readings above 0 that lean to the right. With a = shape and u = x / (shape * scale),

    p(x | k) = x^(a-1) exp(-x / scale) / (Gamma(a) scale^a)
             = sqrt(a / 2 pi) exp(a (log u - u + 1) - stirling_error(a)) / x

The second form keeps its digits however narrow the law is. Features are independent.
"""

import math
from typing import Any

import numpy as np

from trellisd.compiled import Cube, Floats, Ints, Matrix, OutCube, OutMatrix, kernel
from trellisd.compiled.simd import maximum, minimum, store
from trellisd.compiled.simd_math import fma, log
from trellisd.emissions.parameters import Parameter, between
from trellisd.emissions.special import LOG_ROOT_TWO_PI, stirling_error
from trellisd.emissions.support import ABOVE_ZERO
from trellisd.emissions.tables import LOWEST_SCORE, STRIDE, each, entries_at, set_entry
from trellisd.emissions.univariate import Coordinate, Univariate
from trellisd.emissions.zeros import ZEROS


@kernel
def _tabulate(parameters: Cube, table: OutCube) -> None:
    for state in range(parameters.shape[1]):
        for feature in range(parameters.shape[2]):
            shape = parameters[0, state, feature]
            mean = shape * parameters[1, state, feature]
            at_mean = math.log(shape) / 2 - LOG_ROOT_TWO_PI - stirling_error(shape) - math.log(mean)
            for at, entry in enumerate((1 / mean, shape, at_mean)):
                set_entry(table, state, 3 * feature + at, entry)


@kernel
def _log_density(table: Cube, readings: Matrix, scores: OutMatrix) -> None:
    states = scores.shape[1]
    for step in range(len(scores)):
        for k in range(0, states, STRIDE):  # what spills into the next row is then overwritten
            score = each(0.0)
            for feature in range(readings.shape[1]):
                value = readings[step, feature]
                if not math.isnan(value):
                    u = value * entries_at(table, k, 3 * feature)
                    u = minimum(maximum(u, each(1e-300)), each(1e300))
                    logs = log(u)
                    score = score + (entries_at(table, k, 3 * feature + 2) - logs)
                    score = fma(logs - (u - 1.0), entries_at(table, k, 3 * feature + 1), score)
            store(scores, step * states + k, maximum(score, each(LOWEST_SCORE)))


class Gamma(Univariate):
    """A gamma law for each feature, with the mean shape x scale."""

    type, summary = "gamma", "Skewed"
    parameters = (
        Parameter("shapes", check=between(1e-100, 1e100, "a shape lies between 1e-100 and 1e100")),
        Parameter("scales", check=between(1e-200, 1e200, "a scale lies between 1e-200 and 1e200")),
        ZEROS,
    )
    support = ABOVE_ZERO
    coordinates = (
        Coordinate("means", prior_sd=2, location=True),
        Coordinate("deviations", prior_sd=2, scale=True),
    )
    powers = ((2, -2), (-1, 2))
    entries, tabulate, log_density = 3, _tabulate, _log_density

    @staticmethod
    def guess(readings: Floats) -> tuple[float, ...]:
        return readings.mean(), readings.std()

    @staticmethod
    def mean(*parameters: Any) -> Floats:
        means: Floats = parameters[0] * parameters[1]
        return means

    def _draw(self, path: Ints, random: np.random.Generator) -> Any:
        return np.maximum(random.gamma(*self._arrays.take(path, axis=1)), 1e-300)
