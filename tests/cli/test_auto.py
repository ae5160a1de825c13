"""The default emission, and each command on the models that it gives."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from trellisd import HMM, decode_path, evaluate, fit_table


@pytest.fixture
def plant(run):
    """Writes plant.csv, in which two columns of one family lie either side of the others."""
    random, states = np.random.default_rng(0), np.arange(600) // 50 % 2
    frame = pl.DataFrame(
        {
            "door": np.where(random.random(600) < 0.1 + 0.8 * states, "open", "shut"),
            "fan": random.random(600) < 0.1 + 0.8 * states,
            "flow": random.gamma(1.2, 1 + 9 * states).round(3) + 0.001,
            "lamp": (random.random(600) < 0.9 - 0.8 * states).astype(int),
            "truth": np.array(["idle", "run"])[states],
        }
    )
    frame.write_csv("plant.csv")
    return frame


def families(model):
    emission = model["emission"]
    return {n: part["type"] for part in emission.get("parts", [emission]) for n in part["features"]}


def test_auto_is_the_default_and_says_what_it_chose(run, plant):
    outcome = run("fit plant.csv --labels truth")
    chosen = families(model := json.loads(outcome.out))
    assert chosen == {
        "door": "categorical",
        "fan": "bernoulli",
        "flow": "gamma",
        "lamp": "bernoulli",
    }
    assert all(f"Column '{name}' is {family}" in outcome.err for name, family in chosen.items())
    for same in "--emission auto", "--zeros --outliers":
        assert run(f"fit plant.csv --labels truth {same}").out == outcome.out
    assert fit_table(plant, labels="truth").model == HMM.from_dict(model)
    report = json.loads(run("evaluate plant.csv --labels truth").out)
    assert report["accuracy"] == evaluate(plant, labels="truth").accuracy > 0.98


def test_every_command_reads_the_features_in_the_models_own_order(run, plant, server):
    assert run("fit plant.csv --labels truth -o model.json").code == 0
    model = HMM.from_dict(document := json.loads(Path("model.json").read_text()))
    assert list(families(document)) != document["emission"]["features"] == plant.columns[:4]
    expected = decode_path(plant, model=model, surprise=True)
    decoded = run("decode plant.csv --model model.json --surprise")
    assert decoded.column() == expected.state_ids
    np.testing.assert_allclose(np.array(decoded.column("surprise"), float), expected.surprises)
    lagged = "plant.csv --model model.json --lag 3 --surprise"
    assert (
        run(f"stream {lagged} --max-wait 60 --url {server.url}").out == run(f"decode {lagged}").out
    )
    accuracy = np.mean(np.equal(expected.state_ids, plant["truth"].to_list()))
    tested = run("evaluate plant.csv --model model.json --labels truth")
    assert json.loads(tested.out)["accuracy"] == accuracy
    tuned = run("tune plant.csv --model model.json --labels truth --lags 600 --weights 1")
    assert float(tuned.column("accuracy")[0]) == accuracy
    again = run("fit plant.csv --labels truth --start model.json --outliers --fixed emission")
    assert json.loads(again.out)["emission"] == document["emission"]
    assert run("sample --model model.json --length 500 --seed 1 -o drawn.csv").code == 0
    drawn = run("decode drawn.csv --model model.json")
    assert np.mean(np.equal(drawn.column(), drawn.column("input_state_id"))) > 0.97


def test_odd_readings_are_no_error_under_auto(run, plant, server):
    assert run("fit plant.csv --labels truth -o model.json").code == 0
    rows = ["open,TRUE,9,false", "ajar,1,-4,2", "open,unavailable,12,0", "open,True,inf,0"]
    Path("new.csv").write_text("\n".join(["door,fan,flow,lamp", *rows]))
    options = "new.csv --model model.json --lag 3 --surprise"
    decoded = run(f"decode {options}")
    assert "Line 3, column 'door': 'ajar' is not a symbol" in decoded.err
    readings = [["open", 1, 9, 0], [None, 1, -4, 2], ["open", None, 12, 0], ["open", 1, np.inf, 0]]
    model = HMM.from_dict(json.loads(Path("model.json").read_text()))
    expected = decode_path(readings, model=model, surprise=True).surprises
    np.testing.assert_allclose(np.array(decoded.column("surprise"), float), expected)
    assert run(f"stream {options} --url {server.url}").out == decoded.out


def test_an_infinity_is_a_wild_reading_unless_a_bare_family_is_named(run, plant):
    plant.with_columns(plant["flow"].scatter(7, np.inf)).write_csv("a.csv")
    assert run("fit a.csv --labels truth").code == 0
    assert run("fit a.csv --labels truth --emission flow=gamma --outliers").code == 0
    assert "Line 9, column 'flow'" in run("fit a.csv --labels truth --emission flow=gamma").err


def test_a_named_family_refuses_what_it_cannot_take_by_line_and_column(run, plant, server):
    Path("new.csv").write_text("fan,flow\ntrue,3\nfalse,-4\n")
    named = "--labels truth --emission fan=bernoulli,flow=gamma"
    assert run(f"fit plant.csv {named} -o strict.json").code == 0
    assert run(f"fit plant.csv {named} --outliers -o bounded.json").code == 0
    for command in "decode", "tune", f"stream --lag 1 --url {server.url}":
        refused = run(f"{command} new.csv --model strict.json")
        assert (refused.code, "line 3" in refused.err, "'flow'" in refused.err) == (2, True, True)
        assert run(f"{command} new.csv --model bounded.json").code == 0


@pytest.mark.parametrize(
    ("options", "family"),
    [
        ("--covariance diagonal", "gaussian"),
        ("--components 2", "gaussian_mixture"),
        ("--order 1", "autoregressive"),
        ('--method bayes --draws 20 --priors {"emission":{"mean_weight":1}}', "gaussian"),
    ],
)
def test_an_option_or_a_prior_selects_its_family_and_leaves_words_out(run, plant, options, family):
    model = json.loads(run(f"fit plant.csv --labels truth {options}").out)
    assert families(model) == {"flow": family, "lamp": family}
    assert "outliers" not in model["emission"]


def test_without_labels_words_count_only_where_there_is_nothing_else(run, plant):
    assert set(families(json.loads(run("fit plant.csv --states 2").out))) == {"fan", "flow", "lamp"}
    dated = plant.select(pl.date_range(pl.date(2020, 1, 1), pl.date(2021, 8, 22)).alias("day"))
    for frame in plant.select("door"), dated.hstack(plant.select("door")):
        frame.write_csv("words.csv")
        assert run("fit words.csv --states 2 -o model.json").code == 0
        assert families(json.loads(Path("model.json").read_text())) == {"door": "categorical"}
        states = run("decode words.csv --model model.json").column()
        assert np.mean(np.equal(states, np.where(plant["truth"] == "run", "0", "1"))) > 0.95


def test_the_features_of_an_auto_emission_choose_the_columns(plant):
    asked = {"type": "auto", "features": ["lamp", "flow"]}
    assert fit_table(plant, labels="truth", emission=asked).model.features == ("lamp", "flow")


def test_a_lone_id_or_time_is_no_reading(run):
    for name, cells in ("device", "aabb"), ("time", "1245"):
        Path("a.csv").write_text(
            "\n".join([f"{name},s", *map("{},{}".format, cells, "xxyy", strict=True)])
        )
        assert run("fit a.csv --labels s").code == 2


def test_a_file_with_no_header_gives_a_model_with_no_names(run, plant):
    plant.select("flow").write_csv("bare.csv", include_header=False)
    assert "features" not in json.loads(run("fit bare.csv --states 2").out)["emission"]


@pytest.mark.parametrize("emission", ["gamma", "lognormal --outliers", "flow=gamma"])
def test_zeros_are_turned_on_where_a_column_has_them(run, plant, emission):
    command = f"fit a.csv --labels truth --smoothing 0 --emission {emission}"
    plant.select("flow", "truth").write_csv("a.csv")
    assert "zeros" not in run(command).out
    assert "zeros" in run(f"{command} --zeros").out
    plant.select("flow", "truth").with_columns(plant["flow"].scatter(range(30), 0)).write_csv(
        "a.csv"
    )
    outcome = run(command)
    fitted = json.loads(outcome.out)["emission"]
    np.testing.assert_allclose(fitted.get("parts", [fitted])[0]["zeros"], [[0.1], [0]], atol=0.002)
    assert "'flow' is exactly 0 at 30 of the steps" in outcome.err


def test_the_elk_reach_the_optimum_of_movehmm(run, data_dir):
    named = "--by elk --emission step=gamma,angle=von_mises --states 2 --smoothing 0"
    assert "log-likelihood -1895.6" in run(f"fit {named}", data_dir / "elk.csv").err


def test_a_timed_model_with_covariates_is_sampled_at_a_gap(run):
    model = {
        "transition_rates": [[0, 0.001], [0.001, 0]],
        "per_second": True,
        "covariates": ["load"],
        "effects": [[[0], [1]], [[0], [0]]],
        "emission": {"type": "gaussian", "features": ["x"], "means": [0, 9], "variances": [1, 1]},
    }
    Path("m.json").write_text(json.dumps(model))
    assert "--gap" in run("sample --model m.json").err
    assert "--covariates load=0" in run("sample --model m.json --gap 60 --covariates lod=1").err
    options = "--gap 60 --covariates load=2 --length 3000 --seed 1"
    assert run(f"sample --model m.json {options} -o drawn.csv").code == 0
    drawn = run("decode drawn.csv --model m.json --time time")
    assert drawn.column("time")[1].startswith("2000-01-01 00:01:00")
    assert drawn.column() == drawn.column("input_state_id")
    assert drawn.column().count("1") / 3000 == pytest.approx(1 / (1 + np.exp(-2)), abs=0.04)
