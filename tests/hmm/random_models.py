"""Seeded random models of every family, and their twins in hmmlearn."""

import numpy as np
from hmmlearn import hmm

from trellisd.hmm import HMM

FAMILIES = ["categorical", "diagonal", "full", "diagonal mixture", "full mixture", "poisson"]
ALL_FAMILIES = [*FAMILIES, "autoregressive"]


def random_covariances(random, shape, width):
    roots = random.normal(size=(*shape, width, width))
    return roots @ roots.mT / width + 0.3 * np.eye(width)


def random_emission(random, family, states, width, order):
    if family == "categorical":
        return {"type": family, "probabilities": random.dirichlet(np.ones(5), states)}
    if family == "poisson":
        return {"type": family, "rates": random.uniform(0.5, 12, (states, width))}
    if family == "autoregressive":
        size = (states, order, width, width)
        return {
            "type": family,
            "coefficients": random.uniform(-0.9, 0.9, size) / (order * width),
            "intercepts": random.normal(size=(states, width)),
            "covariances": random_covariances(random, (states,), width),
        }
    emission, shape = {"type": "gaussian"}, (states,)
    if "mixture" in family:
        emission = {"type": "gaussian_mixture", "weights": random.dirichlet(np.ones(3), states)}
        shape = (states, 3)
    emission["means"] = random.normal(0, 2, (*shape, width))
    if "full" in family:
        return {**emission, "covariances": random_covariances(random, shape, width)}
    return {**emission, "variances": random.uniform(0.3, 2, (*shape, width))}


def random_model(family, states=3, width=2, order=2, seed=0, stay=0.5):
    random = np.random.default_rng(seed)
    moves = stay * np.eye(states) + (1 - stay) * random.dirichlet(np.ones(states), states)
    return HMM.from_dict(
        {
            "initial": random.dirichlet(np.ones(states)),
            "transitions": moves,
            "emission": random_emission(random, family, states, width, order),
        }
    )


def hmmlearn_twin(model, implementation="log"):
    emission = model.emission
    options = {"n_components": len(model.states), "implementation": implementation}
    if emission.type == "categorical":
        twin = hmm.CategoricalHMM(**options)
        twin.emissionprob_ = emission.probabilities
    elif emission.type == "poisson":
        twin = hmm.PoissonHMM(**options)
        twin.lambdas_ = emission.rates
    else:
        diagonal = emission.covariances is None
        options["covariance_type"] = "diag" if diagonal else "full"
        if emission.type == "gaussian":
            twin = hmm.GaussianHMM(**options)
        else:
            twin = hmm.GMMHMM(n_mix=emission.weights.shape[1], **options)
            twin.weights_ = emission.weights
        twin.means_ = emission.means
        twin.covars_ = emission.variances if diagonal else emission.covariances
    twin.startprob_, twin.transmat_ = model.initial, model.transitions
    return twin
