"""Laying a transition out for the kernels: what every layout shares, and that of fixed states."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from trellisd.checks import largest
from trellisd.compiled.aligned import aligned
from trellisd.compiled.simd import LANES
from trellisd.errors import InvalidRequest, TooLarge
from trellisd.trellis.kernels import few, tabulation
from trellisd.trellis.kernels import moves as kinds
from trellisd.trellis.kernels.moves import Moves
from trellisd.trellis.kernels.rows import WIDE
from trellisd.trellis.settings import Settings
from trellisd.trellis.states import States, Value, place_of
from trellisd.trellis.timeline import ONE_TABLE, Timeline
from trellisd.trellis.transitions import (
    MOST_SUMMED,
    MOST_TABULATED,
    DistanceCost,
    GraphCost,
    MatrixCost,
    SwitchCost,
    VaryingCost,
)

_LEAST_BOUNDED = 96  # states, from which a bound on dear moves saves more than it costs
_SPARSE = 0.06  # the share of allowed moves below which a list of edges beats a table


class TrellisLayout:
    """A transition ready for the kernels, with the id and value of each slot."""

    ids: Sequence[str]
    values: Sequence[Value] | None  # None if there are none

    def __init__(self, settings: Settings) -> None:
        transition = settings.moves
        self.moves = moves = Moves(weight=settings.transition_weight, layers=settings.min_duration)
        moves.into = ONE_TABLE
        moves.distinct = settings.min_duration > 1 and settings.n_best > 1
        if settings.model is not None:
            moves.initial = self.checked(settings.model.initial_costs)
        if isinstance(transition, SwitchCost):
            moves.kind, moves.switch_cost = kinds.SWITCH, self.checked(transition.cost)
        elif isinstance(transition, MatrixCost):
            moves.kind, moves.stride = kinds.LOOKUP, len(transition.costs)
            moves.costs = self.checked(transition.costs).ravel()
        elif isinstance(transition, VaryingCost):
            moves.kind, moves.stride = kinds.VARYING, transition.states
        elif isinstance(transition, DistanceCost):
            moves.kind, moves.metric = kinds.DISTANCE, kinds.METRICS.index(transition.metric)
            moves.cap = math.inf if transition.cap is None else transition.cap
            moves.max_jump = math.inf if transition.max_jump is None else transition.max_jump
        else:
            moves.kind = kinds.EDGES

    def unshared(self) -> Self:
        """The same tables, under `moves` that one sequence or stream may add its own steps to."""
        own = copy.copy(self)
        own.moves = self.moves.copy()
        return own

    def along(self, timeline: Timeline | None) -> Self:
        """With what leads into each step of one whole sequence."""
        if timeline is None or not len(timeline.into):
            return self
        own = self.unshared()
        own.moves.into = timeline.into
        if timeline.costs is not None:
            own.moves.costs = self.checked(timeline.costs).ravel()
        return own

    def start(self, t: int) -> int:
        """Where the scores of step `t` begin."""
        return t * self.moves.width

    def starts(self, steps: int) -> NDArray[np.int64]:
        return np.arange(steps) * self.moves.width

    def widest(self, first: int, end: int) -> int:
        """The most candidates in any of these steps."""
        return self.moves.width

    def slots(self, path: NDArray[np.int32]) -> NDArray[Any]:
        return path

    def by_state(self, scores: NDArray[np.float64], first: int, end: int) -> NDArray[np.float64]:
        """The scores of these steps, with a place for each of the fixed states at every step."""
        return scores

    def names(self, slots: NDArray[Any]) -> list[str]:
        return list(map(self.ids.__getitem__, slots.astype(np.intp).tolist()))

    def drop(self, steps: int) -> None:
        """Forget the first steps."""

    def checked(self, costs: Any, step: int | None = None) -> Any:
        """Refuse costs that the weight would turn into the infinity that means "forbidden"."""
        if self.moves.weight > 1:
            largest = float(np.abs(costs).max(initial=0.0, where=np.isfinite(costs)))
            if largest * self.moves.weight == math.inf:
                raise InvalidRequest(
                    "A cost times transition_weight overflows. Scale one of them down.", step
                )
        return costs

    def check_width(self, width: int) -> None:
        if width * self.moves.layers >= 2**31:
            raise TooLarge("States times min_duration must stay below 2**31. Lower min_duration.")

    def read_places(self, places: Any, step: int | None = None) -> NDArray[np.float64]:
        """The values that distances are measured between, one row each. They may be so already."""
        moves, listed = self.moves, type(places) is list
        sizes = {len(p) if type(p) is list else 1 for p in places} if listed else {places.shape[1]}
        parts = 2 if moves.metric == kinds.HAVERSINE else moves.parts or min(sizes)
        where = "" if step is None else f" at step {step}"
        if sizes != {parts}:
            shape = "[lat, lon]" if moves.metric == kinds.HAVERSINE else f"{parts} number(s) each"
            raise InvalidRequest(f"The values{where} differ in length. Use {shape}.", step)
        if parts == 1 and listed:
            places = [place[0] if type(place) is list else place for place in places]
        array = np.asarray(places, np.float64).reshape(-1, parts)
        if moves.metric == kinds.HAVERSINE and largest(np.abs(array[:, 0])) > 90:
            raise InvalidRequest(f"A latitude{where} is beyond 90. Use [lat, lon] degrees.", step)
        span = 2 * largest(np.abs(array))
        longest = parts * (span if moves.metric == kinds.ABSOLUTE else span * span)
        if not longest * max(moves.weight, 1.0) < math.inf:
            raise InvalidRequest(f"Distances{where} overflow. Scale the values down.", step)
        return array


class FixedLayout(TrellisLayout):
    """The same states at every step. It never changes, so threads and streams can share it."""

    def __init__(self, settings: Settings, states: States) -> None:
        super().__init__(settings)
        self.ids, self.values = states.ids, states.values
        moves, transition = self.moves, settings.moves
        moves.width = size = len(states.ids)
        self.check_width(size)
        if isinstance(transition, DistanceCost):
            self._place(states)
        elif isinstance(transition, GraphCost):
            sources, targets = (
                states.numbers([edge[end] for edge in transition.edges], "An edge")
                for end in (0, 1)
            )
            self._link(np.array(sources, int), np.array(targets, int), transition.costs)
        elif isinstance(transition, VaryingCost):
            return
        elif not isinstance(transition, SwitchCost | MatrixCost):
            raise InvalidRequest(
                "A given transition reads each candidate's costs_from. Send candidates, not scores."
            )

        # For a handful of states nothing beats a table, whatever the transition.
        if (
            size <= few.MOST_STATES
            or moves.kind == kinds.LOOKUP
            or (size <= MOST_TABULATED and moves.kind == kinds.DISTANCE)
        ):
            self._make_table()
        most = MOST_SUMMED if moves.metric == kinds.ABSOLUTE else MOST_TABULATED
        if settings.confidence and (
            moves.kind == kinds.TABLE or (moves.kind == kinds.LINE and size <= most)
        ):
            self._make_factors()

    @cached_property
    def _id_array(self) -> NDArray[np.object_]:
        return np.array(self.ids, object)

    def names(self, slots: NDArray[Any]) -> list[str]:
        names: list[str] = self._id_array.take(slots.astype(np.intp)).tolist()
        return names

    def _place(self, states: States) -> None:
        values = states.values or [None] * len(states.ids)
        places = self.read_places(list(map(place_of, states.ids, values, strict=True)))
        moves = self.moves
        moves.values, moves.parts = places.ravel(), places.shape[1]
        if moves.parts == 1:
            moves.kind = kinds.LINE
            moves.order = np.argsort(moves.values, kind="stable").astype(np.int32)
            moves.in_order = bool((np.diff(moves.values) >= 0).all())
            moves.places = moves.values[moves.order]

    def _link(self, sources: NDArray[Any], targets: NDArray[Any], costs: NDArray[Any]) -> None:
        moves = self.moves
        order = np.argsort(targets, kind="stable")
        order = order[costs[order] < math.inf]
        moves.kind, moves.costs = kinds.EDGES, self.checked(costs[order])
        moves.edge_sources = sources[order].astype(np.int32)
        moves.edge_starts = np.searchsorted(targets[order], np.arange(moves.width + 1))
        self._bundle()

    def _bundle(self) -> None:
        moves = self.moves
        costs, states = moves.weight * moves.costs, np.arange(moves.width)
        stays = moves.edge_sources == states.repeat(np.diff(moves.edge_starts))
        moves.stay = np.full(moves.width, math.inf)
        moves.stay[moves.edge_sources[stays]] = costs[stays]
        sources, costs = moves.edge_sources[~stays], costs[~stays]
        starts = np.append(0, np.cumsum(~stays))[moves.edge_starts]
        counts = np.diff(starts)
        targets = np.pad(np.argsort(counts), (0, -len(counts) % LANES), "edge").reshape(-1, LANES)
        depths = counts[targets[:, -1]]
        ends = depths.cumsum()
        # One row for each round of a bundle: its targets, and which of their edges is due.
        owners = targets.repeat(depths, axis=0)
        turns = (np.arange(ends[-1]) - (ends - depths).repeat(depths))[:, np.newaxis]
        real = turns < counts[owners]
        edges = np.where(real, starts[owners] + turns, 0)
        moves.bundle_targets, moves.bundle_ends = targets.astype(np.int32).ravel(), LANES * ends
        moves.bundle_sources = sources[edges].ravel()
        moves.bundle_costs = np.where(real, costs[edges], math.inf).ravel()

    def _make_table(self) -> None:
        moves, size = self.moves, self.moves.width
        if moves.kind != kinds.LOOKUP:
            tabulation.tabulate(moves, costs := np.empty(size * size))
            moves.costs, moves.stride = costs, size
        if size >= _LEAST_BOUNDED and moves.weight == 1:  # a copy would cost more than it saves
            moves.table, moves.pitch = moves.costs, size
        else:
            moves.pitch = max(size + -size % LANES, few.MOST_STATES)
            moves.table = table = aligned(size * moves.pitch + WIDE)
            tabulation.weigh_table(moves, table)
        extremes = np.zeros((4, size + WIDE))
        moves.stay, moves.cheapest_exit, moves.dearest_exit, moves.cheapest_entry = extremes
        moves.spans = np.empty(2 * size, np.int32)
        allowed = tabulation.survey(moves)
        if moves.kind == kinds.LOOKUP and size > few.MOST_STATES and allowed < _SPARSE * size**2:
            places = np.flatnonzero(moves.costs < math.inf)
            self._link(*np.divmod(places, size), moves.costs[places])
            return
        moves.kind, moves.minus_one = kinds.TABLE, -1.0
        moves.indexing, moves.columns = np.zeros(2, np.int64), aligned(size * moves.pitch + WIDE)
        if size <= few.MOST_STATES:
            tabulation.make_index(moves)
        elif size >= _LEAST_BOUNDED:
            # Measured: more of either costs more than the doubtful entries that it would settle.
            moves.leaders, moves.cheap_moves = round(2 * size**0.5), round(0.62 * size**0.5)
            moves.cheap_sources = np.zeros((size + LANES) * moves.cheap_moves, np.int32)
            moves.cheap_costs = aligned(len(moves.cheap_sources))
            moves.tolls, moves.other_cost = np.zeros((2, size + WIDE))

    def _make_factors(self) -> None:
        moves, size = self.moves, self.moves.width
        moves.factors, moves.back_factors = np.zeros((2, size * -(-size // LANES) * LANES))
        tabulation.exponentiate(moves, moves.factors, moves.back_factors)


def fixed_layout(settings: Settings, width: int) -> FixedLayout:
    layout: FixedLayout | None = settings.layouts.get(width)
    if layout is None:
        layout = FixedLayout(settings, settings.state_set or States.numbered(width))
        settings.layouts.clear()
        settings.layouts[width] = layout
    return layout


def table_bytes(settings: Settings, width: int = 0) -> int:
    """The memory that settings hold once they have decoded `width` states."""
    states, transition, tables = settings.state_set, settings.transition, 0
    size = len(states.ids) if states else width
    if settings.model or isinstance(transition, MatrixCost) or size <= few.MOST_STATES:
        tables = 3 + 3 * settings.confidence
    elif isinstance(transition, DistanceCost) and size <= MOST_TABULATED:
        tables = 3 * (states is not None and states.parts > 1) + 3 * settings.confidence
    edges = len(transition.edges) if isinstance(transition, GraphCost) else 0
    return 2000 + 150 * size + 300 * edges + 8 * tables * size * size
