import json
from pathlib import Path

import numpy as np
import pytest

from trellisd.emissions import FAMILIES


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


def test_the_help_offers_each_family_and_its_options(run):
    shown = " ".join(run("fit --help").out.split())
    for name, family in FAMILIES.items():
        assert name in shown
        flags = [f"--{option.name.replace('_', '-')}" for option in family.fit_options()]
        assert not family.parameters or all(flag in shown for flag in flags)


def test_columns_of_different_kinds_are_fitted_decoded_and_streamed(run, server):
    random, states = np.random.default_rng(0), np.arange(400) // 50 % 2
    doors = np.where(random.random(400) < 0.1 + 0.8 * states, "open", "shut")
    rows = map(
        "{},{},{:.2f},{}".format,
        random.poisson(1 + 9 * states),
        doors,
        random.normal(states),
        states,
        strict=True,
    )
    Path("a.csv").write_text("\n".join(["people,door,heat,truth", *rows, "3,,,1"]))
    kinds = "--emission heat=gaussian_mixture,door=categorical,people=poisson --components 1"
    assert run(f"fit a.csv {kinds} --states 2 --plot fit.png -o model.json").code == 0
    assert run("fit a.csv --start model.json --method bayes --plot forest.png").code == 0
    parts = json.loads(Path("model.json").read_text())["emission"]["parts"]
    assert [part["features"] for part in parts] == [["heat"], ["door"], ["people"]]
    assert (len(parts[0]["weights"][0]), parts[1]["symbols"]) == (1, ["open", "shut"])
    decoded = run("decode a.csv --model model.json --lag 3")
    assert np.mean(np.equal(decoded.column(), decoded.column("truth"))) > 0.98
    assert run(f"stream a.csv --model model.json --lag 3 --url {server.url}").out == decoded.out
    assert run("sample --model model.json").out.startswith("heat,door,people,state_id")


@pytest.mark.parametrize("emission", [name for name, each in FAMILIES.items() if each.parameters])
def test_a_sample_decodes_to_its_own_states(run, emission):
    random = np.random.default_rng(0)
    states = np.arange(400) // 50 % 2
    counts = 1 + random.poisson(2 + 38 * states)
    counts = {"bernoulli": states, "von_mises": counts / 16}.get(emission, counts)
    rows = [f"{count},{'ab'[state]}" for count, state in zip(counts, states, strict=True)]
    Path("a.csv").write_text("\n".join(["count,truth", *rows]))
    assert run(f"fit a.csv --emission {emission} --labels truth -o model.json").code == 0
    assert run("sample --model model.json --length 300 --seed 1 -o drawn.csv").code == 0
    assert (
        run("sample --model model.json --length 300 --seed 1").out == Path("drawn.csv").read_text()
    )
    decoded = run("decode drawn.csv --model model.json")
    assert np.mean(np.equal(decoded.column(), decoded.column("input_state_id"))) > 0.95
