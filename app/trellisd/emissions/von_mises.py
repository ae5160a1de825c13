"""Angles in radians. With the concentration c, and I0 a modified Bessel function,

    p(x | k) = exp(c cos(x - mean)) / (2 pi I0(c))

Features are independent. As c grows the law becomes normal, with the deviation 1 / sqrt(c).
"""

import math
from typing import Any

import numpy as np

from trellisd.compiled import Cube, Floats, Ints, Matrix, OutCube, OutMatrix, kernel
from trellisd.compiled.simd import store
from trellisd.compiled.simd_math import fma, haversine
from trellisd.emissions.learner import Parameters
from trellisd.emissions.parameters import Parameter, between
from trellisd.emissions.support import ANGLES
from trellisd.emissions.tables import STRIDE, each, entries_at, set_entry
from trellisd.emissions.univariate import Coordinate, Univariate, UnivariateLearner


@kernel
def _scaled_bessel(order: int, x: float) -> float:
    """I0(x) or I1(x), times exp(-x): by its power series, or its asymptotic one."""
    small = x < 25
    total = term = math.exp(-x) * (x / 2 if order else 1) if small else 1 / math.sqrt(math.tau * x)
    for n in range(1, 60):
        if small:
            term *= x * x / (4 * n * (n + order))
        else:
            term *= ((2 * n - 1) ** 2 - 4 * order) / (8 * n * x)
        total += term
        if abs(term) < 1e-17 * total:
            break
    return total


@kernel
def _tabulate(parameters: Cube, table: OutCube) -> None:
    for state in range(parameters.shape[1]):
        for feature in range(parameters.shape[2]):
            mean, concentration = parameters[0, state, feature], parameters[1, state, feature]
            peak = -math.log(math.tau * _scaled_bessel(0, concentration))
            for at, entry in enumerate((mean, -2 * concentration, peak)):
                set_entry(table, state, 3 * feature + at, entry)


@kernel
def _log_density(table: Cube, readings: Matrix, scores: OutMatrix) -> None:
    states = scores.shape[1]
    for step in range(len(scores)):
        for k in range(0, states, STRIDE):  # what spills into the next row is then overwritten
            score = each(0.0)
            for feature in range(readings.shape[1]):
                angle = readings[step, feature]
                if not math.isnan(angle):
                    if abs(angle) > 1e3:
                        angle %= math.tau
                    away = haversine(angle - entries_at(table, k, 3 * feature))
                    score = fma(away, entries_at(table, k, 3 * feature + 1), score)
                    score = score + entries_at(table, k, 3 * feature + 2)
            store(scores, step * states + k, score)


def _wrapped(angles: Any) -> Floats:
    """From -pi to pi."""
    wrapped: Floats = angles - math.tau * np.round(angles / math.tau)
    return wrapped


class _Learner(UnivariateLearner):
    """While it fits, a mean may go round the circle any number of times."""

    def points(self) -> Matrix:
        points: Matrix = np.hstack([np.cos(self.readings), np.sin(self.readings)])
        return np.nan_to_num(points)

    def summaries(self, draws: Parameters) -> Cube:
        means, logs = draws["means"], np.log(draws["concentrations"] + 1e-12)
        return np.dstack([_wrapped(means), logs, np.cos(means), np.sin(means)])

    def to_fields(self, parameters: Parameters) -> Parameters:
        means = parameters["means"]
        # Draws stay together, so that their average and interval hold even across pi.
        centres = np.angle(np.exp(1j * means).mean(axis=0)) if means.ndim > 2 else 0
        return super().to_fields(parameters) | {"means": centres + _wrapped(means - centres)}


class VonMises(Univariate):
    """A von Mises law for each feature."""

    type, summary = "von_mises", "Angles"
    parameters = (
        Parameter("means", check=between(-1e3, 1e3, "a mean is an angle in radians")),
        Parameter("concentrations", check=between(0, 1e100, "they lie between 0 and 1e100")),
    )
    support = ANGLES
    coordinates = (
        Coordinate("means", prior_sd=3, location=True, logged=False),
        Coordinate("deviations", prior_sd=2, scale=True, most=1e3),
    )
    powers = ((1, 0), (0, -2))
    learner = _Learner
    robust = True
    entries, tabulate, log_density = 3, _tabulate, _log_density

    @staticmethod
    def guess(readings: Floats) -> tuple[float, ...]:
        resultant = np.exp(1j * readings).mean()
        length = min(max(abs(resultant), 0.05), 1)
        return np.angle(resultant), math.sqrt((1 - length**2) / (length * (2 - length**2)))

    def _draw(self, path: Ints, random: np.random.Generator) -> Any:
        return _wrapped(random.vonmises(*self._arrays.take(path, axis=1)))

    def forecast(self, ahead: Matrix, *_: Any) -> Matrix:
        """The mean direction."""
        means, concentrations = self._arrays
        lengths = [_scaled_bessel(1, c) / _scaled_bessel(0, c) for c in concentrations.flat]
        directions: Matrix = np.angle(
            ahead @ (np.reshape(lengths, means.shape) * np.exp(1j * means))
        )
        return directions
