"""Fits with times and covariates, beside SciPy's optimiser on a plain likelihood and beside R."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp

from tests.hmm.timed_models import log_alpha, move, random_model
from tests.public_data import CAV, CAV_MISREAD, SPEED, read_cav
from trellisd import decode_path
from trellisd.client import Client
from trellisd.errors import InvalidRequest, TooLarge
from trellisd.hmm import HMM
from trellisd.learning import fit

KINDS = [(True, 0), (True, 1), (False, 2)]
TEN_YEARS = 3.156e8


def drawn(model, steps, seed=0, mean_gap=0.2):
    """Times, covariates, states, and readings that carry the covariates."""
    random = np.random.default_rng(seed)
    times = random.exponential(mean_gap, steps).cumsum()
    z = random.normal(0.5, 0.7, (steps, len(model.covariates)))
    sample = model.sample(seed=seed, times=times, covariates=z if model.covariates else None)
    columns = {"x": sample.observations[:, 0], **dict(zip(model.covariates, z.T, strict=True))}
    return times, z, sample.indices, pl.DataFrame(columns)


def asked(model, times):
    return {"times": [times], "timed": model.timed, "covariates": list(model.covariates) or None}


def likelihood(model, frame, times, z, max_gap=np.inf):
    scores = model.emission.score(frame["x"].to_numpy()[:, None].copy())
    return logsumexp(log_alpha(model, scores, times, z, max_gap)[-1])


@pytest.mark.parametrize(("timed", "covariates"), KINDS)
def test_counting_finds_the_maximum_that_scipy_does(timed, covariates):
    truth = random_model(np.random.default_rng(1), 2, covariates=covariates, timed=timed)
    times, z, path, frame = drawn(truth, 150, mean_gap=0.5)
    sequences = [frame.drop("x")] if covariates else None
    result = fit(sequences, labels=[path], smoothing=0, **asked(truth, times))

    def loss(point):
        jumps, effects = np.exp(point[:2]), np.zeros((2, 2, covariates))
        effects[[0, 1], [1, 0]] = point[2:].reshape(2, covariates)
        moves = np.array([[1, jumps[0]], [jumps[1], 1]])
        chain = {"transition_rates": moves}
        chain = chain if timed else {"transitions": moves / moves.sum(axis=1, keepdims=True)}
        chain |= {"covariates": truth.covariates, "effects": effects} if covariates else {}
        model = HMM.from_dict(chain)
        steps = zip(np.diff(times), z[1:], path, path[1:], strict=False)
        return -sum(np.log(move(model, gap, own)[i, j]) for gap, own, i, j in steps)

    best = minimize(loss, np.zeros(2 + 2 * covariates), tol=1e-4)
    assert result.log_likelihood == pytest.approx(-best.fun, abs=1e-6)
    assert result.aic == pytest.approx(2 * (1 + len(best.x)) + 2 * best.fun)
    assert result.model.emission is None


@pytest.mark.parametrize("kind", ["sparse", "absorbing", "defective", "stiff"])
@pytest.mark.parametrize("seed", range(4))
def test_counting_reaches_the_top_where_rates_vanish_or_are_hidden(kind, seed):
    random = np.random.default_rng(seed)
    truth = random_model(random, 4, kind)
    times = random.lognormal(-1.5, 2, (40, 8)).cumsum(axis=1)
    paths = np.array([truth.sample(times=t, seed=n).indices for n, t in enumerate(times)])
    model = fit(labels=list(paths), times=list(times), states=list("0123"), smoothing=0).model

    def loss(rates):
        chain = HMM(None, initial=truth.initial, transition_rates=rates.reshape(4, 4))
        costs = chain.step_costs(np.diff(times).ravel())
        return costs[np.arange(len(costs)), paths[:, :-1].ravel(), paths[:, 1:].ravel()].sum()

    polished = minimize(loss, model.weights.ravel() + 1e-9, bounds=[(1e-12, None)] * 16, tol=1e-7)
    assert loss(model.weights) < min(polished.fun + 0.01, loss(truth.weights) + 1e-4)


@pytest.mark.parametrize(("timed", "covariates"), KINDS)
def test_em_never_falls_and_reports_the_likelihood_of_its_model(timed, covariates):
    truth = random_model(
        np.random.default_rng(2), 3, "absorbing" if timed else "dense", covariates, timed
    )
    times, z, _, frame = drawn(truth, 120, mean_gap=0.02)
    reached = [likelihood(truth, frame, times, z, 0.05)]
    for iterations in 1, 2, 5, 20:
        settings = {"max_iterations": iterations, "smoothing": 0, "fixed": ["emission"]}
        result = fit([frame], times=[times], start=truth, max_gap=0.05, **settings)
        reached.append(likelihood(result.model, frame, times, z, 0.05))
        assert result.log_likelihood == pytest.approx(reached[-1], abs=1e-8)
    assert (np.diff(reached) > -1e-7).all()
    assert reached[-1] > reached[0]
    assert not result.model.weights[truth.weights == 0].any()


@pytest.mark.parametrize(("timed", "covariates"), KINDS)
def test_em_recovers_the_truth_with_no_start(timed, covariates):
    truth = random_model(np.random.default_rng(3), 3, covariates=covariates, timed=timed)
    times, _, _, frame = drawn(truth, 5000, mean_gap=0.1)
    result = fit([frame], emission="gaussian", states=3, restarts=4, **asked(truth, times))
    near = fit([frame], times=[times], start=truth)
    assert result.converged
    assert result.log_likelihood > near.log_likelihood - 0.01
    assert result.model.features == ("x",)
    found, wanted = (m.step_transitions([0.2], [[0.5] * covariates]) for m in (result.model, truth))
    np.testing.assert_allclose(found, wanted, atol=0.08)


def test_many_different_gaps_are_scored_exactly_and_fitted_to_the_top():
    truth = random_model(np.random.default_rng(4), 2)
    times, _, path, frame = drawn(truth, 70_000)
    result = fit(labels=[path], times=[times], smoothing=0)

    def loss(logs):  # the closed form of two states
        rates = np.exp(logs)
        moved = -np.expm1(-rates.sum() * np.diff(times)) * rates[path[:-1]] / rates.sum()
        return -np.log(np.where(np.diff(path), moved, 1 - moved)).sum()

    own = np.log(result.model.weights[[0, 1], [1, 0]])
    assert result.log_likelihood == pytest.approx(-loss(own), abs=1e-6)
    assert loss(own) < minimize(loss, own, method="Nelder-Mead", tol=1e-7).fun + 1e-4
    held = fit(
        [frame], times=[times], start=truth, fixed=["initial", "transition_rates", "emission"]
    )
    alpha, total = truth.initial, 0.0
    moves = truth.step_transitions(np.diff(times, prepend=times[0]))
    for t, densities in enumerate(np.exp(truth.emission.score(frame.to_numpy().copy()))):
        alpha = alpha @ moves[t] * densities
        total, alpha = total + np.log(alpha.sum()), alpha / alpha.sum()
    assert held.log_likelihood == pytest.approx(total, abs=1e-5)


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(("odd", "share"), [(TEN_YEARS, 0.01), (1e-6, 0.6)])
def test_gaps_of_ten_years_or_a_microsecond_do_not_mislead(odd, share, labelled):
    random = np.random.default_rng(5)
    truth = HMM.from_dict(
        random_model(random, 2).to_dict() | {"transition_rates": [[0, 0.05], [0.1, 0]]}
    )
    times = np.where(random.random(6000) < share, odd, random.exponential(size=6000)).cumsum()
    sample = truth.sample(times=times, seed=1)
    given = {"labels": [sample.indices]} if labelled else {"states": 2}
    result = fit([sample.observations], times=[times], emission="gaussian", **given)
    assert result.converged
    assert result.iterations < 200
    np.testing.assert_allclose(result.model.weights, truth.weights, rtol=0.3)


def test_units_of_time_and_of_covariates_only_rescale_the_fit():
    truth = random_model(np.random.default_rng(6), 2, covariates=1)
    times, _, _, frame = drawn(truth, 600)
    settings = {"emission": "gaussian", "states": 2, "covariates": ["z0"]}
    plain = fit([frame], times=[times], **settings)
    moved = frame.with_columns(pl.col("z0") * 1e4 + 1e5)
    other = fit([moved], times=[times * 1e-7], **settings)
    assert other.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-3)
    np.testing.assert_allclose(other.model.effects * 1e4, plain.model.effects, atol=1e-2)
    with pytest.raises(InvalidRequest, match="'z0' lies so far from 0"):
        fit([frame.with_columns(pl.col("z0") + 1e6)], times=[times], **settings)


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("held", ["effects", "moves"])
def test_fixed_holds_the_moves_or_their_effects(timed, held):
    truth = random_model(np.random.default_rng(7), 2, covariates=1, timed=timed)
    times, _, _, frame = drawn(truth, 3000)
    moves = "transition_rates" if timed else "transitions"
    held, free = ("effects", moves) if held == "effects" else (moves, "effects")
    wrong = {"effects": truth.effects * 0, moves: np.full((2, 2), 0.5)}
    start = truth.to_dict() | {free: wrong[free]}
    model = fit([frame], times=[times], start=start, fixed=[held, "emission"]).model
    assert np.array_equal(getattr(model, held), getattr(truth, held))
    np.testing.assert_allclose(getattr(model, free), getattr(truth, free), atol=0.3)


def test_a_covariate_that_separates_the_moves_or_never_changes_gives_a_finite_model():
    labels = np.random.default_rng(8).integers(2, size=200)
    frame = pl.DataFrame({"z": labels, "same": np.full(200, 0.1)})
    for smoothing in 0, None:
        result = fit([frame], labels=[labels], covariates=["z", "same"], smoothing=smoothing)
        assert -1 < result.log_likelihood <= 0
        assert not result.model.effects[..., 1].any()
        assert "'same' never changes" in result.warnings[0]


LABELS = [list("aabbbaab")]


@pytest.mark.parametrize(
    ("gaps", "settings", "timed"),
    [
        ([10, 11, 9, 10, 10, 10, 10], {}, False),
        ([10, 12, 9, 10, 10, 10, 10], {}, True),
        ([10, 12, 9, 10, 10, 10, 10], {"timed": False}, False),
        ([10] * 7, {"timed": True}, True),
        ([10, 99, 10, 10, 10, 10, 10], {"max_gap": 50}, False),
        ([0] * 7, {}, False),
        (
            [10, 99] + [10] * 5,
            {"start": {"states": ["a", "b"], "transitions": [[0.5] * 2] * 2}},
            False,
        ),
    ],
)
def test_uneven_gaps_make_the_model_timed(gaps, settings, timed):
    assert fit(labels=LABELS, times=[np.cumsum([0, *gaps])], **settings).model.timed == timed


def test_max_gap_splits_a_sequence_in_two():
    readings = np.random.default_rng(9).normal(np.tile(np.repeat([0, 4], 20), 3))
    times = np.arange(120) + 100 * (np.arange(120) >= 50)
    for settings in {"emission": "autoregressive"}, {"emission": "gaussian", "method": "bayes"}:
        split = fit([readings], times=[times], max_gap=5, states=2, **settings)
        assert split.model == fit([readings[:50], readings[50:]], states=2, **settings).model


def test_equal_times_set_min_gap_and_dates_are_per_second():
    seconds = np.array([0, 0, 0, 2, 4, 10, 10, 30])
    plain = fit(labels=LABELS, times=[seconds])
    assert (plain.model.min_gap, plain.model.per_second) == (1, False)
    assert np.isfinite(plain.log_likelihood)
    # Clocks in Berlin went forward between these two minutes.
    text = [f"2026-03-29 {'01:59' if s < 5 else '03:00'}:{(55 + s) % 60:02}" for s in seconds]
    for given in (
        {"times": [text], "timezone": "Europe/Berlin"},
        {"times": [1.8e12 + 1000 * seconds], "time_unit": "ms"},
    ):
        model = fit(labels=LABELS, **given).model
        assert model.to_dict() == plain.model.to_dict() | {"per_second": True}
    with pytest.raises(InvalidRequest, match="no known unit"):
        fit(labels=LABELS, times=[text], start=plain.model)


UNEVEN = [[0, 1, 3, 4, 9, 10, 11, 20]]
ONE_WAY = {"states": ["a", "b"], "initial": [1, 0], "transition_rates": [[0, 1], [0, 0]]}
ROWS = [[{"x": float(x), "z": x % 3} for x in range(8)]]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"timed": True}, "timed needs times"),
        ({"max_gap": 0}, "max_gap needs times"),
        ({"time_unit": "s"}, "time_unit needs times"),
        ({"start": ONE_WAY}, "Give times"),
        ({"times": UNEVEN[0]}, "a list for each"),
        ({"times": [[1, 2]]}, "2 times for 8 steps"),
        ({"times": UNEVEN, "timed": "yes"}, "true or false"),
        ({"times": UNEVEN, "max_gap": 0.5}, "Raise max_gap"),
        ({"times": [[1] * 8], "timed": True}, "No time passes"),
        ({"times": [1.8e12 + np.array(UNEVEN[0])]}, "time_unit"),
        ({"times": UNEVEN, "method": "bayes"}, "method 'em'"),
        ({"times": UNEVEN, "start": ONE_WAY, "timed": False}, "contradicts start"),
        ({"times": UNEVEN, "start": ONE_WAY}, "rule out step 5 of sequence 0"),
        ({"times": UNEVEN, "start": ONE_WAY, "max_gap": 6}, "rule out step 5 of sequence 0"),
        ({"covariates": ["z"]}, "Give sequences"),
        ({"sequences": ROWS, "covariates": "z"}, "must be a list"),
        ({"sequences": ROWS, "covariates": ["w"]}, "'w'"),
        ({"sequences": ROWS, "covariates": ["z"], "method": "bayes"}, "method 'em'"),
        (
            {
                "sequences": ROWS,
                "covariates": ["z"],
                "emission": {"type": "gaussian", "features": ["z"]},
            },
            "both a feature and a covariate",
        ),
    ],
)
def test_mistakes_are_named(given, words):
    with pytest.raises(InvalidRequest, match=words):
        fit(labels=LABELS, **given)


@pytest.mark.parametrize("labelled", [True, False])
def test_a_stay_too_long_for_any_fit_is_refused_and_not_fitted_halfway(labelled):
    paths, times = [list("aab")] * 1500 + [list("aa")], [[0, 1, 2]] * 1500 + [[0, 1e5]]
    seen = {"type": "categorical", "symbols": ["a", "b"], "probabilities": np.eye(2)}
    start = ONE_WAY | {
        "transition_rates": [[0, 1e-3], [0, 0]],
        "emission": None if labelled else seen,
    }
    given = {"labels" if labelled else "sequences": paths, "times": times, "start": start}
    with pytest.raises(InvalidRequest, match=r"step 1 of sequence 1500 .* max_gap"):
        fit(**given)
    assert fit(**given, max_gap=10).model.weights[0, 1] == pytest.approx(np.log(2), rel=1e-3)


def test_the_work_of_the_exponentials_counts_against_the_limit():
    labels, times = [np.arange(2000) % 100], [np.random.default_rng(0).random(2000).cumsum()]
    assert fit(labels=labels, times=times, timed=False, max_work=1e9).converged
    with pytest.raises(TooLarge):
        fit(labels=labels, times=times, max_work=1e9)


@pytest.mark.parametrize("covariates", [None, ["z"]])
def test_under_auto_a_glitch_beside_any_gap_changes_no_state(covariates):
    random = np.random.default_rng(0)
    levels = {"type": "gaussian", "means": [20, 30], "variances": [1, 1]}
    truth = HMM.from_dict({"transition_rates": [[0, 0.01], [0.015, 0]], "emission": levels})
    times = random.lognormal(0, 2, 2000).cumsum()
    x = truth.sample(times=times, seed=0).observations[:, 0]
    x[::500] = 65535
    frame = pl.DataFrame({"x": x} | ({"z": random.normal(size=2000)} if covariates else {}))
    model = fit([frame], times=[times], covariates=covariates, states=2).model
    assert model.emission.expected()[:, 0] == pytest.approx([20, 30], abs=0.2)
    gaps = [(1e-6, 1e-6), (10, 10), (1, TEN_YEARS), (TEN_YEARS, 1)]
    for state, glitch, (before, after) in product([0, 1], [-999, 0, 65535], gaps):
        rows = [{"x": glitch if t == 2 else 20 + 10 * state, "z": 0} for t in range(5)]
        times = np.cumsum([0, 1, before, after, 1])
        for lag in None, 1:
            assert set(decode_path(rows, model=model, times=times, lag=lag).indices) == {state}


def test_the_server_fits_the_same_model(server):
    truth = random_model(np.random.default_rng(10), 2, covariates=1)
    seconds, _, _, frame = drawn(truth, 300)
    times = pl.Series((seconds * 1e6).astype("M8[us]"))
    emission = {"type": "gaussian", "features": ["x"]}
    settings = {"covariates": ["z0"], "emission": emission, "states": 2, "max_gap": 1}
    wanted = fit([frame], times=[times], **settings).model
    with Client(server.url) as client:
        for rows in frame, frame.to_dicts():
            assert client.fit([rows], times=[times], **settings).model == wanted.to_dict()


def test_restarts_from_a_timed_start_keep_its_zeros_and_what_is_fixed(data_dir):
    states, years = read_cav(data_dir)
    result = fit(states, times=years, start=CAV_MISREAD, fixed=["initial"], restarts=3)
    assert result.log_likelihood == pytest.approx(-1986.9966, abs=0.01)
    assert result.model.initial.tolist() == CAV_MISREAD["initial"]
    assert np.array_equal(result.model.weights > 0, np.array(CAV_MISREAD["transition_rates"]) > 0)


@pytest.mark.parametrize("smoothing", [0, None])
def test_cav_reaches_the_optima_of_msm(data_dir, smoothing):
    states, years = read_cav(data_dir)
    seen = fit(labels=states, times=years, start=CAV, smoothing=smoothing)
    assert seen.log_likelihood == pytest.approx(-1993.0435, abs=0.01)
    rates = [0.1261, 0.0486, 0.2379, 0.3051, 0.0759, 0.1506, 0.3344]
    np.testing.assert_allclose(seen.model.weights[seen.model.weights > 0], rates, atol=2e-4)
    free = fit(labels=states, times=years, smoothing=smoothing)
    assert free.log_likelihood > seen.log_likelihood
    misread = fit(states, times=years, start=CAV_MISREAD, smoothing=smoothing)
    assert misread.log_likelihood == pytest.approx(-1986.9966, abs=0.01)


def test_speed_reaches_the_optimum_of_depmix(data_dir):
    frame = pl.read_csv(data_dir / "speed.csv")
    parts = [
        {"type": "gaussian", "features": ["rt"]},
        {"type": "categorical", "features": ["corr"]},
    ]
    for given in (
        {"start": SPEED},
        {"emission": {"type": "independent", "parts": parts}, "states": 2},
    ):
        result = fit([frame], covariates=["pay_before"], smoothing=0, **given)
        assert result.log_likelihood == pytest.approx(-255.5337, abs=0.001)


def test_elk_reach_the_optimum_of_movehmm(data_dir):
    tracks = pl.read_csv(data_dir / "elk.csv").partition_by("elk")
    parts = [
        {"type": "gamma", "features": ["step"], "zeros": True},
        {"type": "von_mises", "features": ["angle"]},
    ]
    emission = {"type": "independent", "parts": parts}
    result = fit(tracks, emission=emission, states=2, covariates=["dist_water"], smoothing=0)
    assert result.log_likelihood == pytest.approx(-1887.446, abs=0.01)
