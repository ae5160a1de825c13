"""The calls under `/console/`. Those that take a file do what the command of that name does."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from trellisd.errors import InvalidRequest
from trellisd.service.admission.calls import admit, fit_limits
from trellisd.service.http.call import AdmittedCall, CallContext
from trellisd.service.inputs import read_model
from trellisd.wire.codec import Hold, hold_any, indented_json, read_object
from trellisd.wire.schema import Count, Request, Weight
lazy from trellisd import evaluation, learning, tuning  # only job processes load these
lazy from trellisd.service.console.portrait import portray
lazy from trellisd.service.console.survey import survey
lazy from trellisd.service.console.traces import trace
lazy from trellisd.service.console.upload import Steps, Upload, admit_series
lazy from trellisd.tables import write_rows
lazy from trellisd.tables.columns import read_labels

Admit = Callable[[dict[str, Any], CallContext], AdmittedCall]


def with_file(name: str, body: bytes, hold: Hold = hold_any) -> dict[str, Any]:
    hold(2 * len(body))
    choices, _, file = body.partition(b"\n")
    return read_object(choices) | {"file": file}


def _on_upload(run: Callable[[Upload], Any]) -> Admit:
    """These always run as jobs, and are held to the limits once their file is read."""
    return lambda request, context: AdmittedCall(0, partial(run, Upload(request, context)))


def _fit(upload: Upload) -> Any:
    training, arguments = upload.training()
    with training.naming_rows():
        result = learning.fit(**arguments, **_watched(upload))
    return result.to_dict() | {"columns": training.chosen, "notes": upload.notes}


def _watched(upload: Upload) -> dict[str, Any]:
    context = upload.context
    return fit_limits(context.limits) | {"progress": lambda now: context.report(now.to_dict())}


def _evaluate(upload: Upload) -> Any:
    decoder = upload.decoder()
    if upload.choices.model is None:
        training, arguments = upload.training()
        limits, series = upload.context.limits, training.sequences
        arguments["admit"] = lambda model: admit_series(limits, model, decoder, series)
        given = upload.choices.fold_models[: evaluation.FOLDS]
        models = arguments["fold_models"] = [
            read_model(m, upload.context.find_model) for m in given
        ]
        with training.naming_rows():
            report = evaluation.evaluate_sequences(**arguments, **decoder, **_watched(upload))
        return report.to_dict() | {"fold_models": [model.to_dict() for model in models]}
    steps = Steps(upload)
    steps.admit()
    times = steps.sequences.times and [each.times for each in steps.series]
    with steps.sequences.naming_rows():
        return evaluation.evaluate_sequences(
            steps.series, labels=_labels(steps), times=times, model=steps.model, **decoder
        )


def _labels(steps: Steps) -> list[Any] | None:
    column = steps.label_column
    return None if column is None else steps.sequences.split(read_labels(steps.table, column))


def _tune(upload: Upload) -> Any:
    steps, given = Steps(upload), upload.choices
    grid: dict[str, Any] = {"lags": given.lags, "weights": [given.transition_weight]}
    given.lag = max(given.lags or [0])
    steps.admit(decodes=tuning.grid_size(len(steps.table), **grid))
    with steps.sequences.naming_rows():
        return tuning.tune_sequences(
            steps.series, "observations", labels=_labels(steps), model=steps.model, **grid
        )


def _export(upload: Upload) -> Any:
    steps, file, parquet = Steps(upload), io.BytesIO(), upload.choices.parquet
    decoded = steps.decode()
    if upload.choices.segments:
        write_rows(file, [], [], decoded.segment_table(), parquet)
    else:
        added = decoded.columns
        write_rows(file, list(added), list(added.values()), steps.table, parquet)
    return {"file": file.getvalue()}


ON_FILES: dict[str, Admit] = {
    "read": _on_upload(lambda upload: survey(upload)),
    "fit": _on_upload(_fit),
    "decode": _on_upload(lambda upload: trace(upload)),
    "evaluate": _on_upload(_evaluate),
    "tune": _on_upload(_tune),
    "export": _on_upload(_export),
}


class _OfModel(Request):
    model: Any


def describe(document: dict[str, Any], context: CallContext) -> AdmittedCall:
    """A model with no readings to show it on."""
    model = read_model(_OfModel.read(document).model, context.find_model)
    return AdmittedCall(admit(context.limits, model.estimate_stationary()), lambda: portray(model))


def model_file(document: dict[str, Any], context: CallContext) -> AdmittedCall:
    model = read_model(_OfModel.read(document).model, context.find_model)
    return AdmittedCall(100 * model.nbytes, lambda: {"file": indented_json(model.to_dict())})


class _OfStep(_OfModel):
    observations: list[Any]  # the step's reading, after any that its score may depend on
    previous: Count | None = None  # the state of the step before
    gap: Weight = 0.0


def explain(document: dict[str, Any], context: CallContext) -> AdmittedCall:
    """What each state would score and pay at one step. A record holds only the winner's."""
    step = _OfStep.read(document)
    model = read_model(step.model, context.find_model)
    if not step.observations or (step.previous or 0) >= len(model.states):
        raise InvalidRequest("Give a reading, and as previous the number of one of the states.")

    def run() -> dict[str, Any]:
        series, covariates = model.read(step.observations)
        assert model.emission
        (scores,) = model.emission.score(series.values, len(series) - 1)
        if step.previous is None:
            costs = model.initial_costs
        elif model.varying:
            last = None if covariates is None else covariates[-1:]
            costs = model.step_costs(np.array([step.gap]), last)[0, step.previous]
        else:
            costs = model.transition_costs[step.previous]
        return {"scores": scores, "costs": costs}  # an infinity is written as null

    return AdmittedCall(admit(context.limits, model.estimate_sample(len(step.observations))), run)
