"""Which true state each of a model's states stands for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_LABELS = 256


def match_states(
    states: Sequence[str], labels: Sequence[str], counts: NDArray[Any]
) -> dict[int, int]:
    """The label of each state that has one. `counts[state, label]` are the steps with both.

    A state keeps the label of its own name, unless that is only its number, as a fit with no
    labels gives it. The others are paired off so that the most steps agree.
    """
    places = {label: at for at, label in enumerate(labels)}
    named = {at: places[id] for at, id in enumerate(states) if id in places and id != str(at)}
    rows = [at for at in range(len(states)) if at not in named]
    columns = [at for at in range(len(labels)) if at not in named.values()]
    gains = counts[np.ix_(rows, columns)].astype(np.float64)
    for row, at in enumerate(rows):  # among equals, the same name
        gains[row] += [0.5 / len(rows) * (labels[column] == states[at]) for column in columns]
    if len(rows) <= len(columns):
        pairs = assign(gains)
    else:
        pairs = [(row, column) for column, row in assign(gains.T)]
    return named | {rows[row]: columns[column] for row, column in pairs if gains[row, column]}


def assign(gains: NDArray[np.float64]) -> list[tuple[int, int]]:
    """A column of its own for each row, with the greatest sum of gains: the Hungarian method.

    Each row in turn takes the cheapest chain of moves that ends at a free column. Prices on the
    rows and columns keep every move's cost at 0 or more, so Dijkstra's search finds that chain.
    """
    rows, columns = gains.shape
    row_prices, prices = np.zeros(rows), np.zeros(columns + 1)
    holder = np.full(columns + 1, -1)  # of each column. The new row starts in the last, a spare
    for new in range(rows):
        holder[column := columns] = new
        distance, source = np.full(columns, np.inf), np.zeros(columns, int)
        seen = np.zeros(columns + 1, bool)
        while (row := holder[column]) >= 0:
            seen[column] = True
            costs = -gains[row] - row_prices[row] - prices[:-1]
            nearer = ~seen[:-1] & (costs < distance)
            distance[nearer], source[nearer] = costs[nearer], column
            column = int(np.where(seen[:-1], np.inf, distance).argmin())
            step = distance[column]
            row_prices[holder[seen]] += step
            prices[seen] -= step
            distance -= step
        while column != columns:
            holder[column], column = holder[source[column]], source[column]
    return [(int(row), column) for column, row in enumerate(holder[:-1]) if row >= 0]
