"""State probabilities, the likelihood and forecasts."""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from trellisd.checks import read_count
from trellisd.compiled import Floats, Matrix
from trellisd.errors import InvalidRequest, NoPath
from trellisd.hmm.chain import advance
from trellisd.hmm.model import HMM
from trellisd.trellis import Candidate, Form, GivenCost, Settings, forward_backward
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

    `data` is the readings of a `model`, T x K scores, or lists of candidates from among `states`.
    The keywords are fields of `Settings`. Scores and weighted costs are read as log-weights.
    """
    checked, forecast = Settings.from_dict(settings), read_count(forecast, "forecast")
    for name, default in _PATH_ONLY.items():
        if getattr(checked, name) != default:
            raise InvalidRequest(f"{name} does not apply to a posterior. Leave it out.")
    steps, form, readings = _read(checked, data, form)
    result, ahead = forward_backward(checked, steps, form), None
    if forecast and checked.model:
        ahead = _forecast(cast(HMM, checked.model), readings, result.filtered[-1], forecast)
    elif forecast:
        ahead = _forecast_by_costs(checked, steps, form, forecast)
    ids = checked.state_set.ids if checked.state_set else map(str, range(result.filtered.shape[1]))
    return Posterior(tuple(ids), *result, ahead)


def _read(settings: Settings, data: Any, form: Form | None) -> tuple[Any, Form, Matrix | None]:
    """The scores or candidate lists, which of those they are, and any readings behind them."""
    steps, states = as_steps(data), settings.state_set
    if not len(steps):
        raise InvalidRequest("There are no steps. Send at least one.")
    form = form or guess_form(settings, steps)
    if form == "observations":
        readings = scorer_of(settings).read(data)
        return scorer_of(settings).score(readings), "scores", readings
    if form == "scores":
        return read_scores(steps, len(states.ids) if states else 0, 0), form, None
    if not states:
        raise InvalidRequest(
            "A posterior has a column for each of the fixed states. "
            "Set states to all the ids that the candidates use."
        )
    return steps, form, None


def _forecast_by_costs(settings: Settings, steps: Any, form: Form, ahead: int) -> Forecast:
    """Costs say where paths go when steps bring no evidence."""
    if isinstance(settings.transition, GivenCost):
        raise InvalidRequest(
            "given costs say nothing of steps to come, so there is no forecast. "
            "Leave forecast out, and add those steps with scores of 0."
        )
    if form == "steps" and settings.state_set:
        steps = [*steps, *[[Candidate(state, 0.0) for state in settings.state_set.ids]] * ahead]
    else:
        steps = np.vstack([steps, np.zeros((ahead, steps.shape[1]))])
    try:
        return Forecast(forward_backward(settings, steps, form).filtered[-ahead:], None)
    except NoPath:
        raise NoPath(
            f"No path goes on for {ahead} steps past the last one. Shorten the forecast."
        ) from None


def _forecast(model: HMM, readings: Matrix | None, now: Floats, steps: int) -> Forecast:
    ahead = np.zeros((steps, len(now)))
    advance(model.transitions, now, ahead)
    if not (emission := model.emission):
        return Forecast(ahead, None)
    if readings is None:
        if emission.history:
            raise InvalidRequest("An autoregressive forecast needs observations, not scores.")
        readings = np.empty((0, emission.width))
    return Forecast(ahead, emission.forecast(ahead, now, model.transitions, readings))
