"""State probabilities, the likelihood and forecasts."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trellisd.checks import read_count
from trellisd.compiled import Floats, Matrix
from trellisd.errors import InvalidRequest, NoPath
from trellisd.hmm.chain import advance
from trellisd.hmm.model import HMM
from trellisd.trellis import Form, Settings, forward_backward
from trellisd.trellis.scores import as_steps, guess_form, read_scores, scorer_of

_PATH_ONLY = {"lag": None, "min_duration": 1, "n_best": 1, "preview": False, "confidence": False}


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
    result = forward_backward(checked, scores)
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


def _forecast(
    settings: Settings, scores: Matrix, readings: Matrix | None, now: Floats, steps: int
) -> Forecast:
    model, ahead = settings.model, np.zeros((steps, len(now)))
    if not isinstance(model, HMM):  # costs say where paths go when steps bring no evidence
        try:
            extended = forward_backward(settings, np.vstack([scores, ahead]))
            return Forecast(extended.filtered[-steps:], None)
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
