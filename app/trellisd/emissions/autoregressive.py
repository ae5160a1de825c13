"""Readings that are normal around a linear function of the readings before them.

    x[t] = intercepts[k] + coefficients[k][0] @ x[t-1] + ... + noise of covariance covariances[k]

A sequence's first `order` readings are conditioned on, and score 0. Missing earlier readings are
marginalised as if the state had held through them. See Hamilton (Econometrica 57, 1989).
"""

from contextlib import suppress
from typing import Any

import numpy as np

from trellisd.checks import read_count
from trellisd.compiled import Cube, Floats, Ints, Matrix, OutMatrix, kernel
from trellisd.emissions.emission import Emission
from trellisd.emissions.gaussian import Gaussian
from trellisd.emissions.learner import Parameters, Request
from trellisd.emissions.normal.covariance import COVARIANCE, read_kind
from trellisd.emissions.normal.densities import (
    colour_noise,
    estimate_work,
    regression_table,
    score_regression,
)
from trellisd.emissions.normal.kalman import capacity, estimate_window, score_after_gaps
from trellisd.emissions.normal.learner import NormalLearner
from trellisd.emissions.outliers import OUTLIERS
from trellisd.emissions.parameters import (
    POSITIVE,
    Option,
    Parameter,
    check_entries,
    positive_definite,
)
from trellisd.emissions.scales import centre_and_scale
from trellisd.errors import InvalidRequest


class _Learner(NormalLearner):
    options = (*NormalLearner.options, Option("order", POSITIVE, "How many lags; 1 by default."))
    renamed = (("intercepts", "means"), ("coefficients", "slopes"))

    def __init__(self, request: Request, states: int) -> None:
        self.order = read_count(request.options.get("order", 1), "order", 1)
        super().__init__(request, states)

    @classmethod
    def options_of(cls, start: Any) -> dict[str, Any]:
        return {"order": start.order}

    def points(self) -> Matrix:
        """Where the series was, and how it moved from there."""
        levels = super().points()
        moves = np.diff(levels, axis=0, prepend=levels[:1])
        scales = [centre_and_scale(column)[1] or 1.0 for column in moves.T]
        return np.hstack([levels, moves / scales])

    def from_fields(self, emission: Any) -> Parameters:
        centres, scales = self.standard.centres, self.standard.scales
        intercepts = emission.intercepts + emission.coefficients.sum(axis=1) @ centres
        slopes = (emission.coefficients * scales / scales[:, None]).swapaxes(1, 2)
        return {
            "means": (intercepts - centres) / scales,
            "slopes": slopes.reshape(self.shapes["slopes"]),
            "covariances": self.standardised(emission.intercepts, emission.covariances)[
                "covariances"
            ],
        }

    def to_fields(self, parameters: Parameters) -> Parameters:
        scales, fields = self.standard.scales, super().to_fields(parameters)
        slopes = parameters["slopes"].reshape(*fields["means"].shape, self.order, self.width)
        coefficients = slopes.swapaxes(-3, -2) * scales[:, None] / scales
        return {
            "coefficients": coefficients,
            "intercepts": fields["means"] - coefficients.sum(axis=-3) @ self.standard.centres,
            "covariances": fields["covariances"],
        }


class Autoregressive(Emission):
    """`coefficients[state][lag][i][j]` is the effect on feature i of feature j, `lag` + 1 back."""

    type = "autoregressive"
    summary = "Drifting"
    parameters = (
        Parameter("coefficients", "states x order x features x features"),
        Parameter("intercepts"),
        Parameter("covariances", "states x features x features", positive_definite),
    )
    options = (COVARIANCE, OUTLIERS)
    learner = _Learner
    coefficients: Floats
    intercepts: Matrix
    covariances: Cube

    def __init__(
        self,
        coefficients: Any,
        intercepts: Any,
        covariances: Any,
        features: Any = None,
        covariance: Any = None,
        outliers: Any = None,
    ) -> None:
        arrays = {
            "coefficients": coefficients,
            "intercepts": intercepts,
            "covariances": covariances,
        }
        super().__init__(features, outliers=outliers, **arrays)
        self.covariance = read_kind(covariance, None, self.covariances)
        states, self.order, width, _ = self.coefficients.shape
        check_entries(self.order * width**2, "emission.coefficients", "Lower the order.")
        self.history, self.lags = 2 * self.order + 8, self.order
        self._slopes = self.coefficients.transpose(0, 2, 1, 3).copy().reshape(states, width, -1)
        self._table = regression_table(self._slopes, self.intercepts, self.covariances)
        unknown = min(self.order * width, capacity(width))
        gaps = (2 * unknown + 8 * width) * (width + unknown) ** 2 * len(self._table)
        self.work = estimate_work(self._table, gaps)

    def _score(self, readings: Matrix, scores: OutMatrix) -> None:
        score_regression(self._table, self.order, readings, scores)
        score_after_gaps(self._table, self.order, self.history, readings, scores)

    def _draw(self, path: Ints, random: np.random.Generator) -> Any:
        readings = random.standard_normal((self.order + len(path), self.width))
        readings[: self.order] = self._resting_level(path[0])
        factors = np.linalg.cholesky(self.covariances).astype(np.float64)
        colour_noise(self.intercepts, factors, path, readings[self.order :])
        _add_regression(self._slopes, path, readings)
        return _finite(readings[self.order :], "sample")

    def alone(self, state: int) -> Emission:
        """The state's noise, amid the usual readings."""
        bounds = self.outliers
        centre = (bounds.low + bounds.high) / 2 if bounds else np.zeros(self.width)
        noise, outliers = self.covariances[state : state + 1], bounds and bounds.fields()
        return Gaussian(centre[None], covariances=noise, outliers=outliers)

    def reach(self, deviations: float) -> Matrix:
        # Each state's lasting covariance is the sum of A^n noise A'^n, taken by doubling.
        states, width, size = self._slopes.shape
        steps, spreads = np.zeros((2, states, size, size))
        steps[:, :width], steps[:, width:] = self._slopes, np.eye(size - width, size)
        spreads[:, :width, :width] = self.covariances
        with np.errstate(all="ignore"), suppress(InvalidRequest):
            for _ in range(24):
                spreads, steps = spreads + steps @ spreads @ steps.mT, steps @ steps
            if np.abs(steps).max() < 1e-6:  # no state wanders off for good
                away = deviations * np.sqrt(spreads.diagonal(axis1=1, axis2=2)[:, :width])
                random = np.random.default_rng(0)  # a change of state can overshoot both levels
                path = random.integers(states, size=512, dtype=np.int32).repeat([1, 2, 4, 8] * 128)
                levels = self.expected()
                ends = np.vstack([levels - away, levels + away, self._draw(path, random)])
                return np.array([ends.min(axis=0), ends.max(axis=0)])
        return super().reach(deviations)

    def expected(self) -> Matrix:
        return np.array([self._resting_level(state) for state in range(self.state_count)])

    def _resting_level(self, state: int) -> Floats:
        """Where the readings would stay without noise, or 0 if there is no one such level."""
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            pull = np.eye(self.width) - self.coefficients[state].sum(axis=0)
            if np.abs(np.linalg.eigvals(pull)).min() > 1e-9:
                return np.linalg.solve(pull, self.intercepts[state]).astype(np.float64)
        return np.zeros(self.width)

    def forecast(self, ahead: Matrix, now: Floats, moves: Cube, readings: Matrix) -> Matrix:
        windows = np.empty((len(now), self.order * self.width))
        readings = readings[-self.history :]
        readings = self.outliers.masked(readings) if self.outliers else readings
        if not estimate_window(self._table, self.order, readings, windows):
            raise InvalidRequest(
                f"Too many of the last readings are missing to forecast at order {self.order}. "
                f"End with {self.order} complete readings."
            )
        means = np.zeros((len(ahead), self.width))
        _project(self._slopes, self.intercepts, moves, now, ahead, windows, means)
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
    moves: Cube,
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
        moved, transitions = np.zeros((states, inputs)), moves[min(step, len(moves) - 1)]
        for source in range(states):
            for k in range(states):
                share = transitions[source, k] * (1.0 if step else now[source])
                if share:
                    for cell in range(inputs):
                        moved[k, cell] += share * windows[source, cell]
        for k in range(states):
            for cell in range(width, inputs):
                windows[k, cell] = moved[k, cell - width]
            for i in range(width):
                windows[k, i] = ahead[step, k] * intercepts[k, i]
                for cell in range(inputs):
                    windows[k, i] += slopes[k, i, cell] * moved[k, cell]
                means[step, i] += windows[k, i]
