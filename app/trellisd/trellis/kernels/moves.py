"""A transition as kernels see it: the shape of the steps, and the cost of any one move."""

import math

from trellisd.compiled import (
    Floats,
    Ints,
    OutFloats,
    OutInts,
    OutSizes,
    Sizes,
    branch,
    inline,
    routine,
)
from trellisd.compiled.struct import Struct

INF = math.inf

# Kinds of transition.
TABLE = 0  # a dense table over fixed states
SWITCH = 1
EDGES = 2  # a list of the moves into each candidate
LINE = 3  # a distance between plain numbers
DISTANCE = 4  # a distance between vectors
LOOKUP = 5  # a dense table, of which each step uses some states
VARYING = 6  # a dense table for each step

ANEW = -1  # in place of the table that leads into a step: none does, and the step pays `initial`

METRICS = ("absolute", "squared", "euclidean", "haversine")
ABSOLUTE, SQUARED, EUCLIDEAN, HAVERSINE = range(len(METRICS))
EARTH_RADIUS = 6_371_008.8


class Moves(Struct):
    """Arrays "by slot" have one entry a state if `width` is set, and else one a candidate."""

    kind: int
    weight: float
    width: int  # 0 when candidates change from step to step
    layers: int  # min_duration
    distinct: bool  # a path may not enter the id that it is in, so it has one sequence of nodes
    initial: Floats  # by state: the cost of starting there; empty when that is free

    # Candidates that change.
    starts: Sizes  # by step, and one more: its first slot
    same: Ints  # by slot: the place of its id in the step before, or -1
    keys: Ints  # by slot: its state

    # By step: which of the tables in `costs` leads into it, or ANEW. It is empty where neither is
    # needed, and only then may decoders share the struct.
    into: Ints
    origin: int  # the place in `into` of the step that kernels call 0

    switch_cost: float
    costs: Floats  # [from, to], `stride` apart. VARYING: [table, from, to]. EDGES: by edge
    stride: int

    # TABLE, all weighted.
    table: Floats  # [from, to]
    pitch: int  # from one row of `table` or `columns` to the next. Any padding is infinite
    # By state: no move from it or a later one leads below the first number, and none from it or an
    # earlier one reaches the second. That bounds the work on a band.
    spans: OutInts
    stay: OutFloats  # EDGES between fixed states have it too; else empty
    cheapest_exit: OutFloats  # to any other state
    dearest_exit: OutFloats  # to any state
    cheapest_entry: OutFloats  # from any other state
    # Unknown to the compiler, so that subtracting by it keeps the CPU's adders free for maxima.
    minus_one: float

    # The index of a TABLE, which is filled on demand: ask `has_index` first.
    indexing: OutSizes
    columns: OutFloats  # [to, from]
    leaders: int  # how many of the best states have all their moves tried; 0 in a small table
    tolls: OutFloats  # by state; moves are ranked by their cost less their source's toll
    cheap_moves: int  # how many of the cheapest moves into each state are listed
    cheap_sources: OutInts  # in turns of a vector of states
    cheap_costs: OutFloats  # infinite where a state has fewer
    other_cost: OutFloats  # by state: of its cheapest move that is not among them, less the toll

    edge_starts: Sizes  # by slot, and one more: its first edge
    edge_sources: Ints

    # EDGES between fixed states, again: in bundles of `LANES` targets with about as many edges.
    # Staying put is left to `stay`, which needs no gathering.
    bundle_targets: Ints
    bundle_ends: Sizes
    bundle_sources: Ints  # the targets' edges in turn
    bundle_costs: Floats  # weighted; infinite where a target has run out of edges

    metric: int
    cap: float
    max_jump: float
    parts: int  # of each value
    values: Floats  # by slot
    order: Ints  # LINE, by slot: each step's candidates by rising value
    in_order: bool  # fixed states are listed that way already
    places: Floats  # LINE, by slot: the values in that order

    # For sums over paths: exp(least - weighted cost), or empty. [from, to] and [to, from].
    factors: Floats
    back_factors: Floats
    least: float


@inline
def start(moves: Moves, t: int) -> int:
    """Where the scores of step `t` begin."""
    return t * moves.width if moves.width else moves.starts[t]


@inline
def width(moves: Moves, t: int) -> int:
    return moves.width or moves.starts[t + 1] - moves.starts[t]


@inline
def slot(moves: Moves, t: int, candidate: int) -> int:
    return candidate if moves.width else moves.starts[t] + candidate


@inline
def slots_of(moves: Moves, t: int) -> slice:
    """Step `t` in an array that is by slot."""
    return slice(slot(moves, t, 0), slot(moves, t, 0) + width(moves, t))


@inline
def same(moves: Moves, t: int, candidate: int) -> int:
    return candidate if moves.width else moves.same[moves.starts[t] + candidate]


@inline
def candidate_of(moves: Moves, t: int, node: int) -> int:
    return node if moves.layers == 1 else node % width(moves, t)


@inline
def cells_of(moves: Moves, t: int) -> slice:
    """Step `t` in an array with one entry for each candidate."""
    return slice(start(moves, t), start(moves, t + 1))


@inline
def nodes_of(moves: Moves, t: int) -> slice:
    """Step `t` in an array with one entry for each node."""
    return slice(start(moves, t) * moves.layers, start(moves, t + 1) * moves.layers)


@inline
def begins_anew(moves: Moves, t: int) -> bool:
    return len(moves.into) > 0 and moves.into[moves.origin + t] == ANEW


@inline
def table_into(moves: Moves, t: int) -> int:
    """Where the VARYING costs into step `t` begin. It must not begin anew."""
    return int(moves.into[moves.origin + t]) * moves.stride * moves.stride


@inline
def weigh(moves: Moves, cost: float) -> float:
    return INF if cost == INF else moves.weight * cost


@inline
def line_cost(squared: bool, cap: float, max_jump: float, a: float, b: float) -> float:
    gap = abs(a - b)
    return INF if gap > max_jump else min(gap * gap if squared else gap, cap)


@branch
def _distance_cost(moves: Moves, a: int, b: int) -> float:
    values, a, b = moves.values, a * moves.parts, b * moves.parts
    if moves.metric == HAVERSINE:
        north = math.sin(math.radians(values[b] - values[a]) / 2)
        east = math.sin(math.radians(values[b + 1] - values[a + 1]) / 2)
        shrink = math.cos(math.radians(values[a])) * math.cos(math.radians(values[b]))
        chord = math.sqrt(north * north + shrink * east * east)
        cost = jump = 2 * EARTH_RADIUS * math.asin(min(chord, 1.0))
    else:
        cost = 0.0
        for part in range(moves.parts):
            gap = values[a + part] - values[b + part]
            cost += abs(gap) if moves.metric == ABSOLUTE else gap * gap
        jump = cost if moves.metric == ABSOLUTE else math.sqrt(cost)
        if moves.metric == EUCLIDEAN:
            cost = jump
    return INF if jump > moves.max_jump else min(cost, moves.cap)


@routine
def cost_of(moves: Moves, t: int, i: int, j: int) -> float:
    """The cost, before the weight, from candidate `i` of step `t - 1` to candidate `j` of `t`."""
    if moves.kind == TABLE:
        return float(moves.costs[i * moves.stride + j])
    if moves.kind == SWITCH:
        return 0.0 if same(moves, t, j) == i else moves.switch_cost
    a, b = slot(moves, t - 1, i), slot(moves, t, j)
    if moves.kind == LOOKUP:
        return float(moves.costs[moves.keys[a] * moves.stride + moves.keys[b]])
    if moves.kind == VARYING:
        if not moves.width:
            i, j = moves.keys[a], moves.keys[b]
        return float(moves.costs[table_into(moves, t) + i * moves.stride + j])
    if moves.kind == LINE:
        squared = moves.metric == SQUARED
        return line_cost(squared, moves.cap, moves.max_jump, moves.values[a], moves.values[b])
    if moves.kind == DISTANCE:
        return _distance_cost(moves, a, b)
    for edge in range(moves.edge_starts[b], moves.edge_starts[b + 1]):
        if moves.edge_sources[edge] == i:
            return float(moves.costs[edge])
    return INF


@inline
def initial_cost(moves: Moves, t: int, j: int) -> float:
    if len(moves.initial) == 0:
        return 0.0
    return float(moves.initial[j if moves.width else moves.keys[slot(moves, t, j)]])
