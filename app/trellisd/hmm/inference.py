"""State probabilities, the likelihood and forecasts."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from trellisd.checks import read_count
from trellisd.errors import InvalidRequest, NoPath
from trellisd.hmm.forecast import forecast_model, steps_ahead
from trellisd.hmm.model import HMM
from trellisd.trellis import (
    Candidate,
    Estimate,
    Form,
    GivenCost,
    Settings,
    estimate_smoothing,
    forward_backward,
)
from trellisd.trellis.forward_backward.surprise import listed
from trellisd.trellis.sequence import score_readings
from trellisd.trellis.settings import recall_settings
from trellisd.trellis.steps import read_some
from trellisd.trellis.timeline import Timeline, timeline_cost
from trellisd.wire.replies import Forecast as Forecast
from trellisd.wire.replies import Posterior as Posterior

_PATH_ONLY = {
    "lag": None,
    "min_duration": 1,
    "n_best": 1,
    "preview": False,
    "confidence": False,
    "segments": False,
}
_PATH_WORK = 20_000  # nanoseconds to draw a path, however short


def posterior(
    data: Any,
    form: Form | None = None,
    *,
    forecast: int = 0,
    forecast_times: Any = None,
    paths: int = 0,
    seed: int | None = None,
    times: Any = None,
    **settings: Any,
) -> Posterior:
    """The probability of each state at each step, and for `forecast` steps after the last.

    `data` is the readings of a `model`, T x K scores, or lists of candidates from among `states`.
    `times` has one for each step, and a timed model looks ahead to `forecast_times`.
    The other keywords are fields of `Settings`. Scores and weighted costs are read as log-weights.
    `paths` whole paths are drawn given all the steps, and the same `seed` gives the same ones.
    """
    checked = recall_settings(settings)
    forecast = steps_ahead(checked, forecast, forecast_times)
    paths, seed = read_count(paths, "paths"), None if seed is None else read_count(seed, "seed")
    for name, default in _PATH_ONLY.items():
        if getattr(checked, name) != default:
            raise InvalidRequest(f"{name} does not apply to a posterior. Leave it out.")
    (form, steps, timeline), readings = read_some(checked, data, form, times), None
    if form == "observations" and checked.scorer:
        readings = steps.values
        form, steps = "scores", score_readings(checked.scorer, readings, timeline)
        if timeline and timeline.anew:  # a forecast looks no further back than a score does
            readings = readings[timeline.anew[-1] :]
    if form == "steps" and not checked.state_set:
        raise InvalidRequest(
            "A posterior has a column for each of the fixed states. "
            "Set states to all the ids that the candidates use."
        )
    result, ahead = forward_backward(checked, steps, form, paths, seed, timeline), None
    if forecast and checked.model:
        model, now = cast(HMM, checked.model), result.filtered[-1]
        ahead = forecast_model(
            model, now, readings, timeline, forecast, forecast_times, checked.max_gap
        )
    elif forecast:
        ahead = _forecast_by_costs(checked, steps, form, timeline, forecast)
    ids = checked.state_set.ids if checked.state_set else map(str, range(result.filtered.shape[1]))
    answer = Posterior(tuple(ids), result.log_likelihood, result.filtered, result.smoothed, ahead)
    if result.surprise is not None:
        answer.surprise = listed(result.surprise)
    if paths:
        answer.paths = np.array(answer.states, object)[result.paths].tolist()
    return answer


def estimate_posterior(
    settings: Settings, data: Any, form: Form, forecast: int, paths: int
) -> Estimate:
    cost, model = estimate_smoothing(settings, data, form), settings.model
    symbols = model.emission.columns.symbols if isinstance(model, HMM) and model.emission else ()
    generated = min(forecast, 2**62) * (
        max(cost.states, 1) + sum(len(each) if each else 1 for each in symbols)
    )
    paths = min(paths, 2**62)
    work = (
        cost.work
        + generated * cost.states
        + paths * (_PATH_WORK + 10 * (cost.cells + cost.states**2))
    )
    if model and model.timed:  # each step ahead has its own matrix
        moves = timeline_cost(settings, min(forecast, 2**62))
        work, cost = work + moves.work, cost._replace(memory=cost.memory + int(moves.memory))
    return cost._replace(work=work, generated=generated + paths * max(cost.steps, 1))


def _forecast_by_costs(
    settings: Settings, steps: Any, form: Form, timeline: Timeline | None, ahead: int
) -> Forecast:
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
    if timeline and timeline.anew:
        timeline = replace(timeline, into=np.pad(timeline.into, (0, ahead)))
    try:
        return Forecast(
            forward_backward(settings, steps, form, times=timeline).filtered[-ahead:], None
        )
    except NoPath:
        raise NoPath(
            f"No path goes on for {ahead} steps past the last one. Shorten the forecast."
        ) from None
