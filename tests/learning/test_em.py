import warnings

import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM, GaussianHMM
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

from tests.learning.models import FAMILIES, column, random_model, variances, with_holes
from trellisd import HMM, cores, fit, posterior
from trellisd.hmm import Autoregressive, Categorical, Gaussian
from trellisd.learning import progress
from trellisd.learning.task import Task

EXACT = {"smoothing": 0, "tolerance": 0}


def test_clusters_are_found_and_ordered():
    readings = [5, 5.1, 4.9, 5.2, 4.8, 0, 0.1, -0.1, 0.2, -0.2] * 3
    model = fit([readings], emission="gaussian", states=2, seed=3).model
    assert model.states == ("0", "1")
    assert_allclose(model.emission.means, [[0], [5]], atol=1e-9)


@pytest.mark.parametrize("states", [2, 3, 5, 8, 11])
@pytest.mark.parametrize("family", ["gaussian", "categorical"])
def test_iterations_match_hmmlearn(family, states):
    start, lengths = random_model(family, states, stay=0.5), [900, 1, 300]
    parts = [start.sample(length, seed=length).observations for length in lengths]
    common = {"n_iter": 4, "tol": -np.inf, "init_params": ""}
    if family == "gaussian":
        peer = GaussianHMM(states, "full", covars_prior=0, **common)
        peer.means_, peer.covars_ = start.emission.means, start.emission.covariances
        stacked, fields = np.concatenate(parts), {"means": "means_", "covariances": "covars_"}
    else:
        peer = CategoricalHMM(states, **common)
        peer.emissionprob_ = start.emission.probabilities
        stacked = np.concatenate(parts).astype(int)[:, None]
        fields = {"probabilities": "emissionprob_"}
    peer.startprob_, peer.transmat_ = start.initial, start.transitions
    peer.fit(stacked, lengths)
    result = fit(parts, start=start, max_iterations=4, **EXACT)
    assert (result.iterations, result.converged, result.stopped) == (4, False, "max_iterations")
    assert result.log_likelihood == pytest.approx(peer.score(stacked, lengths), rel=1e-10)
    assert_allclose(result.model.initial, peer.startprob_, atol=1e-9)
    assert_allclose(result.model.transitions, peer.transmat_, atol=1e-9)
    for ours, theirs in fields.items():
        assert_allclose(getattr(result.model.emission, ours), getattr(peer, theirs), atol=1e-8)


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(
    family=st.sampled_from(FAMILIES),
    covariance=st.sampled_from(["full", "tied", "diagonal", "spherical"]),
    states=st.sampled_from([1, 2, 3, 4, 9]),
    width=st.integers(1, 3),
    missing=st.sampled_from([0, 0.1]),
    labelled=st.sampled_from([0, 0.2]),
    smoothing=st.sampled_from([0, 0.01, 2]),
    seed=st.integers(0, 1000),
)
def test_the_objective_never_falls(
    family, covariance, states, width, missing, labelled, smoothing, seed
):
    truth = random_model(family, states, width, seed)
    samples = [truth.sample(length, seed) for length in (60 * states, 3, 40)]
    normal = family not in ("categorical", "poisson")
    objectives = []
    whole_batch = Task.cycle

    def one_at_a_time(task, run, times):
        for _ in range(times):
            whole_batch(task, run, 1)
            objectives.append(run.objective)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Task, "cycle", one_at_a_time)
        fit(
            [with_holes(sample.observations, missing, seed) for sample in samples],
            labels=[with_holes(sample.state_ids, 1 - labelled, seed) for sample in samples],
            emission={"type": family, "covariance": covariance if normal else None},
            states=states,
            smoothing=smoothing,
            restarts=1,
            max_iterations=25,
            tolerance=0,
            seed=seed,
        )
    assert len(objectives) in (25, 50)  # a collapse sets off a second search
    assert np.diff(np.reshape(objectives, (-1, 25))).min() > -1e-9 * abs(objectives[-1])


@pytest.mark.parametrize(
    ("family", "states"), [*((family, 3) for family in FAMILIES), ("gaussian", 12)]
)
def test_defaults_do_as_well_as_starting_from_the_truth(family, states):
    truth = random_model(family, states, seed=4)
    parts = [with_holes(truth.sample(n, seed=n).observations, 0.03) for n in (900, 40, 1, 500)]
    result = fit(
        parts,
        emission={"type": family, "order": getattr(truth.emission, "order", None)},
        states=states,
    )
    assert result.converged
    assert not result.warnings
    assert result.log_likelihood > fit(parts, start=truth).log_likelihood - 0.1
    model = HMM.from_dict(result.to_dict()["model"])
    scored = sum(posterior(part, model=model).log_likelihood for part in parts)
    assert result.log_likelihood == pytest.approx(scored, rel=1e-12)


def test_states_that_differ_only_in_variance_are_found():
    truth = HMM(None, [[0.97, 0.03], [0.03, 0.97]], None, Gaussian([0, 0], [1e-4, 100]))
    model = fit([truth.sample(2000, 1).observations], emission="gaussian", states=2).model
    assert_allclose(np.sort(model.emission.variances[:, 0]), [1e-4, 100], rtol=0.15)


def test_switching_autoregression_agrees_with_statsmodels():
    emission = Autoregressive([[0.7, -0.2], [-0.4, 0.1]], [-0.5, 1.5], [0.3, 1.2])
    series = (
        HMM(None, [[0.95, 0.05], [0.1, 0.9]], None, emission).sample(1500, 1).observations[:, 0]
    )
    result = fit([series], emission={"type": "autoregressive", "order": 2}, states=2, smoothing=0)
    model, lags = result.model, np.column_stack([series[1:-1], series[:-2]])
    peer = MarkovRegression(series[2:], 2, exog=lags, switching_variance=True)
    ours = np.concatenate(
        [
            model.transitions[:, 0],
            model.emission.intercepts.ravel(),
            model.emission.coefficients.reshape(2, 2).T.ravel(),
            model.emission.covariances.ravel(),
        ]
    )
    with warnings.catch_warnings(action="ignore"):
        assert_allclose(ours, peer.fit(disp=False).params, atol=0.01)  # it starts stationary
    peer.initialize_known(model.initial)  # two moves before its first reading, as ours is
    assert result.log_likelihood == pytest.approx(peer.loglike(ours), rel=1e-10)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "categorical"])
def test_bic_chooses_the_state_count(family):
    readings = random_model(family, 3, seed=4).sample(2500, seed=1).observations
    result = fit([readings], emission=family, states={"min": 1, "max": 4})
    assert len(result.model.states) == 3
    assert column(result.selection, "states").tolist() == [1, 2, 3, 4]
    assert result.bic == column(result.selection, "bic").min()


def test_a_range_stops_where_the_data_run_out():
    result = fit([[1.0, 1.2, 0.9, 5.1, 5.3, 4.8]], emission="gaussian", states={"min": 1, "max": 9})
    assert column(result.selection, "states").tolist() == [1, 2, 3]


def test_a_few_labels_name_the_states():
    truth = HMM(["z", "a", "m"], np.eye(3) * 0.85 + 0.05, None, Gaussian([0, 4, 8], [1, 1, 1]))
    sample = truth.sample(900, seed=1)
    labels = [None if state == "m" else state for state in with_holes(sample.state_ids, 0.98)]
    model = fit([sample.observations], labels=[labels], emission="gaussian", states=3).model
    assert model.states == ("0", "a", "z")
    assert_allclose(model.emission.means[:, 0], [8, 4, 0], atol=0.2)


@pytest.mark.parametrize("family", FAMILIES[2:])
@pytest.mark.parametrize("covariance", ["full", "tied", "diagonal", "spherical"])
def test_a_start_keeps_its_kind_of_covariance(family, covariance):
    readings = [random_model(family, seed=3).sample(300, seed=1).observations]
    first = fit(readings, emission={"type": family, "covariance": covariance}, states=2)
    again = fit(readings, start=first.to_dict()["model"])
    assert_allclose(variances(again.model), variances(first.model), rtol=0.02)
    assert again.aic == pytest.approx(first.aic, abs=0.1)


def test_equal_values_alone_tie_nothing_and_the_kind_can_be_changed():
    readings = [random_model("gaussian", seed=3).sample(300, seed=1).observations]
    tied = fit(readings, emission={"type": "gaussian", "covariance": "tied"}, states=2).model
    unmarked = tied.to_dict()
    del unmarked["emission"]["covariance"]
    for options in {"start": unmarked}, {"start": tied, "emission": {"covariance": "full"}}:
        emission = fit(readings, **options).model.emission
        assert "covariance" not in emission.fields()
        assert not np.allclose(*emission.covariances, rtol=0.05)


def test_the_zeros_and_order_of_start_stay():
    moves = [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]
    rows = [[0, 0.2, 0.8], [0.3, 0.4, 0.3], [0.8, 0.2, 0]]
    start = HMM(["c", "b", "a"], moves, [1, 0, 0], Categorical(rows))
    parts = [start.sample(40, seed).observations for seed in range(50)]
    result = fit(parts, start=start.to_dict())
    assert result.model.states == start.states
    assert result.model.initial.tolist() == [1, 0, 0]
    assert np.array_equal(result.model.transitions == 0, start.transitions == 0)
    assert np.array_equal(result.model.emission.probabilities == 0, np.equal(rows, 0))
    assert_allclose(result.model.emission.probabilities, rows, atol=0.06)
    assert result.aic == pytest.approx(2 * 6 - 2 * result.log_likelihood)


@pytest.mark.parametrize("iterations", [1, 7, 300])
def test_no_tolerance_runs_every_iteration(iterations):
    readings = random_model("gaussian", 3).sample(200, seed=1).observations
    result = fit([readings], emission="gaussian", states=3, max_iterations=iterations, tolerance=0)
    assert (result.iterations, result.converged) == (iterations, False)


def test_converged_means_that_little_is_left_to_gain():
    truth = HMM(None, [[0.6, 0.4], [0.2, 0.8]], None, Categorical([[0.6, 0.4], [0.2, 0.8]]))
    moods = [truth.sample(1000, seed=1).observations]
    cut_short = fit(moods, start=truth, max_iterations=5)
    assert not cut_short.converged
    assert "not converged" in cut_short.warnings[0]
    result = fit(moods, start=truth, smoothing=0)
    further = fit(moods, start=result.model, max_iterations=3000, **EXACT)
    assert result.converged
    assert further.log_likelihood - result.log_likelihood < 1e-3


@pytest.mark.parametrize("method", [{}, {"method": "bayes", "draws": 100}])
@pytest.mark.parametrize("family", ["poisson", "gaussian_mixture"])
def test_the_answer_depends_on_the_seed_but_not_on_the_cores(family, method, monkeypatch):
    readings = random_model(family, 3).sample(300, seed=1).observations

    def answer(count, seed):
        monkeypatch.setattr(cores, "available_cores", lambda: count)
        monkeypatch.setattr(progress, "_TURN", 0.002 * count)
        return fit([readings], emission=family, states=3, seed=seed, **method).to_dict()

    assert answer(1, 5) == answer(3, 5)
    assert not method or answer(1, 5) != answer(1, 6)
