"""The allowed moves into each candidate, from a graph, `costs_from` or a function.

Each reader takes some steps, of which `starts` has the first candidate and one more. Unless they
open a sequence, the step before them comes first, and has no edges of its own.
"""

import math
from bisect import bisect_right
from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate, pairwise, repeat
from types import NoneType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from trellisd.checks import as_array, as_floats, flatten, read_ids
from trellisd.compiled import Floats, Ints, Sizes
from trellisd.errors import InvalidRequest, shown
from trellisd.trellis.candidates import Candidate
from trellisd.trellis.columns import SEED, id_text, read_id_column
from trellisd.trellis.kernels.lists import find_edges, find_names
from trellisd.trellis.transitions import CostFunction, GraphCost


class Edges(NamedTuple):
    ends: Sizes  # by candidate
    sources: Ints  # places in the step before
    costs: Any  # as they were given

    def allowed(self, starts: Sizes, t: int) -> Edges:
        """With the costs read, and no forbidden move. The first step is step `t`."""
        ends, sources, costs = self
        costs = _read_costs(costs, ends[starts[1:] - 1], t)
        if (allowed := np.isfinite(costs)).all():
            return Edges(ends, sources, costs)
        return Edges(np.append(0, allowed.cumsum())[ends], sources[allowed], costs[allowed])


class _Graph:
    """Edges by target. Node 0 stands for every id that the graph lacks."""

    def __init__(self, graph: GraphCost) -> None:
        ids = [end for edge in graph.edges for end in edge[:2]]
        self.numbers = {name: number for number, name in enumerate(dict.fromkeys(ids), 1)}
        sources, targets = self.nodes(ids).reshape(-1, 2).T
        order = np.lexsort((sources, targets))
        order = order[graph.costs[order] < math.inf]
        self.sources, self.costs = sources[order], graph.costs[order]
        self.starts = targets[order].searchsorted(np.arange(len(self.numbers) + 2))
        self.degrees = np.diff(self.starts)

    def nodes(self, ids: list[str]) -> Ints:
        return as_array(list(map(self.numbers.get, ids, repeat(0))), "i")


_graphs: WeakKeyDictionary[GraphCost, _Graph] = WeakKeyDictionary()


def graph_edges(transition: GraphCost, ids: list[str], starts: Sizes) -> Edges:
    graph = _graphs.get(transition) or _graphs.setdefault(transition, _Graph(transition))
    nodes, widths = graph.nodes(ids), starts[1:] - starts[:-1]
    most = np.minimum(graph.degrees[nodes[widths[0] :]], widths[:-1].repeat(widths[1:])).sum()
    places, ends = np.empty(len(graph.degrees), np.int32), np.empty(len(ids), np.int64)
    sources, edges = np.empty(most, np.int32), np.empty(most, np.int64)
    find_edges(graph.starts, graph.sources, nodes, starts, places, ends, sources, edges)
    return Edges(ends, sources[: ends[-1]], graph.costs[edges[: ends[-1]]])


def called_edges(cost: CostFunction, steps: list[list[Candidate]], first_step: int) -> Edges:
    ends, sources, costs = [0] * len(steps[0]), [], list[Any]()
    for t, (before, step) in enumerate(pairwise(steps), first_step + 1):
        possible = [i for i, source in enumerate(before) if source.score > -math.inf]
        for target in step:
            if target.score > -math.inf:
                sources += possible
                costs += [cost(before[i], target, t) for i in possible]
            ends.append(len(costs))
    return Edges(as_array(ends, "q"), as_array(sources, "i"), costs)


def given_edges(costs_from: list[Any], ids: list[str], starts: Sizes, first_step: int) -> Edges:
    """`costs_from` is by candidate."""
    if edges := _plain_edges(costs_from, ids, starts):
        return edges
    ends, sources, costs, before = [], [], list[Any](), dict[str, int]()
    for t, (low, high) in enumerate(pairwise(starts.tolist()), first_step):
        for given in costs_from[low:high]:
            if given is not None and not isinstance(given, Mapping):
                raise InvalidRequest(
                    f"costs_from at step {t} is {shown(given)}. Use an object from ids to costs.", t
                )
            if given and not before:  # a first step has nothing to come from, but is checked
                _read_costs(list(given.values()), [len(given)], t)
            elif given:
                sources += _places(given, before, t)
                costs += given.values()
            ends.append(len(costs))
        before = dict(zip(ids[low:high], range(high - low), strict=True))
    return Edges(as_array(ends, "q"), as_array(sources, "i"), costs)


def _plain_edges(costs_from: list[Any], ids: list[str], starts: Sizes) -> Edges | None:
    """All steps at once, if there is nothing unusual or wrong."""
    kinds = set(map(type, costs_from))
    if not kinds <= {dict, NoneType}:
        return None
    tables = [each or {} for each in costs_from] if NoneType in kinds else costs_from
    if opening := flatten(map(dict.values, tables[: starts[1]])):
        if not (as_floats(opening, math.inf) > -math.inf).all():
            return None
        tables = [{}] * starts.item(1) + tables[starts[1] :]
    names = flatten(tables)
    try:
        text = id_text(names)
    except TypeError, UnicodeEncodeError:
        if set(map(type, names)) != {int} or max(map(abs, names)) >= 2**64:
            return None
        text = id_text(read_id_column(names, 0))
    bounds = as_array(list(accumulate(map(len, tables), initial=0)), "q")
    sources = np.empty(len(names), np.int32)
    find_names(id_text(ids), starts, text, bounds[starts], sources, SEED)
    if names and sources[sources.argmin()] < 0:
        return None
    return Edges(bounds[1:], sources, flatten(map(dict.values, tables)))


def _read_costs(given: list[Any], ends: Any, first_step: int) -> Floats:
    """`ends` tells where each step's costs end."""
    costs = as_floats(given, math.inf)
    if not (good := costs > -math.inf).all():
        bad = int(good.argmin())
        t = first_step + bisect_right(ends, bad)
        raise InvalidRequest(
            f"A move into step {t} has the cost {shown(given[bad])}. "
            "Use a finite number, or null to forbid the move.",
            t,
        )
    return costs


def _places(given: Mapping[Any, Any], before: dict[str, int], t: int) -> list[int]:
    with suppress(KeyError):
        return [before[source] for source in given]
    ids = read_ids(list(given), "costs_from", t)
    for source in ids:
        if source not in before:
            raise InvalidRequest(
                f"costs_from at step {t} names {shown(source)}, which is not a candidate of "
                f"step {t - 1}. Mend the id, or leave it out.",
                t,
            )
    return [before[source] for source in ids]
