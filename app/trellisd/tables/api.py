"""Fitting, decoding and evaluating a whole table: a pandas, Polars or Arrow frame, or a file.

`by` names the column that tells sequences apart, and `time` the column of times. Either may be a
list of names. Rows may come in any order. Notes on how the table was read go to the log.
"""

import logging
from typing import Any

from msgspec import field
from msgspec.structs import asdict

from trellisd import evaluation, learning
from trellisd.errors import InvalidRequest, shown
from trellisd.hmm import HMM
from trellisd.tables.columns import read_labels
from trellisd.tables.decoding import (
    OnProgress,
    check_segments,
    decode_sequences,
    local_settings,
    split_steps,
)
from trellisd.tables.frames import Source
from trellisd.tables.layout import Hints
from trellisd.tables.sequences import Roles, read_names
from trellisd.tables.steps import StepReader
from trellisd.tables.table import Table, Tell
from trellisd.tables.training import Training
from trellisd.tables.writing import record_names
from trellisd.wire.evaluation import Evaluation
from trellisd.wire.replies import Fit

_ROLES = ("timezone", "time_unit", "date_order", "one_sequence")


class TableFit(Fit):
    """A fit, with the columns that it read, why it left each other out, and notes on the rows."""

    columns: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def fit_table(
    table: Any,
    *,
    by: Any = None,
    time: Any = None,
    labels: str | None = None,
    columns: Any = None,
    **options: Any,
) -> TableFit:
    """Learn a model from the true states in the column `labels`, or with a number of `states`.

    With no `columns`, the readings are the columns of numbers that have no other role. The other
    keywords are `timezone`, `time_unit`, `date_order`, `one_sequence`, and those of `fit`.
    """
    notes: list[str] = []

    def tell(*more: str) -> None:
        notes.extend(more)
        _log(*more)

    training = _read_training(table, read_roles(by, time, options), labels, columns, options, tell)
    with training.naming_rows():
        result = learning.fit(**training.arguments(), **options)
    read: Any = {"columns": training.features, "left_out": training.left_out, "notes": notes}
    return TableFit(**asdict(result), **read)


def decode_table(
    table: Any,
    *,
    model: Any = None,
    by: Any = None,
    time: Any = None,
    columns: Any = None,
    segments: bool = False,
    progress: OnProgress | None = None,
    **settings: Any,
) -> Any:
    """The same kind of frame, in the same order, with a column `state_id`.

    With `segments`, it has a row for each run of a state instead. The other keywords are
    `timezone`, `time_unit`, `date_order`, `one_sequence`, and the decoder's settings.
    `progress(done, total)` counts rows.
    """
    roles = read_roles(by, time, settings)
    flags = (settings.get(name, False) for name in ("explain", "confidence", "surprise"))
    check_segments(segments, names := record_names(*flags), settings.get("n_best", 1))
    if model is None and "transition" not in settings:
        raise InvalidRequest("Give a model to decode readings, or a transition to decode scores.")
    reader = _reader(model, roles, columns, settings)
    source = Source(table, reader.hints, _log)
    found = reader.pick_columns(source.table)
    series, chosen = reader.read(source.table), {"explain": bool(names)}
    decoded = decode_sequences(found, series, reader, chosen, names, _log, progress)
    if not segments:
        return source.with_columns(decoded.columns)
    firsts, lasts, added = decoded.segments()
    if len(found.time) == 1:
        added |= {"start": (found.time[0], firsts), "end": (found.time[0], lasts)}
    return source.of_rows(firsts, found.by, added)


def evaluate(
    table: Any,
    *,
    labels: str,
    model: Any = None,
    by: Any = None,
    time: Any = None,
    columns: Any = None,
    **options: Any,
) -> Evaluation:
    """How well decoded states match the column `labels`.

    With no `model`, each part of the table is decoded by a model fitted on the rest. The other
    keywords are those of `fit_table`, `folds`, `lag`, `transition_weight` and `min_duration`.
    """
    roles = read_roles(by, time, options)
    if model is None:
        training = _read_training(table, roles, labels, columns, options, _log)
        with training.naming_rows():
            return evaluation.evaluate_sequences(**training.arguments(), **options)
    reader = _reader(model, roles, columns, {})
    return evaluate_model(Source(table, reader.hints, _log).table, reader, labels, **options)


def evaluate_model(table: Table, reader: StepReader, labels: str, **options: Any) -> Evaluation:
    taken = table.find(read_names(labels, "labels"))
    found, model = reader.pick_columns(table, taken), local_settings(reader)["model"]
    steps = split_steps(found, reader.read(table), model, reader.form)
    with found.naming_rows():
        return evaluation.evaluate_sequences(
            steps,
            labels=found.split(read_labels(table, taken[0])),
            times=found.times and [each.times for each in steps],
            model=model,
            **options,
        )


def _log(*notes: str) -> None:
    for note in notes:
        logging.getLogger("trellisd").warning(note)


def read_roles(by: Any, time: Any, options: dict[str, Any]) -> Roles:
    return Roles.read(by, time, **{name: options.pop(name) for name in _ROLES if name in options})


def read_model(model: Any, what: str) -> HMM:
    if isinstance(model, HMM):
        return model
    if not isinstance(model, dict):
        raise InvalidRequest(f"{what} is {shown(model)}. Use an HMM, such as a fit's .model.")
    return HMM.from_dict(model)


def _reader(model: Any, roles: Roles, columns: Any, settings: dict[str, Any]) -> StepReader:
    if model is not None:
        settings = settings | {"model": read_model(model, "model").to_dict()}
    return StepReader(settings, Hints(names=read_names(columns, "columns")), roles, _log)


def _read_training(
    table: Any, roles: Roles, labels: Any, columns: Any, options: dict[str, Any], tell: Tell
) -> Training:
    """It takes the options that it settles out of `options`."""
    if not isinstance(labels, str | int | None):
        raise InvalidRequest(f"labels is {shown(labels)}. Use the name of a column.")
    start, covariates = options.pop("start", None), options.pop("covariates", None)
    training = Training(
        roles,
        options.pop("emission", None),
        None if start is None else read_model(start, "start"),
        options.get("priors"),
        None if labels is None else str(labels),
        read_names(covariates, "covariates"),
        tell,
    )
    hints = training.wanted(Hints(names=read_names(columns, "columns")))
    training.add(Source(table, hints, tell).table, hints)
    training.require_states(options.get("states"))
    return training
