"""For every registered family: a model of two states, and its log-densities by SciPy."""

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from trellisd import HMM

SPREADS = [[[1, 0.5], [0.5, 2]], [[0.5, -0.2], [-0.2, 1]]]

EXAMPLES = {
    "categorical": {"probabilities": [[0.8, 0.15, 0.05], [0.1, 0.2, 0.7]], "symbols": list("abc")},
    "gaussian": {"means": [[0, 10], [4, 7]], "covariances": SPREADS},
    "gaussian_mixture": {
        "weights": [[0.3, 0.7], [0.6, 0.4]],
        "means": [[[0, 10], [5, 10]], [[4, 2], [10, 4]]],
        "covariances": [SPREADS, SPREADS],
    },
    "poisson": {"rates": [[1, 20], [6, 12]]},
    "autoregressive": {
        "coefficients": [[[[0.5, 0.1], [0, 0.3]]], [[[-0.4, 0], [0.2, 0.1]]]],
        "intercepts": [[0, 1], [6, -2]],
        "covariances": SPREADS,
    },
    "student_t": {
        "locations": [[0, 100], [5, 120]],
        "scales": [[1, 5], [0.5, 10]],
        "degrees_of_freedom": [[3, 4], [2.5, 3.5]],
    },
    "gamma": {"shapes": [[0.7, 30], [6, 50]], "scales": [[2, 0.1], [3, 0.15]]},
    "lognormal": {"log_means": [[-1, 3], [2, 2]], "log_variances": [[0.5, 0.1], [0.3, 0.2]]},
    "von_mises": {"means": [[-3, -1], [0.5, 1]], "concentrations": [[2, 0.8], [40, 5]]},
    "negative_binomial": {"means": [[5, 12], [30, 100]], "dispersions": [[3, 5], [4, 10]]},
    "bernoulli": {"probabilities": [[0.1, 0.8, 0.95], [0.9, 0.3, 0.1]]},
}
EXAMPLES["independent"] = {
    "parts": [
        {"type": name, "features": features, **EXAMPLES[name]}
        for name, features in (
            ("gaussian", ["x", "y"]),
            ("categorical", ["kind"]),
            ("autoregressive", ["u", "v"]),
            ("poisson", ["m", "n"]),
        )
    ]
}


INFLATED = [f"{name}+zeros" for name in ("gamma", "lognormal", "poisson", "negative_binomial")]


def example(case):
    family, _, zeros = case.partition("+")
    emission = {"type": family, **EXAMPLES[family]}
    if zeros:
        emission["zeros"] = [[0.4, 0.3], [0.05, 0.1]]
    return HMM.from_dict({"transitions": [[0.9, 0.1], [0.15, 0.85]], "emission": emission})


def categorical(e, k, x):
    return stats.rv_discrete(values=(range(3), e.probabilities[k])).logpmf(x[:, 0])


def gaussian(e, k, x):
    return stats.multivariate_normal.logpdf(x, e.means[k], e.covariances[k])


def gaussian_mixture(e, k, x):
    laws = map(stats.multivariate_normal, e.means[k], e.covariances[k], strict=True)
    return logsumexp([law.logpdf(x) for law in laws], axis=0, b=e.weights[k][:, None])


def poisson(e, k, x):
    return with_zeros(e, k, x, stats.poisson(e.rates[k]).logpmf, counts=True)


def autoregressive(e, k, x):
    residuals = x[1:] - x[:-1] @ e.coefficients[k, 0].T
    return np.append(
        0, stats.multivariate_normal.logpdf(residuals, e.intercepts[k], e.covariances[k])
    )


def student_t(e, k, x):
    return stats.t.logpdf(x, e.degrees_of_freedom[k], e.locations[k], e.scales[k]).sum(axis=1)


def gamma(e, k, x):
    return with_zeros(e, k, x, stats.gamma(e.shapes[k], scale=e.scales[k]).logpdf)


def lognormal(e, k, x):
    law = stats.lognorm(np.sqrt(e.log_variances[k]), scale=np.exp(e.log_means[k]))
    return with_zeros(e, k, x, law.logpdf)


def von_mises(e, k, x):
    return stats.vonmises.logpdf(x, e.concentrations[k], e.means[k]).sum(axis=1)


def negative_binomial(e, k, x):
    r = e.dispersions[k]
    return with_zeros(e, k, x, stats.nbinom(r, r / (r + e.means[k])).logpmf, counts=True)


def bernoulli(e, k, x):
    return stats.bernoulli.logpmf(x, e.probabilities[k]).sum(axis=1)


def with_zeros(e, k, x, density, counts=False):
    if e.zeros is None:
        return density(x).sum(axis=1)
    own = np.log1p(-e.zeros[k]) + np.where(counts | (x > 0), density(x), -np.inf)
    return np.where(x == 0, np.logaddexp(np.log(e.zeros[k]), own), own).sum(axis=1)


def independent(e, k, x):
    columns = np.split(x, np.cumsum([part.width for part in e.parts]), axis=1)
    return sum(log_density(part, k, own) for part, own in zip(e.parts, columns, strict=False))


def log_density(emission, state, readings):
    return globals()[emission.type](emission, state, readings)
