"""Fitting with `outliers`: leave out the readings that no state explains, and fit again.

This is EM on which readings are wild, with hard choices. It ends when those stay the same. The
bound on a wild reading's evidence is then set from the readings that are left.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from trellisd.compiled import Floats, Ints, Matrix, Sizes
from trellisd.emissions import Emission
from trellisd.emissions.outliers import Outliers
from trellisd.learning.em import Search
from trellisd.learning.glitches import isolated, lone
from trellisd.learning.kernels.structs import Run
from trellisd.learning.options import DEFAULT_SMOOTHING
from trellisd.learning.readings import Training
from trellisd.learning.task import Task

_SHARE = 1e-4  # of readings that are taken to be wild, at most
_ROUNDS = 4


def search_trimmed(
    training: Training, guess: Ints | None, new_search: Callable[[Training, Ints | None], Search]
) -> tuple[Search, list[Run]]:
    """The last search, and its best runs. `guess` is a path of states to start from."""
    guarded = {
        name: each for name, each in training.requests.items() if each.options.get("outliers")
    }
    wild = {name: np.zeros(len(training.series), bool) for name in guarded}
    if guess is not None:
        for name, request in guarded.items():
            wild[name] = lone(np.any([isolated(c, guess) for c in request.series.values.T], axis=0))
    search = new_search(training.without(wild), guess)
    runs = search.best_runs()
    for left in reversed(range(_ROUNDS * bool(guarded))):
        task, misfits = search.task, {}
        path = task.likeliest(runs[0])
        for name, factor in task.factors(task.fields(task.mended(runs[0]))).items():
            if name in guarded:
                values = guarded[name].series.values
                kept = np.where(wild[name][:, None], np.nan, values)
                scores = factor.score_series(guarded[name].series)
                misfits[name], bounds = _judge(task, factor, values, kept, scores, path)
                task.outliers[f"{name}outliers"] = bounds
        if not left or all(np.array_equal(misfits[name], wild[name]) for name in guarded):
            break
        task.release()
        wild, search = misfits, new_search(training.without(misfits), path)
        runs = search.best_runs(search.task.adopted(task, runs[0]))
    return search, runs


def _judge(
    task: Task, factor: Emission, values: Matrix, kept: Matrix, scores: Matrix, path: Ints
) -> tuple[Any, dict[str, Any]]:
    """Which readings are wild, and the factor's `outliers`."""
    low, high = np.fmin.reduce(kept), np.fmax.reduce(kept)
    margin = np.where(high - low > 1e-140, 0, np.maximum(np.abs(low), 1) / 2)
    ends = {"low": low - margin, "high": high + margin}
    floors = Outliers({"share": _SHARE, **ends}, factor.width, factor.takes).floors(values)
    own = scores[np.arange(len(path)), path]
    best = (
        np.where(task.labels < 0, scores.max(axis=1), own)
        if len(task.labels)
        else scores.max(axis=1)
    )
    seen = ~np.isnan(kept).all(axis=1)
    wild = lone((best < floors) & ~np.isnan(values).all(axis=1))
    sizes, counts = (np.bincount(path, each, task.states) for each in (None, wild))
    wild &= (counts <= 0.02 * sizes + 2)[path]  # more are a part of the state

    costs = _move_costs(path, task.bounds, task.states)
    trips = (
        costs + costs.T - 2 * np.diagonal(costs)[:, None]
    )  # out of a state for one step, and back
    # A poor reading of any state must still be worth such a trip.
    leads = [(own - floors)[rows] for k in range(task.states) if (rows := seen & (path == k)).any()]
    depth = min(np.quantile(each, 0.02, method="higher") for each in leads) - trips.max() - 1
    # A dozen wild readings are enough for a trip, and one or two are not, even in every factor.
    visits = trips[~np.eye(task.states, dtype=bool)]
    lean = min(np.diagonal(costs).min() + trips.max() / 12, visits.min(initial=np.inf) / 2.5)
    single = task.series.columns.width == 1 and not factor.takes.circular
    return wild, ends | {
        "share": _SHARE * math.exp(min(max(depth, -100), 0)),
        "lean": max(lean, 0.05) / len(task.learners),
        "outermost": single and _stands_clear(kept[:, 0], path, int(factor.expected().argmax())),
    }


def _move_costs(path: Ints, bounds: Sizes, states: int) -> Matrix:
    """-log of how often `path` makes each move."""
    moves = np.delete(path[:-1].astype(np.int64) * states + path[1:], bounds[1:-1] - 1)
    counts = np.bincount(moves, minlength=states**2).reshape(states, -1) + DEFAULT_SMOOTHING
    costs: Matrix = np.log(counts.sum(axis=1, keepdims=True) / counts)
    return costs


def _stands_clear(values: Floats, path: Ints, top: int) -> bool:
    """Whether the `top` state's level lies above most readings of each other state."""
    seen = ~np.isnan(values)
    groups = {state: values[seen & (path == state)] for state in np.unique(path[seen]).tolist()}
    own = groups.pop(top, None)
    return own is not None and all(np.quantile(g, 0.75) < np.median(own) for g in groups.values())
