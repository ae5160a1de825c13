"""The costs of moves, as users state them. A cost of None or infinity forbids a move."""

import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, fields
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from trellisd.checks import (
    as_floats,
    is_list,
    read_amount,
    read_fields,
    read_id,
    read_numbers,
)
from trellisd.errors import InvalidRequest, shown
from trellisd.trellis.candidates import Candidate
from trellisd.trellis.cost import MoveWork, Shape
from trellisd.trellis.kernels.moves import METRICS

# Up to this many states, distances are worked out once into a table where the kernel needs all
# K x K of them at every step anyway.
MOST_TABULATED = 2048
MOST_SUMMED = 128  # likewise for the sums over an `absolute` line, which otherwise take K time


class _Stated:
    """A transition that has a JSON form."""

    def to_dict(self) -> dict[str, Any]:
        name = next(name for name, kind in _TYPES.items() if isinstance(self, kind))
        stated = {field.name: _plain(getattr(self, field.name)) for field in fields(_TYPES[name])}
        return {"type": name, **stated}


def _plain(value: Any) -> Any:
    if is_list(value):
        return [_plain(item) for item in (value.tolist() if hasattr(value, "tolist") else value)]
    return None if value == math.inf else value


@dataclass(frozen=True)
class SwitchCost(_Stated):
    """Keeping the id is free, and changing it costs `cost`."""

    cost: float | None

    def __post_init__(self) -> None:
        vars(self)["cost"] = float(read_numbers(self.cost, "The switch cost", 0, null=math.inf))

    def work(self, shape: Shape) -> MoveWork:
        return MoveWork(0.0, 0.0)  # nothing beyond the passes over a row that every kind makes


@dataclass(frozen=True)
class DistanceCost(_Stated):
    """The distance between two values, up to `cap`. A jump beyond `max_jump` is forbidden.

    `metric` is "absolute", "squared", "euclidean" or "haversine" ([lat, lon] in degrees, giving
    metres). `max_jump` is a distance, never squared.
    """

    metric: str
    cap: float | None = None
    max_jump: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.metric, str) or self.metric not in METRICS:
            raise InvalidRequest(
                f"The metric is {shown(self.metric)}. Use one of {', '.join(METRICS)}."
            )
        for name in ("cap", "max_jump"):
            bound = getattr(self, name)
            unbounded = bound is None or (isinstance(bound, float) and bound == math.inf)
            vars(self)[name] = None if unbounded else read_amount(bound, name)

    def work(self, shape: Shape) -> MoveWork:
        pairs, tabulated = shape.states**2, not shape.listed and shape.states <= MOST_TABULATED
        if shape.parts == 1:
            summed = MatrixCost.work(shape).summed if tabulated else 2.0 * pairs
            if self.metric == "absolute" and shape.states > MOST_SUMMED and not shape.listed:
                summed = 100.0 * shape.states
            return MoveWork(10.0 * shape.states, summed, 0.3 * pairs)
        if tabulated:
            return MatrixCost.work(shape)
        if self.metric == "haversine":  # chords spare most pairs in the search for the best
            return MoveWork(250.0 * shape.states + 15 * pairs, 64.0 * pairs, 45.0 * pairs)
        return MoveWork((3.0 + shape.parts) * pairs, (7.0 + shape.parts) * pairs)


@dataclass(frozen=True, eq=False)
class MatrixCost(_Stated):
    """`costs[from][to]`, in the order of the states."""

    costs: Any

    def __post_init__(self) -> None:
        costs = read_numbers(self.costs, "costs", 2, null=math.inf)
        if costs.shape[0] != costs.shape[1] or not costs.size:
            raise InvalidRequest(
                f"costs is {costs.shape[0]} x {costs.shape[1]}. "
                "Give one row and one column for each state."
            )
        costs.flags.writeable = False
        vars(self)["costs"] = costs

    @staticmethod
    def work(shape: Shape) -> MoveWork:
        pairs = shape.states**2
        if shape.listed:
            return MoveWork(3.0 * pairs, 7.0 * pairs)
        return MoveWork(0.1 * pairs, (0.17 if shape.states < 600 else 0.35) * pairs)  # past a cache


@dataclass(frozen=True, eq=False)
class GraphCost(_Stated):
    """Only the listed `(from, to, cost)` moves are allowed, staying put included."""

    edges: Any

    def __post_init__(self) -> None:
        if not is_list(self.edges):
            raise InvalidRequest(f"edges is {shown(self.edges)}. Use a list of [from, to, cost].")
        pairs: dict[tuple[str, str], None] = {}
        for n, edge in enumerate(self.edges):
            if not is_list(edge) or len(edge) != 3:
                raise InvalidRequest(f"edges[{n}] is {shown(edge)}. Use [from, to, cost].")
            pair = read_id(edge[0], "An edge"), read_id(edge[1], "An edge")
            if pair in pairs:
                raise InvalidRequest(f"edges[{n}] lists {shown(pair)} again. Give each move once.")
            pairs[pair] = None
        costs = read_numbers([edge[2] for edge in self.edges], "The cost of edges", 1, math.inf)
        vars(self)["edges"] = tuple(
            (*pair, cost) for pair, cost in zip(pairs, costs.tolist(), strict=True)
        )

    @cached_property
    def costs(self) -> NDArray[np.float64]:
        return as_floats([edge[2] for edge in self.edges])

    def work(self, shape: Shape) -> MoveWork:
        return edge_work(shape.edges if shape.listed else len(self.edges))


@dataclass(frozen=True)
class GivenCost(_Stated):
    """Each candidate's `costs_from` maps the ids of the step before to costs."""

    def work(self, shape: Shape) -> MoveWork:
        return edge_work(shape.edges)


@dataclass(frozen=True)
class VaryingCost:
    """A model's moves, where gaps or covariates give each step a table of its own."""

    states: int

    def work(self, shape: Shape) -> MoveWork:
        pairs = shape.states**2
        return (
            MatrixCost.work(shape)
            if shape.listed
            else MoveWork(30 + 0.5 * pairs, 40 + 1.5 * pairs, 2.0 * pairs)
        )


def edge_work(edges: float, each: float = 2.0) -> MoveWork:
    return MoveWork(each * edges, 20.0 * edges)


CostFunction = Callable[[Candidate, Candidate, int], float | None]
Transition = SwitchCost | DistanceCost | MatrixCost | GraphCost | GivenCost | CostFunction

_TYPES: dict[str, Any] = {
    "switch": SwitchCost,
    "distance": DistanceCost,
    "matrix": MatrixCost,
    "graph": GraphCost,
    "given": GivenCost,
}


def read_transition(transition: Any) -> Transition | None:
    """Accept a transition object, a function, or a transition's JSON form."""
    is_function = callable(transition) and not isinstance(transition, type)
    if transition is None or is_function or isinstance(transition, _Stated):
        return cast("Transition | None", transition)
    name = transition.get("type") if isinstance(transition, Mapping) else None
    if not isinstance(name, str) or name not in _TYPES:
        raise InvalidRequest(
            f"transition is {shown(transition)}. "
            f"Use an object whose type is one of {', '.join(_TYPES)}."
        )
    needed = [field.name for field in fields(_TYPES[name]) if field.default is MISSING]
    optional = [field.name for field in fields(_TYPES[name]) if field.default is not MISSING]
    read_fields(transition, f"A {name} transition", ["type", *needed], optional)
    made: Transition = _TYPES[name](**{k: v for k, v in transition.items() if k != "type"})
    return made
