import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from tests.hmm.timed_models import log_alpha, move, random_model
from trellisd.client import Client
from trellisd.errors import InvalidRequest, TooLarge
from trellisd.hmm import HMM, posterior

TIMED = random_model(np.random.default_rng(0), 3)
PLAIN = random_model(np.random.default_rng(0), 3, timed=False)
DRIFTING = HMM.from_dict(
    {
        "transition_rates": [[0, 0.5], [0.2, 0]],
        "emission": {
            "type": "autoregressive",
            "coefficients": [[0.9], [-0.5]],
            "intercepts": [1, 3],
            "covariances": [1, 1],
        },
    }
)


@pytest.mark.parametrize("kind", ["dense", "sparse", "absorbing", "defective", "stiff"])
@pytest.mark.parametrize(("timed", "covariates"), [(True, 0), (True, 2), (False, 1)])
@pytest.mark.parametrize("max_gap", [None, 3.0])
def test_a_forecast_is_the_filter_over_missing_readings(kind, timed, covariates, max_gap):
    random = np.random.default_rng(len(kind))
    model = random_model(random, int(random.integers(2, 11)), kind, covariates, timed)
    gaps = np.append(10.0 ** random.uniform(-6, 1, 20), [0, 0.3, 5 if timed else 1, 0.1])
    x, z = random.normal(2, 2, (24, 1)), random.normal(size=(24, covariates))
    x[20:], z[20:], times = np.nan, z[19], gaps.cumsum()
    ahead = {"forecast_times": times[20:]} if timed else {"forecast": 4}
    readings = np.hstack([x, z])[:20]
    result = posterior(readings, model=model, times=times[:20], max_gap=max_gap, **ahead)

    alpha = log_alpha(model, model.emission.score(x), times, z, max_gap or np.inf)
    assert result.log_likelihood == pytest.approx(logsumexp(alpha[19]), abs=1e-6)
    found = np.vstack([result.filtered, result.forecast.states])
    np.testing.assert_allclose(found, softmax(alpha, axis=1), atol=1e-7)
    np.testing.assert_allclose(result.forecast.observations, found[20:] @ model.emission.means)


def test_an_autoregression_is_forecast_with_the_moves_of_each_gap():
    result = posterior([1.0, 2.0], model=DRIFTING, times=[0, 1], forecast_times=[1.1, 6])
    first = result.filtered[-1] @ move(DRIFTING, 0.1, None)
    slopes, intercepts = np.array([0.9, -0.5]), np.array([1, 3])
    one = intercepts + 2 * slopes
    two = first[:, None] * move(DRIFTING, 4.9, None) * (intercepts + one[:, None] * slopes)
    np.testing.assert_allclose(result.forecast.observations[:, 0], [first @ one, two.sum()])


def test_a_stay_that_underflows_has_its_true_likelihood():
    emission = {"type": "categorical", "probabilities": [[1, 0], [0, 1]]}
    model = HMM.from_dict(
        {"initial": [1, 0], "transition_rates": [[0, 2], [0, 0]], "emission": emission}
    )
    result = posterior([0, 0, 1], model=model, times=[0, 3e8, 6e8])
    assert result.log_likelihood == pytest.approx(-6e8)
    assert result.smoothed.tolist() == [[1, 0], [1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("model", "given", "words"),
    [
        (TIMED, {"forecast": 2}, "Give forecast_times"),
        (TIMED, {"forecast": 2, "forecast_times": [20]}, "Leave it out"),
        (TIMED, {"forecast_times": [1, 2]}, "not how far ahead"),
        (TIMED, {"forecast_times": [30, 20]}, "In forecast_times"),
        (TIMED, {"forecast_times": 20}, "Use a list"),
        (TIMED, {"forecast_times": ["2027-01-01"]}, "both be dates"),
        (PLAIN, {"forecast_times": [20]}, "a number of steps"),
        (DRIFTING, {"forecast_times": [12, 20], "max_gap": 5}, r"forecast_times\[1\]"),
    ],
)
def test_mistakes_are_named(model, given, words):
    with pytest.raises(InvalidRequest, match=words):
        posterior([1.0, 2.0], model=model, times=[10, 11], **given)


def test_the_server_forecasts_the_same_and_counts_the_work(server):
    times = np.array([0, 1, 2, 60], "M8[s]")
    wanted = posterior([1.0, 2.0], model=TIMED, times=[0, 1], forecast_times=[2, 60]).forecast
    with Client(server.url) as client:
        found = client.posterior([1.0, 2.0], model=TIMED, times=times[:2], forecast_times=times[2:])
        np.testing.assert_allclose(found.forecast.states, wanted.states)
        large = HMM(None, transition_rates=np.ones((256, 256)))
        with pytest.raises(TooLarge, match="MAX_WORK_SECONDS"):
            client.posterior([[0] * 256], model=large, times=[0], forecast_times=range(10_000))
