import json
from pathlib import Path

import numpy as np
import pytest


def test_labels_give_each_state_the_mean_of_its_rows(run):
    outcome = run("fit office.csv --emission gaussian --columns LIGHT --labels room --smoothing 0")
    model = json.loads(outcome.out)
    light, room = np.loadtxt("office.csv", str, delimiter=",", skiprows=1, usecols=(2, 3)).T
    means = [[light[room == state].astype(float).mean()] for state in ("busy", "empty")]
    assert model["states"] == ["busy", "empty"]
    assert model["emission"]["features"] == ["light"]
    np.testing.assert_allclose(model["emission"]["means"], means)
    assert "2 states" in outcome.err


def test_without_columns_all_numbers_are_read_and_named(run):
    outcome = run("fit office.csv --states 1-3 --seed 1")
    model = json.loads(outcome.out)
    assert (model["emission"]["features"], model["states"]) == (["sound", "light"], ["0", "1"])
    assert "sound, light" in outcome.err


def test_each_file_is_a_sequence_of_its_own(run):
    Path("a.csv").write_text("s\nx\nx\ny\ny\n")
    Path("b.csv").write_text("S\nx\nx\n")
    model = json.loads(run("fit a.csv b.csv --emission none --labels s --smoothing 0").out)
    np.testing.assert_allclose(model["transitions"], [[2 / 3, 1 / 3], [0, 1]])


def test_labels_that_pandas_wrote_as_floats_are_whole(run):
    Path("a.csv").write_text("roll,die\n1,0.0\n2,0.0\n6,\n6,1.0\n6,1\n")
    model = json.loads(run("fit a.csv --emission categorical --labels die").out)
    assert (model["states"], model["emission"]["symbols"]) == (["0", "1"], ["1", "2", "6"])


def test_a_bayesian_fit_reports_and_plots_its_posterior(run):
    outcome = run(
        "fit office.csv --columns light --states 2 --method bayes --draws 200 --seed 1 "
        "-o model.json --report fit.json --plot forest.svg"
    )
    names = [row["name"] for row in json.loads(Path("fit.json").read_text())["posterior"]]
    assert "means[1,0]" in names
    assert all(name in outcome.err and name in Path("forest.svg").read_text() for name in names)
    by_report = run("decode office.csv --model fit.json").column()
    assert by_report == run("decode office.csv --model model.json").column()


@pytest.mark.usefixtures("model")
def test_a_starting_model_supplies_states_and_columns(run):
    model = json.loads(run("fit office.csv --start model.json --plot states.png").out)
    assert (model["states"], model["emission"]["features"]) == (
        ["busy", "empty"],
        ["sound", "light"],
    )
    assert Path("states.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "emission", ["gaussian", "categorical", "poisson", "gaussian_mixture", "autoregressive"]
)
def test_a_sample_decodes_to_its_own_states(run, emission):
    random = np.random.default_rng(0)
    rows = [f"{random.poisson([2, 40][s])},{'ab'[s]}" for s in np.arange(400) // 50 % 2]
    Path("a.csv").write_text("\n".join(["count,truth", *rows]))
    assert run(f"fit a.csv --emission {emission} --labels truth -o model.json").code == 0
    assert run("sample --model model.json --length 300 --seed 1 -o drawn.csv").code == 0
    assert (
        run("sample --model model.json --length 300 --seed 1").out == Path("drawn.csv").read_text()
    )
    decoded = run("decode drawn.csv --model model.json")
    assert np.mean(np.equal(decoded.column(), decoded.column("input_state_id"))) > 0.95
