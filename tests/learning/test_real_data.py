"""Published answers on public data.

Earthquakes: Zucchini and MacDonald; the Bayesian figures are from Vinky Wang's notes. Old Faithful:
Azzalini and Bowman, 1990. Occupancy: Candanedo and Feldheim, 2016. The washing machine:
the tracebase data set (Reinhardt and others, 2012). Reaction times: Dutilh and others, 2011, by
depmixS4. Elk: Morales and others, 2004, by moveHMM. The casino: Durbin and others, 1998.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.learning.models import variances
from trellisd import decode_path, decode_path_fixed_lag, fit


def read(path, *columns):
    return np.loadtxt(path, delimiter=",", skiprows=1, usecols=columns)


@pytest.mark.parametrize(
    ("file", "emission", "states", "optimum"),
    [
        ("earthquakes.csv", "poisson", 2, -341.87870),
        ("earthquakes.csv", "poisson", 3, -328.52748),
        ("geyser.csv", "gaussian", 2, -1092.399),
        ("geyser.csv", "gaussian", 3, -1050.326),
    ],
)
def test_every_seed_reaches_the_optimum(data_dir, file, emission, states, optimum):
    settings = {"sequences": [read(data_dir / file, 1)], "emission": emission, "states": states}
    for seed in range(20):
        result = fit(**settings, seed=seed)
        assert result.converged
        assert result.log_likelihood == pytest.approx(optimum, abs=0.1)
    assert fit(**settings, smoothing=0).log_likelihood == pytest.approx(optimum, abs=1e-3)


def test_earthquake_rates_and_path(data_dir):
    counts, published = read(data_dir / "earthquakes.csv", 1, 2).T
    two, three = (fit([counts], emission="poisson", states=n, smoothing=0).model for n in (2, 3))
    assert_allclose(two.emission.rates[:, 0], [15.421, 26.018], atol=0.01)
    assert_allclose(three.emission.rates[:, 0], [13.134, 19.713, 29.710], atol=0.01)
    assert np.array_equal(decode_path(counts, model=three).indices + 1, published)


def test_earthquake_posterior(data_dir):
    """The published prior is flat. The default one pulls the highest rate down a little."""
    counts = read(data_dir / "earthquakes.csv", 1)
    result = fit([counts], emission="poisson", states=3, method="bayes")
    assert result.converged
    assert_allclose(result.model.emission.rates[:, 0], [13.20, 19.83, 29.91], atol=0.4)
    assert_allclose(np.diag(result.model.transitions), [0.862, 0.817, 0.691], atol=0.015)


@pytest.mark.parametrize("states", [2, 3, 4, 5])
def test_geyser_durations_of_exactly_four_minutes_collapse_nothing(data_dir, states):
    durations = read(data_dir / "geyser.csv", 2)
    for seed in range(3):
        model = fit([durations], emission="gaussian", states=states, seed=seed).model
        assert variances(model).min() > 0.005


@pytest.mark.parametrize("emission", ["gaussian", "auto"])
def test_a_washing_machine_is_found_running(data_dir, emission):
    watts = read(data_dir / "washing_machine.csv", 1)
    result = fit([watts], emission=emission, states=2)
    path = decode_path(watts, model=result.model).indices
    assert path[watts > 10].mean() >= 0.99
    assert np.count_nonzero(np.diff(path)) <= 30
    assert not result.warnings


@pytest.mark.parametrize(
    ("file", "alone", "together", "switches"),
    [("datatest.txt", 97.90, 97.75, 8), ("datatest2.txt", 98.76, 98.58, 38)],
)
def test_occupancy(data_dir, file, alone, together, switches):
    training, test = (
        read(data_dir / "occupancy" / f, *range(2, 8)) for f in ("datatraining.txt", file)
    )
    readings, truth = test[:, :5], test[:, 5]

    def learn(covariance):
        emission = {"type": "gaussian", "covariance": covariance}
        return fit([training[:, :5]], labels=[training[:, 5]], emission=emission, smoothing=0).model

    tied, shares = learn("tied").emission, np.bincount(training[:, 5].astype(int))
    guesses = (tied.score(tied.read(readings).values) + np.log(shares)).argmax(axis=1)
    assert 100 * np.mean(guesses == truth) == pytest.approx(alone, abs=0.005)
    model = learn("full")
    path = decode_path(readings, model=model).indices
    assert 100 * np.mean(path == truth) == pytest.approx(together, abs=0.005)
    assert np.count_nonzero(np.diff(path)) == switches
    assert np.array_equal(decode_path_fixed_lag(readings, 5, model=model).indices, path)
    chosen = fit([training[:, :5]], labels=[training[:, 5]]).model
    assert 100 * np.mean(decode_path(readings, model=chosen).indices == truth) >= together


@pytest.mark.parametrize(
    ("file", "column", "states", "families"),
    [
        ("earthquakes.csv", "count", 3, {"poisson"}),
        ("casino.csv", "roll", 2, {"categorical"}),
        ("geyser.csv", "waiting", 2, {"gaussian", "gamma", "lognormal"}),
    ],
)
def test_auto_chooses_a_sensible_family(data_dir, file, column, states, families):
    result = fit([pd.read_csv(data_dir / file)[[column]]], states=states)
    assert result.model.emission.type in families
    assert not result.warnings


@pytest.mark.parametrize(
    ("file", "parts", "optimum"),
    [
        ("speed.csv", {"rt": {"type": "gaussian"}, "corr": {"type": "categorical"}}, -300.5701),
        (
            "elk.csv",
            {"step": {"type": "gamma", "zeros": True}, "angle": {"type": "von_mises"}},
            -1895.669,
        ),
    ],
)
def test_mixed_columns_reach_the_optimum_that_r_does(data_dir, file, parts, optimum):
    frame = pd.read_csv(data_dir / file)
    sequences = [own for _, own in frame.groupby("elk")] if "elk" in frame else [frame]
    listed = [part | {"features": [name]} for name, part in parts.items()]
    for seed in range(5):
        emission = {"type": "independent", "parts": listed}
        result = fit(sequences, emission=emission, states=2, smoothing=0, seed=seed)
        assert result.log_likelihood == pytest.approx(optimum, abs=1e-3)
