"""Over models drawn from the prior, 95% intervals must hold the truth 95% of the time.

TRELLISD_CALIBRATION_MODELS sets how many models each family gets.
"""

import os

import numpy as np
import pytest

from tests.learning.models import column, with_holes
from trellisd import HMM, fit
from trellisd.hmm import (
    Bernoulli,
    Categorical,
    Gamma,
    Gaussian,
    Lognormal,
    NegativeBinomial,
    Poisson,
    StudentT,
    VonMises,
)

MODELS = int(os.environ.get("TRELLISD_CALIBRATION_MODELS", "70"))


def categorical(random):
    rows = random.dirichlet([1, 1], 2)
    rows = rows[np.argsort(rows[:, 1])]
    return Categorical(rows), 1, rows.ravel()


def poisson(random):
    rates = np.sort(random.gamma(2, 1 / 0.3, 2))
    return Poisson(rates), {"shape": 2, "rate": 0.3}, rates


def gaussian(random):
    variances = 8 / random.chisquare(10, 2)
    means = random.normal(1, np.sqrt(variances / 0.1))
    means, variances = np.sort(means), variances[np.argsort(means)]
    prior = {"mean": 1, "mean_weight": 0.1, "scale": 8, "degrees_of_freedom": 10}
    return Gaussian(means, variances), prior, np.append(means, variances)


def student_t(random):
    locations, *logs, prior = by_coordinates(
        random, locations=(1, 3), scales=(0, 0.4), degrees_of_freedom=(1.8, 0.4)
    )
    emission, values = in_order(StudentT, locations, locations, *np.exp(logs))
    return emission, prior, values


def by_coordinates(random, **laws):
    """Normal draws for two states, and that prior."""
    prior = {name: {"mean": mean, "sd": sd} for name, (mean, sd) in laws.items()}
    return *(random.normal(*law, 2) for law in laws.values()), prior


def in_order(family, key, *arrays, zeros=None):
    arrays = np.array([*arrays, *([] if zeros is None else [zeros])])[:, np.argsort(key)]
    named = {each.name: array for each, array in zip(family.parameters, arrays, strict=False)}
    return family(**named), arrays.ravel()


def gamma(random):
    means, deviations, prior = by_coordinates(random, means=(1, 1), deviations=(0.3, 0.3))
    shapes, scales = np.exp(2 * (means - deviations)), np.exp(2 * deviations - means)
    emission, values = in_order(Gamma, means, shapes, scales)
    return emission, prior, values


def lognormal_with_zeros(random):
    normal, prior, _ = gaussian(random)
    means, variances, zeros = normal.means[:, 0], normal.variances[:, 0], random.beta(3, 3, 2)
    key = Lognormal.mean(means, variances) * (1 - zeros)
    emission, values = in_order(Lognormal, key, means, variances, zeros=zeros)
    return emission, prior | {"zeros": 3}, values


def von_mises(random):
    means, deviations, prior = by_coordinates(random, means=(0, 1), deviations=(-0.7, 0.4))
    emission, values = in_order(VonMises, means, means, np.exp(-2 * deviations))
    return emission, prior, values


def negative_binomial_with_zeros(random):
    means, dispersions, prior = by_coordinates(random, means=(2, 1), dispersions=(1.5, 0.5))
    arrays, zeros = np.exp([means, dispersions]), random.beta(3, 3, 2)
    emission, values = in_order(NegativeBinomial, arrays[0] * (1 - zeros), *arrays, zeros=zeros)
    return emission, prior | {"zeros": 3}, values


def bernoulli(random):
    probabilities = np.sort(random.random(2))
    return Bernoulli(probabilities), 1, probabilities


@pytest.mark.parametrize(
    "draw",
    [
        categorical,
        poisson,
        gaussian,
        student_t,
        gamma,
        lognormal_with_zeros,
        von_mises,
        negative_binomial_with_zeros,
        bernoulli,
    ],
)
def test_intervals_cover_the_truth(draw):
    covered = []
    for seed in range(MODELS):
        random = np.random.default_rng(seed)
        emission, prior, values = draw(random)
        initial = random.dirichlet([1, 1]) if seed % 2 else None
        truth = HMM(None, random.dirichlet([1, 1], 2), initial, emission)
        parts = [
            with_holes(truth.sample(n, seed + n).observations, 0.05, seed) for n in (70, 20, 1)
        ]
        table = fit(
            parts,
            emission={
                "type": emission.type,
                "symbols": getattr(emission, "symbols", None),
                "zeros": None if emission.zeros is None else True,
            },
            states=2,
            method="bayes",
            priors={"emission": prior},
            initial="learn" if seed % 2 else "stationary",
            restarts=4,
            draws=500,
            seed=seed,
        ).posterior
        values = np.concatenate([truth.transitions.ravel(), values, initial if seed % 2 else []])
        covered.append(np.mean((column(table, "low") < values) & (values < column(table, "high"))))
    # A model's parameters go together, so the model is the unit of sampling error.
    rate, error = np.mean(covered), np.std(covered) / np.sqrt(MODELS)
    print(f"{draw.__name__}: {rate:.1%} +- {error:.1%} over {MODELS} models")
    assert abs(rate - 0.95) < 3 * error
