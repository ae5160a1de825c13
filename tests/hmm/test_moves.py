import math
import pickle

import numpy as np
import pytest
from scipy.stats import poisson

from tests.hmm.timed_models import move, random_model
from trellisd.errors import InvalidRequest, TooLarge
from trellisd.hmm import HMM

KINDS = ["dense", "sparse", "absorbing", "defective", "stiff"]
TEN_YEARS = 3.156e8
TIMED = {"transition_rates": [[0, 2.0], [0.5, 0]]}
DRIVEN = {
    "transitions": [[0.9, 0.1], [0.2, 0.8]],
    "covariates": ["z"],
    "effects": [[[0], [1.0]], [[-2.0], [0]]],
    "emission": {"type": "poisson", "features": ["n"], "rates": [1, 5]},
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("timed", "covariates"), [(True, 0), (True, 2), (False, 2)])
def test_moves_agree_with_scipy(kind, timed, covariates):
    random = np.random.default_rng(KINDS.index(kind))
    for states in 1, 2, 3, 4, 5, 8, 9, 19:
        model = random_model(random, states, kind, covariates, timed)
        gaps = np.append(10.0 ** random.uniform(-6, 2, 15), 0)
        z = random.normal(size=(8, covariates)).repeat(2, axis=0)
        wanted = [move(model, *each) for each in zip(gaps, z, strict=True)]
        found = model.step_transitions(gaps, z)
        np.testing.assert_allclose(found, wanted, atol=1e-10)
        np.testing.assert_allclose(np.exp(-model.step_costs(gaps, z)), found, 1e-12, 1e-299)


@pytest.mark.parametrize("gap", [1e-6, 1e-3, 0.3, 7.0, 200.0])
def test_tiny_entries_of_a_chain_that_cannot_be_diagonalised_keep_their_digits(gap):
    model = HMM(None, transition_rates=np.eye(12, k=1) * 3)
    (moves,) = model.step_transitions([gap])
    np.testing.assert_allclose(moves[0, :-1], poisson.pmf(range(11), 3 * gap), rtol=1e-11)
    assert not np.tril(moves, -1).any()
    assert model.step_costs([gap])[0, -1, -1] == 0


@pytest.mark.parametrize("gap", [300.0, 1e4, TEN_YEARS])
def test_a_move_whose_probability_underflows_keeps_its_true_cost(gap):
    costs = HMM(None, transition_rates=np.eye(6, k=1) * 3).step_costs([1.0, gap])[1]
    np.testing.assert_allclose(costs[0, :-1], -poisson.logpmf(range(5), 3 * gap), rtol=1e-12)
    assert np.array_equal(np.isinf(costs), np.tri(6, k=-1))
    (costs,) = HMM.from_dict(DRIVEN).step_costs(None, [[10 * gap]])
    wanted = [[10 * gap - math.log(9), 0], [20 * gap + math.log(4), 0]]
    np.testing.assert_allclose(costs, wanted, rtol=1e-12)


@pytest.mark.parametrize("gap", [1e-6, 1.0, TEN_YEARS, 1e25, 1e308])
@pytest.mark.parametrize(("up", "down"), [(2, 0.5), (1e3, 1e-9), (1e-9, 1e-10), (1e100, 1e-100)])
def test_two_states_follow_the_closed_form_at_any_gap(gap, up, down):
    (moves,) = HMM(None, transition_rates=[[0, up], [down, 0]]).step_transitions([gap])
    moved = -math.expm1(-(up + down) * gap) / (up + down)
    np.testing.assert_allclose([moves[0, 1], moves[1, 0]], [up * moved, down * moved], rtol=1e-12)
    np.testing.assert_allclose(moves.sum(axis=1), 1, rtol=1e-15)


def test_a_slow_leak_beside_fast_jumps_is_exact_after_ten_years():
    model = HMM(None, transition_rates=[[0, 1e3, 1e-8], [1e3, 0, 1e-8], [0, 0, 0]])
    left = math.exp(-1e-8 * TEN_YEARS)
    wanted = [left / 2, left / 2, 1 - left]
    np.testing.assert_allclose(model.step_transitions([TEN_YEARS])[0, 0], wanted, rtol=1e-11)


@pytest.mark.parametrize(("timed", "covariates"), [(True, 0), (True, 1), (False, 1)])
@pytest.mark.parametrize("states", [3, 6])
def test_a_step_has_the_same_bits_alone_as_among_others(states, timed, covariates):
    random = np.random.default_rng(5)
    model = random_model(random, states, "stiff", covariates, timed)
    gaps, z = 10.0 ** random.uniform(-6, 9, 40), random.integers(2, size=(40, covariates))
    alone = [model.step_costs(gaps[t : t + 1], z[t : t + 1])[0] for t in range(40)]
    assert np.array_equal(model.step_costs(gaps, z), alone)


@pytest.mark.parametrize("timed", [True, False])
def test_huge_covariates_still_give_probabilities(timed):
    model = random_model(np.random.default_rng(1), 4, "sparse", 1, timed)
    moves = model.step_transitions([1e-6, TEN_YEARS] * 2, [[1e100], [-1e100], [800], [-800]])
    np.testing.assert_allclose(moves.sum(axis=2), 1)
    assert (model.step_costs([1e308, TEN_YEARS], [[1e100], [-800]]) >= 0).all()


def test_a_gap_counts_as_at_least_min_gap():
    assert np.array_equal(HMM.from_dict(TIMED).step_transitions([0])[0], np.eye(2))
    moves = HMM.from_dict(TIMED | {"min_gap": 0.5}).step_transitions([0, 0.2, 0.5, 0.6])
    assert [np.array_equal(each, moves[2]) for each in moves] == [True, True, True, False]


def test_the_diagonal_of_the_rates_is_ignored_and_the_start_is_stationary():
    model = HMM.from_dict(TIMED)
    assert model == HMM.from_dict({"transition_rates": [[7, 2.0], [0.5, -3]]})
    assert model.to_dict()["transition_rates"] == [[-2, 2], [0.5, -0.5]]
    np.testing.assert_allclose(model.initial, [0.2, 0.8])


@pytest.mark.parametrize(
    "document", [TIMED, TIMED | {"min_gap": 1, "per_second": False}, DRIVEN], ids=str
)
def test_the_json_form_reads_back(document):
    model = HMM.from_dict(document)
    assert model.to_dict().keys() == {*document, "states", "initial"}
    assert HMM.from_dict(model.to_dict()) == pickle.loads(pickle.dumps(model)) == model


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ({}, "exactly one"),
        (TIMED | {"transitions": [[1, 0], [0, 1]]}, "exactly one"),
        ({"transition_rates": [[0, -1], [1, 0]]}, r"transition_rates\[0\]\[1\] is -1"),
        ({"transition_rates": [[0, 0], [0, 0]]}, "no natural start"),
        (TIMED | {"min_gap": -1}, "min_gap is -1"),
        (TIMED | {"per_second": "yes"}, "true or false"),
        (DRIVEN | {"min_gap": 1}, "belongs to a model with transition_rates"),
        (DRIVEN | {"effects": None}, "go together"),
        (DRIVEN | {"covariates": ["z", "w"]}, "2 x 2 x 2"),
        (DRIVEN | {"effects": [[[1], [1]], [[1], [0]]]}, "diagonal must be 0"),
        (DRIVEN | {"covariates": ["n"]}, "both a feature and a covariate"),
        (DRIVEN | {"emission": {"type": "poisson", "rates": [1, 5]}}, "need names"),
    ],
)
def test_mistakes_are_named(document, words):
    with pytest.raises(InvalidRequest, match=words):
        HMM.from_dict(document)


def test_a_timed_model_has_a_limit_on_states():
    with pytest.raises(TooLarge, match="at most 256"):
        HMM(None, transition_rates=np.ones((257, 257)))


def test_a_missing_covariate_repeats_the_last():
    model = HMM.from_dict(DRIVEN)
    features, z = model.read([{"z": 2, "n": 1}, {"n": 3}, None, {"z": 4}, [7, None]])
    assert z.ravel().tolist() == [2, 2, 2, 4, 4]
    np.testing.assert_array_equal(features.values.ravel(), [1, 3, np.nan, np.nan, 7])
    assert model.read([{"n": 1}], 9, np.array([5.0]))[1].tolist() == [[5]]
    with pytest.raises(InvalidRequest, match="'z' at step 9 is missing"):
        model.read([{"n": 1}], 9)
    with pytest.raises(InvalidRequest, match="'z' at step 1 is past"):
        model.read([[1, 0], [1, math.inf]])
