"""The default emission: its time, the cost of what it may choose, and its accuracy."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.measure import Row, best_times, duration, one_core
from tests.emissions.families import EXAMPLES
from tests.learning.awkward import BY_HAND, SENSORS, agreement, held_out_accuracy, sticky_path
from trellisd import HMM, decode_path, fit

STEPS = 100_000
FAMILIES = ["student_t", "gamma", "lognormal", "von_mises", "negative_binomial", "bernoulli"]


def rows() -> Iterator[Row]:
    for name, columns in ("mixed", _mixed), ("normal", _normal):
        path = sticky_path(STEPS, 7, states=4)
        readings = np.column_stack(columns(path, np.random.default_rng(7)))
        for labels, most in ([path], 5), (None, 20):
            fit([readings[:3000]], labels=labels and [path[:3000]], states=4)  # loads the kernels
            started = time.perf_counter()
            model = fit([readings], labels=labels, states=4).model
            seconds = time.perf_counter() - started
            assert agreement(decode_path(readings, model=model).indices, path) > 0.97
            work = f"`auto`, 100,000 x 5 {name} columns, 4 states, {'' if labels else 'no '}labels"
            yield Row(work, duration(seconds), f"a limit of {most} s", seconds / most, 1, True)
    yield from _decoding()
    yield _worst_sensor()


def _mixed(k: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    return [
        np.where(random.random(len(k)) < 1e-3, -999, random.normal(20 + 2 * k, 1).round(1)),
        (random.random(len(k)) < 0.3 + 0.2 * k) * random.gamma(2, 1 + k % 2),
        random.negative_binomial(3, 3 / (5 + 6 * k)),
        random.random(len(k)) < 0.1 + 0.2 * k,
        k % 3 + random.standard_t(3, len(k)),
    ]


def _normal(k: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    noise = random.normal(size=(len(k), 5)) @ random.normal(size=(5, 5)) / 2
    return list((random.normal(0, 1.5, (4, 5))[k] + noise).T)


def _decoding() -> Iterator[Row]:
    """Four states and two features: each example's two states, twice."""
    normal = {"type": "gaussian", "means": [[0, 10], [4, 7]], "variances": [[1, 2], [1, 1]]}
    cases = {f"`{name}`": {"type": name, **EXAMPLES[name]} for name in FAMILIES}
    cases["`gamma` with `zeros`"] = cases["`gamma`"] | {"zeros": [[0.4, 0.3], [0.1, 0.1]]}
    cases["`gaussian` with `outliers`"] = normal | {
        "outliers": {"share": 1e-6, "low": -5, "high": 17}
    }

    def decoder(emission: dict) -> partial:
        arrays = {n: np.tile(v, (2, 1))[:, :2] for n, v in emission.items() if isinstance(v, list)}
        moves = np.where(np.eye(4), 0.97, 0.01) + np.diag([0, 0, 0.003, 0.003])
        model = HMM.from_dict({"transitions": moves, "emission": emission | arrays})
        return partial(decode_path, model.sample(10_000, 0).observations * 1.0, model=model)

    for name, emission in cases.items():
        with one_core():
            ours, plain = best_times(decoder(emission), decoder(normal), seconds=0.5)
        beside = f"`gaussian`, {duration(plain / 10_000)}"
        yield Row(
            f"Decode a step of {name}", duration(ours / 10_000), beside, ours / plain, 3, True
        )


def _worst_sensor() -> Row:
    """The best family for each sensor is picked with hindsight, by its held-out accuracy."""
    results = []
    for name in SENSORS:
        best = max(held_out_accuracy(name, each, True, seed=11) for each in BY_HAND)
        ours = min(held_out_accuracy(name, None, labelled, seed=11) for labelled in (True, False))
        results.append((ours - best, name, ours, best))
    _, name, ours, best = min(results)
    work = (
        f"`auto`, with or without labels, on the worst of {len(SENSORS)} awkward sensors ({name})"
    )
    return Row(work, f"{ours:.1%} right", f"the best family, with labels, {best:.1%}")
