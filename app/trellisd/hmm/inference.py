"""State probabilities, the likelihood and forecasts."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trellisd.checks import read_count
from trellisd.compiled import Floats, Matrix
from trellisd.errors import InvalidRequest, NoPath
from trellisd.hmm.chain import advance
from trellisd.hmm.forward_backward import forward_filter, smooth_backward
from trellisd.hmm.model import HMM
from trellisd.trellis import Form, MatrixCost, Settings, Smoothing, forward_backward
from trellisd.trellis.scores import as_steps, guess_form, read_scores, scorer_of

_PATH_ONLY = {"lag": None, "min_duration": 1, "n_best": 1, "preview": False, "confidence": False}
_WIDEST_COSTS = 600  # beyond this range, exp(-cost) would underflow
_NO_COUNTS = np.empty((0, 0))


class Forecast(NamedTuple):
    """A row for each step ahead. `observations` holds symbol probabilities, or the mean reading."""

    states: Matrix
    observations: Matrix | None


@dataclass(frozen=True, eq=False)
class Posterior:
    """`filtered[t]` is given the steps up to t, and `smoothed[t]` all steps. Both are T x K."""

    states: tuple[str, ...]
    log_likelihood: float
    filtered: Matrix
    smoothed: Matrix
    forecast: Forecast | None

    def to_dict(self) -> dict[str, Any]:
        reply = {
            "states": list(self.states),
            "log_likelihood": self.log_likelihood,
            "filtered": self.filtered.tolist(),
            "smoothed": self.smoothed.tolist(),
        }
        if self.forecast:
            parts = self.forecast._asdict().items()
            reply["forecast"] = {
                name: rows if rows is None else rows.tolist() for name, rows in parts
            }
        return reply


def posterior(
    data: Any, form: Form | None = None, *, forecast: int = 0, **settings: Any
) -> Posterior:
    """The probability of each state at each step, and for `forecast` steps after the last.

    `data` is the readings of a `model`, or T x K scores. The keywords are fields of `Settings`.
    Scores and weighted costs are read as log-weights.
    """
    checked, forecast = Settings.from_dict(settings), read_count(forecast, "forecast")
    for name, default in _PATH_ONLY.items():
        if getattr(checked, name) != default:
            raise InvalidRequest(f"{name} does not apply to a posterior. Leave it out.")
    scores, readings = _read(checked, data, form)
    result = _smooth(checked, scores)
    ahead = (
        _forecast(checked, scores, readings, result.filtered[-1], forecast) if forecast else None
    )
    ids = checked.state_set.ids if checked.state_set else map(str, range(scores.shape[1]))
    return Posterior(tuple(ids), *result, ahead)


def _read(settings: Settings, data: Any, form: Form | None) -> tuple[Matrix, Matrix | None]:
    """The scores, and the readings that they came from, if any."""
    steps = as_steps(data)
    if not len(steps):
        raise InvalidRequest("There are no steps. Send at least one.")
    form = form or guess_form(settings, steps)
    if form == "steps":
        raise InvalidRequest("A posterior needs fixed states. Send scores, or a model's readings.")
    if form == "scores":
        return read_scores(steps, len(settings.state_set.ids) if settings.state_set else 0, 0), None
    readings = scorer_of(settings).read(data)
    return scorer_of(settings).score(readings), readings


def _smooth(settings: Settings, scores: Matrix) -> Smoothing:
    chain = _as_chain(settings, len(scores))
    if chain and scores.max() < math.inf:
        initial, transitions, taken = chain
        bounds = np.array([0, len(scores)], np.int64)
        filtered, smoothed = np.empty(scores.shape), np.empty(scores.shape)
        total, _ = forward_filter(initial, transitions, scores, bounds, filtered, smoothed)
        if math.isfinite(total + taken):
            smooth_backward(transitions, scores, bounds, filtered, smoothed, _NO_COUNTS)
            return Smoothing(total + taken, filtered, smoothed)
    return forward_backward(settings, scores)  # slower, but takes any costs and words the errors


def _as_chain(settings: Settings, steps: int) -> tuple[Floats, Matrix, float] | None:
    """Weights to start and to move that sum to at most 1, and the log of what was divided out."""
    model, weight = settings.model, settings.transition_weight
    if isinstance(model, HMM) and weight == 1:
        return model.initial, model.transitions, 0.0
    if not isinstance(settings.moves, MatrixCost):
        return None
    costs = settings.moves.costs
    start = _as_weights(model.initial_costs if model else np.zeros(len(costs)), weight)
    move = _as_weights(costs, weight)
    return start and move and (start[0], move[0], start[1] + (steps - 1) * move[1])


def _as_weights(costs: Matrix, weight: float) -> tuple[Matrix, float] | None:
    allowed = np.isfinite(costs)
    least, most = float(costs.min()), float(costs.max(initial=-math.inf, where=allowed))
    if not (allowed.any() and weight * (most - least) < _WIDEST_COSTS):
        return None
    weights = np.exp(weight * (least - np.where(allowed, costs, least))) * allowed
    scale = weights.sum(axis=-1).max()
    return weights / scale, math.log(scale) - weight * least


def _forecast(
    settings: Settings, scores: Matrix, readings: Matrix | None, now: Floats, steps: int
) -> Forecast:
    model, ahead = settings.model, np.zeros((steps, len(now)))
    if not isinstance(model, HMM):  # costs say where paths go when steps bring no evidence
        try:
            return Forecast(_smooth(settings, np.vstack([scores, ahead])).filtered[-steps:], None)
        except NoPath:
            raise NoPath(
                f"No path goes on for {steps} steps past the last one. Shorten the forecast."
            ) from None
    advance(model.transitions, now, ahead)
    if not (emission := model.emission):
        return Forecast(ahead, None)
    if readings is None:
        if emission.history:
            raise InvalidRequest("An autoregressive forecast needs observations, not scores.")
        readings = np.empty((0, emission.width))
    return Forecast(ahead, emission.forecast(ahead, now, model.transitions, readings))
