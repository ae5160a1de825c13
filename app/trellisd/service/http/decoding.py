"""The calls that take steps."""

from typing import Any

from trellisd import hmm, trellis
from trellisd.errors import InvalidRequest, TrellisError, shown
from trellisd.hmm.forecast import steps_ahead
from trellisd.hmm.inference import estimate_posterior
from trellisd.service.admission.calls import admit, admit_decodes
from trellisd.service.admission.sizes import state_bytes
from trellisd.service.http.call import AdmittedCall, CallContext
from trellisd.service.inputs import read_model, read_settings
from trellisd.trellis import Form, Path
from trellisd.wire.requests import PosteriorRequest, TuneRequest
from trellisd.wire.steps import take_steps
lazy from trellisd import tuning  # only job processes need it


def decode(document: dict[str, Any], context: CallContext) -> AdmittedCall:
    form, data, times = _take_sequence(document)
    settings = read_settings(document, context.find_model)
    work = admit_decodes(context.limits, settings, [(form, data, times)])
    return AdmittedCall(work, lambda: _result(trellis.decode(settings, data, form, times), context))


def decode_batch(document: dict[str, Any], context: CallContext) -> AdmittedCall:
    given = document.pop("sequences", None)
    if not isinstance(given, list):
        raise InvalidRequest(
            "sequences must be a list of objects, each with steps, scores or observations."
        )
    settings = read_settings(document, context.find_model)
    sequences = [_read_sequence(number, sequence) for number, sequence in enumerate(given)]
    work = admit_decodes(context.limits, settings, sequences)

    def run() -> dict[str, Any]:
        steps, times = [each[:2] for each in sequences], [each[2] for each in sequences]
        paths = trellis.decode_many(settings, steps, times)
        return {"results": [_result(path, context) for path in paths]}

    return AdmittedCall(work, run)


def tune(document: dict[str, Any], context: CallContext) -> AdmittedCall:
    request = TuneRequest.read(document)
    form, data = take_steps(document)
    options = {name: document.pop(name, None) for name in ("lags", "weights", "labels", "times")}
    _look_up_model(document, context)
    longest = {"lag": max(request.lags or [0]), "explain": False}
    settings = read_settings(document | longest, context.find_model)
    cost = tuning.estimate_tuning(settings, data, form, request.lags, request.weights)
    work = admit(context.limits, cost, settings)

    def report(done: int, total: int) -> None:
        context.report({"done": done, "total": total})

    return AdmittedCall(
        work, lambda: tuning.tune(data, form, progress=report, **options, **document)
    )


def posterior(document: dict[str, Any], context: CallContext) -> AdmittedCall:
    request = PosteriorRequest.read(document)
    own = "forecast", "forecast_times", "paths", "seed", "times"
    options = {name: getattr(request, name) for name in own}
    document = {name: value for name, value in document.items() if name not in options}
    form, data = take_steps(document)
    _look_up_model(document, context)
    # It builds the same tables as `confidence` does.
    settings = read_settings(document | {"confidence": True}, context.find_model)
    ahead = steps_ahead(settings, request.forecast, request.forecast_times)
    cost = estimate_posterior(settings, data, form, ahead, request.paths)
    text = min(request.paths, 2**62) * cost.steps * state_bytes(settings) // 2
    work = admit(context.limits, cost, settings, values=2 * cost.cells, text=text)
    return AdmittedCall(work, lambda: hmm.posterior(data, form, **options, **document))


def _take_sequence(document: dict[str, Any], what: str = "The request") -> tuple[Form, Any, Any]:
    return *take_steps(document, what), document.pop("times", None)


def _read_sequence(number: int, sequence: Any) -> tuple[Form, Any, Any]:
    try:
        if not isinstance(sequence, dict):
            raise InvalidRequest(f"It must be an object with its steps, not {shown(sequence)}.")
        steps = _take_sequence(sequence, "It")
        if sequence:
            raise InvalidRequest(
                f"It takes no field {shown(next(iter(sequence)))}. Settings go beside sequences."
            )
    except TrellisError as error:
        raise InvalidRequest(f"Sequence {number}: {error.detail}") from None
    return steps


def _look_up_model(document: dict[str, Any], context: CallContext) -> None:
    """Put the model itself in place of its name or document."""
    if document.get("model") is not None:
        document["model"] = read_model(document["model"], context.find_model)


def _result(path: Path, context: CallContext) -> dict[str, Any]:
    result = path.to_dict()
    steps = len(result["state_ids"])
    context.tally.add(steps, steps, len(result["breaks"]))
    return result
