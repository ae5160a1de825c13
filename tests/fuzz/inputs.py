"""Valid inputs for every transition kind and emission family, and ways to spoil them.

Random JSON is refused at the door. An input that is right but for a value or two gets far deeper.
"""

import math
import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

# Seeded and quick by default. Set this for a search that many times longer, with new seeds.
EFFORT = int(os.environ.get("TRELLISD_FUZZ_EFFORT", 0))


def search(examples):
    return settings(
        max_examples=examples * max(EFFORT, 1),
        derandomize=not EFFORT,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


SCORES = [[1, 0, -1], [0, 2, None], None, [0, 0, 3], [2, 1, 1], [0, 1, 0.5], [4, 0, 0], [0, 0, 1]]
PAIRS = [[0.1, 1], [2, None], None, [3, 2.5], [0, 0.2], [1, 1], [2, 3], [0.5, 0]]
COUNTS = [0, 7, None, 2, 9, 1, 1, 8]
CANDIDATES = [
    [
        {"id": "a", "score": t % 3, "value": [t, 1], "costs_from": {"a": 0, f"b{t - 1}": 1}},
        {"id": f"b{t}", "score": 1, "value": [t, 2], "costs_from": {"a": 0.5}},
    ]
    for t in range(8)
]
_UNIT = [[1, 0.2], [0.2, 1]]
_MEANS = [[0, 0], [2, 2]]
_EMISSIONS = [
    (
        {"type": "categorical", "symbols": ["x", "y"], "probabilities": [[1, 0], [0.3, 0.7]]},
        list("xyyxxyxx"),
    ),
    ({"type": "gaussian", "means": _MEANS, "variances": [[1, 1], [1, 2]]}, PAIRS),
    (
        {"type": "gaussian", "means": _MEANS, "covariances": [_UNIT] * 2, "features": ["u", "v"]},
        [{"u": t % 3, "v": 1} for t in range(8)],
    ),
    (
        {
            "type": "gaussian_mixture",
            "weights": [[0.5, 0.5]] * 2,
            "means": [_MEANS] * 2,
            "covariances": [[_UNIT] * 2] * 2,
        },
        PAIRS,
    ),
    ({"type": "poisson", "rates": [1, 8]}, COUNTS),
    (
        {
            "type": "autoregressive",
            "coefficients": [[[[0.5, 0], [0, 0.5]]]] * 2,
            "intercepts": _MEANS,
            "covariances": [_UNIT] * 2,
        },
        PAIRS,
    ),
]
CHAIN = {"states": ["p", "q"], "initial": [0.5, 0.5], "transitions": [[0.9, 0.1], [0.2, 0.8]]}
MODELS = [(CHAIN | {"emission": emission}, readings) for emission, readings in _EMISSIONS]

_EDGES = [["a", "a", 0], ["a", "b", 1], ["b", 7, 1], [7, "a", 2], [7, 7, 0]]
# (settings, the form of the steps, the steps)
TRELLISES = [
    ({}, "scores", SCORES),
    ({"transition": {"type": "switch", "cost": 1}}, "scores", SCORES),
    ({"transition": {"type": "switch", "cost": None}}, "steps", CANDIDATES),
    ({"transition": {"type": "distance", "metric": "absolute", "cap": 1.5}}, "scores", SCORES),
    ({"transition": {"type": "distance", "metric": "squared", "max_jump": 1}}, "scores", SCORES),
    ({"transition": {"type": "distance", "metric": "euclidean"}}, "steps", CANDIDATES),
    ({"transition": {"type": "distance", "metric": "haversine"}}, "steps", CANDIDATES),
    (
        {"transition": {"type": "matrix", "costs": [[0, 1, None], [1, 0, 1], [2, 1, 0]]}},
        "scores",
        SCORES,
    ),
    ({"transition": {"type": "graph", "edges": _EDGES}, "states": ["a", "b", 7]}, "scores", SCORES),
    ({"transition": {"type": "given"}}, "steps", CANDIDATES),
    *(({"model": model}, "observations", readings) for model, readings in MODELS),
]

options = st.fixed_dictionaries(
    {},
    optional={
        "transition_weight": st.sampled_from([0, 0.5, 3]),
        "confidence": st.just(True),
        "min_duration": st.sampled_from([2, 3]),
        "explain": st.just(False),
        "on_break": st.sampled_from(["error", "restart"]),
    },
)
lagged = st.fixed_dictionaries(
    {"lag": st.integers(0, 4)},
    optional={"pin_commits": st.just(True), "early_commit": st.just(True)},
)


@st.composite
def streams(draw):
    trellis, form, steps = draw(st.sampled_from(TRELLISES))
    preview = {"preview": draw(st.booleans())}
    return trellis | draw(options) | draw(lagged) | preview, form, steps


_NUMBERS = [0, 1, -1, 2, 0.5, -0.0, 1e-320, 1e-160, 1e18, 1e155, 1.7e308, -1.7e308, 1000]
_INTEGERS = [10**5, 10**7, 2**31, 2**53 + 1, 2**63, 2**64, -(2**63), 10**400]
_OTHERS = [None, True, math.nan, math.inf, -math.inf, "", "a", "1e999", "\0", "\ud800", "é" * 300]
_SHAPES = [[], [[]], [None], [[[0]]], {}, {"dtype": "float32", "shape": [0, 2**30], "base64": ""}]
odd_values = st.one_of(*map(st.sampled_from, (_NUMBERS, _INTEGERS, _OTHERS, _SHAPES)))
any_json = st.recursive(
    odd_values | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
    max_leaves=6,
)


@st.composite
def spoilt(draw, value):
    """A copy in which one part, at any depth, is replaced, dropped or repeated."""
    if not (value and isinstance(value, dict | list)) or draw(st.integers(0, 11)) == 11:
        return draw(st.sampled_from(_NUMBERS) | odd_values | any_json)
    copy = value.copy()
    key = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    change = draw(st.integers(0, 11))
    if change == 11:
        del copy[key]
    elif change == 10 and isinstance(copy, list):
        copy.append(copy[key])
    else:
        copy[key] = draw(spoilt(copy[key]))
    return copy


@st.composite
def spoilt_a_little(draw, value):
    for _ in range(draw(st.integers(1, 2))):
        value = draw(spoilt(value))
    return value
