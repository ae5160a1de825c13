import numpy as np
import pytest
from scipy import stats

from tests.hmm.random_models import random_model
from trellisd.errors import InvalidRequest
from trellisd.hmm import HMM, Autoregressive


def joint_law(emission, path, head):
    """The normal law of the readings after `head` along `path`, by solving the whole system."""
    width, order, length = emission.width, emission.order, len(path)
    system = np.eye(length * width).reshape(length, width, length, width)
    noise, shift = np.zeros_like(system), emission.intercepts[list(path)]
    for t, state in enumerate(path):
        noise[t, :, t] = emission.covariances[state]
        for lag in range(1, order + 1):
            if t >= lag:
                system[t, :, t - lag] = -emission.coefficients[state, lag - 1]
            else:
                shift[t] += emission.coefficients[state, lag - 1] @ head[t - lag]
    inverse = np.linalg.inv(system.reshape(length * width, -1))
    return inverse @ shift.ravel(), inverse @ noise.reshape(length * width, -1) @ inverse.T


def joint_score(emission, path, readings):
    mean, spread = joint_law(emission, path, readings[: emission.order])
    values = readings[emission.order :].ravel()
    has = ~np.isnan(values)
    return stats.multivariate_normal.logpdf(values[has], mean[has], spread[np.ix_(has, has)])


def sampled(width, order, length):
    model = random_model("autoregressive", 3, width, order)
    return model.emission, model.sample(length, seed=0).observations.copy()


@pytest.mark.parametrize(("width", "order"), [(1, 1), (1, 4), (3, 1), (2, 3)])
def test_scores_sum_to_the_joint_density_along_any_path(width, order):
    emission, readings = sampled(width, order, order + 12)
    scores = emission.score(readings)
    assert not scores[:order].any()
    for path in np.random.default_rng(0).integers(3, size=(5, 12)):
        expected = joint_score(emission, path, readings)
        assert scores[order:][range(12), path].sum() == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(("width", "order"), [(1, 1), (1, 4), (3, 1), (2, 3)])
@pytest.mark.parametrize("seed", range(4))
def test_gaps_are_marginalised_exactly_where_the_state_holds(width, order, seed):
    emission, readings = sampled(width, order, order + 20)
    gaps = readings[order + 2 : order + 9]
    gaps[np.random.default_rng(seed).random(gaps.shape) < 0.5] = np.nan
    scores = emission.score(readings)[order:]
    for held in range(3):
        path = [1, 2] + [held] * 13 + [0, 2, 1, 1, 0]
        expected = joint_score(emission, path, readings)
        assert scores[range(20), path].sum() == pytest.approx(expected, rel=1e-10)


def test_a_dead_sensor_leaves_the_evidence_of_the_others():
    emission, readings = sampled(2, 1, 60)
    readings[1:, 1] = np.nan
    scores = emission.score(readings)
    for state in range(3):
        before, after = (joint_score(emission, [state] * (n - 1), readings[:n]) for n in (59, 60))
        assert scores[-1, state] == pytest.approx(after - before, abs=1e-4)


def test_after_a_long_outage_the_first_readings_are_conditioned_on():
    emission, readings = sampled(2, 2, 60)
    readings[10:50] = np.nan
    assert np.array_equal(emission.score(readings)[50:], emission.score(readings[50:]))


def test_a_random_walk_far_from_zero_crosses_a_gap():
    emission = Autoregressive([[1.0]], [0], [4])
    scores = emission.score(emission.read([1e6, None, None, 1e6 + 3]).values)
    assert scores.ravel() == pytest.approx([0, 0, 0, stats.norm.logpdf(3, scale=12**0.5)])


def test_a_sample_starts_at_the_resting_level():
    model = HMM(None, [[1]], emission=Autoregressive([[0.5, 0.4]], [100], [1e-6]))
    np.testing.assert_allclose(model.sample(5, seed=0).observations, 1000, atol=0.1)


def test_an_explosive_sample_is_refused():
    with pytest.raises(InvalidRequest, match="overflows after"):
        HMM(None, [[1]], emission=Autoregressive([[2.0]], [0], [1])).sample(2000, seed=0)


def test_a_high_order_crosses_small_gaps_and_passes_over_large_ones():
    emission, readings = sampled(1, 100, 400)
    readings[[110, 115]] = readings[260:330] = np.nan
    scores = emission.score(readings)
    expected = joint_score(emission, [0] * 160, readings[:260])
    assert scores[:260, 0].sum() == pytest.approx(expected, rel=1e-10)
    assert not scores[260:].any()
