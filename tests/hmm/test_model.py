import json
import math
import pickle

import numpy as np
import pytest

from tests.hmm.random_models import ALL_FAMILIES, random_model
from trellisd.errors import InvalidRequest, TooLarge
from trellisd.hmm import HMM, Autoregressive, Gaussian

CHAIN = {"states": ["rainy", "sunny"], "transitions": [[0.6, 0.4], [0.2, 0.8]]}
LEVELS = {"type": "gaussian", "means": [0, 5], "variances": [1, 2]}


def with_covariance(matrix):
    covariances = [np.eye(2), matrix]
    return {"emission": {"type": "gaussian", "means": np.eye(2), "covariances": covariances}}


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_the_json_form_round_trips_exactly(family):
    model = random_model(family, states=7)
    for copy in (
        HMM.from_dict(json.loads(json.dumps(model.to_dict()))),
        pickle.loads(pickle.dumps(model)),
    ):
        assert copy.to_dict() == model.to_dict()
        assert copy.version == model.version
    assert model.version != random_model(family, states=7, seed=1).version


def test_rounded_rows_are_renormalised_once():
    rows = np.random.default_rng(0).dirichlet(np.ones(40), 40).round(4)
    rows[0] = [0.33] * 3 + [0] * 37
    model = HMM(None, rows)
    np.testing.assert_allclose(model.transitions, rows / rows.sum(1, keepdims=True), rtol=1e-13)
    assert HMM.from_dict(model.to_dict()).version == model.version


def test_short_forms_are_written_in_full():
    model = HMM.from_dict({**CHAIN, "states": [1, 2], "emission": LEVELS, "features": ["level"]})
    assert model.to_dict() == {
        "states": ["1", "2"],
        "initial": pytest.approx([1 / 3, 2 / 3]),
        "transitions": CHAIN["transitions"],
        "emission": {
            "type": "gaussian",
            "means": [[0], [5]],
            "variances": [[1], [2]],
            "features": ["level"],
        },
    }


def test_the_version_follows_content_and_not_spelling():
    def version(states=("a", "b"), **changes):
        return HMM.from_dict({**CHAIN, "states": states, "emission": LEVELS | changes}).version

    assert version() == version(means=[[-0.0], [5.0]], covariances=None)
    changed = version(states=["b", "a"]), version(features=["x"]), version(means=[5e-324, 5])
    assert len({version(), *changed}) == 4


def test_a_model_cannot_be_changed():
    transitions = np.array(CHAIN["transitions"])
    model = HMM.from_dict({"transitions": transitions, "emission": LEVELS})
    transitions[0] = 0.5
    assert model.transitions.tolist() == CHAIN["transitions"]
    for array in (model.transitions, model.initial, model.transition_costs, model.emission.means):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    for owner, name in [(model, "initial"), (model, "version"), (model.emission, "means")]:
        with pytest.raises(AttributeError, match="immutable"):
            setattr(owner, name, None)


def test_huge_matrices_are_refused_before_they_are_laid_out():
    with pytest.raises(TooLarge, match="covariances"):
        Gaussian(np.zeros((1, 1001)), covariances=np.eye(1001)[None])
    with pytest.raises(TooLarge, match="coefficients"):
        Autoregressive(np.zeros((1, 1_000_001)), [0], [1])


def test_costs_do_not_depend_on_the_vector_code_that_numpy_picks_for_the_cpu():
    model = random_model("poisson", states=100)
    expected = [-math.log(probability) for probability in model.transitions.flat]
    assert model.transition_costs.ravel().tolist() == expected


def test_a_zero_is_a_hard_zero():
    model = HMM(None, [[1, 0], [0.5, 0.5]], [0, 1])
    assert model.transition_costs[0].tolist() == [0, np.inf]
    assert model.initial_costs.tolist() == [np.inf, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transitions": [[0.5, 0.5], [0.5, 0.4]]}, r"transitions\[1\] \(state 'sunny'\) sums to"),
        ({"transitions": [[0.6, 0.2], [0.4, 0.8]]}, "columns sum to 1"),
        ({"transitions": [[-0.2, 1.2], [0, 1]]}, r"transitions\[0\]\[0\] is -0.2"),
        ({"transitions": [[1e308, 1e308], [0, 1]]}, "between 0 and 1"),
        ({"transitions": [[True, 0], [0, 1]]}, "True"),
        ({"transitions": [[1, 0], [1]]}, "equally long"),
        ({"transitions": [[1, 0, 0], [1, 0, 0]]}, "2 x 2 here, but it is 2 x 3"),
        ({"transitions": [[]]}, "empty"),
        ({"transitions": 1}, "nested lists"),
        ({"transitions": [[1, 0], [0, 1]]}, 'Give "initial"'),
        ({"initial": [1, 0, 0]}, "initial must be states"),
        ({"initial": [0.5, 0.4]}, "initial sums to 0.9"),
        ({"states": ["a"]}, "states lists 1"),
        ({"states": ["7", 7]}, "twice"),
        ({"transition": []}, "no field 'transition'"),
        ({"features": ["x"]}, "there is none"),
        ({"emission": "gaussian"}, '"type" is one of'),
        ({"emission": {"type": ["gaussian"]}}, '"type" is one of'),
        ({"emission": {"type": "poisson"}}, "rates"),
        ({"emission": {"type": "poisson", "rates": [1, -1]}}, r"rates\[1\]\[0\] is -1"),
        ({"emission": {"type": "poisson", "rates": [1, 2, 3]}}, "2 states, but"),
        ({"emission": LEVELS | {"variances": [1, 0]}}, "above 0"),
        ({"emission": LEVELS | {"variances": None}}, "either"),
        ({"emission": LEVELS | {"covariances": [1, 1]}}, "not both"),
        ({"emission": LEVELS | {"means": [[0, 1], [2, 3]]}}, "variances must be states x features"),
        ({"emission": LEVELS | {"features": ["a", "b"]}}, "features lists 2"),
        ({"emission": LEVELS | {"features": ["a"]}, "features": ["b"]}, "different"),
        ({"emission": LEVELS | {"covariance": "tied"}}, "matrices differ"),
        ({"emission": LEVELS | {"covariance": "round"}}, "Use one of full"),
        (with_covariance([[1, 0.5], [0, 1]]), "across the diagonal"),
        (with_covariance([[1, 1], [1, 1]]), r"covariances\[1\] is not positive definite"),
        (with_covariance([[1e-300, 1e300], [1e300, 1e-300]]), "not positive definite"),
        (with_covariance([[1, 0], [0, -1]]), "above 0"),
    ],
)
def test_a_bad_model_is_refused_by_name(changes, message):
    with pytest.raises(InvalidRequest, match=message):
        HMM.from_dict(CHAIN | changes)
