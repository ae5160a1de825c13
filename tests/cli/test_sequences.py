"""The commands on a table of many devices, with times."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.tables.logs import RATES, TIMED, each_pump, pump_log, states_of
from trellisd import decode_table, evaluate, fit_table

SAMPLES = Path(__file__).parents[1] / "tables" / "samples"
LOG = pump_log().sample(frac=1, random_state=0).reset_index(drop=True)
ROLES, BY = {"by": "pump", "time": "time"}, "--by pump --time time"


@pytest.fixture(autouse=True)
def files(run):
    LOG.to_csv("log.csv", index=False, date_format="%Y/%m/%d %H:%M:%S")
    LOG.to_parquet("log.parquet")
    LOG.to_json("log.jsonl", orient="records", lines=True, date_format="iso")
    Path("timed.json").write_text(json.dumps(RATES))


@pytest.mark.parametrize("file", ["log.csv", "log.parquet", "log.jsonl"])
def test_the_commands_give_what_the_functions_do(run, file):
    model = fit_table(LOG, **ROLES, labels="truth", emission="gaussian").model
    assert (
        json.loads(run(f"fit {file} {BY} --labels truth --emission gaussian").out)
        == model.to_dict()
    )
    assert run(f"decode {file} {BY} --model timed.json").column() == states_of(LOG, TIMED)
    fitted = "--folds 2 --emission student_t", {"folds": 2, "emission": "student_t"}
    for option, given in fitted, ("--model timed.json", {"model": TIMED}):
        report = evaluate(LOG, **ROLES, labels="truth", lag=1, **given)
        outcome = run(f"evaluate {file} {BY} --labels truth --lag 1 {option}")
        assert json.loads(outcome.out) == report.to_dict()
        assert f"accuracy {report.accuracy:.2%}" in outcome.err


@pytest.mark.parametrize("file", ["log.parquet", "iso.csv"])
def test_segments_keep_their_times(run, file):
    LOG.to_csv("iso.csv", index=False)
    runs = decode_table(LOG, model=TIMED, **ROLES, segments=True, max_gap=18)
    command = f"decode {file} {BY} --model timed.json --segments --max-gap 18"
    assert "A long gap" in run(f"{command} -o runs.parquet").err
    assert pd.read_parquet("runs.parquet").to_dict() == runs.to_dict()
    assert list(pd.to_datetime(run(command).column("end"))) == list(runs.end)


def test_two_devices_are_never_mixed_in_silence(run):
    file, model = SAMPLES / "two_devices.csv", SAMPLES / "two_devices.json"
    for command in ("decode", "tune", "evaluate --labels v2", "stream --lag 1"):
        pd.read_csv(file).assign(v2="idle").to_csv("two.csv", index=False)
        outcome = run(command, "two.csv", "--model", model)
        assert (outcome.code, "the column 'device' tells apart" in outcome.err) == (2, True)
    assert "--by device --time time" in run("fit --states 2", file).err
    assert run("decode --by device", file, "--model", model).column() == ["idle", "run"] * 4
    assert len(set(run("decode --one-sequence", file, "--model", model).column())) == 1


def test_tuning_counts_over_all_sequences(run):
    outcome = run(f"tune log.csv {BY} --model timed.json --labels truth --lags 1 --weights 1")
    lagged, paths = states_of(LOG, TIMED, lag=1), each_pump(LOG, TIMED, lag=1)
    assert float(outcome.column("accuracy")[0]) == np.mean(LOG.truth == lagged)
    assert float(outcome.column("agreement")[0]) == np.mean(np.equal(lagged, states_of(LOG, TIMED)))
    assert int(outcome.column("switches")[0]) == sum(len(p.segments) - 1 for _, p in paths)


@pytest.mark.usefixtures("served")
def test_a_stream_takes_times_and_covariates(run):
    log = pump_log(pumps=1, steps=300).assign(load=np.random.default_rng(0).normal(size=300))
    log.to_csv("one.csv", index=False, date_format="%d.%m.%Y %H:%M:%S")
    times = "--time time --date-order dmy --timezone Europe/Berlin --max-gap 18"
    assert run(f"fit one.csv {times} --labels truth --covariates load -o own.json").code == 0
    assert json.loads(Path("own.json").read_text())["covariates"] == ["load"]
    command = f"one.csv {times} --model own.json --lag 2 --explain --surprise"
    decoded = run(f"decode {command}")
    assert "1" in decoded.column("break")
    assert run(f"stream {command}").out == decoded.out


def test_a_fits_refusal_names_the_file_and_the_line(run):
    Path("a.csv").write_text("id,n\nx,1\ny,2\nx,1\ny,4\n")
    Path("b.csv").write_text("id,n\nx,1\ny,2\nx,1\ny,0.5\n")
    error = run("fit a.csv b.csv --by id --states 1 --emission poisson").err
    assert "b.csv: " in error
    assert "Step 1 of 'y' is line 5" in error


def test_a_symbol_may_be_written_as_a_decimal(run):
    Path("a.csv").write_text("n,s\n1,a\n1,a\n2,b\n2,b\n")
    Path("b.csv").write_text("n\n1.0\n1.0\n2.0\n2.0\n")
    assert run("fit a.csv --labels s --emission categorical -o own.json").code == 0
    assert run("decode b.csv --model own.json").column() == list("aabb")


def test_plots_have_a_time_axis_and_a_confusion_matrix(run):
    for command in "decode --model timed.json", "fit --labels truth":
        assert run(f"{command} log.csv {BY} --plot states.svg").code == 0
        assert all(text in Path("states.svg").read_text() for text in ("p3", "08:10", "idle"))
    outcome = run(f"evaluate log.csv {BY} --labels truth --model timed.json --plot matrix.svg")
    picture = Path("matrix.svg").read_text()
    assert all(
        f"<!-- {n} -->" in picture for row in json.loads(outcome.out)["confusion"] for n in row
    )
