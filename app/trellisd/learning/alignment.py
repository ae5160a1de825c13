"""Undoing label switching: the same state must have the same number in every draw.

Each draw's states are matched to the mean of all draws, and that is repeated until none moves, as
in Stephens, Dealing with label switching in mixture models (JRSS B 62, 2000).
"""

import numpy as np
from numpy.typing import NDArray

from trellisd.compiled import Cube, Floats, Matrix, OutMatrix, OutSizes, Sizes, kernel

Orders = NDArray[np.int64]


def align(summaries: Cube, groups: Sizes, like: Matrix | None) -> Orders:
    """For each draw, which of its states takes each place.

    `summaries` (draws x states x numbers) says what each state is like. Only states of one group
    may trade places. Places follow the states of `like`, or else rise with the first number, then
    the next. Merely sorting each draw would mix up states that share their first number.
    """
    draws, states, _ = summaries.shape
    if len(set(groups.tolist())) == states:
        return np.tile(np.arange(states), (draws, 1))
    summaries = np.ascontiguousarray(summaries)
    orders = _rising(summaries, groups)
    if draws == 1 and like is None:
        return orders
    # One real draw is a sharp first reference; a mean of mixed-up states would not be.
    centres = summaries[-1, orders[-1]] if like is None else np.ascontiguousarray(like)
    spread = summaries.var(axis=(0, 1))
    for _ in range(10):
        before = orders.copy()
        weights = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-16)
        _match(summaries, centres, weights, groups, np.empty((states, states)), orders.reshape(-1))
        aligned = np.take_along_axis(summaries, orders[:, :, None], axis=1)
        centres, spread = aligned.mean(axis=0), aligned.var(axis=0).mean(axis=0)
        if np.array_equal(before, orders):
            break
    return orders[:, _rising(centres[None], groups)[0]] if like is None else orders


def _rising(summaries: Cube, groups: Sizes) -> Orders:
    """The order of each draw's states by their summaries, every group keeping its own places."""
    # Rounded, so that a constant first feature leaves the order to the next one.
    keys = np.moveaxis(summaries[:, :, :8], 2, 0)[::-1].round(9)
    ranked = np.lexsort([*keys, np.broadcast_to(groups, summaries.shape[:2])])
    orders = np.empty(ranked.shape, np.int64)
    orders[:, np.argsort(groups, kind="stable")] = ranked
    return orders


@kernel
def _match(
    summaries: Cube,
    centres: Matrix,
    weights: Floats,
    groups: Sizes,
    costs: OutMatrix,
    orders: OutSizes,
) -> None:
    """Give each place its nearest free state, then swap pairs while that helps."""
    draws, states, width = summaries.shape
    for draw in range(draws):
        order = orders[draw * states : (draw + 1) * states]
        for place in range(states):
            for state in range(states):
                cost = 0.0 if groups[place] == groups[state] else np.inf
                for i in range(width):
                    cost += weights[i] * (summaries[draw, state, i] - centres[place, i]) ** 2
                costs[place, state] = cost
        for a in range(states):
            for b in range(a + 1, states):
                if costs[a, order[b]] < costs[a, order[a]]:
                    order[a], order[b] = order[b], order[a]
        swapped = True
        while swapped:
            swapped = False
            for a in range(states):
                for b in range(a + 1, states):
                    now = costs[a, order[a]] + costs[b, order[b]]
                    if costs[a, order[b]] + costs[b, order[a]] < now:
                        order[a], order[b] = order[b], order[a]
                        swapped = True
