"""The full-path decoder, and the n best paths."""

import math
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from trellisd.trellis.cost import Cost, Shape
from trellisd.trellis.forward_backward import confidences
from trellisd.trellis.kernels.forward import HUGE, IMPRECISE, advance, scratch_size
from trellisd.trellis.kernels.n_best import rank_paths
from trellisd.trellis.kernels.search import BLOCK_NODES, LEAST_BLOCK, MOST_AHEAD, best_paths
from trellisd.trellis.layout import TrellisLayout
from trellisd.trellis.path import Path
from trellisd.trellis.sequence import failure
from trellisd.trellis.settings import Settings

_NO_CUTS, _INDEX = np.empty(0, np.int64), np.dtype(np.int32)


def full_path(
    settings: Settings, layout: TrellisLayout, scores: NDArray[np.float64], steps: int
) -> Path:
    if settings.n_best > 1:
        path, *others = _ranked_paths(settings, layout, scores, steps)
        path.alternatives = sorted(others, key=lambda other: -other.total_score)
    else:
        indices, picked, huge = _search(settings, layout, scores, steps, _NO_CUTS)
        path = Path(settings, layout, indices, picked)
        if huge:
            path.check_total()
    if settings.confidence:
        path.confidences = confidences(layout, scores, path.indices)
    return path


def full_paths(
    settings: Settings, layout: TrellisLayout, scores: NDArray[np.float64], lengths: list[int]
) -> list[Path]:
    """The best paths of several sequences over fixed states, laid end to end."""
    ends = list(accumulate(lengths))
    indices, picked, huge = _search(settings, layout, scores, ends[-1], np.array(ends[:-1]))
    paths = [Path(settings, layout, indices[a:b], picked, a) for a, b in pairwise([0, *ends])]
    if huge:
        for path in paths:
            path.check_total()
    return paths


def _search(
    settings: Settings,
    layout: TrellisLayout,
    scores: NDArray[np.float64],
    steps: int,
    cuts: NDArray[np.int64],
) -> tuple[NDArray[np.int32], NDArray[np.float64], bool]:
    """The path, the scores on it, and whether their total might overflow."""
    indices, picked = np.empty(steps, _INDEX), np.empty(steps)
    t, outcome = best_paths(layout.moves, scores, cuts, settings.restarts, indices, picked)
    if outcome > HUGE:
        raise failure(outcome, t)
    indices.setflags(False)  # type: ignore[call-arg]  # read-only; the keyword is slow to parse
    return indices, picked, outcome == HUGE


def paths_wanted(n_best: int, widest: int, steps: int) -> int:
    """`n_best`, unless a trellis of this size cannot have that many paths."""
    return min(n_best, max(widest, 1) ** min(steps, 64))


def _ranked_paths(
    settings: Settings, layout: TrellisLayout, scores: NDArray[np.float64], steps: int
) -> list[Path]:
    moves, widest = layout.moves, layout.widest(0, steps)
    rows = np.empty(len(scores) * moves.layers)
    scratch = np.empty(scratch_size(widest * moves.layers))
    t, outcome = advance(moves, scores, rows, 0, steps, scratch, settings.restarts)
    if outcome > HUGE:
        raise failure(outcome, t)
    wanted = paths_wanted(settings.n_best, widest, steps)
    found = np.empty((wanted, steps), np.int32)
    ranked, doubt = rank_paths(moves, rows, np.full((wanted, 4), math.inf), found.ravel(), scratch)
    if doubt:
        raise failure(IMPRECISE, doubt)
    found.setflags(write=False)
    starts = layout.starts(steps)
    paths = [Path(settings, layout, each, scores[starts + each]) for each in found[:ranked]]
    paths[0].check_total()
    return paths


def full_path_cost(settings: Settings, shape: Shape, step_work: float, pass_work: float) -> Cost:
    """Given the work of one step forward, and of one step of a pass for confidence."""
    steps, nodes = shape.steps, shape.states * settings.min_duration
    rows = min(steps, LEAST_BLOCK + MOST_AHEAD + BLOCK_NODES // max(nodes, 1))
    if shape.listed or settings.n_best > 1 or settings.confidence:
        rows = steps
    rows += steps // LEAST_BLOCK + 2 * steps * settings.confidence + 4
    work, memory = steps * (step_work + 3 * pass_work), 8 * nodes * rows
    if (paths := paths_wanted(settings.n_best, shape.states, steps)) > 1:
        work += paths * (steps * (100 + 3 * nodes + step_work / max(shape.states, 1)) + 50 * paths)
        memory += paths * (600 + 30 * steps)
    return Cost(work, memory)
