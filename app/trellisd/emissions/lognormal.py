"""Readings above 0 whose logarithms are normal: p(x | k) = N(log x; log_means, log_variances) / x.

Features are independent. The factor 1 / x is the same in every state, so a fit leaves it out.
"""

import math
from typing import Any

import numpy as np

from trellisd.compiled import Cube, Floats, Ints, Matrix, OutMatrix, kernel
from trellisd.compiled.simd import LANES, load, maximum, splat, store
from trellisd.compiled.simd_math import log, where_above
from trellisd.emissions.emission import Emission
from trellisd.emissions.learner import Parameters, Request
from trellisd.emissions.normal import densities
from trellisd.emissions.normal.learner import NormalLearner
from trellisd.emissions.outliers import OUTLIERS
from trellisd.emissions.parameters import Parameter, between
from trellisd.emissions.support import ABOVE_ZERO
from trellisd.emissions.zeros import ZEROS

_LOG_LARGEST = 690.0


class _Learner(NormalLearner):
    options = ()
    renamed = (("log_means", "means"), ("log_variances", "covariances"))

    def __init__(self, request: Request, states: int) -> None:
        super().__init__(request, states)
        self.readings = np.log(self.readings)

    def _read_kind(self) -> str:
        return "diagonal"

    def from_fields(self, emission: Any) -> Parameters:
        return self.standardised(emission.log_means, emission.log_variances)

    def to_fields(self, parameters: Parameters) -> Parameters:
        return {f"log_{name}": array for name, array in super().to_fields(parameters).items()}


class Lognormal(Emission):
    """The means and variances are those of the readings' logarithms."""

    type, summary = "lognormal", "Wide-ranging"
    parameters = (
        Parameter("log_means", check=between(-750, 750, "they lie between -750 and 750")),
        Parameter("log_variances", check=between(1e-300, 1e300, "a variance must be above 0")),
        ZEROS,
    )
    options = (OUTLIERS,)
    support = ABOVE_ZERO
    learner = _Learner
    log_means: Matrix
    log_variances: Matrix

    def __init__(
        self, log_means: Any, log_variances: Any, features: Any = None, **others: Any
    ) -> None:
        super().__init__(features, log_means=log_means, log_variances=log_variances, **others)
        self._table = densities.diagonal_table(self.log_means, self.log_variances)
        self.work = 4 * self.width + densities.estimate_work(self._table, 0) + self.state_count

    def _score(self, readings: Matrix, scores: OutMatrix) -> None:
        _score(self._table, readings, scores)

    def _draw(self, path: Ints, random: np.random.Generator) -> Any:
        logs = random.normal(self.log_means[path], np.sqrt(self.log_variances)[path])
        return np.exp(logs.clip(-_LOG_LARGEST, _LOG_LARGEST))

    @staticmethod
    def mean(*parameters: Any) -> Floats:
        means: Floats = np.exp(np.minimum(parameters[0] + parameters[1] / 2, _LOG_LARGEST))
        return means


@kernel(allocates=True)
def _score(table: Cube, readings: Matrix, scores: OutMatrix) -> None:
    logs = np.empty(readings.shape)
    for at in range(0, readings.size, LANES):
        values = load(readings, at, splat(1.0))
        taken = log(maximum(values, splat(1e-300)))
        store(logs, at, where_above(values, -math.inf, taken, math.nan))
    densities.score_diagonal(table, logs, scores)
    for step in range(len(scores)):
        total = 0.0
        for feature in range(readings.shape[1]):
            total += 0.0 if math.isnan(logs[step, feature]) else logs[step, feature]
        for state in range(scores.shape[1]):
            scores[step, state] -= total
