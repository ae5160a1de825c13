"""Readings with heavy tails, which a glitch says little about. With z = (x - location) / scale,

    p(x | k) = Gamma((n + 1) / 2) / (Gamma(n / 2) sqrt(n pi) scale) * (1 + z^2 / n)^(-(n + 1) / 2)

for n degrees of freedom. Features are independent. As n grows, the law becomes normal. With
n of 1 or less there is no mean, and a forecast takes the median.
"""

import math
from typing import Any

import numpy as np

from trellisd.compiled import Cube, Floats, Ints, Matrix, OutCube, OutMatrix, kernel
from trellisd.compiled.simd import store
from trellisd.compiled.simd_math import fma, log, where_above
from trellisd.emissions.parameters import Parameter, between
from trellisd.emissions.tables import STRIDE, each, entries_at, set_entry
from trellisd.emissions.univariate import Coordinate, Univariate


@kernel
def _tabulate(parameters: Cube, table: OutCube) -> None:
    for state in range(parameters.shape[1]):
        for feature in range(parameters.shape[2]):
            scale, degrees = parameters[1, state, feature], parameters[2, state, feature]
            width, power = scale * math.sqrt(degrees), (degrees + 1) / 2
            peak = math.lgamma(power) - math.lgamma(degrees / 2) - math.log(width * math.pi**0.5)
            for at, entry in enumerate((parameters[0, state, feature], 1 / width, -power, peak)):
                set_entry(table, state, 4 * feature + at, entry)


@kernel
def _log_density(table: Cube, readings: Matrix, scores: OutMatrix) -> None:
    states = scores.shape[1]
    for step in range(len(scores)):
        for k in range(0, states, STRIDE):  # what spills into the next row is then overwritten
            score = each(0.0)
            for feature in range(readings.shape[1]):
                value, at = readings[step, feature], 4 * feature
                if not math.isnan(value):
                    z = (value - entries_at(table, k, at)) * entries_at(table, k, at + 1)
                    base = fma(z, z, 1.0)
                    logs = log(where_above(1e300, base, base, 1e300))
                    score = fma(logs, entries_at(table, k, at + 2), score)
                    score = score + entries_at(table, k, at + 3)
            store(scores, step * states + k, score)


class StudentT(Univariate):
    """Student's t law for each feature."""

    type, summary = "student_t", "Heavy-tailed"
    parameters = (
        Parameter("locations"),
        Parameter("scales", check=between(1e-150, 1e150, "a scale lies between 1e-150 and 1e150")),
        Parameter("degrees_of_freedom", check=between(0.1, 1e6, "they lie between 0.1 and 1e6")),
    )
    coordinates = (
        Coordinate("locations", prior_sd=3, location=True, logged=False),
        Coordinate("scales", prior_sd=2, scale=True),
        Coordinate("degrees_of_freedom", prior_sd=1.2, least=1, most=1000),
    )
    robust = True
    entries, tabulate, log_density = 4, _tabulate, _log_density

    @staticmethod
    def guess(readings: Floats) -> tuple[float, ...]:
        low, middle, high = np.quantile(readings, [0.25, 0.5, 0.75])
        return middle, (high - low) / 1.4, 8

    def _draw(self, path: Ints, random: np.random.Generator) -> Any:
        locations, scales, degrees = self._arrays.take(path, axis=1)
        return locations + scales * random.standard_t(degrees)
