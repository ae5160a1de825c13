"""Data that makes other fits go silently wrong."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.learning.models import FAMILIES, random_model, variances
from trellisd import HMM, decode_path, decode_path_fixed_lag, fit
from trellisd.hmm import Gaussian

TRUTH = HMM(None, [[0.9, 0.1], [0.1, 0.9]], None, Gaussian([0, 4], [1, 1]))
SAMPLE = TRUTH.sample(600, seed=1)
X = SAMPLE.observations[:, 0]
METHODS = [pytest.param({}, id="em"), pytest.param({"method": "bayes", "draws": 200}, id="bayes")]


def decoded(model, readings):
    return decode_path(readings, model=model).indices


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("family", FAMILIES[2:])
@pytest.mark.parametrize(("scale", "offset"), [([1e-9, 1e7], [0, 0]), ([1, 1e-3], [1e8, -50])])
def test_unit_and_offset_do_not_matter(family, scale, offset, method):
    readings = random_model(family, seed=3).sample(400, seed=1).observations
    moved = readings * scale + offset
    plain, other = (fit([r], emission=family, states=2, **method) for r in (readings, moved))
    assert_allclose(other.model.transitions, plain.model.transitions, atol=1e-4)
    assert_allclose(variances(other.model), variances(plain.model) * np.square(scale), rtol=1e-3)
    assert np.array_equal(decoded(other.model, moved), decoded(plain.model, readings))


@pytest.mark.parametrize("method", METHODS)
def test_narrow_states_far_apart_keep_their_variance(method):
    readings = X - 4 * SAMPLE.indices + 1e6 * SAMPLE.indices
    result = fit([readings], emission="gaussian", states=2, **method)
    assert_allclose(variances(result.model), 1, rtol=0.2)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("family", ["gaussian", "autoregressive"])
@pytest.mark.parametrize("extra", [X * 0 + 7, X, 32 + 1.8 * X], ids=["constant", "same", "scaled"])
def test_a_redundant_column_changes_nothing(extra, family, method):
    readings = np.column_stack([X, extra])
    alone, both = (fit([r], emission=family, states=2, **method).model for r in (X, readings))
    assert_allclose(both.transitions, alone.transitions, atol=0.02)
    assert_allclose(variances(both)[:, 0], variances(alone)[:, 0], rtol=0.05)
    assert np.linalg.eigvalsh(both.emission.covariances).min() > 1e-8
    assert np.mean(decoded(both, readings) == decoded(alone, X)) > 0.99


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("outlier", [30, 1e4, 1e12])
def test_an_outlier_collapses_nothing(outlier, method):
    readings = np.append(X, outlier)
    result = fit([readings], emission="gaussian", states=3, **method)
    assert_allclose(result.model.emission.means[:2, 0], [0, 4], atol=0.2)
    assert variances(result.model).min() > 0.1
    assert result.model.transitions.min() > 0


def test_a_state_spent_on_an_outlier_is_reported():
    result = fit([np.append(X, 1e6)], emission="gaussian", states=2)
    assert any("State '1' explains about 1 of the steps" in text for text in result.warnings)


@pytest.mark.parametrize("labels", [None, [SAMPLE.indices[:100], SAMPLE.indices[100:]]])
def test_a_far_outlier_is_named_by_its_step(labels):
    readings = np.column_stack([X[::-1], np.where(np.arange(600) == 137, 65535, X)])
    emission = {"type": "gaussian", "features": ["a", "b"]}
    result = fit([readings[:100], readings[100:]], labels=labels, emission=emission, states=2)
    assert "65535 of column 'b' at step 37 of sequence 1" in result.warnings[-1]


@pytest.mark.parametrize("seed", range(3))
def test_repeated_values_collapse_nothing(seed):
    readings = np.where(np.random.default_rng(0).random(600) < 0.2, 4.0, X)
    result = fit([readings], emission={"type": "gaussian", "features": ["x"]}, states=3, seed=seed)
    assert variances(result.model).min() > 0.03
    heaped = result.model.states[variances(result.model).argmin()]
    assert f"column 'x' in state '{heaped}' was widened" in result.warnings[0]


@pytest.mark.parametrize("deviation", [0.6, 1, 2])
@pytest.mark.parametrize("seed", range(2))
def test_rounded_readings_buy_no_states(seed, deviation):
    readings = np.round(deviation * TRUTH.sample(2000, seed).observations)
    model = fit([readings], emission="gaussian", states={"min": 1, "max": 4}).model
    assert_allclose(model.emission.means[:, 0], [0, 4 * deviation], atol=0.2)


@pytest.mark.parametrize("labels", [None, [SAMPLE.indices]])
def test_a_state_that_really_is_constant_is_found(labels):
    readings = (X + 5) * SAMPLE.indices
    model = fit([readings], labels=labels, emission="gaussian", states=2).model
    assert np.array_equal(decoded(model, readings), SAMPLE.indices)
    assert 0.01 < variances(model)[0, 0] < variances(model)[1, 0]
    assert variances(model)[1, 0] == pytest.approx(X[SAMPLE.indices == 1].var())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("family", FAMILIES[2:])
@pytest.mark.parametrize(
    ("off", "low", "high"),
    [(0, 60, 2000), (0, 2, 200), (0, 0.06, 2), (21.5, 21, 900), (0, -5, 80)],
)
def test_exact_levels_give_their_labels_back(off, low, high, family, method):
    readings = ([off] * 10 + [low] * 4 + [high] * 2 + [low] * 2) * 6
    labels = ([0] * 10 + [1] * 8) * 6
    result = fit([readings], labels=[labels], emission=family, **method)
    assert decoded(result.model, readings).tolist() == labels
    assert family != "gaussian" or not any("widened" in text for text in result.warnings)


def appliance(seed):
    """Long rests at 0, and cycles that wander between a few watts and a heater's."""
    random = np.random.default_rng(seed)
    running = np.repeat([0, 1] * 4 + [0], random.integers(300, 600, 9) * ([3, 1] * 4 + [3]))
    levels = random.choice([15, 60, 150, 2000], len(running) // 20 + 1, p=[0.3, 0.35, 0.3, 0.05])
    return running, running * levels.repeat(20)[: len(running)] * random.gamma(
        30, 1 / 30, len(running)
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("standby", ["none", "rounded", "clipped"])
@pytest.mark.parametrize("unit", [1, 1e-3])
def test_a_constant_state_is_narrow_but_takes_in_its_flicker(seed, standby, unit):
    (running, watts), random = appliance(seed), np.random.default_rng(seed)
    if standby == "rounded":
        watts = np.round(watts) + 2 * (random.random(len(watts)) < 0.01)
    elif standby == "clipped":
        watts += np.maximum(random.normal(-0.5, 0.5, len(watts)), 0)
    result = fit([watts * unit], emission="gaussian", states=2)
    path = decoded(result.model, watts * unit)
    assert np.mean(path == running) > 0.999
    assert np.count_nonzero(np.diff(path)) <= 12
    assert not result.warnings


def test_a_constant_or_repeated_column_is_no_cause_for_doubt():
    assert not fit([np.column_stack([X, X * 0, 2 * X])], emission="gaussian", states=2).warnings


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("readings", [[3] * 60, [0] * 60, [0, 1] * 30, [0] * 59 + [9]])
def test_too_many_states_still_give_a_sound_model(readings, family, method):
    result = fit([readings], emission=family, states=3, **method)
    model = HMM.from_dict(json.loads(json.dumps(result.to_dict(), allow_nan=False))["model"])
    assert model.transitions.min() > 0
    assert len(decoded(model, readings)) == 60


@pytest.mark.parametrize("smoothing", [0, None])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_state_that_no_label_names_has_no_empty_row(family, smoothing):
    sample = random_model(family).sample(200, seed=1)
    settings = {"emission": family, "states": ["0", "1", "spare"], "smoothing": smoothing}
    result = fit([sample.observations], labels=[sample.indices], **settings)
    assert_allclose(result.model.transitions[2], 1 / 3)
    assert "'spare'" in result.warnings[0]


@pytest.mark.parametrize("labels", [None, [[0] * 50 + [1] * 50]])
def test_a_model_follows_a_start_and_a_move_that_it_never_saw(labels):
    noise = np.random.default_rng(0).normal(size=100)
    readings = noise + np.repeat([0, 10], 50)
    model = fit([readings], labels=labels, emission="gaussian", states=2).model
    path = decode_path_fixed_lag(readings[::-1], 3, model=model)
    assert path.indices.tolist() == [1] * 50 + [0] * 50
    assert not path.breaks


def test_a_count_or_symbol_that_a_state_never_gave_stays_possible():
    labels = [list("aabb")]
    counts = fit([[[0, 0], [0, 0], [5, 0], [6, 0]]], labels=labels, emission="poisson").model
    assert counts.emission.rates.min() > 0
    emission = {"type": "categorical", "symbols": ["x", "y", "z"]}
    assert (
        fit([list("xxyy")], labels=labels, emission=emission).model.emission.probabilities.min() > 0
    )


SLOW = HMM(None, [[0.98, 0.02], [0.02, 0.98]], None, Gaussian([0, 3], [1, 1])).sample(3000, seed=2)


@pytest.mark.parametrize(
    ("digits", "stuck"), [(1, np.r_[1000:1400]), (9, np.r_[500:700, 1500:1700, 2500:2700])]
)
@pytest.mark.parametrize("column", [0, 1])
def test_a_sensor_that_sticks_takes_no_state_from_the_others(column, digits, stuck):
    readings = np.column_stack([SLOW.observations, np.random.default_rng(0).normal(size=3000)])
    readings[stuck, column] = 0.8
    readings = readings.round(digits)
    model = fit([readings], emission="gaussian", states=2).model
    right = np.delete(decoded(model, readings) == SLOW.indices, stuck)
    assert right.mean() > 0.98
    warnings = fit([readings], emission="gaussian", states=3).warnings
    assert any(f"variance of column {column}" in warning for warning in warnings)


@pytest.mark.parametrize("method", METHODS)
def test_heavy_tails_do_not_collapse_on_rounded_readings(method):
    readings = (3 * SLOW.indices + np.random.default_rng(0).normal(0, 0.25, 3000)).round()
    model = fit([readings], emission="student_t", states=2, **method).model
    assert_allclose(model.emission.scales, 12**-0.5, rtol=0.05)
    assert (decoded(model, readings) == SLOW.indices).mean() > 0.998
