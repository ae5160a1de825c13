"""Collecting the allowed moves into each candidate, from a graph, `costs_from` or a function."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trellisd.checks import as_floats, read_ids
from trellisd.errors import InvalidRequest, shown
from trellisd.trellis.candidates import Candidate
from trellisd.trellis.transitions import CostFunction, GraphCost


class Edges:
    """Each `add` takes the step just begun. `before` holds the places of the last step's ids."""

    def __init__(self) -> None:
        self._sources: list[int] = []
        self._costs: list[Any] = []
        self._ends: list[int] = []  # by candidate
        self._steps: list[tuple[int, int]] = []  # the first edge of each step, and its number

    def begin_step(self, t: int) -> None:
        self._steps.append((len(self._costs), t))

    def add_graph(self, graph: GraphCost, ids: list[str], before: dict[str, int]) -> None:
        for target in ids:
            incoming = graph.incoming.get(target, {})
            for source in incoming.keys() & before.keys():
                self._sources.append(before[source])
                self._costs.append(incoming[source])
            self._ends.append(len(self._costs))

    def add_calls(
        self, cost: CostFunction, before: list[Candidate], step: list[Candidate], t: int
    ) -> None:
        possible = [i for i, source in enumerate(before) if source.score > -math.inf]
        for target in step:
            if target.score > -math.inf:
                self._sources += possible
                self._costs += [cost(before[i], target, t) for i in possible]
            self._ends.append(len(self._costs))

    def add_given(self, step: list[Candidate], before: dict[str, int], t: int) -> None:
        for candidate in step:
            costs = candidate.costs_from
            if costs is not None and type(costs) is not dict and not isinstance(costs, Mapping):
                raise InvalidRequest(
                    f"costs_from at step {t} is {shown(costs)}. Use an object from ids to costs.", t
                )
            if costs and not before:  # a first step has nothing to come from, but is checked
                _read_costs(list(costs.values()), [(0, t)])
            elif costs:
                try:
                    self._sources += [before[source] for source in costs]
                except KeyError:
                    self._sources += _places(read_ids(list(costs), "costs_from", t), before, t)
                self._costs += costs.values()
            self._ends.append(len(self._costs))

    def allowed(self) -> tuple[NDArray[Any], ...]:
        """Where each candidate's edges end, and their sources and costs."""
        costs, ends = _read_costs(self._costs, self._steps), np.array(self._ends, np.int64)
        sources, allowed = np.array(self._sources, np.int32), np.isfinite(costs)
        if allowed.all():
            return ends, sources, costs
        return np.append(0, allowed.cumsum())[ends], sources[allowed], costs[allowed]


def _read_costs(given: list[Any], steps: list[tuple[int, int]]) -> NDArray[np.float64]:
    costs = as_floats(given, math.inf)
    if not (good := costs > -math.inf).all():
        bad = int(good.argmin())
        t = steps[bisect_right(steps, (bad, math.inf)) - 1][1]
        raise InvalidRequest(
            f"A move into step {t} has the cost {shown(given[bad])}. "
            "Use a finite number, or null to forbid the move.",
            t,
        )
    return costs


def _places(ids: tuple[str, ...], before: dict[str, int], t: int) -> list[int]:
    for source in ids:
        if source not in before:
            raise InvalidRequest(
                f"costs_from at step {t} names {shown(source)}, which is not a candidate of "
                f"step {t - 1}. Mend the id, or leave it out.",
                t,
            )
    return [before[source] for source in ids]
