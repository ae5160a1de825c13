"""Refusals, limits, progress and cancelling."""

import json
import random
import tracemalloc

import numpy as np
import polars as pl
import pytest

from tests.emissions.families import example
from tests.learning.models import random_model
from trellisd import HMM, fit
from trellisd.emissions import FAMILIES
from trellisd.errors import InvalidRequest, TooLarge, TrellisError
from trellisd.hmm import Gaussian
from trellisd.learning import progress

GOOD = {"sequences": [[0, 1, 0, 2, 9, 8, 7, 9] * 4], "emission": "gaussian", "states": 2}
BAYES = {"method": "bayes"}
STATIONARY = BAYES | {"initial": "stationary"}
ONE_WAY = {"states": ["a", "b"], "initial": [1, 0], "transitions": [[0.5, 0.5], [0, 1]]}
CHAIN = {"sequences": None, "emission": None, "states": None}
HUGE = {"transitions": [[1]], "emission": {"type": "gaussian", "means": [1e308], "variances": [1]}}
POISSON = random_model("poisson", width=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (CHAIN, "nothing to learn from"),
        (CHAIN | {"labels": [[None]]}, "Every label is null"),
        ({"sequences": [1, 2, 3]}, r"sequences\[0\] is 1, not a list"),
        ({"sequences": np.zeros((9, 2))}, r"Pass \[array\]"),
        ({"sequences": [[]]}, "holds no steps"),
        ({"sequences": [[1, 2], [3, "x"]]}, r"sequences\[1\].*step 1"),
        ({"sequences": [[[1, 2]], [[3]]]}, r"sequences\[1\].*step 0"),
        ({"sequences": [[[1, None]] * 9]}, "Feature 1 is missing at every step"),
        ({"sequences": [[1, 2, None, 3]]}, "at least 4 readings, and 3 can be used"),
        ({"sequences": [[1, 2, 3, 1e300]]}, "beyond 1e"),
        ({"sequences": [[1, -2]], "emission": "poisson"}, "step 1"),
        ({"emission": {"type": "autoregressive", "order": 40}}, "Too little data"),
        ({"emission": "normal"}, "Use one of categorical"),
        ({"emission": {"type": "poisson", "order": 2}}, "no field 'order'"),
        ({"emission": {"type": "gaussian", "covariance": "diag"}}, "diagonal"),
        ({"emission": {"type": "categorical", "symbols": [0, 1]}}, "step 3"),
        ({"states": None}, "Give states"),
        ({"states": 0}, "1 or more"),
        ({"states": ["a", "a"]}, "twice"),
        ({"states": {"min": 3, "max": 2}}, "states.max"),
        ({"labels": [["a"]]}, r"labels\[0\] has 1 steps"),
        ({"labels": [[True] * 32]}, r"labels\[0\]\[0\] is True"),
        ({"labels": [list("abcd") * 8]}, "name 4 states"),
        ({"labels": [list("ab") * 16], "states": ["a", "c"]}, "label 'b' is not among"),
        ({"smoothing": -1}, "smoothing is -1"),
        ({"tolerance": float("nan")}, "tolerance is nan"),
        ({"method": "mcmc"}, "em, bayes"),
        ({"draws": 100}, "belongs to method 'bayes'"),
        (BAYES | {"smoothing": 1}, "set priors"),
        (BAYES | {"priors": {"transitions": 0}}, "priors.transitions is 0"),
        (BAYES | {"priors": {"transitions": [1, 1, 1]}}, "2 x 2"),
        (BAYES | {"priors": {"emission": {"shape": 1}}}, "no field 'shape'"),
        ({"start": POISSON}, "emission.type differs"),
        ({"start": POISSON, "emission": None, "states": 3}, "Leave states out"),
        ({"fixed": ["initial"]}, "Give start"),
        ({"start": POISSON, "emission": None, "fixed": "initial"}, "Use a list"),
        ({"start": POISSON, "emission": None, "fixed": ["emission.rate"]}, "has .*emission.rates"),
        ({"emission": {"type": "poisson", "zeros": 1}}, "true or false"),
        ({"start": HUGE, "sequences": [[0, 0.1] * 9], "states": 1}, "out of all proportion"),
        ({"start": {"transitions": [[2]]}}, "In start"),
        (CHAIN | {"start": ONE_WAY, "labels": [["a"], list("aba")]}, "step 2 of sequence 1"),
        (CHAIN | {"start": ONE_WAY, "labels": [[], ["a", "b", None, "a"]]}, "step 3 of sequence 1"),
        (CHAIN | STATIONARY | {"start": ONE_WAY, "labels": [list("ab")]}, "lead to every other"),
        (STATIONARY | {"priors": {"initial": 2}}, "needs initial 'learn'"),
        (BAYES | {"initial": "even"}, "learn, stationary"),
        ({"initial": "learn"}, "belongs to method 'bayes'"),
        (CHAIN | {"labels": [["a"], ["b"], ["a"]]}, "brackets are missing"),
        ({"sequences": [[1, 2]] * 9, "start": random_model("gaussian")}, "Brackets are missing"),
        ({"sequences": [pl.LazyFrame({"x": [1, 2]})]}, "Collect it"),
    ],
)
def test_a_refusal_says_what_is_wrong(change, message):
    with pytest.raises(InvalidRequest, match=message):
        fit(**GOOD | change)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("width", [1, 2, 5])
def test_the_steps_of_one_sequence_are_not_taken_for_sequences(family, width):
    steps = random_model(family, width=width, seed=3).sample(500, seed=1).to_dict()["observations"]
    with pytest.raises(InvalidRequest, match=r"brackets .*missing.*sequences=\[steps\]"):
        fit(steps, emission=family, states=2)


@pytest.mark.parametrize("length", [2, 5])
def test_many_short_sequences_are_fitted(length):
    truth = random_model("gaussian", width=1, seed=3)
    parts = [truth.sample(length, seed).observations[:, 0].tolist() for seed in range(500)]
    for sequences, features in (parts, None), (sorted(parts), ["x"]):
        model = fit(sequences, emission={"type": "gaussian", "features": features}, states=2).model
        assert np.diag(model.transitions).min() > 0.75


@pytest.mark.parametrize("length", [2, 5, 7])
def test_pieces_of_one_sequence_are_fitted_but_twin_sensors_are_not(length):
    def sample(width, steps):
        emission = Gaussian([[0] * width, [4] * width], [[1] * width] * 2)
        truth = HMM(None, [[0.95, 0.05], [0.05, 0.95]], None, emission)
        return truth.sample(steps, seed=2).observations.reshape(-1, length).tolist()

    model = fit(sample(1, 2100), emission="gaussian", states=2).model
    assert np.diag(model.transitions) == pytest.approx([0.95, 0.95], abs=0.03)
    with pytest.raises(InvalidRequest, match="brackets missing"):
        fit(sample(length, 500), emission="gaussian", states=2)


ODD = [
    None,
    True,
    0,
    1,
    2,
    -1,
    0.5,
    1e-320,
    1e-30,
    1e11,
    1e40,
    1e308,
    10**30,
    10**400,
    float("nan"),
]
ODD += [float("inf"), "", "a", "full", [], [[]], [1, 2], [[1, 2], [3, 4]], ["a"], {}, {"min": 1}]


def mutated(value, chance):
    """`value` with one part of it, at any depth, replaced by something odd."""
    if isinstance(value, dict | list) and value and chance.random() < 0.9:
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value = value.copy()
        value[key] = mutated(value[key], chance)
        return value
    return chance.choice(ODD)


def settings_of(emission):
    """A fit's `emission`, with every option that may be null, and a prior for it."""
    if emission.type == "independent":
        parts, priors = map(list, zip(*map(settings_of, emission.parts), strict=True))
        return {"type": "independent", "parts": parts}, priors
    priors = {
        "categorical": 1,
        "poisson": {"shape": 1, "rate": 1},
        "student_t": {field.name: {"mean": 1, "sd": [1, 2]} for field in emission.parameters},
    }
    normal = {"mean": 0, "mean_weight": 1, "scale": [1, 1], "degrees_of_freedom": 4}
    options = dict.fromkeys(option.name for option in emission.fit_options())
    options |= {"type": emission.type, "features": emission.features and list(emission.features)}
    return options, priors.get(emission.type, normal)


@pytest.mark.parametrize("family", FAMILIES)
def test_any_request_gives_a_sound_model_or_a_refusal(family):
    chance, truth = random.Random(family), example(family)
    sample, fitted = truth.sample(40, seed=1), 0
    emission, prior = settings_of(truth.emission)
    base = {
        "sequences": [sample.observations.tolist()],
        "emission": emission,
        "states": 2,
        "seed": 1,
        "max_iterations": 20,
    }
    extras = [
        {"restarts": 3, "smoothing": 0, "tolerance": 0},
        {"states": {"min": 1, "max": 3}, "restarts": 1},
        {"labels": [sample.state_ids]},
        {"start": truth.to_dict(), "smoothing": 0},
        {"start": truth.to_dict(), "labels": [sample.state_ids], "smoothing": 0},
        BAYES | {"draws": 4, "chains": 1, "start": truth.to_dict()},
        BAYES | {"draws": 4, "restarts": 1, "priors": {"transitions": 1, "emission": prior}},
    ]
    for _ in range(400):
        request = base | chance.choice(extras)
        for name in chance.choices(list(request), k=chance.choice([1, 1, 2])):
            request[name] = mutated(request[name], chance)
        try:
            result = fit(**request, max_work=2e8)
        except TrellisError:
            continue
        HMM.from_dict(json.loads(json.dumps(result.to_dict(), allow_nan=False))["model"])
        fitted += 1
    assert fitted > 10


@pytest.mark.parametrize(
    "change",
    [
        {"states": 5000},
        {"states": {"min": 1, "max": 10**9}},
        {"restarts": 10**9},
        {"max_iterations": 10**9, "tolerance": 0},
        {"emission": {"type": "gaussian_mixture", "components": 4000}},
        {"emission": {"type": "autoregressive", "order": 5000}},
        BAYES | {"draws": 10**9},
        BAYES | {"chains": 10**6},
        CHAIN | {"labels": [list(range(40_000))]},
        {"states": 20, "max_memory": 1e7},
    ],
)
def test_too_much_is_refused_before_it_is_allocated(change):
    request = GOOD | {"sequences": [np.arange(40_000.0)], "max_work": 1e10} | change
    with pytest.raises(TooLarge):
        fit(**request)  # once untraced, since it may import modules
    tracemalloc.start()
    with pytest.raises(TooLarge, match="the limit is"):
        fit(**request)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7


def test_progress_passes_through_each_stage(monkeypatch):
    monkeypatch.setattr(progress, "_INTERVAL", 0)
    reports = []
    result = fit(**GOOD, **BAYES, progress=reports.append)
    assert {"searching", "warming up", "sampling", "checking"} <= {r.stage for r in reports}
    assert all(0 <= report.done <= report.total for report in reports)
    last = reports[-1].to_dict()
    assert 0.5 < last.pop("overall") <= 1
    assert last == {"stage": "checking", "done": 8, "total": 8, "states": 2}
    assert result.to_dict() == fit(**GOOD, **BAYES).to_dict()


@pytest.mark.parametrize(
    "endless", [{"max_iterations": 10**11, "tolerance": 0}, BAYES | {"draws": 50_000}]
)
def test_an_error_from_the_callback_ends_the_fit(endless, monkeypatch):
    monkeypatch.setattr(progress, "_INTERVAL", 0)
    raised = []

    def cancel(report):
        if report.stage in ("converging", "warming up") and report.done:
            raised.append(report)
            raise ConnectionError

    with pytest.raises(ConnectionError):
        fit(**GOOD | endless | {"sequences": GOOD["sequences"] * 300}, progress=cancel)
    assert len(raised) == 1
