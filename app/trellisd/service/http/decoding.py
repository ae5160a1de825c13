"""The calls that take steps."""

from typing import Any

from trellisd import hmm, trellis
from trellisd.errors import InvalidRequest, TrellisError, shown
from trellisd.service.http.call import AdmittedCall, CallContext
from trellisd.service.inputs import read_model, read_settings, take_steps
from trellisd.service.sizes import (
    VALUE_BYTES,
    VALUE_WORK,
    forecast_width,
    held_bytes,
    longest_candidate_id,
    state_bytes,
)
from trellisd.trellis import Estimate, Form, Path, Settings
from trellisd.wire.requests import PosteriorRequest, TuneRequest

_SEQUENCE_WORK = 20_000  # nanoseconds for each sequence of a batch, however short
_SEQUENCE_BYTES = 1000
_DECODE_WORK = 100_000  # and for each point of a tuning grid


def decode(document: dict[str, Any], context: CallContext) -> AdmittedCall:
    form, data = take_steps(document)
    settings = read_settings(document, context.find_model)
    work = _admit(settings, [(form, data)], context)
    return AdmittedCall(work, lambda: _result(trellis.decode(settings, data, form), context))


def decode_batch(document: dict[str, Any], context: CallContext) -> AdmittedCall:
    given = document.pop("sequences", None)
    if not isinstance(given, list):
        raise InvalidRequest(
            "sequences must be a list of objects, each with steps, scores or observations."
        )
    settings = read_settings(document, context.find_model)
    sequences = [_read_sequence(number, sequence) for number, sequence in enumerate(given)]
    work = _admit(settings, sequences, context)

    def run() -> dict[str, Any]:
        paths = trellis.decode_many(settings, list(sequences))
        return {"results": [_result(path, context) for path in paths]}

    return AdmittedCall(work, run)


def tune(document: dict[str, Any], context: CallContext) -> AdmittedCall:
    from trellisd import tuning  # only job processes need it

    request = TuneRequest.read(document)
    form, data = take_steps(document)
    options = {name: document.pop(name, None) for name in ("lags", "weights", "labels")}
    _look_up_model(document, context)
    longest = {"lag": max(request.lags or [0]), "explain": False}
    settings = read_settings(document | longest, context.find_model)
    cost = trellis.estimate(settings, data, form)
    decodes = tuning.grid_size(cost.steps, request.lags, request.weights)
    cost = cost._replace(work=decodes * (cost.work + _DECODE_WORK))
    _check(settings, cost, context)

    def report(done: int, total: int) -> None:
        context.report({"done": done, "total": total})

    return AdmittedCall(
        cost.work, lambda: tuning.tune(data, form, progress=report, **options, **document).to_dict()
    )


def posterior(document: dict[str, Any], context: CallContext) -> AdmittedCall:
    ahead = PosteriorRequest.read(document).forecast
    document.pop("forecast", None)
    form, data = take_steps(document)
    model = _look_up_model(document, context)
    # The sums behind `confidence` are the same work.
    settings = read_settings(document | {"confidence": True, "explain": False}, context.find_model)
    cost = trellis.estimate(settings, data, form)
    forecast = ahead * (max(cost.states, 1) + (forecast_width(model) if model else 0))
    context.limits.check("max_generated_values", forecast)
    values = 2 * cost.cells + forecast
    cost = cost._replace(
        work=cost.work + VALUE_WORK * values + forecast * cost.states,
        memory=cost.memory + VALUE_BYTES * values,
    )
    work = _check(settings, cost, context)
    return AdmittedCall(
        work, lambda: hmm.posterior(data, form, forecast=ahead, **document).to_dict()
    )


def _read_sequence(number: int, sequence: Any) -> tuple[Form, Any]:
    try:
        if not isinstance(sequence, dict):
            raise InvalidRequest(f"It must be an object with its steps, not {shown(sequence)}.")
        steps = take_steps(sequence, "It")
        if sequence:
            raise InvalidRequest(
                f"It takes no field {shown(next(iter(sequence)))}. Settings go beside sequences."
            )
    except TrellisError as error:
        raise InvalidRequest(f"Sequence {number}: {error.detail}") from None
    return steps


def _look_up_model(document: dict[str, Any], context: CallContext) -> hmm.HMM | None:
    """Put the model itself in place of its name or document."""
    if document.get("model") is None:
        return None
    document["model"] = model = read_model(document["model"], context.find_model)
    return model


def _admit(settings: Settings, sequences: list[tuple[Form, Any]], context: CallContext) -> float:
    """The most work that decoding `sequences` can be, if the limits allow it."""
    steps = states = cells = memory = 0
    work = worst = 0.0
    for form, data in sequences:
        cost = trellis.estimate(settings, data, form)
        text = state_bytes(settings)
        if settings.n_best > 1:
            text += longest_candidate_id(data) if form == "steps" else 0
            text *= min(settings.n_best, cost.states ** min(cost.steps, 64))
        text *= cost.steps
        steps, states, cells = steps + cost.steps, max(states, cost.states), cells + cost.cells
        memory += cost.memory + text + _SEQUENCE_BYTES
        work += cost.work + text + _SEQUENCE_WORK
        worst += cost.worst_work
    total = Estimate(steps, states, cells, work, memory, worst)
    return max(_check(settings, total, context), worst / 5)


def _check(settings: Settings, cost: Estimate, context: CallContext) -> float:
    """The work, with that of building the settings' tables, if the limits allow it."""
    tables = held_bytes(settings, cost.states)
    context.limits.check("max_states", cost.states)
    context.limits.check("max_cells", cost.cells)
    context.limits.check("max_work_seconds", cost.work / 1e9)
    context.limits.check("max_job_bytes", cost.memory + tables)
    return cost.work + tables


def _result(path: Path, context: CallContext) -> dict[str, Any]:
    result = path.to_dict()
    steps = len(result["state_ids"])
    context.tally.add(steps, steps, len(result["breaks"]))
    return result
