"""The calls that make, keep and use models."""

from collections.abc import Sized
from functools import partial
from typing import Any

from msgspec.structs import asdict

from trellisd.hmm import HMM
from trellisd.service.admission.calls import VALUE_WORK, admit, admit_decodes, fit_limits
from trellisd.service.admission.sizes import sample_text_bytes
from trellisd.service.http.call import AdmittedCall, CallContext
from trellisd.service.inputs import read_model
from trellisd.trellis import Settings
from trellisd.wire.codec import read_request
from trellisd.wire.packed import unpack
from trellisd.wire.replies import ModelList, ModelVersion, Sample, Stationary
from trellisd.wire.requests import EvaluateRequest, FitRequest, SampleRequest, StationaryRequest
lazy from trellisd import learning  # only job processes load its kernels
lazy from trellisd.evaluation import DECODER_SETTINGS, evaluate_sequences
lazy from trellisd.tables import read_table


def sample(document: dict[str, Any], context: CallContext) -> AdmittedCall:
    request = SampleRequest.read(document)
    model = read_model(request.model, context.find_model)
    covariates = request.covariates
    if isinstance(covariates, dict) and isinstance(covariates.get("base64"), str):
        covariates = unpack(covariates, "covariates")
    lists = [request.times, *(covariates.values() if type(covariates) is dict else [covariates])]
    length = max([request.length or 0, *(len(each) for each in lists if isinstance(each, Sized))])
    length = min(length, 2**62)  # more is refused just the same, and would not fit a float
    work = admit(
        context.limits, model.estimate_sample(length), text=length * sample_text_bytes(model)
    )

    def draw() -> Sample:
        drawn = model.sample(
            request.length, request.seed, times=request.times, covariates=covariates
        )
        return Sample(drawn.state_ids, drawn.observations)

    return AdmittedCall(work, draw)


def stationary(document: dict[str, Any], context: CallContext) -> AdmittedCall:
    given = StationaryRequest.read(document).model
    rows = isinstance(given, dict) and (given.get("transitions") or given.get("transition_rates"))
    if rows and isinstance(rows, list) and given.get("initial") is None:
        # The start plays no part, and a reducible chain has no default one.
        given = given | {"initial": [1 / len(rows)] * len(rows)}
    model = read_model(given, context.find_model)
    work = admit(context.limits, model.estimate_stationary())
    return AdmittedCall(work, lambda: Stationary(model.states, model.stationary()))


def fit(document: dict[str, Any], context: CallContext) -> AdmittedCall:
    options = _read_options(FitRequest.read(document), context) | fit_limits(context.limits)
    return AdmittedCall(options["max_work"], lambda: learning.fit(**options))


def evaluate(document: dict[str, Any], context: CallContext) -> AdmittedCall:
    request, limits = EvaluateRequest.read(document), context.limits
    options = _read_options(request, context)
    options = {name: options[name] for name in options.keys() & {*document, "progress"}}
    decoder = {name: options[name] for name in options.keys() & {*DECODER_SETTINGS, "max_gap"}}
    sequences = options.get("sequences")
    steps = [("observations", each, None) for each in sequences] if type(sequences) is list else []

    def admit_model(model: HMM) -> float:
        return admit_decodes(limits, Settings(model=model, explain=False, **decoder), steps)  # type: ignore[arg-type]

    if "model" in options:
        return AdmittedCall(admit_model(options["model"]), lambda: evaluate_sequences(**options))
    options |= fit_limits(limits) | {"admit": admit_model}
    return AdmittedCall(options["max_work"], lambda: evaluate_sequences(**options))


def _read_options(request: FitRequest, context: CallContext) -> dict[str, Any]:
    options = {name: value for name, value in asdict(request).items() if value is not None}
    for name in options.keys() & {"start", "model"}:
        options[name] = read_model(options[name], context.find_model, name)
    if isinstance(sequences := options.get("sequences"), list):
        options["sequences"] = [
            unpack(readings, f"sequences[{i}]") if isinstance(readings, dict) else readings
            for i, readings in enumerate(sequences)
        ]
    return options | {"progress": lambda progress: context.report(progress.to_dict())}


def table(request: dict[str, Any], context: CallContext) -> AdmittedCall:
    return AdmittedCall(len(request["body"]), lambda: read_table(request["body"]).to_dict())


def list_models(request: dict[str, Any], context: CallContext) -> AdmittedCall:
    models = [ModelVersion(name, version) for name, version in context.store.list()]
    return AdmittedCall(0, lambda: ModelList(models))


def put_model(request: dict[str, Any], context: CallContext) -> AdmittedCall:
    document = read_request(request["body"], partial(context.limits.check, "max_job_bytes"))
    model = HMM.from_dict(document)
    return AdmittedCall(0, lambda: context.store.put(request["name"], model).to_dict())


def get_model(request: dict[str, Any], context: CallContext) -> AdmittedCall:
    stored = context.store.get(request["name"])
    return AdmittedCall(stored.model.nbytes / 8 * VALUE_WORK, stored.to_dict)


def delete_model(request: dict[str, Any], context: CallContext) -> AdmittedCall:
    return AdmittedCall(0, lambda: context.store.delete(request["name"]))
