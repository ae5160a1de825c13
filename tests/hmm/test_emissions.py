import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from tests.hmm.random_models import ALL_FAMILIES, FAMILIES, hmmlearn_twin, random_model
from trellisd.hmm import Gaussian, Poisson


def readings_with_gaps(model, length, share=0.3):
    readings = model.emission.read(model.sample(length, seed=1).observations).values.copy()
    readings[np.random.default_rng(2).random(readings.shape) < share] = np.nan
    return readings


def marginal_score(emission, state, reading):
    has = ~np.isnan(reading)
    if not has.any():
        return 0.0
    if emission.type == "categorical":
        return np.log(emission.probabilities[state, int(reading[0])])
    if emission.type == "poisson":
        return stats.poisson.logpmf(reading[has], emission.rates[state, has]).sum()
    width = len(reading)
    if emission.covariances is None:
        spreads = emission.variances[state][..., None] * np.eye(width)
    else:
        spreads = emission.covariances[state]
    means, spreads = emission.means[state].reshape(-1, width), spreads.reshape(-1, width, width)
    parts = [
        stats.multivariate_normal.logpdf(reading[has], mean[has], spread[np.ix_(has, has)])
        for mean, spread in zip(means, spreads, strict=True)
    ]
    return logsumexp(parts, b=emission.weights[state] if len(parts) > 1 else None)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("states", "width"), [(1, 1), (3, 2), (8, 1), (19, 5)])
def test_scores_agree_with_hmmlearn(family, states, width):
    model = random_model(family, states, width)
    readings = readings_with_gaps(model, 50, share=0)
    whole = readings.astype(int) if family in ("categorical", "poisson") else readings
    expected = hmmlearn_twin(model)._compute_log_likelihood(whole)
    np.testing.assert_allclose(model.emission.score(readings), expected, rtol=1e-11)


@pytest.mark.parametrize("family", FAMILIES)
def test_missing_features_are_marginalised(family):
    model = random_model(family, states=10, width=4)
    readings = readings_with_gaps(model, 30, share=0.4)
    readings[7] = np.nan
    expected = [[marginal_score(model.emission, k, row) for k in range(10)] for row in readings]
    np.testing.assert_allclose(model.emission.score(readings), expected, rtol=1e-11, atol=1e-14)


@pytest.mark.parametrize("family", ALL_FAMILIES)
@pytest.mark.parametrize("share", [0, 0.1, 0.6])
@pytest.mark.parametrize("size", [1, 7])
def test_scores_do_not_depend_on_how_readings_are_cut(family, share, size):
    model = random_model(family, states=11, width=3)
    emission, readings = model.emission, readings_with_gaps(model, 100, share)
    parts = []
    for at in range(0, 100, size):
        skip = min(at, emission.history)
        parts.append(emission.score(readings[at - skip : at + size], skip))
    assert np.array_equal(np.vstack(parts), emission.score(readings))


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_any_reading_gets_a_finite_score(family):
    emission = random_model(family, width=3).emission
    extremes = [np.nan, 0, -1, 0.5, 5e-324, 1e19, 1e160, 1.7e308, -1.7e308]
    readings = np.random.default_rng(0).choice(extremes, (2000, emission.width))
    assert np.isfinite(emission.score(readings)).all()


def test_a_rate_of_zero_is_a_hard_zero():
    emission = Poisson([0, 2000])
    expected = stats.poisson.logpmf([[0], [1], [2100]], [0, 2000])
    np.testing.assert_allclose(
        emission.score(emission.read([0, 1, 2100]).values), expected, rtol=1e-11
    )


@pytest.mark.parametrize("unit", [1e-120, 1e-5, 1e120])
def test_covariances_work_in_any_unit(unit):
    units, spread = np.array([1, unit]), np.array([[1, 0.9], [0.9, 1]])
    emission = Gaussian([[0, 0]], covariances=[spread * np.outer(units, units)])
    expected = stats.multivariate_normal.logpdf([1, 2], cov=spread) - np.log(unit)
    assert emission.score(np.array([[1, 2 * unit]])).item() == pytest.approx(expected, rel=1e-12)


def test_score_refuses_an_array_of_another_width():
    with pytest.raises(ValueError, match="read returns"):
        Poisson([[1, 2]]).score(np.zeros((3, 5)))
