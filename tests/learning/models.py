"""Random models of every family, and data with holes in it."""

import numpy as np

from trellisd.hmm import HMM, Autoregressive, Categorical, Gaussian, GaussianMixture, Poisson

FAMILIES = ["categorical", "poisson", "gaussian", "gaussian_mixture", "autoregressive"]


def random_model(family, states=2, width=2, seed=0, stay=0.85):
    random = np.random.default_rng(seed)
    moves = stay * np.eye(states) + (1 - stay) * random.dirichlet(np.ones(states), states)

    def covariances(*shape):
        roots = random.normal(size=(*shape, width, width))
        return roots @ roots.mT / (2 * width) + 0.2 * np.eye(width)

    def means(*shape):
        return random.normal(0, 2 * states, (*shape, width))

    if family == "categorical":
        emission = Categorical(random.dirichlet(np.full(2 * states + 2, 0.4), states))
    elif family == "poisson":
        emission = Poisson(random.gamma(1, 10 * states, (states, width)))
    elif family == "gaussian":
        emission = Gaussian(means(states), covariances=covariances(states))
    elif family == "gaussian_mixture":
        weights = random.dirichlet([5, 5], states)
        emission = GaussianMixture(weights, means(states, 2), covariances=covariances(states, 2))
    else:
        coefficients = random.uniform(-0.9, 0.9, (states, 2, width, width)) / (2 * width)
        emission = Autoregressive(coefficients, means(states) / 2, covariances(states))
    return HMM(None, moves, None, emission)


def with_holes(observations, share, seed=0):
    """As JSON lists, with about `share` of the values null."""
    cells = np.array(observations, object)
    cells[np.random.default_rng(seed).random(cells.shape) < share] = None
    return cells.tolist()


def variances(model):
    emission = model.emission
    if emission.covariances is None:
        return emission.variances
    return np.diagonal(emission.covariances, axis1=-2, axis2=-1)


def column(table, name):
    return np.array([row[name] for row in table])
