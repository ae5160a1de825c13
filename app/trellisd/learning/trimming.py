"""Fitting with `outliers`: leave out the readings that no state explains, and fit again.

This is EM on which readings are wild, with hard choices. It ends when those stay the same. The
bound on a wild reading's evidence is then set from the readings that are left.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from trellisd.compiled import Floats, Ints, Matrix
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
    for left in reversed(range(_ROUNDS)):
        search = new_search(training.without(wild), guess)
        task, runs = search.task, search.best_runs()
        if not guarded:
            break
        guess, misfits = task.likeliest(runs[0]), {}
        for name, factor in task.factors(task.fields(task.mended(runs[0]))).items():
            if name in guarded:
                values = guarded[name].series.values
                kept = np.where(wild[name][:, None], np.nan, values)
                scores = factor.score_series(guarded[name].series)
                misfits[name], bounds = _judge(task, factor, values, kept, scores, guess)
                task.outliers[f"{name}outliers"] = bounds
        if not left or all(np.array_equal(misfits[name], wild[name]) for name in guarded):
            break
        wild = misfits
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

    costs = _move_costs(task, path)
    trips = (
        costs + costs.T - 2 * np.diagonal(costs)[:, None]
    )  # out of a state for one step, and back
    # A poor reading of any state must still be worth such a trip.
    leads = [(own - floors)[rows] for k in range(task.states) if (rows := seen & (path == k)).any()]
    depth = min(np.quantile(each, 0.02, method="higher") for each in leads) - trips.max() - 1
    outliers = {"share": _SHARE * math.exp(min(max(depth, -100), 0)), **ends}
    if task.series.columns.width == 1 and task.states > 1 and not factor.takes.circular:
        levels = factor.expected()[:, 0]
        outliers["lean"] = [
            _lean(side * kept[:, 0], path, int(np.argmax(side * levels)), costs, trips)
            for side in (-1, 1)
        ]
    return wild, outliers


def _move_costs(task: Task, path: Ints) -> Matrix:
    moves = np.delete(path[:-1].astype(np.int64) * task.states + path[1:], task.bounds[1:-1] - 1)
    counts = (
        np.bincount(moves, minlength=task.states**2).reshape(task.states, -1) + DEFAULT_SMOOTHING
    )
    costs: Matrix = np.log(counts.sum(axis=1, keepdims=True) / counts)
    return costs


def _lean(values: Floats, path: Ints, top: int, costs: Matrix, trips: Matrix) -> float:
    """Enough for a dozen readings to reach the `top` state, and too little for one or two.

    It is 0 unless that state's level stands clear of the others.
    """
    groups = [values[(path == state) & ~np.isnan(values)] for state in range(len(costs))]
    own = groups.pop(top)
    if not len(own) or any(
        np.quantile(each, 0.75) >= np.median(own) for each in groups if len(each)
    ):
        return 0.0
    visits = np.delete(trips[:, top], top)
    return float(max(min(costs[top, top] + visits.max() / 12, visits.min() / 2.5), 0.05))
