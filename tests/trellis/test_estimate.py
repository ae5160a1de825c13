"""A server refuses by the estimate, so real memory and work must not be far above it."""

import tracemalloc

import msgspec
import numpy as np
import pytest

from trellisd import DistanceCost, FixedLagDecoder, GraphCost, MatrixCost, SwitchCost
from trellisd.errors import TooLarge
from trellisd.trellis import (
    Settings,
    decode,
    estimate,
    estimate_smoothing,
    forward_backward,
    table_bytes,
)

LISTS = [[{"id": n, "score": n % 7} for n in range(40)]] * 100
VECTORS = [{"id": n, "value": [float(n)] * 300} for n in range(40)]
SCORES = np.random.default_rng(0).normal(size=(3000, 40))


def peak_memory(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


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
    peak = peak_memory(lambda: msgspec.json.encode(decode(settings, steps).to_dict()))
    assert peak < 2 * (estimate(settings, steps).memory + table_bytes(settings, 40))


@pytest.mark.parametrize(
    ("steps", "form", "settings"),
    [
        (SCORES, "scores", {"transition": SwitchCost(1)}),
        (SCORES[:, :3].copy(), "scores", {"transition": MatrixCost(1 - np.eye(3))}),
        ([[{"id": 7, "score": 0}]] * 500, "steps", {"states": range(2000)}),
    ],
)
def test_a_posteriors_memory_is_within_twice_its_estimate(steps, form, settings):
    settings = Settings(**settings, confidence=True)
    smoothed = forward_backward(settings, steps, form).smoothed
    cost = estimate_smoothing(settings, steps, form)
    assert cost.cells == smoothed.size
    assert peak_memory(lambda: forward_backward(settings, steps, form)) < 2 * cost.memory


def test_confidence_is_charged_for_the_whole_window_that_it_redoes():
    """On weak evidence beta never forgets where it began, so the work grows with the lag."""
    scores, works = np.random.default_rng(0).random((2004, 500)), {}
    for lag in (200, 2000):
        decoder = FixedLagDecoder(lag, transition=SwitchCost(12), confidence=True)
        decoder.extend(scores[:lag])
        works[lag] = decoder.estimate(scores[-4:]).work
        with pytest.raises(TooLarge):  # which shows that it does redo that many steps
            decoder.extend(scores[-4:], max_redone=2 * lag)
    assert works[2000] > 9 * works[200]
