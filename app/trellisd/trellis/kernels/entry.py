"""What each kind of transition supplies: the best entry into each candidate, and its source.

    offer(i, j) = before[i] - weight * cost(i, j)
    entry[j] = max_i offer(i, j)        source[j] = the first i with that offer

`before` holds the scores of the candidates of step `t - 1`, none of them above 0. Trying every pair
takes K x K time, and most kinds do better. With a switch cost, a candidate is best entered from
itself or from the best one. A graph tries only its edges. `table` and `line` have the others.
"""

from typing import Any

from trellisd.compiled import Floats, OutFloats, OutInts, branch, inline, routine, simd
from trellisd.compiled.simd import LANES
from trellisd.compiled.simd_math import load_first, where_above
from trellisd.trellis.kernels.globe import enter_globe
from trellisd.trellis.kernels.line import enter_line, line_offers, line_sources, nearby_source
from trellisd.trellis.kernels.moves import (
    DISTANCE,
    EDGES,
    HAVERSINE,
    INF,
    LINE,
    SWITCH,
    TABLE,
    VARYING,
    Moves,
    cost_of,
    same,
    slot,
    table_into,
    weigh,
)
from trellisd.trellis.kernels.rows import (
    WIDE,
    fill,
    first_best,
    last_whole,
    splat_wide,
    top_before,
    top_of,
)
from trellisd.trellis.kernels.table import enter_table, list_table_offers, table_sources


@routine
def list_offers(moves: Moves, t: int, before: Floats, j: int, offers: OutFloats) -> None:
    """The offer of every candidate of step `t - 1` to candidate `j`."""
    zero = simd.splat(0.0)
    if moves.kind == TABLE:
        list_table_offers(moves, before, j, offers)
    elif moves.kind == SWITCH:
        for i in range(0, len(before), LANES):
            simd.store(offers, i, simd.load(before, i, zero) - weigh(moves, moves.switch_cost))
        i = same(moves, t, j)
        if i >= 0:
            offers[i] = before[i]
    elif moves.kind == LINE:
        line_offers(moves, t - 1, before, moves.values[slot(moves, t, j)], offers)
    elif moves.kind == EDGES:
        fill(offers, -INF)
        at = slot(moves, t, j)
        for edge in range(moves.edge_starts[at], moves.edge_starts[at + 1]):
            i = moves.edge_sources[edge]
            offers[i] = before[i] - moves.weight * moves.costs[edge]
    elif moves.kind == VARYING and moves.width:
        column = simd.raw(moves.costs[table_into(moves, t) + j :])
        for i in range(len(before)):
            offers[i] = before[i] - weigh(moves, column[i * len(before)])
    else:
        for i in range(len(before)):
            offers[i] = before[i] - weigh(moves, cost_of(moves, t, i, j))


@routine
def best_source(moves: Moves, t: int, before: Floats, j: int, scratch: OutFloats) -> int:
    """The first candidate of step `t - 1` with the best offer to `j`, or -1 if none has one."""
    if moves.kind == EDGES:
        best, top, at = -1, -INF, slot(moves, t, j)
        for edge in range(moves.edge_starts[at], moves.edge_starts[at + 1]):
            i = int(moves.edge_sources[edge])
            offer = before[i] - moves.weight * moves.costs[edge]
            if offer > top or (offer == top and i < best):
                best, top = i, offer
        return best
    # Staying wins outright when it beats what a score of 0 could offer from elsewhere.
    if moves.kind == TABLE and before[j] - moves.stay[j] > -moves.cheapest_entry[j]:
        return j
    if moves.kind == SWITCH:
        i = same(moves, t, j)
        if i >= 0 and before[i] > -weigh(moves, moves.switch_cost):
            return i
    if moves.kind == LINE:
        certain, i = nearby_source(moves, t, before, j)
        if certain:
            return i
    list_offers(moves, t, before, j, scratch[: len(before)])
    return first_best(scratch[: len(before)])


@routine
def best_sources(
    moves: Moves, t: int, before: Floats, sources: OutInts, scratch: OutFloats
) -> None:
    """`best_source` of every candidate."""
    if moves.kind == TABLE:
        table_sources(moves, before, sources, scratch)
        return
    if moves.kind == LINE and line_sources(moves, t, before, sources, scratch):
        return
    lead, change = -1, -INF
    if moves.kind == SWITCH:
        for i in range(len(before)):
            if before[i] - weigh(moves, moves.switch_cost) > change:
                lead, change = i, before[i] - weigh(moves, moves.switch_cost)
    for j in range(len(sources)):
        i = same(moves, t, j)
        if moves.kind != SWITCH or (i == lead and i >= 0):
            sources[j] = best_source(moves, t, before, j, scratch)
        elif i >= 0 and (before[i] > change or (before[i] == change and i < lead)):
            sources[j] = i
        else:
            sources[j] = lead


@inline
def _enter_switch(
    moves: Moves, t: int, before: Floats, entry: OutFloats, scratch: OutFloats
) -> None:
    top = top_before(moves, before)
    change = top - weigh(moves, moves.switch_cost)
    if moves.width:
        for first in range(0, len(entry), WIDE):
            j = last_whole(first, len(entry), WIDE)
            simd.store(entry, j, simd.maximum(simd.load(before, j, splat_wide(0.0)), change))
    else:
        for j in range(len(entry)):
            i = same(moves, t, j)
            entry[j] = max(before[i], change) if i >= 0 else change
    if change > top:  # changing earns a reward, which the best candidate cannot pay to itself
        lead = first_best(before)
        for j in range(len(entry)):
            if same(moves, t, j) == lead:
                list_offers(moves, t, before, j, scratch[: len(before)])
                entry[j] = top_of(scratch[: len(before)])


@inline
def _enter_edges(moves: Moves, t: int, before: Floats, entry: OutFloats) -> None:
    first = slot(moves, t, 0)
    for j in range(len(entry)):
        entry[j] = -INF
        for edge in range(moves.edge_starts[first + j], moves.edge_starts[first + j + 1]):
            offer = before[moves.edge_sources[edge]] - moves.weight * moves.costs[edge]
            entry[j] = max(entry[j], offer)


@branch
def _enter_bundles(moves: Moves, before: Floats, entry: OutFloats) -> None:
    """`_enter_edges` for fixed states, a vector at a time, in loops whose ends can be predicted."""
    sources, costs = moves.bundle_sources, moves.bundle_costs
    targets, best, edge = simd.raw(moves.bundle_targets), simd.raw(entry), 0
    for bundle, end in enumerate(moves.bundle_ends):
        tops = simd.splat(-INF)
        while edge < end:
            offers = simd.gather(before, sources, edge) - simd.load_padded(costs, edge, tops)
            tops = simd.maximum(tops, offers)
            edge += LANES
        for lane in range(LANES):
            best[targets[LANES * bundle + lane]] = tops[lane]
    zero = splat_wide(0.0)
    for j in range(0, len(entry), WIDE):
        stays = simd.load(before, j, zero) - simd.load(moves.stay, j, zero)
        simd.store(entry, j, simd.maximum(simd.load(entry, j, zero), stays))


@inline
def varying_offers(moves: Moves, at: int, count: int, scores: simd.Vector) -> Any:
    """`scores` less up to `count` weighted costs from `at` on. A weight of 0 allows no more."""
    costs = load_first(moves.costs, at, count, simd.splat(INF))
    return where_above(0.0 - costs, -INF, scores - moves.weight * costs, -INF)


@branch
def _enter_varying(moves: Moves, t: int, before: Floats, entry: OutFloats) -> None:
    size, table = len(before), table_into(moves, t)
    for j in range(0, size, LANES):
        tops = simd.splat(-INF)
        for i in range(size):
            offers = varying_offers(moves, table + i * size + j, size - j, simd.splat(before[i]))
            tops = simd.maximum(tops, offers)
        simd.store(entry, j, tops)


@branch
def _enter_pairs(moves: Moves, t: int, before: Floats, entry: OutFloats) -> None:
    lead = max(first_best(before), 0)
    for j in range(len(entry)):
        top = before[lead] - weigh(moves, cost_of(moves, t, lead, j))
        for i in range(len(before)):
            if before[i] > top or moves.kind != DISTANCE:  # a distance is never negative
                top = max(top, before[i] - weigh(moves, cost_of(moves, t, i, j)))
        entry[j] = top


@branch
def enter(moves: Moves, t: int, before: Floats, entry: OutFloats, scratch: OutFloats) -> None:
    """The best offer to each candidate of step `t`."""
    if moves.kind == TABLE:
        enter_table(moves, before, entry, scratch)
    elif moves.kind == SWITCH:
        _enter_switch(moves, t, before, entry, scratch)
    elif moves.kind == EDGES and moves.width:
        _enter_bundles(moves, before, entry)
    elif moves.kind == EDGES:
        _enter_edges(moves, t, before, entry)
    elif moves.kind == LINE:
        enter_line(moves, t, before, entry, scratch)
    elif moves.kind == VARYING and moves.width:
        _enter_varying(moves, t, before, entry)
    elif moves.kind == DISTANCE and moves.metric == HAVERSINE:
        enter_globe(moves, t, before, entry, scratch)
    else:
        _enter_pairs(moves, t, before, entry)
