"""A server refuses by the estimate, so real memory must not be far above it."""

import tracemalloc

import msgspec
import numpy as np
import pytest

from trellisd import DistanceCost, GraphCost, SwitchCost
from trellisd.trellis import Settings, decode, estimate, table_bytes

LISTS = [[{"id": n, "score": n % 7} for n in range(40)]] * 100
VECTORS = [{"id": n, "value": [float(n)] * 300} for n in range(40)]
SCORES = np.random.default_rng(0).normal(size=(3000, 40))


@pytest.mark.parametrize(
    ("steps", "settings"),
    [
        (LISTS, {"transition": DistanceCost("absolute"), "states": VECTORS, "explain": False}),
        (LISTS, {"transition": GraphCost([(a, b, 1.5) for a in range(40) for b in range(40)])}),
        (LISTS, {"transition": SwitchCost(1), "min_duration": 200, "lag": 5}),
        ([None] * 3000, {"states": list(range(500))}),
        (SCORES, {"transition": SwitchCost(1), "n_best": 50}),
        (SCORES, {"transition": SwitchCost(1), "confidence": True, "min_duration": 20}),
        (SCORES, {"lag": 2000, "early_commit": True, "confidence": True, "min_duration": 9}),
    ],
)
def test_memory_is_within_twice_the_estimate(steps, settings):
    decode(Settings(**settings), steps[:2]).to_dict()  # loads the kernels
    settings = Settings(**settings)
    tracemalloc.start()
    msgspec.json.encode(decode(settings, steps).to_dict())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * (estimate(settings, steps).memory + table_bytes(settings, 40))
