"""Models of every kind for the watch, and a way to run it on many devices."""

import numpy as np

from tests.emissions.families import EXAMPLES, INFLATED, example
from trellisd import HMM, fit
from trellisd.trellis.timeline import Timeline


def chain(states, stay=0.95):
    return np.full((states, states), (1 - stay) / states) + stay * np.eye(states)


def model_of(emission, states=2, stay=0.95, **fields):
    moves = {} if "transition_rates" in fields else {"transitions": chain(states, stay)}
    return HMM.from_dict({"emission": emission, **moves, **fields})


def gaussian(means, deviations, stay=0.95, **fields):
    means = np.array(means, float).reshape(len(means), -1)
    variances = (np.reshape(deviations, (-1, 1)) + 0 * means) ** 2
    emission = {"type": "gaussian", "means": means, "variances": variances}
    emission["features"] = [f"x{at}" for at in range(means.shape[1])]
    return model_of(emission, len(means), stay, **fields)


def automatic(model, glitches=0.0):
    random = np.random.default_rng(0)
    readings = model.sample(3000, 0).observations
    wild = random.random(len(readings)) < glitches
    readings[wild] += random.choice([-40, 40], (wild.sum(), 1))
    return fit([readings], states=len(model.states), seed=0).model


def intermittent(unit):
    scales, zeros = [unit, 3 * unit], [0.6, 0.0]
    return model_of({"type": "gamma", "shapes": [4, 30], "scales": scales, "zeros": zeros})


def drifting(unit, pull=0.5):
    noise = {"intercepts": [0, 3 * unit], "covariances": [unit**2] * 2}
    return model_of({"type": "autoregressive", "coefficients": [[pull]] * 2, **noise}, stay=0.99)


RATES = [[0, 0.5, 0], [0.01, 0, 3], [1, 0, 0]]
ALIKE = 0.99 + 0.01 * np.eye(4)
# Those whose readings can move 5 deviations from every state.
MEASURED = {
    "plain": lambda: gaussian([0, 10, 20, 30], 1),
    "one state": lambda: gaussian([0], 1),
    "overlapping": lambda: gaussian([0, 1], 1),
    "widths": lambda: gaussian([0, 1, 600], [0.001, 0.1, 100]),
    "tiny": lambda: gaussian([[0, 0], [1e-8, 1e-8]], 1e-9),
    "huge": lambda: gaussian([[0, 0], [1e10, 1e10]], 1e9),
    "many features": lambda: gaussian([[0] * 30, [3] * 30], 1),
    "correlated": lambda: model_of(
        {"type": "gaussian", "means": [[0] * 4, [4] * 4], "covariances": [ALIKE] * 2}
    ),
    "many states": lambda: gaussian(np.arange(40) * 3, 1),
    "fast": lambda: gaussian(np.arange(12) * 8, 1, stay=0),
    "one way": lambda: HMM(
        None,
        np.eye(3) * [0.99, 0.99, 1] + 0.01 * np.eye(3, k=1),
        [1, 0, 0],
        gaussian([0, 40, 80], 1).emission,
    ),
    "timed": lambda: gaussian([0, 10, 20], 1, transition_rates=RATES),
    "covariates": lambda: gaussian(
        [0, 10], 1, stay=0.999, covariates=["z"], effects=[[[0], [6]], [[6], [0]]]
    ),
    "auto": lambda: automatic(gaussian([0, 10], [1, 2])),
    "auto, glitches": lambda: automatic(gaussian([[0, 0, 0], [6, 6, 6]], 1), 0.02),
    "auto, overlapping": lambda: automatic(gaussian([0, 4], 1), 0.01),
    "zeros, tiny": lambda: intermittent(1e-6),
    "zeros, huge": lambda: intermittent(1e6),
    "drifting, tiny": lambda: drifting(1e-6),
    "drifting, huge": lambda: drifting(1e6),
} | {
    name: lambda name=name: example(name)
    for name in [*EXAMPLES, *INFLATED]
    if name not in ("categorical", "bernoulli", "von_mises", "independent")
}
MODELS = MEASURED | {
    name: lambda name=name: example(name)
    for name in ("categorical", "bernoulli", "von_mises", "independent")
}


def draw(model, steps, seed=0):
    """Readings, their states, and what leads into each."""
    random = np.random.default_rng(seed)
    times = random.lognormal(-1, 2, steps).cumsum() if model.timed else None
    z = np.sin(np.arange(steps) / 50)[:, None] if model.covariates else None
    sample = model.sample(steps, seed, times=times, covariates=z)
    timeline = None
    if model.varying:
        gaps = None if times is None else np.diff(times, prepend=0)
        timeline = Timeline(
            None, z, [], np.arange(steps, dtype=np.int32), model.step_costs(gaps, z)
        )
    return model.emission.read(sample.observations).values.copy(), sample.indices, timeline


def verdicts(watch, model, readings, timeline=None, devices=1):
    """A row of them for each device. The devices share the readings out, and start fresh."""
    bounds = np.arange(devices + 1) * (len(readings) // devices)
    memory, scores = np.zeros((devices, watch.width)), model.emission.score(readings)
    found = watch.follow(memory, 0, bounds[:-1], bounds[1:], readings, scores, timeline)
    return found.reshape(devices, -1)


def moved(model, readings, states, feature):
    """The feature's own noise, about a level 5 deviations above every state."""
    values = readings[:, feature]
    own = {k: values[states == k] for k in np.unique(states)}
    top = max(own, key=lambda k: own[k].mean() + 5 * own[k].std())
    shifted = np.resize(own[top], len(values)) + 5 * own[top].std()
    whole = model.emission.takes.whole
    return np.ceil(shifted) if whole else shifted
