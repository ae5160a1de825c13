"""Random models whose moves differ from step to step, and plain renderings of their definition."""

import numpy as np
from scipy.linalg import expm
from scipy.special import logsumexp

from trellisd.hmm import HMM


def random_rates(random, states, kind):
    rates = random.exponential(size=(states, states))
    if kind == "sparse":
        rates *= random.random((states, states)) < 0.4
    if kind == "absorbing":
        rates[-1] = 0
    if kind == "defective":  # one Jordan block
        rates = np.eye(states, k=1) * rates[0, 0]
    if kind == "stiff":
        rates *= 10.0 ** random.uniform(-4, 2, (states, states))
    return rates


def random_model(random, states, kind="dense", covariates=0, timed=True):
    document = {
        "initial": random.dirichlet(np.ones(states)),
        "emission": {
            "type": "gaussian",
            "features": ["x"],
            "means": 2.0 * np.arange(states),
            "variances": np.ones(states),
        },
    }
    rates = random_rates(random, states, kind)
    if timed:
        document["transition_rates"] = rates
    else:
        rates += 2 * np.eye(states)
        document["transitions"] = rates / rates.sum(axis=1, keepdims=True)
    if covariates:
        effects = random.normal(size=(states, states, covariates)) * (1 - np.eye(states))[..., None]
        document |= {"covariates": [f"z{c}" for c in range(covariates)], "effects": effects}
    return HMM.from_dict(document)


def move(model, gap, z):
    factors = np.exp(model.effects @ z) if model.covariates else 1.0
    if not model.timed:
        weights = model.transitions * factors
        return weights / weights.sum(axis=1, keepdims=True)
    rates = model.transition_rates * factors * (1 - np.eye(len(model.states)))
    return expm((rates - np.diag(rates.sum(axis=1))) * max(gap, model.min_gap)).clip(0)


def log_alpha(model, scores, times=None, covariates=None, max_gap=np.inf):
    """The forward pass, in logs."""
    rows = []
    with np.errstate(divide="ignore"):
        for t, own in enumerate(scores):
            gap = times[t] - times[t - 1] if t and times is not None else 0.0
            if not t or gap > max_gap:
                entering = np.log(model.initial) + (logsumexp(rows[-1]) if t else 0)
            else:
                moves = move(model, gap, None if covariates is None else covariates[t])
                entering = logsumexp(rows[-1][:, None] + np.log(moves), axis=0)
            rows.append(entering + own)
    return np.array(rows)
