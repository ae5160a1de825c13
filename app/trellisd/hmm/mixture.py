"""Readings drawn from one of several normals in each state."""

import math
from typing import Any

import numpy as np

from trellisd.compiled import Cube, Floats, Ints, Matrix, OutMatrix, kernel
from trellisd.compiled.simd import LANES, load_padded, maximum, splat
from trellisd.compiled.simd_math import exp, log, store_first
from trellisd.hmm.chain import choose
from trellisd.hmm.gaussian import Gaussian
from trellisd.hmm.moves import padded
from trellisd.hmm.parameters import logs_of, normalised, read_array

_BLOCK = 1 << 15  # component scores held at a time
_CELLS = 128  # scores mixed at a time


class GaussianMixture(Gaussian):
    """`weights` is K x M, and the fields of `Gaussian` gain an axis of M components."""

    type = "gaussian_mixture"
    required = ("weights", "means")

    def __init__(
        self,
        weights: Any,
        means: Any,
        variances: Any = None,
        covariances: Any = None,
        features: Any = None,
    ) -> None:
        what, layout = "emission.weights", "states x components"
        sizes: dict[str, int] = {}
        self.weights = normalised(read_array(weights, what, layout, sizes), what)
        self._set_normals(means, variances, covariances, features, layout, sizes)
        self._log_weights = logs_of(self.weights)

    def score_components(self, readings: Matrix) -> Cube:
        """T x K x M: the log of each component's weight times its density."""
        return self._densities(readings).reshape(-1, *self.weights.shape) + self._log_weights

    def _densities(self, readings: Matrix) -> Matrix:
        densities = np.empty((len(readings), self.weights.size))
        super()._score(readings, densities)
        return densities

    def _score(self, readings: Matrix, scores: OutMatrix) -> None:
        rows = _BLOCK // self.weights.size + 1
        for at in range(0, len(readings), rows):
            densities = self._densities(readings[at : at + rows])
            mix_components(self._log_weights, densities, scores[at : at + rows])

    def draw(self, path: Ints, random: np.random.Generator) -> Any:
        components = choose(self.weights, path, random)
        return super().draw(path * self.weights.shape[1] + components, random)

    def forecast(self, ahead: Matrix, now: Floats, transitions: Matrix, readings: Matrix) -> Matrix:
        means: Matrix = np.einsum("km,kmd->kd", self.weights, self.means)
        return ahead @ means


@kernel(allocates=True)
def mix_components(log_weights: Matrix, components: Matrix, scores: OutMatrix) -> None:
    """Sum each state's components, whose log-densities are in column `state * M + component`."""
    states, parts = log_weights.shape
    rows, zero = _CELLS // states + 1, splat(0.0)
    terms = np.zeros((parts, padded(rows * states)))  # turned, so that a vector spans many scores
    for first in range(0, len(scores), rows):
        cells = min(rows, len(scores) - first) * states
        for part in range(parts):
            for row in range(cells // states):
                for k in range(states):
                    density = components[first + row, k * parts + part]
                    terms[part, row * states + k] = log_weights[k, part] + density
        for cell in range(0, cells, LANES):
            top, sums = splat(-math.inf), zero
            for at in range(cell, terms.size, terms.shape[1]):
                top = maximum(top, load_padded(terms, at, zero))
            for at in range(cell, terms.size, terms.shape[1]):
                sums = sums + exp(load_padded(terms, at, zero) - top)
            store_first(scores, first * states + cell, cells - cell, top + log(sums))
