"""State probabilities for any transition, reading scores and weighted costs as log-weights."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trellisd.trellis.kernels.forward import HUGE, OVERFLOW, scratch_size
from trellisd.trellis.kernels.sums import smooth
from trellisd.trellis.layout import Layout
from trellisd.trellis.sequence import failure, read_sequence
from trellisd.trellis.settings import Settings


class Sums(NamedTuple):
    forward: NDArray[np.float64]  # logarithms by node, each row less its maximum
    backward: NDArray[np.float64]
    taken: float  # the sum of the maxima taken off `forward`
    confidences: NDArray[np.float64]


class Smoothing(NamedTuple):
    log_likelihood: float
    filtered: NDArray[np.float64]  # T x K, given the steps so far
    smoothed: NDArray[np.float64]  # T x K, given all steps


def sum_paths(
    layout: Layout, scores: NDArray[np.float64], steps: int, restart: bool, path: NDArray[np.int32]
) -> Sums:
    moves = layout.moves
    forward, backward = np.empty((2, len(scores) * moves.layers))
    scratch = np.empty(scratch_size(layout.widest(0, steps) * moves.layers))
    confidences = np.empty(len(path))
    t, outcome, taken = smooth(
        moves, scores, steps, restart, forward, backward, scratch, path, confidences
    )
    if outcome > HUGE:
        raise failure(outcome, t)
    return Sums(forward, backward, taken, confidences)


def forward_backward(settings: Settings, scores: Any) -> Smoothing:
    """Exact at any length and scale. `scores` has one row a step and one column a state."""
    if not settings.confidence:
        settings = replace(settings, confidence=True)
    layout, flat, steps = read_sequence(settings, scores, "scores")
    sums = sum_paths(layout, flat, steps, settings.restarts, np.empty(0, np.int32))
    if not math.isfinite(sums.taken):
        raise failure(OVERFLOW, steps - 1)
    shape = steps, settings.min_duration, -1
    forward = sums.forward.reshape(shape)
    with np.errstate(under="ignore", over="ignore"):
        rest = math.log(np.exp(forward[-1]).sum())
        smoothed = _shares(forward + sums.backward.reshape(shape))
        return Smoothing(sums.taken + rest, _shares(forward), smoothed)


def _shares(logs: NDArray[np.float64]) -> NDArray[np.float64]:
    weights: NDArray[np.float64] = np.exp(logs - logs.max((1, 2), keepdims=True)).sum(1)
    weights /= weights.sum(1, keepdims=True)
    return weights
