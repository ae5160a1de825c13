"""`fixed`, and `restarts` with a `start`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

from tests.emissions.families import example
from tests.learning.models import column
from trellisd import HMM, fit, posterior
from trellisd.hmm import Gaussian

# A family, the field to hold, and a field that must then be at its best.
CASES = [
    ("gaussian", "means", "covariances"),
    ("gaussian", "covariances", "means"),
    ("gaussian_mixture", "means", "covariances"),
    ("autoregressive", "intercepts", "coefficients"),
    ("autoregressive", "coefficients", "intercepts"),
    ("student_t", "degrees_of_freedom", "scales"),
    ("student_t", "scales", "locations"),
    ("gamma", "shapes", "scales"),
    ("gamma", "scales", "shapes"),
    ("lognormal+zeros", "log_means", "log_variances"),
    ("von_mises", "means", "concentrations"),
    ("poisson+zeros", "zeros", "rates"),
    ("negative_binomial", "dispersions", "means"),
]


def scaled(model, field, factors):
    document = model.to_dict()
    array = np.array(document["emission"][field])
    document["emission"][field] = array * np.reshape(factors, (-1,) + (1,) * (array.ndim - 1))
    return HMM.from_dict(document)


@pytest.mark.parametrize(("case", "held", "other"), CASES)
def test_a_held_field_stays_and_the_rest_is_best_given_it(case, held, other):
    readings, start = (
        example(case).sample(1500, seed=1).observations,
        scaled(example(case), held, 1.1),
    )
    result = fit([readings], start=start, fixed=[f"emission.{held}"], smoothing=0, tolerance=1e-7)
    assert_array_equal(getattr(result.model.emission, held), getattr(start.emission, held))

    def loss(factors):
        return -posterior(readings, model=scaled(result.model, other, factors)).log_likelihood

    best = minimize(loss, [1, 1], method="Nelder-Mead", options={"xatol": 1e-3})
    assert -best.fun < result.log_likelihood + 1e-3
    free = fit([readings], start=start, smoothing=0)
    assert result.aic + 2 * result.log_likelihood < free.aic + 2 * free.log_likelihood - 1


@pytest.mark.parametrize("method", ["em", "bayes"])
def test_a_name_holds_all_below_it(method):
    start = example("independent")
    readings, fixed = start.sample(400, seed=1).observations, ["transitions", "emission.parts[1]"]
    model = fit([readings], start=start, fixed=fixed, method=method).model
    assert_array_equal(model.transitions, start.transitions)
    pairs = zip(
        model.to_dict()["emission"]["parts"], start.to_dict()["emission"]["parts"], strict=True
    )
    assert [a == b for a, b in pairs] == [False, True, False, False]
    model = fit([readings], start=start, fixed=["emission"], method=method).model
    assert model.to_dict()["emission"] == start.to_dict()["emission"]
    assert (model.transitions != start.transitions).all()


def test_the_posterior_of_a_mean_with_a_held_variance_is_the_textbook_one():
    readings, start = (
        np.random.default_rng(0).normal(3, 1, 50),
        HMM(None, [[1]], None, Gaussian([0], [25])),
    )
    prior = {"emission": {"mean": 0, "mean_weight": 2}}
    rows = fit([readings], start=start, fixed=["emission.variances"], method="bayes", priors=prior)
    mean = [row for row in rows.posterior if row["name"] == "means[0,0]"]
    assert_allclose(column(mean, "mean"), readings.sum() / 52, atol=0.04)
    assert_allclose(column(mean, "sd"), 5 / 52**0.5, rtol=0.05)


def test_a_held_shape_leaves_the_scale_its_exact_posterior():
    readings = np.random.default_rng(0).gamma(3, 2, 60)
    start = HMM.from_dict(
        {"transitions": [[1]], "emission": {"type": "gamma", "shapes": [9], "scales": [1]}}
    )
    flat = {"emission": {"means": {"sd": 50}, "deviations": {"sd": 50}}}
    rows = fit([readings], start=start, fixed=["emission.shapes"], method="bayes", priors=flat)
    scale = [row for row in rows.posterior if row["name"] == "scales[0,0]"]
    mean = readings.sum() / (9 * 60 - 1)  # of an inverse gamma law
    assert_allclose(column(scale, "mean"), mean, rtol=0.005)
    assert_allclose(column(scale, "sd"), mean / (9 * 60 - 2) ** 0.5, rtol=0.06)


def test_restarts_leave_a_poor_start_but_keep_its_zeros_and_held_fields():
    moves = [[0.95, 0.05, 0], [0, 0.95, 0.05], [0, 0, 1]]
    truth = HMM(None, moves, [1, 0, 0], Gaussian([9, 0, 5], [1, 1, 1]))
    sequences = [truth.sample(80, seed).observations for seed in range(10)]
    start = HMM(None, moves, [1, 0, 0], Gaussian([5, 60, 70], [1, 1, 1]))
    options = {"start": start, "fixed": ["emission.variances"]}
    alone, several = fit(sequences, **options), fit(sequences, restarts=8, **options)
    assert several.log_likelihood > alone.log_likelihood + 100
    assert_allclose(several.model.emission.means[:, 0], [9, 0, 5], atol=0.2)
    assert_array_equal(several.model.emission.variances, 1)
    assert_array_equal(several.model.transitions == 0, truth.transitions == 0)
    assert several.model.initial.tolist() == [1, 0, 0]
