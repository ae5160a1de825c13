import json

import numpy as np
import pytest

from tests.hmm.random_models import ALL_FAMILIES, random_model
from trellisd.errors import InvalidRequest
from trellisd.hmm import HMM

LONG = 300_000


def test_a_long_sample_recovers_the_moves_and_keeps_hard_zeros():
    transitions = np.array([[0, 0.3, 0.7, 0], [0.5, 0.5, 0, 0], [0.1, 0, 0.9, 0], [0, 1, 0, 0]])
    sample = HMM(list("abcd"), transitions, [0, 0, 0, 1]).sample(LONG, seed=0)
    counts = np.zeros((4, 4))
    np.add.at(counts, (sample.indices[:-1], sample.indices[1:]), 1)
    np.testing.assert_allclose(counts / counts.sum(axis=1, keepdims=True), transitions, rtol=0.03)
    assert sample.state_ids[:2] == ["d", "b"]
    assert sample.to_dict()["observations"] is None


def moments(emission, state):
    """The mean and covariance of a reading, by the law of total variance."""
    if emission.type == "poisson":
        return emission.rates[state], np.diag(emission.rates[state])
    weights = emission.weights[state] if emission.type == "gaussian_mixture" else [1]
    means = emission.means[state].reshape(-1, 2)
    if emission.covariances is None:
        spreads = emission.variances[state][..., None] * np.eye(2)
    else:
        spreads = emission.covariances[state]
    within = np.average(spreads.reshape(-1, 2, 2), 0, weights)
    return np.average(means, 0, weights), within + np.cov(means.T, aweights=weights, ddof=0)


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_a_long_sample_recovers_the_emission(family):
    model = random_model(family)
    emission, sample = model.emission, model.sample(LONG, seed=0)
    for state in range(3):
        steps = 2 + np.flatnonzero(sample.indices[2:] == state)
        readings = sample.observations[steps]
        if family == "categorical":
            shares = [np.mean(readings == symbol) for symbol in emission.symbols]
            np.testing.assert_allclose(shares, emission.probabilities[state], atol=0.01)
            continue
        if family == "autoregressive":
            for lag, effects in enumerate(emission.coefficients[state], 1):
                readings = readings - sample.observations[steps - lag] @ effects.T
            mean, covariance = emission.intercepts[state], emission.covariances[state]
        else:
            mean, covariance = moments(emission, state)
        np.testing.assert_allclose(readings.mean(axis=0), mean, atol=0.04)
        np.testing.assert_allclose(np.cov(readings.T), covariance, rtol=0.03, atol=0.08)


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_a_seed_repeats_and_the_reply_can_be_read_back(family):
    model = random_model(family)
    reply = json.loads(json.dumps(model.sample(20, seed=5).to_dict()))
    assert reply == model.sample(20, seed=5).to_dict() != model.sample(20, seed=6).to_dict()
    assert len(model.emission.read(reply["observations"])) == len(reply["state_ids"]) == 20


@pytest.mark.parametrize("arguments", [(0,), (2.5,), (True,), (3, -1), (3, "seed")])
def test_a_bad_length_or_seed_is_refused(arguments):
    with pytest.raises(InvalidRequest, match="whole number"):
        random_model("poisson").sample(*arguments)
