import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.learning.models import random_model, with_holes
from trellisd import HMM, fit


def test_labels_alone_fit_a_chain():
    result = fit(labels=[list("aaabba")], smoothing=0)
    assert result.model.states == ("a", "b")
    assert result.model.emission is None
    assert_allclose(result.model.transitions, [[2 / 3, 1 / 3], [0.5, 0.5]])
    assert result.log_likelihood == pytest.approx(np.log(4 / 27 / 4))
    assert result.aic == pytest.approx(2 * 3 - 2 * result.log_likelihood)
    assert result.bic == pytest.approx(3 * np.log(6) - 2 * result.log_likelihood)
    assert result.converged


def test_no_move_is_counted_between_sequences():
    model = fit(labels=[["a", "a"], [], ["b", "b"], ["b"]], smoothing=0).model
    assert_allclose(model.transitions, np.eye(2))
    assert_allclose(model.initial, [1 / 3, 2 / 3])


def test_smoothing_is_a_pseudo_count():
    settings = {"labels": [list("aab")], "emission": "categorical", "smoothing": 1}
    model = fit([list("xxy")], **settings).model
    assert_allclose(model.transitions, [[0.5, 0.5], [0.5, 0.5]])
    assert_allclose(model.emission.probabilities, [[0.75, 0.25], [1 / 3, 2 / 3]])


def test_whole_numbers_sort_as_numbers_and_stand_for_their_text():
    model = fit([[10, "2", 2.0]], labels=[np.array([10, 9, 10])], emission="categorical").model
    assert model.states == ("9", "10")
    assert model.emission.symbols == ("2", "10")


def test_a_chain_with_unknown_steps_uses_them():
    truth = HMM(None, [[0.9, 0.1], [0.3, 0.7]])
    labels = truth.sample(20_000, seed=1).state_ids
    labels[::2] = [None] * 10_000  # no move is ever seen
    assert_allclose(fit(labels=[labels]).model.transitions, truth.transitions, atol=0.03)


@pytest.mark.parametrize("covariance", ["full", "tied", "diagonal", "spherical"])
def test_labelled_gaussians_get_their_sample_moments(covariance):
    sample = random_model("gaussian", 3, 3).sample(600, seed=1)
    readings = sample.observations * [1, 10, 0.1] + 1e6
    emission = {"type": "gaussian", "covariance": covariance}
    fitted = fit([readings], labels=[sample.indices], emission=emission).model.emission
    groups = [readings[sample.indices == state] for state in range(3)]
    full = np.array([np.cov(group.T, bias=True) for group in groups])
    diagonal = np.diagonal(full, axis1=1, axis2=2)
    expected = {
        "full": full,
        "tied": [np.average(full, axis=0, weights=list(map(len, groups)))] * 3,
        "diagonal": diagonal,
        "spherical": diagonal.mean(axis=1, keepdims=True).repeat(3, axis=1),
    }[covariance]
    assert_allclose(fitted.means, [group.mean(axis=0) for group in groups], rtol=1e-13)
    found = fitted.variances if fitted.covariances is None else fitted.covariances
    assert_allclose(found, expected, rtol=1e-7)


def test_labelled_autoregression_is_least_squares_within_sequences():
    samples = [random_model("autoregressive").sample(length, length) for length in (150, 2, 90)]
    fitted = fit(
        [sample.observations for sample in samples],
        labels=[sample.indices for sample in samples],
        emission={"type": "autoregressive", "order": 2},
    ).model.emission
    for state in range(2):
        rows = np.array(
            [
                [1, *s.observations[t - 1], *s.observations[t - 2], *s.observations[t]]
                for s in samples
                for t in range(2, len(s.indices))
                if s.indices[t] == state
            ]
        )
        solution = np.linalg.lstsq(rows[:, :5], rows[:, 5:])[0]
        left = rows[:, 5:] - rows[:, :5] @ solution
        assert_allclose(fitted.intercepts[state], solution[0])
        assert_allclose(np.hstack(fitted.coefficients[state]), solution[1:].T)
        assert_allclose(fitted.covariances[state], left.T @ left / len(left))


@pytest.mark.parametrize(("family", "field"), [("poisson", "rates"), ("gaussian", "means")])
def test_missing_values_are_left_out_not_read_as_zero(family, field):
    sample = random_model(family).sample(300, seed=2)
    readings = with_holes(sample.observations, 0.3)
    emission = family if family == "poisson" else {"type": family, "covariance": "diagonal"}
    fitted = fit([readings], labels=[sample.indices], emission=emission, smoothing=0).model.emission
    values = np.array(readings, float)
    expected = [np.nanmean(values[sample.indices == state], axis=0) for state in range(2)]
    assert_allclose(getattr(fitted, field), expected, atol=1e-5)


def test_a_missing_feature_is_learnt_from_one_that_goes_with_it():
    random = np.random.default_rng(0)
    x = random.normal(size=400)
    y = np.where(x < 0, 2 * x + random.normal(0, 0.3, 400), np.nan)
    slope, intercept = np.polyfit(x[x < 0], y[x < 0], 1)
    fitted = fit([np.column_stack([x, y])], labels=[[0] * 400], emission="gaussian").model.emission
    assert fitted.means[0, 1] == pytest.approx(intercept + slope * x.mean(), abs=1e-4)


def test_objects_are_read_by_feature_name():
    readings = [{"co2": 400 + step % 7, "light": step % 5, "time": "noon"} for step in range(40)]
    emission = {"type": "gaussian", "features": ["light", "co2"]}
    model = fit([readings], labels=[["in"] * 40], emission=emission).model
    assert model.features == ("light", "co2")
    assert_allclose(model.emission.means, [[2, 402.875]])
