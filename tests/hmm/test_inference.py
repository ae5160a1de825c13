import itertools
import json

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

from tests.hmm.random_models import ALL_FAMILIES, FAMILIES, hmmlearn_twin, random_model
from tests.hmm.test_autoregressive import joint_law, joint_score
from tests.hmm.test_emissions import marginal_score, readings_with_gaps
from tests.trellis.oracle import KINDS, random_problem
from trellisd.errors import InvalidRequest, NoPath
from trellisd.hmm import HMM, Categorical, Gaussian, posterior
from trellisd.trellis import FixedLagDecoder, MatrixCost, SwitchCost, decode_path

STUCK = HMM(None, np.eye(2), [1, 0], Categorical(np.eye(2)))


def all_paths(states, length):
    return np.array(list(itertools.product(range(states), repeat=length)))


def log_priors(model, paths):
    moves = np.log(model.transitions)[paths[:, :-1], paths[:, 1:]]
    return np.log(model.initial)[paths[:, 0]] + moves.sum(axis=1)


def marginals(paths, joints):
    return np.array([np.bincount(states, softmax(joints)) for states in paths.T])


def assert_agrees_with_enumeration(model, readings, paths, joints):
    result, best = posterior(readings, model=model), decode_path(readings, model=model)
    assert result.log_likelihood == pytest.approx(logsumexp(joints), rel=1e-9)
    np.testing.assert_allclose(result.smoothed, marginals(paths, joints), rtol=1e-9)
    assert best.total_score == pytest.approx(joints.max(), rel=1e-9)
    assert best.indices.tolist() == paths[joints.argmax()].tolist()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("states", [1, 2, 5, 13, 40])
def test_agrees_with_hmmlearn(family, states):
    model = random_model(family, states, width=3, seed=states)
    readings = model.sample(300, seed=0).observations
    theirs = readings.astype(int)[:, None] if family == "categorical" else readings
    twin = hmmlearn_twin(model)
    log_likelihood, smoothed = twin.score_samples(theirs)
    result = posterior(readings, model=model)
    assert result.log_likelihood == pytest.approx(log_likelihood, rel=1e-9)
    np.testing.assert_allclose(result.smoothed, smoothed, rtol=1e-9, atol=1e-100)
    np.testing.assert_allclose(result.filtered[99], twin.predict_proba(theirs[:100])[-1], rtol=1e-9)
    best = decode_path(readings, model=model).total_score
    assert best == pytest.approx(twin.decode(theirs)[0], rel=1e-9)


@pytest.mark.parametrize("family", FAMILIES)
def test_missing_values_agree_with_enumeration(family):
    model, paths = random_model(family, width=3), all_paths(3, 6)
    readings = readings_with_gaps(model, 6)
    readings[4] = np.nan
    scores = np.array([[marginal_score(model.emission, k, r) for k in range(3)] for r in readings])
    joints = log_priors(model, paths) + scores[range(6), paths].sum(axis=1)
    assert_agrees_with_enumeration(model, readings, paths, joints)


@pytest.mark.parametrize("order", [1, 2])
def test_autoregression_agrees_with_enumeration(order):
    model, paths = random_model("autoregressive", 2, 2, order), all_paths(2, 7)
    readings = model.sample(7, seed=0).observations
    readings[-1, 0] = np.nan
    scores = [joint_score(model.emission, path[order:], readings) for path in paths]
    assert_agrees_with_enumeration(model, readings, paths, log_priors(model, paths) + scores)


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_a_stream_of_readings_with_gaps_resumes_bit_for_bit(family):
    model = random_model(family)
    readings = readings_with_gaps(model, 60)
    decoder = FixedLagDecoder(3, model=model)
    for reading in readings[:40]:
        decoder.push(reading)
    checkpoint = decoder.checkpoint()
    resumed = FixedLagDecoder(3, checkpoint=checkpoint.token, model=model)
    resumed.extend(readings[resumed.next_index :])
    resumed.finish()
    assert resumed.total_score == decode_path(readings, model=model, lag=3).total_score


def test_a_data_frame_is_read_by_column_name_in_every_call():
    model = HMM.from_dict(random_model("full").to_dict() | {"features": ["x", "y"]})
    readings = model.sample(20, seed=0).observations
    frame = pytest.importorskip("pandas").DataFrame({"y": readings[:, 1], "x": readings[:, 0]})
    for result in (
        lambda data: posterior(data, model=model).log_likelihood,
        lambda data: decode_path(data, model=model).total_score,
        lambda data: FixedLagDecoder(0, model=model).extend(data).state_ids,
    ):
        assert result(frame) == result(readings)


def test_a_long_sequence_with_outliers_stays_exact():
    model = HMM(None, [[0.99, 0.01], [0.02, 0.98]], [0.5, 0.5], Gaussian([0, 3], [1, 1]))
    readings = model.sample(500_000, seed=0).observations
    readings[1000], readings[2000] = 1e4, -1e4
    result = posterior(readings, model=model)
    assert result.log_likelihood == pytest.approx(hmmlearn_twin(model).score(readings), rel=1e-9)
    assert result.smoothed[[1000, 2000]].tolist() == [[0, 1], [1, 0]]
    np.testing.assert_allclose(result.smoothed.sum(axis=1), 1, rtol=1e-15)


def test_the_best_fitting_state_may_be_unreachable():
    model = HMM(None, np.eye(2), [1, 0], Gaussian([0, 1000], [1, 1]))
    result = posterior([1000, 1000], model=model)
    assert result.log_likelihood == pytest.approx(2 * stats.norm.logpdf(1000), rel=1e-14)
    assert result.smoothed.tolist() == result.filtered.tolist() == [[1, 0], [1, 0]]


def test_a_reading_beyond_float64_is_not_impossible():
    result = posterior([0, 1e200, 0], model=random_model("diagonal", width=1))
    assert json.dumps(result.to_dict(), allow_nan=False)
    np.testing.assert_allclose(result.smoothed.sum(axis=1), 1)


@pytest.mark.parametrize("weight", [0, 0.7, 300])
@pytest.mark.parametrize("kind", ["matrix", "switch", "model"])
def test_scores_and_weighted_costs_are_log_weights(kind, weight):
    random, paths = np.random.default_rng(0), all_paths(3, 5)
    scores, costs, start = random.normal(size=(5, 3)), random.normal(0, 2, (3, 3)), np.zeros(3)
    costs[0, 1] = np.inf
    settings = {"transition": MatrixCost(costs)}
    if kind == "switch":
        settings, costs = {"transition": SwitchCost(2)}, 2 - 2 * np.eye(3)
    if kind == "model":
        model = HMM(None, softmax(-costs, axis=1), [0.2, 0.3, 0.5])
        settings, costs, start = {"model": model}, model.transition_costs, model.initial_costs
    paid = start[paths[:, 0]] + costs[paths[:, :-1], paths[:, 1:]].sum(axis=1)
    paths, paid = paths[paid < np.inf], paid[paid < np.inf]
    joints = scores[range(5), paths].sum(axis=1) - weight * paid
    result = posterior(scores.tolist(), transition_weight=weight, **settings)
    assert result.states == ("0", "1", "2")
    assert result.log_likelihood == pytest.approx(logsumexp(joints), rel=1e-9)
    np.testing.assert_allclose(result.smoothed, marginals(paths, joints), rtol=1e-9, atol=1e-100)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_forecast_is_the_posterior_of_missing_readings(family):
    model = random_model(family)
    readings = model.sample(5, seed=0).to_dict()["observations"]
    forecast = posterior(readings, model=model, forecast=200).forecast
    padded = posterior(readings + [None] * 200, model=model)
    np.testing.assert_allclose(forecast.states, padded.smoothed[5:], rtol=1e-9)
    drawn = model.sample(100_000, seed=0).observations
    if family == "categorical":
        drawn = drawn[:, None] == np.array(model.emission.symbols)
    np.testing.assert_allclose(forecast.observations[-1], drawn.mean(axis=0), atol=0.06)


def test_an_autoregressive_forecast_agrees_with_enumeration():
    model = random_model("autoregressive", 2, 2, 2)
    readings, paths = model.sample(6, seed=0).observations, all_paths(2, 5)
    result = posterior(readings, model=model, forecast=4)
    chances = result.filtered[-1, paths[:, 0]]
    chances *= model.transitions[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    means = [joint_law(model.emission, path[1:], readings[-2:])[0] for path in paths]
    np.testing.assert_allclose(result.forecast.observations.ravel(), chances @ means, rtol=1e-9)


def test_an_autoregressive_forecast_crosses_a_gap():
    model = random_model("autoregressive", 1, 2, 2)
    readings = model.sample(6, seed=0).observations.tolist()
    direct = posterior(readings, model=model, forecast=4).forecast.observations
    later = posterior([*readings, None], model=model, forecast=3).forecast.observations
    np.testing.assert_allclose(later, direct[1:], rtol=1e-12)


def test_a_forecast_without_a_model_follows_the_costs():
    result = posterior([[0, None]], transition=SwitchCost(np.log(3)), forecast=2).to_dict()
    assert result["forecast"]["observations"] is None
    np.testing.assert_allclose(result["forecast"]["states"], [[3 / 4, 1 / 4], [5 / 8, 3 / 8]])


def test_impossible_readings_name_their_step_unless_breaks_are_allowed():
    with pytest.raises(NoPath) as refusal:
        posterior([0, 0, 1], model=STUCK)
    assert refusal.value.step == 2
    assert posterior([0, 0, 1], model=STUCK, on_break="restart").smoothed[2].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        ([], {}, "no steps"),
        ([0], {"lag": 1}, "lag does not apply"),
        ([0], {"forecast": -1}, "forecast is -1"),
        ([0], {"forcast": 1}, "no field 'forcast'"),
        ([[{"id": "a", "score": 0}]], {"model": None}, "Set states"),
        ([[0]], {"model": None, "transition": {"type": "given"}}, "Send candidates"),
        (
            [[{"id": "a", "score": 0}]],
            {"model": None, "states": ["a"], "transition": {"type": "given"}, "forecast": 1},
            "no forecast",
        ),
        (np.array([[0, np.nan]]), {"form": "scores"}, "NaN"),
        ([[1e308, 0]] * 2, {"form": "scores"}, "overflows"),
    ],
)
def test_a_bad_request_is_refused(data, settings, message):
    with pytest.raises(InvalidRequest, match=message):
        posterior(data, **{"model": STUCK, **settings})


@pytest.mark.parametrize("kind", KINDS)
def test_candidates_among_fixed_states_agree_with_enumeration(kind):
    def shares(problem, ids, end):
        totals, paths = zip(*problem.all_paths(end), strict=True)
        found = np.zeros((end, len(ids)))
        for share, path in zip(softmax(totals), paths, strict=True):
            found[range(end), [ids.index(each) for each in problem.ids(path)]] += share
        return logsumexp(totals), found

    problems = [random_problem(seed, kind, True, 4, 4) for seed in range(12)]
    problems = [problem for problem in problems if problem.all_paths()]
    assert len(problems) > 3
    for problem in problems:
        found = posterior(problem.data, **{"states": ["s3", "s0", "s2", "s1"]} | problem.settings)
        total, smoothed = shares(problem, found.states, 4)
        filtered = [shares(problem, found.states, end)[1][-1] for end in range(1, 5)]
        assert found.log_likelihood == pytest.approx(total)
        np.testing.assert_allclose(found.smoothed, smoothed, atol=1e-12)
        np.testing.assert_allclose(found.filtered, filtered, atol=1e-12)


@pytest.mark.parametrize(
    "settings",
    [
        {"states": [0, 1], "transition": SwitchCost(1)},
        {"model": HMM(None, [[0.9, 0.1], [0.3, 0.7]])},
    ],
)
def test_candidates_forecast_as_their_scores_do(settings):
    steps = [[{"id": 1, "score": 2}, {"id": 0, "score": 1}], [{"id": 1, "score": 0}]]
    listed = posterior(steps, forecast=3, **settings)
    rows = posterior([[1, 2], [None, 0]], forecast=3, **settings)
    np.testing.assert_allclose(listed.forecast.states, rows.forecast.states)
