"""State probabilities under the settings of a decode. Scores and weighted costs are log-weights."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from trellisd.compiled import Floats, Ints, Matrix
from trellisd.trellis.forward_backward import _logs
from trellisd.trellis.forward_backward.chain import filter_states, filtered, smooth
from trellisd.trellis.forward_backward.workspace import Workspace
from trellisd.trellis.kernels.forward import HUGE, OVERFLOW, scratch_size
from trellisd.trellis.layout import Layout
from trellisd.trellis.scores import as_steps, read_scores
from trellisd.trellis.sequence import failure, read_sequence
from trellisd.trellis.settings import Settings
from trellisd.trellis.transitions import MatrixCost

_WIDEST_COSTS = 600  # beyond this range, exp(-cost) would underflow
_NO_PATH = np.empty(0, np.int32)


class Smoothing(NamedTuple):
    log_likelihood: float
    filtered: Matrix  # T x K, given the steps so far
    smoothed: Matrix  # T x K, given all steps


def forward_backward(settings: Settings, scores: Any) -> Smoothing:
    """Exact at any length and scale. `scores` has one row a step and one column a state."""
    return _as_chain(settings, scores) or _in_logs(settings, scores)


def confidences(layout: Layout, scores: Floats, path: Ints) -> Floats:
    """The smoothed probability of each candidate on `path`, to the bit as a stream finds it."""
    return _run_logs(layout, scores, len(path), True, path)[3]


def _as_chain(settings: Settings, data: Any) -> Smoothing | None:
    """None unless the moves are a Markov chain's and all goes well. `_in_logs` words the errors."""
    model, transition, weight = settings.model, settings.moves, settings.transition_weight
    if not isinstance(transition, MatrixCost) or settings.min_duration > 1:
        return None
    states = len(transition.costs)
    scores = read_scores(as_steps(data), states, 0)
    if model and weight == 1:
        start, move = (model.initial, 0.0), (model.transitions, 0.0)
    else:
        start = _as_weights(model.initial_costs if model else np.zeros(states), weight)
        move = _as_weights(transition.costs, weight)
    log_scale = start[1] + (len(scores) - 1) * move[1]
    if not (len(scores) and math.isfinite(log_scale) and scores.max() < math.inf):
        return None
    work = Workspace(states, [0, len(scores)], scores=scores, counting=False)
    log_likelihood = filter_states(work, start[0], move[0].ravel()) + log_scale
    if not math.isfinite(log_likelihood):
        return None
    smooth(work, move[0].ravel())
    return Smoothing(log_likelihood, filtered(work), work.responsibilities.reshape(scores.shape))


def _as_weights(costs: Matrix, weight: float) -> tuple[Matrix, float]:
    """Weights whose rows sum to at most 1, and the log of what was divided out, or NaN."""
    allowed = np.isfinite(costs)
    least, most = float(costs.min()), float(costs.max(initial=-math.inf, where=allowed))
    if not (allowed.any() and weight * (most - least) < _WIDEST_COSTS):
        return costs, math.nan
    weights = np.exp(weight * (least - np.where(allowed, costs, least))) * allowed
    scale = weights.sum(axis=-1).max()
    return weights / scale, math.log(scale) - weight * least


def _in_logs(settings: Settings, data: Any) -> Smoothing:
    if not settings.confidence:
        settings = replace(settings, confidence=True)
    layout, scores, steps = read_sequence(settings, data, "scores")
    alpha, beta, log_scale, _ = _run_logs(layout, scores, steps, settings.restarts, _NO_PATH)
    if not math.isfinite(log_scale):
        raise failure(OVERFLOW, steps - 1)
    shape = steps, settings.min_duration, -1
    alpha, beta = alpha.reshape(shape), beta.reshape(shape)
    with np.errstate(under="ignore", over="ignore"):
        log_likelihood = log_scale + math.log(np.exp(alpha[-1]).sum())
        return Smoothing(log_likelihood, _shares(alpha), _shares(alpha + beta))


def _run_logs(
    layout: Layout, scores: Floats, steps: int, restart: bool, path: Ints
) -> tuple[Floats, Floats, float, Floats]:
    """Log alpha and log beta by node, the log of alpha's last scale, and the path's confidences."""
    moves = layout.moves
    alpha, beta = np.empty((2, len(scores) * moves.layers))
    scratch = np.empty(scratch_size(layout.widest(0, steps) * moves.layers))
    found = np.empty(len(path))
    t, outcome, log_scale = _logs.smooth(
        moves, scores, steps, restart, alpha, beta, scratch, path, found
    )
    if outcome > HUGE:
        raise failure(outcome, t)
    return alpha, beta, log_scale, found


def _shares(logs: Floats) -> Matrix:
    weights: Matrix = np.exp(logs - logs.max((1, 2), keepdims=True)).sum(1)
    weights /= weights.sum(1, keepdims=True)
    return weights
