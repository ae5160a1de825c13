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


def example(family):
    emission = {"type": family, **EXAMPLES[family]}
    return HMM.from_dict({"transitions": [[0.9, 0.1], [0.15, 0.85]], "emission": emission})


def categorical(e, k, x):
    return stats.rv_discrete(values=(range(3), e.probabilities[k])).logpmf(x[:, 0])


def gaussian(e, k, x):
    return stats.multivariate_normal.logpdf(x, e.means[k], e.covariances[k])


def gaussian_mixture(e, k, x):
    laws = map(stats.multivariate_normal, e.means[k], e.covariances[k])
    return logsumexp([law.logpdf(x) for law in laws], axis=0, b=e.weights[k][:, None])


def poisson(e, k, x):
    return stats.poisson.logpmf(x, e.rates[k]).sum(axis=1)


def autoregressive(e, k, x):
    residuals = x[1:] - x[:-1] @ e.coefficients[k, 0].T
    return np.append(
        0, stats.multivariate_normal.logpdf(residuals, e.intercepts[k], e.covariances[k])
    )


def student_t(e, k, x):
    return stats.t.logpdf(x, e.degrees_of_freedom[k], e.locations[k], e.scales[k]).sum(axis=1)


def independent(e, k, x):
    columns = np.split(x, np.cumsum([part.width for part in e.parts]), axis=1)
    return sum(log_density(part, k, own) for part, own in zip(e.parts, columns, strict=False))


def log_density(emission, state, readings):
    return globals()[emission.type](emission, state, readings)
