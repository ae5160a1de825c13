"""State probabilities under the settings of a decode. Scores and weighted costs are log-weights."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trellisd.checks import largest
from trellisd.compiled import Cube, Floats, Ints, Matrix, OutInts, Random
from trellisd.trellis.cost import Cost, Estimate, Shape, add_up
from trellisd.trellis.forward_backward import _logs
from trellisd.trellis.forward_backward.chain import draw_path, filter_states, filtered, smooth
from trellisd.trellis.forward_backward.surprise import surprise_cost, surprises
from trellisd.trellis.forward_backward.workspace import Workspace
from trellisd.trellis.kernels.forward import HUGE, OVERFLOW, scratch_size
from trellisd.trellis.kernels.precision import FAR
from trellisd.trellis.layout import TrellisLayout
from trellisd.trellis.sequence import failure, measure, read_sequence
from trellisd.trellis.settings import Settings
from trellisd.trellis.steps import Form, read_some
from trellisd.trellis.timeline import Timeline, timeline_cost
from trellisd.trellis.transitions import MatrixCost

_WIDEST_COSTS = 600  # beyond this range, exp(-cost) would underflow


class Smoothing(NamedTuple):
    log_likelihood: float
    filtered: Matrix  # T x K, given the steps so far
    smoothed: Matrix  # T x K, given all steps
    paths: NDArray[np.int32]  # n x T states, drawn given all steps
    surprise: Floats | None  # with the setting of that name


def forward_backward(
    settings: Settings,
    data: Any,
    form: Form = "scores",
    paths: int = 0,
    seed: int | None = None,
    times: Any = None,
) -> Smoothing:
    """Exact at any length. `data` is T x K scores, or candidates that are among fixed `states`."""
    form, data, timeline = read_some(settings, data, form, times)
    found = form == "scores" and _as_chain(settings, data, timeline, paths, seed)
    return found or _in_logs(settings, data, form, timeline, paths, seed)


def confidences(layout: TrellisLayout, scores: Floats, path: Ints) -> Floats:
    """The smoothed probability of each candidate on `path`, to the bit as a stream finds it."""
    found, arrays = np.empty(len(path)), _arrays(layout, scores, len(path))
    t, outcome = _logs.find_confidences(layout.moves, scores, path, *arrays, found)
    if outcome > HUGE:
        raise failure(outcome, t)
    return found


def estimate_smoothing(settings: Settings, data: Any, form: Form | None = None) -> Estimate:
    """What `forward_backward` would cost at worst, with the scoring of any readings.

    Its `cells` are those of one of the two results, however few candidates the steps list.
    """
    shape, reading = measure(settings, data, form)
    states = len(settings.state_set.ids) if settings.state_set else shape.states
    each, nodes = pass_work(settings, shape), shape.steps * states * settings.min_duration
    passes = Cost(2 * shape.steps * each + 30 * nodes, (80 if shape.listed else 48) * nodes)
    extra = [surprise_cost(shape, states)] if settings.surprise else []
    if settings.by_step:
        extra.append(timeline_cost(settings, shape.steps))
    return add_up(Shape(shape.steps, states, shape.steps * states), each, reading, passes, *extra)


def pass_work(settings: Settings, shape: Shape) -> float:
    """Of one step of alpha, or of beta, in logarithms."""
    by_state = 12 if settings.min_duration == 1 else 25 * settings.min_duration
    return 80 + by_state * shape.states + settings.move_work(shape).summed


def _as_chain(
    settings: Settings, scores: Matrix, timeline: Timeline | None, paths: int, seed: int | None
) -> Smoothing | None:
    """None unless the moves are a Markov chain's and all goes well. `_in_logs` words the errors."""
    model, transition, weight = settings.model, settings.transition, settings.transition_weight
    if not (model or isinstance(transition, MatrixCost)) or settings.min_duration > 1:
        return None
    if model and model.varying:  # laying out a matrix for each step would cost more than logs do
        return None
    steps, states = scores.shape
    if model and weight == 1:
        start, move = (model.initial, 0.0), (model.transitions, 0.0)
    else:
        start = _as_weights(model.initial_costs if model else np.zeros(states), weight)
        move = _as_weights(model.transition_costs if model else transition.costs, weight)
    firsts = [0, *(timeline.anew if timeline else ())]
    log_scale = len(firsts) * start[1] + (steps - len(firsts)) * move[1]
    if not (math.isfinite(log_scale) and _are_ordinary(scores, move[0])):
        return None
    work = Workspace(states, [*firsts, steps], scores=scores, counting=False)
    log_likelihood = filter_states(work, start[0], move[0].ravel()) + log_scale
    if not math.isfinite(log_likelihood):
        return None
    drawn = _draw(paths, len(scores), seed, partial(draw_path, work, move[0].ravel()))
    smooth(work, move[0].ravel())
    surprise = surprises(model, scores, timeline) if model and settings.surprise else None
    smoothed = work.responsibilities.reshape(scores.shape)
    return Smoothing(log_likelihood, filtered(work), smoothed, drawn, surprise)


def _draw(
    paths: int, steps: int, seed: int | None, draw: Callable[[Random, OutInts], None]
) -> NDArray[np.int32]:
    drawn = np.empty((paths, steps), np.int32)
    if paths:
        random = np.random.default_rng(seed)
        for path in drawn:
            draw(random, path)
    return drawn


def _are_ordinary(scores: Matrix, transitions: Matrix) -> bool:
    """Whether the scores are valid, and no path can come back from `FAR` behind."""
    highest = largest(scores)
    if not highest < math.inf or np.count_nonzero(transitions) == transitions.size:
        return highest < math.inf
    if (lowest := float(scores.min())) == -math.inf:
        lowest = float(scores.min(initial=highest, where=scores > lowest))
    return (highest - lowest) * len(scores) < FAR


def _as_weights(costs: Matrix, weight: float) -> tuple[Matrix, float]:
    """Weights whose rows sum to at most 1, and the log of what was divided out, or NaN."""
    allowed = np.isfinite(costs)
    least, most = float(costs.min()), float(costs.max(initial=-math.inf, where=allowed))
    if not (allowed.any() and weight * (most - least) < _WIDEST_COSTS):
        return costs, math.nan
    weights = np.exp(weight * (least - np.where(allowed, costs, least))) * allowed
    scale = weights.sum(axis=-1).max()
    return weights / scale, math.log(scale) - weight * least


def _in_logs(
    settings: Settings,
    data: Any,
    form: Form,
    timeline: Timeline | None,
    paths: int,
    seed: int | None,
) -> Smoothing:
    if not settings.confidence:
        settings = replace(settings, confidence=True)
    layout, scores, steps, _ = read_sequence(settings, data, form, timeline)
    moves, model = layout.moves, settings.model
    alpha, beta, scratch = _arrays(layout, scores, steps)
    t, outcome, log_scale = _logs.smooth(
        moves, scores, steps, settings.restarts, alpha, beta, scratch
    )
    if outcome > HUGE:
        raise failure(outcome, t)
    if not math.isfinite(log_scale):
        raise failure(OVERFLOW, steps - 1)
    drawn = _draw(paths, steps, seed, partial(_logs.draw_path, moves, alpha, scratch))
    if not moves.width and settings.state_set:
        drawn = moves.keys[layout.slots(drawn)] if paths else drawn
    surprise = None
    if model and settings.surprise:
        surprise = surprises(model, layout.by_state(scores, 0, steps), timeline)
    alpha, beta = (_by_state(settings, layout, steps, each) for each in (alpha, beta))
    with np.errstate(under="ignore", over="ignore"):
        log_likelihood = log_scale + math.log(np.exp(alpha[-1]).sum())
        return Smoothing(log_likelihood, _shares(alpha), _shares(alpha + beta), drawn, surprise)


def _arrays(layout: TrellisLayout, scores: Floats, steps: int) -> tuple[Floats, Floats, Floats]:
    """Room for alpha and beta by node, and scratch space."""
    layers = layout.moves.layers
    alpha, beta = np.empty((2, len(scores) * layers))
    return alpha, beta, np.empty(scratch_size(layout.widest(0, steps) * layers) + _logs.BATCH_ROOM)


def _by_state(settings: Settings, layout: TrellisLayout, steps: int, logs: Floats) -> Cube:
    """Rows of nodes as steps x layers x states. A state that a step does not list is impossible."""
    moves, layers = layout.moves, settings.min_duration
    if moves.width or not settings.state_set:
        return logs.reshape(steps, layers, -1)
    starts = layout.starts(steps + 1)
    t = np.arange(steps).repeat(np.diff(starts) * layers)
    wait, j = np.divmod(np.arange(len(logs)) - starts[t] * layers, np.diff(starts)[t])
    spread = np.full((steps, layers, len(settings.state_set.ids)), -math.inf)
    spread[t, wait, moves.keys[starts[t] + j]] = logs
    return spread


def _shares(logs: Cube) -> Matrix:
    weights: Matrix = np.exp(logs - logs.max((1, 2), keepdims=True)).sum(1)
    weights /= weights.sum(1, keepdims=True)
    return weights
