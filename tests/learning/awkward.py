"""Sensors as they really are. Each takes a path of states 0 and 1, and gives its readings."""

from itertools import permutations

import numpy as np

from trellisd import HMM, InvalidRequest, decode_path, fit


def sticky_path(steps, seed, states=2, stay=0.97):
    moves = np.full((states, states), (1 - stay) / (states - 1))
    np.fill_diagonal(moves, stay)
    return HMM(None, moves).sample(steps, seed).indices


def stuck(k, r):
    readings = r.normal(10 + 3 * k, 1)
    for first in r.integers(0, len(k) - 30, len(k) // 1000):
        readings[first : first + 30] = readings[first]
    return readings


def glitchy(k, r):
    return np.where(r.random(len(k)) < 0.02, r.uniform(-3000, 3000, len(k)), r.normal(2.5 * k, 1))


def drifting(k, r):
    return r.normal(8 * k, 1) + 1.5 * np.sin(np.arange(len(k)) / 150)


def clear(k, r):
    return r.normal(2.5 * k, 1)


def beside(noise):
    return lambda k, r: np.column_stack([noise(k, r), clear(k, r)])


SENSORS = {
    "plain": lambda k, r: r.normal(1.5 * k, 1),
    "rounded": lambda k, r: np.round(r.normal(20 + 0.9 * k, 0.45)),
    "rounded to halves": lambda k, r: np.round(2 * r.normal(-4 + 0.6 * k, 0.35)) / 2,
    "clipped above": lambda k, r: np.minimum(r.normal(80 + 18 * k, 10), 100),
    "clipped at 0": lambda k, r: np.maximum(r.normal(-0.3 + 1.8 * k, 1), 0),
    "stuck": stuck,
    "constant when off": lambda k, r: k * np.round(r.gamma(2, 200, len(k)) + 1),
    "zero-heavy": lambda k, r: (r.random(len(k)) > 0.8 - 0.3 * k) * r.gamma(2, 1 + 3 * k),
    "zero-heavy counts": lambda k, r: (r.random(len(k)) > 0.6) * r.poisson(3 + 6 * k),
    "skewed": lambda k, r: r.gamma(0.8, 1 + 7 * k),
    "skewed left": lambda k, r: 5 - r.gamma(1.2, 1 + 4 * k),
    "wide-ranging": lambda k, r: r.lognormal(2.5 * k, 1.8),
    "heavy tails": lambda k, r: 2.5 * k + r.standard_t(1.5, len(k)),
    "bursty counts": lambda k, r: r.negative_binomial(1.5, 1.5 / (1.5 + 4 + 26 * k)),
    "two levels each": lambda k, r: r.normal(5 * k + 10 * (r.random(len(k)) < 0.5), 1),
    "spread alone": lambda k, r: r.normal(0, 1 + 2 * k),
    "angles": lambda k, r: r.vonmises(np.pi - 1.5 * k, 2),
    "on or off": lambda k, r: 1.0 * (r.random(len(k)) < 0.15 + 0.65 * k),
    "glitchy": glitchy,
    "drifting": drifting,
    "beside a coin": beside(lambda k, r: r.integers(0, 2, len(k))),
    "beside rain": beside(lambda k, r: (r.random(len(k)) < 0.3) * r.gamma(1, 5, len(k))),
    "beside two clusters": beside(lambda k, r: r.normal(30 * r.integers(0, 2, len(k)), 1)),
    "beside a constant": beside(lambda k, r: np.full(len(k), 7.5)),
    "correlated": lambda k, r: r.normal(0, 5, (len(k), 1)) + r.normal(np.outer(k, [1, -1]), 1),
}

BY_HAND = [
    {"type": "gaussian"},
    {"type": "gaussian_mixture", "components": 2},
    {"type": "student_t"},
    {"type": "von_mises"},
    {"type": "bernoulli"},
    {"type": "categorical", "ignore_unknown": True},
    *(
        {"type": family, "zeros": zeros}
        for family in ("gamma", "lognormal", "poisson", "negative_binomial")
        for zeros in (False, True)
    ),
]


def agreement(found, truth):
    """Under the best naming of the states."""
    names = permutations(range(max(found.max(), truth.max()) + 1))
    return max(np.mean(np.array(each)[found] == truth) for each in names)


def held_out_accuracy(name, emission, labelled, seed=0, steps=4000):
    """0 if the family cannot take the readings. Beside noise, it is given the signal alone."""
    random, (path, other) = np.random.default_rng(seed), sticky_path(2 * steps, seed).reshape(2, -1)
    train, test = SENSORS[name](path, random), SENSORS[name](other, random)
    if emission and name.startswith("beside"):
        train, test = train[:, 1].copy(), test[:, 1].copy()
    try:
        labels = [path] if labelled else None
        model = fit([train], labels=labels, emission=emission, states=2, restarts=6).model
        return agreement(decode_path(test, model=model).indices, other)
    except InvalidRequest:
        if emission is None:
            raise
        return 0.0
