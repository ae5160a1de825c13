import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from tests.tables.logs import PLAIN, TIMED, pump_log, states_of
from trellisd import InvalidRequest, decode_path, evaluate, fit, fit_table
from trellisd.client import Client
from trellisd.evaluation import evaluate_sequences

LOG = pump_log(pumps=6).sort_values(["pump", "time"])
ROLES = {"by": "pump", "time": "time", "labels": "truth"}


def check(report, log, states):
    log = log.assign(found=states).dropna()
    confusion = pd.crosstab(log.truth, log.found)
    precision, recall = (np.diag(confusion) / confusion.sum(axis=axis) for axis in (0, 1))
    assert report.confusion == confusion.to_numpy().tolist()
    assert report.accuracy == pytest.approx((log.truth == log.found).mean())
    assert report.macro_f1 == pytest.approx((2 / (1 / precision + 1 / recall)).mean())
    assert report.switches == switches(log, "found")


def test_the_models_of_the_folds_serve_again_for_other_settings():
    pumps = [own.dropna() for _, own in LOG.groupby("pump")]
    readings = [own[list(PLAIN.features)] for own in pumps]
    given = {"labels": [own.truth.tolist() for own in pumps], "emission": "gaussian"}
    evaluate_sequences(readings, **given, fold_models=(models := []))
    assert len(models) == 5
    again = evaluate_sequences(readings, **given, lag=0, fold_models=models, max_work=1)
    assert again == evaluate_sequences(readings, **given, lag=0)


def switches(log, column):
    return ((log[column] != log[column].shift()) & (log.pump == log.pump.shift())).sum()


@pytest.mark.parametrize("settings", [{}, {"lag": 0, "transition_weight": 3}, {"max_gap": 10}])
def test_a_model_is_measured_on_the_labelled_steps(settings):
    log = LOG.assign(truth=LOG.truth.mask(LOG.index % 7 == 0))
    report = evaluate(log, model=TIMED, **ROLES, **settings)
    check(report, log, states_of(log, TIMED, **settings))
    odds = norm.pdf(log.flow, 3) / norm.pdf(log.flow) * (log.truth == "run").sum()
    check(report.alone, log, np.where(odds > (log.truth == "idle").sum(), "run", "idle"))
    assert (report.steps, report.held_out) == (log.truth.count(), None)
    assert report.true_switches == switches(log.dropna(), "truth")


def test_no_sequence_is_decoded_by_a_model_that_saw_it():
    report = evaluate(LOG, **ROLES, emission="gaussian", folds=3)
    states = pd.Series("", LOG.index)
    for fold in range(3):
        held = LOG.pump.isin([f"p{fold}", f"p{fold + 3}"])
        states[held] = states_of(
            LOG[held], fit_table(LOG[~held], **ROLES, emission="gaussian").model
        )
    check(report, LOG, states)
    assert (report.held_out, report.folds) == ("sequences", 3)
    assert report.accuracy > report.alone.accuracy


def test_a_lone_sequence_is_held_out_in_stretches():
    log = pump_log(pumps=1, steps=400)
    report = evaluate(log, labels="truth", emission="gaussian", folds=4)
    states = []
    for start in range(0, 400, 100):
        rest = [part for part in (log[:start], log[start + 100 :]) if len(part)]
        known = [part.truth for part in rest]
        model = fit([part[["flow"]] for part in rest], labels=known, emission="gaussian").model
        states += decode_path(log[start : start + 100], model=model).state_ids
    check(report, log, states)
    assert report.held_out == "stretches"


def test_a_state_or_a_symbol_that_one_fold_alone_has_is_no_error():
    sequences, labels = (
        [list("aabb"), list("aabb"), list("aabz")],
        [[0, 0, 1, 1]] * 2 + [[0, 0, 1, 2]],
    )
    report = evaluate_sequences(sequences, labels=labels, emission="categorical")
    assert report.confusion == [[6, 0, 0], [0, 5, 0], [0, 1, 0]]
    assert any("labelled '2' is in one fold" in warning for warning in report.warnings)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": None}, "and their labels"),
        ({"labels": [[None] * 3]}, "Every label is null"),
        ({"model": PLAIN}, "No label names a state"),
        ({"model": PLAIN, "states": 2}, "states is for fitting"),
        ({"folds": 1}, "folds is 1"),
        ({}, "too few for 5 folds"),
        ({"lag": -1}, "lag is -1"),
        ({"times": [[3, 2, 1]]}, r"times\[0\]"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(InvalidRequest, match=message):
        evaluate_sequences([[1.0, 2.0, 3.0]], **{"labels": [list("aab")]} | changes)


@pytest.mark.parametrize(
    "given", [{"model": TIMED, "lag": 2}, {"emission": "gaussian", "folds": 2}]
)
def test_the_server_answers_alike(server, given):
    groups, seen = [rows for _, rows in LOG.groupby("pump")], []
    with Client(server.url) as client:
        report = client.evaluate(
            [rows[["flow"]] for rows in groups],
            labels=[rows.truth for rows in groups],
            times=[rows.time for rows in groups],
            progress=seen.append,
            **given,
        )
    assert report == evaluate(LOG, **ROLES, **given)
    assert all(now["stage"].startswith("fold") for now in seen)
