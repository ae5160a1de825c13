"""Over models drawn from the prior, 95% intervals must hold the truth 95% of the time.

TRELLISD_CALIBRATION_MODELS sets how many models each family gets.
"""

import os

import numpy as np
import pytest

from tests.learning.models import column, with_holes
from trellisd import HMM, fit
from trellisd.hmm import Categorical, Gaussian, Poisson, StudentT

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
    laws = {"locations": (1, 3), "scales": (0, 0.4), "degrees_of_freedom": (1.8, 0.4)}
    locations, *logs = (random.normal(*law, 2) for law in laws.values())
    arrays = np.array([locations, *np.exp(logs)])[:, np.argsort(locations)]
    prior = {name: {"mean": mean, "sd": sd} for name, (mean, sd) in laws.items()}
    return StudentT(*arrays), prior, arrays.ravel()


@pytest.mark.parametrize("draw", [categorical, poisson, gaussian, student_t])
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
            emission={"type": emission.type, "symbols": getattr(emission, "symbols", None)},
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
