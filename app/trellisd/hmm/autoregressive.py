"""Readings that are normal around a linear function of the readings before them."""

from contextlib import suppress
from typing import Any

import numpy as np

from trellisd.compiled import Cube, Floats, Ints, Matrix, OutMatrix, kernel
from trellisd.errors import InvalidRequest
from trellisd.hmm.emission import Emission
from trellisd.hmm.gaps import capacity, estimate_window, score_after_gaps
from trellisd.hmm.normal import colour_noise, estimate_work, regression_table, score_regression
from trellisd.hmm.parameters import check_entries, read_array, read_covariances


class Autoregressive(Emission):
    """`coefficients[state][lag][i][j]` is the effect on feature i of feature j, `lag` + 1 back.

    A sequence's first `order` readings are conditioned on, and score 0. Missing earlier readings
    are marginalised as if the state had held through them.
    """

    type = "autoregressive"
    required = ("coefficients", "intercepts", "covariances")

    def __init__(
        self, coefficients: Any, intercepts: Any, covariances: Any, features: Any = None
    ) -> None:
        layout = "states x order x features x features"
        sizes: dict[str, int] = {}
        self.coefficients = read_array(coefficients, "emission.coefficients", layout, sizes)
        self.intercepts = read_array(intercepts, "emission.intercepts", "states x features", sizes)
        self.covariances = read_covariances(covariances, "states", sizes)
        states, self.order, width, _ = self.coefficients.shape
        check_entries(self.order * width**2, "emission.coefficients", "Lower the order.")
        self.history = 2 * self.order + 8
        self._slopes = self.coefficients.transpose(0, 2, 1, 3).copy().reshape(states, width, -1)
        self._table = regression_table(self._slopes, self.intercepts, self.covariances)
        unknown = min(self.order * width, capacity(width))
        gaps = (2 * unknown + 8 * width) * (width + unknown) ** 2 * len(self._table)
        super().__init__(states, width, features, work=estimate_work(self._table, gaps))

    def _score(self, readings: Matrix, scores: OutMatrix) -> None:
        score_regression(self._table, self.order, readings, scores)
        score_after_gaps(self._table, self.order, self.history, readings, scores)

    def draw(self, path: Ints, random: np.random.Generator) -> Any:
        readings = random.standard_normal((self.order + len(path), self.width))
        readings[: self.order] = self._resting_level(path[0])
        factors = np.linalg.cholesky(self.covariances).astype(np.float64)
        colour_noise(self.intercepts, factors, path, readings[self.order :])
        _add_regression(self._slopes, path, readings)
        return _finite(readings[self.order :], "sample")

    def _resting_level(self, state: int) -> Floats:
        """Where the readings would stay without noise, or 0 if there is no one such level."""
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            pull = np.eye(self.width) - self.coefficients[state].sum(axis=0)
            if np.abs(np.linalg.eigvals(pull)).min() > 1e-9:
                return np.linalg.solve(pull, self.intercepts[state]).astype(np.float64)
        return np.zeros(self.width)

    def forecast(self, ahead: Matrix, now: Floats, transitions: Matrix, readings: Matrix) -> Matrix:
        windows = np.empty((len(now), self.order * self.width))
        if not estimate_window(self._table, self.order, readings[-self.history :], windows):
            raise InvalidRequest(
                f"Too many of the last readings are missing to forecast at order {self.order}. "
                f"End with {self.order} complete readings."
            )
        means = np.zeros((len(ahead), self.width))
        _project(self._slopes, self.intercepts, transitions, now, ahead, windows, means)
        return _finite(means, "forecast")


def _finite(readings: Matrix, what: str) -> Matrix:
    finite = np.isfinite(readings).all(axis=1)
    if not finite.all():
        raise InvalidRequest(
            f"The {what} overflows after {finite.argmin()} steps, because the coefficients make "
            "the readings grow without bound. Ask for fewer steps."
        )
    return readings


@kernel
def _add_regression(slopes: Cube, path: Ints, readings: OutMatrix) -> None:
    order, width = len(readings) - len(path), readings.shape[1]
    for step in range(order, len(readings)):
        for i in range(width):
            value = readings[step, i]
            for lag in range(order):
                for j in range(width):
                    slope = slopes[path[step - order], i, lag * width + j]
                    value += slope * readings[step - 1 - lag, j]
            readings[step, i] = value


@kernel(allocates=True)
def _project(
    slopes: Cube,
    intercepts: Matrix,
    transitions: Matrix,
    now: Floats,
    ahead: Matrix,
    windows: OutMatrix,
    means: OutMatrix,
) -> None:
    """Add the mean readings ahead to `means`, from each state's expected window of readings.

    After the first step a window is held times its state's probability. The next state depends on
    the readings only through this one, which makes the recursion exact.
    """
    states, width, inputs = slopes.shape
    for step in range(len(ahead)):
        moved = np.zeros((states, inputs))
        for source in range(states):
            for k in range(states):
                share = transitions[source, k] * (1.0 if step else now[source])
                for cell in range(inputs if share else 0):
                    moved[k, cell] += share * windows[source, cell]
        for k in range(states):
            for cell in range(width, inputs):
                windows[k, cell] = moved[k, cell - width]
            for i in range(width):
                windows[k, i] = ahead[step, k] * intercepts[k, i]
                for cell in range(inputs):
                    windows[k, i] += slopes[k, i, cell] * moved[k, cell]
                means[step, i] += windows[k, i]
