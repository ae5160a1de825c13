import numpy as np
import pytest

from tests.hmm.timed_models import move, random_model
from trellisd.client import Client
from trellisd.errors import InvalidRequest
from trellisd.hmm import HMM

RANDOM = np.random.default_rng(0)
TIMED, BOTH = random_model(RANDOM, 2), random_model(RANDOM, 2, covariates=1)


@pytest.mark.parametrize(("timed", "covariates"), [(True, 0), (True, 1), (False, 1)])
def test_each_step_moves_by_its_own_gap_and_covariates(timed, covariates):
    random = np.random.default_rng(2)
    model = random_model(random, 3, covariates=covariates, timed=timed)
    gaps, levels = np.array([0.05, 1.5]), np.array([[-1.0], [1.0]])
    kinds = random.integers(2, size=60_000)
    z = levels[kinds] if covariates else None
    path = model.sample(seed=1, times=gaps[kinds].cumsum(), covariates=z).indices
    counts = np.zeros((2, 3, 3))
    np.add.at(counts, (kinds[1:], path[:-1], path[1:]), 1)
    for seen, gap, level in zip(counts, gaps, levels, strict=True):
        expected = seen.sum(axis=1, keepdims=True) * move(model, gap, level)
        assert (np.abs(seen - expected) < 4 * expected**0.5 + 1).all()


def test_a_sample_starts_by_initial_and_stays_where_it_is_absorbed():
    model = HMM(["a", "c"], None, [1, 0], transition_rates=[[0, 1], [0, 0]])
    times = ["2020-01-01", "2020-01-01", "2030-01-01", "2030-01-02"]
    assert model.sample(times=times).state_ids == ["a", "a", "c", "c"]


@pytest.mark.parametrize(
    ("model", "given", "words"),
    [
        (TIMED, {"length": 3}, "Give times"),
        (TIMED, {"length": 3, "times": [1, 2]}, "2 times for 3 steps"),
        (TIMED, {"times": []}, "no steps"),
        (TIMED, {"times": [2, 1]}, "before the one above"),
        (TIMED, {"times": [1], "covariates": [1]}, "has no covariates"),
        (BOTH, {"times": [1]}, "depend on z0"),
        (BOTH, {"times": [1], "covariates": {"z": [1]}}, "under the names z0"),
        (BOTH, {"times": [1], "covariates": [None]}, "no earlier one"),
        (BOTH, {"length": 2, "covariates": [1]}, "1 covariates for 2 steps"),
    ],
)
def test_mistakes_are_named(model, given, words):
    with pytest.raises(InvalidRequest, match=words):
        model.sample(**given)


def test_the_server_draws_the_same_from_every_form(server):
    pandas = pytest.importorskip("pandas")
    times, z = pandas.date_range("2027-01-01", periods=50, freq="300ms"), RANDOM.normal(size=50)
    wanted = BOTH.sample(seed=3, times=0.3 * np.arange(50), covariates=z).state_ids
    with Client(server.url) as client:
        for form in z, {"z0": z}, [{"z0": each} for each in z], pandas.DataFrame({"z0": z}):
            assert client.sample(BOTH, seed=3, times=times, covariates=form).state_ids == wanted
        still = client.stationary({"transition_rates": [[0, 0], [0, 0]]})
        assert still.distributions.tolist() == [[1, 0], [0, 1]]
