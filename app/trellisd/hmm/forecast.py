"""A model's states and readings after the last step."""

from typing import Any

import numpy as np

from trellisd.checks import read_count
from trellisd.compiled import Cube, Floats, Matrix
from trellisd.data import Times, read_times
from trellisd.errors import InvalidRequest, shown
from trellisd.hmm.chain import advance
from trellisd.hmm.model import HMM
from trellisd.trellis import Settings
from trellisd.trellis.timeline import Timeline
from trellisd.wire.replies import Forecast


def steps_ahead(settings: Settings, forecast: Any, forecast_times: Any) -> int:
    """How many steps a request looks ahead."""
    steps, timed = read_count(forecast, "forecast"), bool(settings.model and settings.model.timed)
    if forecast_times is None:
        if steps and timed:
            raise InvalidRequest(
                "This model moves with time, so a number of steps says too little. Give "
                "forecast_times in place of forecast."
            )
        return steps
    if not timed:
        raise InvalidRequest(
            "forecast_times needs a model with transition_rates. Give forecast, a number of steps."
        )
    try:
        count = len(forecast_times)
    except TypeError:
        raise InvalidRequest(f"forecast_times is {shown(forecast_times)}. Use a list.") from None
    if steps not in (0, count):
        raise InvalidRequest("forecast differs from the count of forecast_times. Leave it out.")
    return count


def forecast_model(
    model: HMM,
    now: Floats,
    readings: Matrix | None,
    timeline: Timeline | None,
    steps: int,
    times: Any,
    max_gap: float | None,
) -> Forecast:
    """`now` holds the state probabilities at the last of `readings`. Covariates stay put."""
    if model.varying and timeline:
        moves = _moves_ahead(model, timeline, times, max_gap)
    else:
        moves = model.transitions[None]
    ahead = np.zeros((steps, len(now)))
    advance(moves, now, ahead)
    if not (emission := model.emission):
        return Forecast(ahead, None)
    if readings is None:
        if emission.history:
            raise InvalidRequest("This model's forecast needs observations, not scores.")
        readings = np.empty((0, emission.width))
    return Forecast(ahead, emission.forecast(ahead, now, moves, readings))


def _moves_ahead(model: HMM, timeline: Timeline, times: Any, max_gap: float | None) -> Cube:
    last = None if timeline.covariates is None else timeline.covariates[-1:]
    if not (model.timed and timeline.times):
        return model.step_transitions(None, last)
    gaps = _gaps_ahead(model, timeline.times, times)
    moves = model.step_transitions(gaps, None if last is None else last.repeat(len(gaps), axis=0))
    if max_gap is not None and (anew := gaps > max_gap).any():
        if model.emission and model.emission.history:
            raise InvalidRequest(
                f"forecast_times[{anew.argmax()}] follows a gap over max_gap, after which an "
                "autoregression has no readings to go on. End the forecast sooner."
            )
        moves[anew] = model.initial
    return moves


def _gaps_ahead(model: HMM, past: Times, given: Any) -> Floats:
    try:
        times = read_times(given)
    except InvalidRequest as error:
        raise InvalidRequest(f"In forecast_times: {error.detail}") from None
    model.check_times(times)
    if times.converted != past.converted and not (times.in_seconds and past.in_seconds):
        raise InvalidRequest("times and forecast_times must both be dates, or both be numbers.")
    if times.values[0] < past.values[-1]:
        raise InvalidRequest(
            "forecast_times begins before the last of times. Give the times themselves, and not "
            "how far ahead they are."
        )
    return times.gaps(past.values.item(-1))
