import itertools

import arviz
import numpy as np
import pytest
from numpy.testing import assert_allclose

from examples import weather_study
from tests.learning.models import FAMILIES, column, random_model, with_holes
from trellisd import HMM, fit
from trellisd.hmm import Categorical, Gaussian, Poisson
from trellisd.learning.diagnostics import diagnose


def by_name(result):
    return {row["name"]: row for row in result.posterior}


def assert_matches(row, mean, sd):
    assert row["mean"] == pytest.approx(mean, abs=4 * sd / np.sqrt(row["ess"]))
    assert row["sd"] == pytest.approx(sd, rel=0.08)


def assert_beta(row, a, b):
    assert_matches(row, a / (a + b), np.sqrt(a * b / (a + b + 1)) / (a + b))


class TestWeatherStudy:
    days = weather_study.WEATHER.sample(1000, seed=2)

    def test_transitions_from_the_weather_are_conjugate(self):
        table, counts = by_name(weather_study.from_weather(self.days)), np.full((2, 2), 4)
        np.add.at(counts, (self.days.indices[:-1], self.days.indices[1:]), 1)
        for state in range(2):
            assert_beta(table[f"transitions[{state},0]"], *counts[state])

    def test_emissions_from_weather_and_moods_are_conjugate(self):
        table, counts = by_name(weather_study.from_weather_and_moods(self.days)), np.ones((2, 2))
        np.add.at(counts, (self.days.indices, (self.days.observations == "happy") * 1), 1)
        for state in range(2):
            assert_beta(table[f"probabilities[{state},0]"], *counts[state])

    def test_moods_alone_say_little_and_more_of_them_say_more(self):
        few = weather_study.from_moods(self.days)
        many = weather_study.from_moods(weather_study.WEATHER.sample(20_000, seed=2))
        for result in few, many:
            assert result.converged
            assert column(result.posterior, "r_hat").max() < 1.01
            assert column(result.posterior, "ess").min() > 400
            for name, (_, truth) in weather_study.PARAMETERS.items():
                assert by_name(result)[name]["low"] < truth < by_name(result)[name]["high"]
        assert 0.15 < by_name(few)["transitions[0,0]"]["sd"] < 0.25
        assert (column(many.posterior, "sd") < 0.85 * column(few.posterior, "sd")).all()


def test_many_short_sequences_inform_the_stationary_start():
    """Against a grid. The moves alone would put both chances of leaving near a half."""
    labels = [["a"]] * 300 + [["b"]] * 30 + [["a", "a", "b", "b", "a"]] * 5
    leave_a, leave_b = np.meshgrid(*[(np.arange(400) + 0.5) / 400] * 2)
    logs = 305 * np.log(leave_b) + 30 * np.log(leave_a) - 335 * np.log(leave_a + leave_b)
    logs += 5 * np.log(leave_a * (1 - leave_a) * leave_b * (1 - leave_b))
    weights = np.exp(logs - logs.max())
    result = fit(labels=labels, method="bayes", initial="stationary")
    assert result.converged
    for name, grid in ("transitions[0,1]", leave_a), ("transitions[1,0]", leave_b):
        mean = np.average(grid, weights=weights)
        assert_matches(
            by_name(result)[name], mean, np.average((grid - mean) ** 2, weights=weights) ** 0.5
        )
    assert_allclose(result.model.initial, result.model.stationary()[0])


def test_several_sequences_teach_initial_and_invent_no_moves():
    result = fit(labels=[["a"] * 5 + ["b"] * 5] * 100, method="bayes")
    assert_beta(by_name(result)["transitions[1,0]"], 1, 401)
    assert_beta(by_name(result)["transitions[0,1]"], 101, 401)
    assert_beta(by_name(result)["initial[0]"], 101, 1)
    assert result.model.initial[0] > 0.98
    assert result.aic == pytest.approx(2 * 3 - 2 * result.log_likelihood)


def test_a_lone_sequence_can_teach_initial_too():
    options = {"method": "bayes", "initial": "learn", "priors": {"initial": [2, 5]}}
    assert_beta(by_name(fit(labels=[list("aabb")], **options))["initial[0]"], 3, 5)


@pytest.mark.parametrize("count", [1, 40])
def test_a_left_to_right_start_stays_so(count):
    moves = [[0.95, 0.05, 0], [0, 0.95, 0.05], [0, 0, 1]]
    start = HMM(None, moves, [1, 0, 0], Poisson([2, 9, 20]))
    parts = [start.sample(100, seed).observations for seed in range(count)]
    result = fit(parts, start=start, method="bayes")
    assert result.converged
    assert result.model.initial.tolist() == [1, 0, 0]
    assert np.array_equal(result.model.transitions == 0, start.transitions == 0)
    assert_allclose(result.model.emission.rates[:, 0], [2, 9, 20], rtol=1 / count**0.5)


def test_parts_and_a_learnt_start_match_importance_sampling():
    """Jumps move all of these at once, and renumber the states of every part."""
    symbols, counts, size = [0, 0, 1, 1, 1, 0, 1, 0], [1, 0, 4, 6, 3, 1, 5, 2], 300_000
    random = np.random.default_rng(0)
    initial, moves = random.dirichlet([1, 1], size), random.dirichlet([1, 1], (size, 2))
    rows, rates = random.dirichlet([1, 1], (size, 2)), random.gamma(2, 1.5, (size, 2))
    weights = np.ones(size)
    for steps in range(5), range(5, 8):
        alpha = initial
        for t in steps:
            alpha = alpha * rows[:, :, symbols[t]] * rates ** counts[t] * np.exp(-rates)
            alpha = np.einsum("ni,nij->nj", alpha, moves)
        weights *= alpha.sum(axis=1)

    def figures(initial, moves, rows, rates):
        each, low = np.arange(len(rates)), rates.argmin(axis=1)
        own = initial[each, low], moves[each, low, low], rows[each, low, 0]
        return np.column_stack([*own, np.sort(rates) / 5])

    parts = [{"type": "categorical", "features": ["s"]}, {"type": "poisson", "features": ["n"]}]
    readings = list(map(list, zip(symbols, counts, strict=True)))
    draws = fit(
        [readings[:5], readings[5:]],
        emission={"type": "independent", "parts": parts},
        states=2,
        method="bayes",
        priors={"emission": [None, {"shape": 2, "rate": 1 / 1.5}]},
        draws=8000,
        keep_draws=True,
    ).draws
    names = "initial", "transitions", "parts[0].probabilities", "parts[1].rates"
    *found, found_rates = (np.concatenate(draws[name]) for name in names)
    expected = np.average(figures(initial, moves, rows, rates), axis=0, weights=weights)
    assert_allclose(figures(*found, found_rates[:, :, 0]).mean(axis=0), expected, atol=0.012)


def test_hidden_states_match_importance_sampling_from_the_prior():
    readings, count = [0, 0, 0, 1, 1, None, 1, 1, 0, 0, 0, 0, 1, 0], 400_000
    random = np.random.default_rng(0)
    moves = np.stack([random.dirichlet(row, count) for row in ([3, 1], [0.7, 2])], axis=1)
    rows = np.stack([random.dirichlet(row, count) for row in ([3, 1], [1, 2])], axis=1)
    weights = moves[:, [1, 0], [0, 1]] / moves[:, [1, 0], [0, 1]].sum(axis=1, keepdims=True)
    for symbol in readings:
        weights = np.einsum(
            "ni,nij->nj", weights * (1 if symbol is None else rows[:, :, symbol]), moves
        )
    priors = {"transitions": [[3, 1], [0.7, 2]], "emission": [[3, 1], [1, 2]]}
    result = fit(
        [readings], emission="categorical", states=2, method="bayes", priors=priors, draws=8000
    )
    values = np.hstack([moves.reshape(count, -1), rows.reshape(count, -1)])
    means = np.average(values, axis=0, weights=weights.sum(axis=1))
    deviations = np.average((values - means) ** 2, axis=0, weights=weights.sum(axis=1)) ** 0.5
    assert_allclose(column(result.posterior, "mean"), means, atol=0.008)
    assert_allclose(column(result.posterior, "sd"), deviations, atol=0.006)


@pytest.mark.parametrize("states", [2, 3])
def test_states_that_trade_places_match_importance_sampling_too(states):
    """Nothing tells the states apart, so only figures that ignore their numbers can be compared."""
    readings, count = [0, 0, 0, 0, 1, 1, 1, 1, 1, 0, 0, 0, 0, 1, 0, 1, 1, 1], 300_000
    random = np.random.default_rng(0)
    moves = random.dirichlet(np.full(states, 2), (count, states))
    rows = random.dirichlet([2, 2], (count, states))
    weights = np.linalg.matrix_power(moves, 256)[:, 0]
    for symbol in readings:
        weights = np.einsum("ni,nij->nj", weights * rows[:, :, symbol], moves)

    def figures(moves, rows):
        each, order = np.arange(len(rows))[:, None], rows[:, :, 0].argsort()
        moves = moves[each[..., None], order[:, :, None], order[:, None, :]]
        values = np.hstack([moves.reshape(len(rows), -1), rows[each, order, 0]])
        return np.hstack([values, values**2])

    options = {"states": states, "priors": {"transitions": 2, "emission": 2}, "draws": 8000}
    draws = fit(
        [readings], emission="categorical", method="bayes", keep_draws=True, **options
    ).draws
    found = figures(*(np.concatenate(draws[name]) for name in ("transitions", "probabilities")))
    expected = np.average(figures(moves, rows), axis=0, weights=weights.sum(axis=1))
    assert_allclose(found.mean(axis=0), expected, atol=0.007)


@pytest.mark.parametrize("order", [0, 1])
def test_a_normal_state_has_its_conjugate_posterior(order):
    readings = random_model("gaussian", 1).sample(25, seed=1).observations * [1, 30] + [5, -200]
    prior = {"mean": [4, -150], "mean_weight": 2, "scale": [3, 900], "degrees_of_freedom": 6}
    if order:
        prior["mean_weight"] = 1e-12  # flat, whatever the scale of the lagged readings
    emission = {"type": "autoregressive" if order else "gaussian"}
    settings = {"states": 1, "method": "bayes", "draws": 5000, "keep_draws": True}
    draws = fit([readings], emission=emission, priors={"emission": prior}, **settings).draws
    inputs = np.column_stack([np.ones(25 - order), *[readings[:-1]] * order])
    targets, weight = readings[order:] - prior["mean"], prior["mean_weight"]
    inverse = np.linalg.inv(inputs.T @ inputs + weight * np.eye(inputs.shape[1]))
    solution = inverse @ inputs.T @ targets
    scatter = np.diag(prior["scale"]) + targets.T @ (targets - inputs @ solution)
    covariance = scatter / (6 + len(inputs) - 3)
    sizes = np.sqrt(np.outer(*[np.diag(covariance)] * 2))
    assert_allclose(
        draws["covariances"].mean(axis=(0, 1, 2)) / sizes, covariance / sizes, atol=0.015
    )
    found = draws["intercepts" if order else "means"].reshape(-1, 1, 2) - prior["mean"]
    if order:
        found = np.hstack([found, draws["coefficients"].reshape(-1, 2, 2).mT])
    expected = np.kron(inverse, covariance)
    errors = (found - solution).reshape(len(found), -1) / np.sqrt(np.diag(expected))
    correlations = expected / np.sqrt(np.outer(*[np.diag(expected)] * 2))
    assert_allclose(errors.mean(axis=0), 0, atol=0.03)
    assert_allclose(np.cov(errors.T), correlations, atol=0.05)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_settles_near_its_maximum_likelihood(family):
    truth = random_model(family, seed=3)
    parts = [with_holes(truth.sample(n, seed=n).observations, 0.05) for n in (500, 200)]
    result = fit(parts, emission=family, states=2, method="bayes", keep_draws=True)
    best = fit(parts, emission=family, states=2)
    assert result.stopped == "converged"
    assert_allclose(result.model.transitions, best.model.transitions, atol=0.05)
    assert result.log_likelihood > best.log_likelihood - 5
    for name, draws in result.draws.items():
        owner = result.model if name in ("initial", "transitions") else result.model.emission
        value = getattr(owner, name)
        assert draws.shape == (4, 1000, *value.shape)
        assert_allclose(draws.mean(axis=(0, 1)), value)


def test_more_states_than_fit_a_vector():
    truth = random_model("gaussian", 9, width=3, seed=1)
    readings = truth.sample(1500, seed=1).observations
    model = fit([readings], emission="gaussian", states=9, method="bayes", draws=50).model
    expected = truth.emission.means[np.argsort(truth.emission.means[:, 0])]
    assert_allclose(np.sort(model.emission.means, 0), np.sort(expected, 0), atol=0.4)


def test_states_with_one_mean_are_not_mixed_up():
    truth = HMM(None, [[0.95, 0.05], [0.05, 0.95]], None, Gaussian([0, 0], [1, 25]))
    result = fit([truth.sample(800, 1).observations], emission="gaussian", states=2, method="bayes")
    assert result.converged
    assert_allclose(np.sort(result.model.emission.variances[:, 0]), [1, 25], rtol=0.2)


def test_the_zeros_of_start_stay():
    moves = [[0.8, 0.2, 0], [0, 0.8, 0.2], [0.2, 0, 0.8]]
    start = HMM(None, moves, None, Categorical([[0.9, 0.1, 0], [0.1, 0.8, 0.1], [0, 0.1, 0.9]]))
    result = fit([start.sample(600, seed=1).observations], start=start, method="bayes")
    assert result.converged
    assert np.array_equal(result.model.transitions == 0, start.transitions == 0)
    assert by_name(result)["probabilities[2,0]"]["high"] == 0


def test_the_states_of_start_keep_their_names():
    start = HMM(["high", "low"], [[0.9, 0.1], [0.1, 0.9]], None, Gaussian([5, 0], [1, 1]))
    result = fit([start.sample(300, seed=1).observations], start=start, method="bayes")
    assert_allclose(result.model.emission.means[:, 0], [5, 0], atol=0.3)


def test_it_says_what_stopped_it():
    readings = [np.random.default_rng(0).normal(size=2000)]  # nothing tells three states apart
    settings = {"emission": "gaussian", "states": 3, "method": "bayes", "restarts": 1}
    for limit, stopped in ({"draws": 20}, "draws"), ({"max_work": 1e9}, "budget"):
        result = fit(readings, **settings, **limit)
        assert (result.converged, result.stopped) == (False, stopped)
        assert "R-hat" in result.warnings[-1]


def test_arviz_loads_the_draws_and_agrees():
    readings = random_model("poisson", seed=2).sample(60, seed=1).observations
    reply = fit([readings], emission="poisson", states=2, method="bayes", keep_draws=True).to_dict()
    summary = arviz.summary(arviz.from_dict({"posterior": reply["draws"]}), round_to="none")
    summary = summary.rename(lambda name: name.replace(" ", "")).loc[
        column(reply["posterior"], "name")
    ]
    for ours, theirs in {"mean": "mean", "sd": "sd", "r_hat": "r_hat", "ess": "ess_bulk"}.items():
        assert_allclose(column(reply["posterior"], ours), summary[theirs], rtol=1e-6)


@pytest.mark.parametrize(
    ("length", "memory", "offset"), list(itertools.product([8, 101, 600], [-0.6, 0, 0.98], [0, 2]))
)
def test_diagnostics_agree_with_arviz_on_awkward_chains(length, memory, offset):
    draws = np.random.default_rng(length).standard_cauchy((3, length))
    for step in range(1, length):
        draws[:, step] += memory * draws[:, step - 1]
    draws[0] += offset
    draws = draws.round(1)  # ties, as refused proposals make
    assert_allclose(np.ravel(diagnose(draws[None])), [arviz.rhat(draws), arviz.ess(draws)])
