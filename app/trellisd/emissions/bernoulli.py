"""Readings that are off or on: p(1 | k) = probabilities[k][feature]. Features are independent."""

from typing import Any

import numpy as np

from trellisd.compiled import Cube, Floats, Ints, Matrix, OutFloats, OutMatrix, Random, kernel
from trellisd.compiled.struct import Struct
from trellisd.emissions import flags
from trellisd.emissions.draws import update_rows
from trellisd.emissions.emission import Emission
from trellisd.emissions.learner import Kernels, Learner, Parameters, Request
from trellisd.emissions.outliers import OUTLIERS
from trellisd.emissions.parameters import PROBABILITY, Parameter
from trellisd.emissions.support import FLAGS


class _Learner(Learner):
    robust = True

    def __init__(self, request: Request, states: int) -> None:
        super().__init__(request, states)
        self.shapes = {"probabilities": (states, self.width, 2)}
        self.freedom = {"probabilities": states * self.width}
        self.work = self.size * (self.steps + 30)

    def kernels(self) -> Kernels:
        data = _Data(width=self.width, readings=self.readings.ravel(), prior=self.priors[0])
        return Kernels(data, _score_fit, _update)

    def gamma_priors(self) -> dict[str, tuple[Floats, Floats | float]]:
        request, shape = self.request, self.shapes["probabilities"]
        return {"probabilities": (request.pseudo_counts(request.prior, "", shape), 0)}

    def neutral(self) -> Parameters:
        return {"probabilities": flags.shares(self.request)}

    def points(self) -> Matrix:
        return np.nan_to_num(self.readings, nan=0.5)

    def summaries(self, draws: Parameters) -> Cube:
        return draws["probabilities"][..., 1]

    def from_fields(self, emission: Any) -> Parameters:
        return {"probabilities": emission.chances}

    def to_fields(self, parameters: Parameters) -> Parameters:
        return {"probabilities": parameters["probabilities"][..., 1]}


class Bernoulli(Emission):
    """`probabilities[state][feature]` is that of a 1, or true."""

    type, summary = "bernoulli", "On or off"
    parameters = (Parameter("probabilities", check=PROBABILITY),)
    options = (OUTLIERS,)
    support = FLAGS
    learner = _Learner
    probabilities: Matrix

    def __init__(self, probabilities: Any, features: Any = None, outliers: Any = None) -> None:
        super().__init__(features, probabilities=probabilities, outliers=outliers)
        self.chances = flags.pair(self.probabilities)[..., ::-1].copy()
        self.work = 2 + self.probabilities.size

    def _score(self, readings: Matrix, scores: OutMatrix) -> None:
        scores[:] = 0
        flags.add_scores(self.chances.ravel(), readings, scores)

    def _draw(self, path: Ints, random: np.random.Generator) -> Any:
        return (random.random((len(path), self.width)) < self.probabilities[path]).astype(np.int64)


class _Data(Struct):
    width: int
    readings: Floats  # T x D
    prior: Floats  # K x D x 2


@kernel(allocates=True)
def _score_fit(data: _Data, values: OutFloats, scores: OutMatrix) -> None:
    scores.fill(0.0)
    flags.add_scores(values, data.readings.reshape((len(scores), data.width)), scores)


@kernel(allocates=True)
def _update(
    data: _Data, values: OutFloats, responsibilities: Floats, path: Ints, random: Random, draw: bool
) -> None:
    counts = np.zeros(len(values))
    flags.count(data.readings.reshape((len(path), data.width)), responsibilities, path, counts)
    update_rows(values, counts, data.prior, len(values) // 2, random, draw)
