"""A dense K x K table of costs, skipping the moves that cannot win.

    entry[j] = max_i(before[i] - costs[i, j])

1. Seed each entry with the better of two offers: staying put, and coming from the best state.
2. A state is *active* if its cheapest move could beat the worst seed. No other state can raise any
   entry, so only the active ones are tried. With sticky states there are few.
3. If there are many, try only the highest-scoring states (the *leaders*), and the cheapest few
   moves into each target. Any other move scores less than a leader and costs more than those few,
   which bounds its offer. Only a target whose entry is below that bound tries all its sources.

A state that lasts long tends to lead, and to be dear to leave, which would loosen the bound. So in
3 each state has a *toll*, the going cost of a good move from it, which is taken off both its score
and its costs. All of this is exact.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from trellisd.compiled import (
    Floats,
    OutFloats,
    OutInts,
    OutSizes,
    Sizes,
    branch,
    inline,
    simd,
)
from trellisd.compiled.simd import LANES
from trellisd.compiled.simd_math import fma
from trellisd.trellis.kernels.moves import INF, Moves
from trellisd.trellis.kernels.panels import PANEL, panel_row
from trellisd.trellis.kernels.rows import cut_for, first_equal, list_above, rounded_up, top_before

_CACHED = 300  # states, beyond which scattered rows of the table must be asked for ahead
_splat = simd.splatter(PANEL)


@inline
def _seed(moves: Moves, before: Floats, best: int, j: int) -> Any:
    """The better of staying put and coming from `best`, for a panel. Spare lanes are infinite."""
    zero = _splat(0.0)
    stay = simd.load(before, j, _splat(INF)) - simd.load_padded(moves.stay, j, zero)
    come = before[best] - simd.load_padded(moves.table, panel_row(len(before), j, best), zero)
    return simd.maximum(stay, come)


@inline
def _active(moves: Moves, before: Floats, i: int, floor: float) -> int:
    """One bit for each state from `i` on that is active: its cheapest move beats `floor`."""
    none = _splat(-INF)
    offers = simd.load(before, i, none) - simd.load_padded(moves.cheapest_exit, i, none)
    return int(simd.lanes_above(offers, floor))


def _raiser(lanes: int) -> Callable[..., None]:
    splat = simd.splatter(lanes)

    @inline
    def raise_panel(moves: Moves, before: Floats, entry: OutFloats, j: int, states: Sizes) -> None:
        size, table, scores = len(before), moves.table, simd.raw(before)
        entries, minus = simd.load(entry, j, splat(INF)), splat(moves.minus_one)
        listed, span = len(states) < size, simd.raw(moves.panel_spans[2 * (j // PANEL) :])
        first, end = 0 if listed else span[0], len(states) if listed else span[1]
        for k in range(first, end):
            i = simd.raw(states)[k] if listed else k
            if listed and size > _CACHED:
                for lane in range(0, lanes, LANES):
                    simd.prefetch(table, panel_row(size, j + PANEL, i) + lane)
            costs = simd.load_padded(table, panel_row(size, j, i), entries)
            entries = simd.maximum(entries, fma(costs, minus, scores[i]))
        simd.store(entry, j, entries)

    return raise_panel


_raise_8, _raise_16, _raise_32 = map(_raiser, (8, 16, PANEL))


@inline
def _raise(moves: Moves, before: Floats, entry: OutFloats, j: int, states: Sizes) -> None:
    """Raise a panel's entries to the offers of `states`. A list of all is not read."""
    if j + 16 < len(before):
        _raise_32(moves, before, entry, j, states)
    elif j + 8 < len(before):
        _raise_16(moves, before, entry, j, states)
    else:
        _raise_8(moves, before, entry, j, states)


@inline
def _raise_by_cheapest(moves: Moves, before: Floats, entry: OutFloats, j: int) -> None:
    """Raise a panel's entries to the offers along their cheapest moves."""
    sources, costs, depth = moves.cheap_sources, moves.cheap_costs, moves.cheap_moves
    for first in range(j, min(j + PANEL, len(before)), LANES):
        entries = simd.load(entry, first, simd.splat(INF))
        for at in range(first * depth, (first + LANES) * depth, LANES):
            offers = simd.gather(before, sources, at) - simd.load_padded(costs, at, entries)
            entries = simd.maximum(entries, offers)
        simd.store(entry, first, entries)


@inline
def _best_offer(moves: Moves, before: Floats, j: int) -> float:
    tops = none = _splat(-INF)
    for i in range(0, len(before), PANEL):
        costs = simd.load_padded(moves.columns, j * moves.padded + i, none)
        tops = simd.maximum(tops, simd.load(before, i, none) - costs)
    return float(simd.largest(tops))


@branch
def _enter_by_bound(moves: Moves, before: Floats, entry: OutFloats, scratch: OutFloats) -> int:
    """Finish panels for as long as the bound settles most entries. Gives the first one left."""
    net, leaders, zero = scratch[: len(before)], scratch[len(before) :].view(np.int64), _splat(0.0)
    for i in range(0, len(before), PANEL):
        simd.store(net, i, simd.load(before, i, zero) - simd.load_padded(moves.tolls, i, zero))
    cut = cut_for(net, moves.leaders)
    leaders = leaders[: list_above(net, cut, leaders)]
    for j in range(0, len(before), PANEL):
        _raise(moves, before, entry, j, leaders)
        _raise_by_cheapest(moves, before, entry, j)
        bound = rounded_up(cut) - simd.load_padded(moves.other_cost, j, zero)
        doubtful = simd.lanes_below(simd.load(entry, j, _splat(INF)), bound)
        if simd.count_lanes(doubtful) > PANEL // 2:
            return j
        while doubtful:
            target = j + simd.first_lane(doubtful)
            entry[target] = _best_offer(moves, before, target)
            doubtful &= doubtful - 1
    return len(before)


@inline
def _list_active(moves: Moves, before: Floats, floor: float, best: int, states: OutSizes) -> int:
    """List the active states other than `best`, and give their number."""
    listed = 0
    for i in range(0, len(before), PANEL):
        found = _active(moves, before, i, floor)
        while found:
            states[listed] = i + simd.first_lane(found)
            listed += states[listed] != best
            found &= found - 1
    return listed


@branch
def enter_table(moves: Moves, before: Floats, entry: OutFloats, scratch: OutFloats) -> float:
    """Gives a floor that no entry is below."""
    size, lows = len(before), _splat(INF)
    best = max(first_equal(before, top_before(moves, before)), 0)
    for j in range(0, size, PANEL):
        seeds = _seed(moves, before, best, j)
        simd.store(entry, j, seeds)
        lows = simd.minimum(lows, seeds)

    # Any other state matters only if it can beat the worst of those seeds.
    floor, active, states, first = float(simd.smallest(lows)), 0, scratch.view(np.int64), 0
    for i in range(0, size, PANEL):
        active += simd.count_lanes(_active(moves, before, i, floor))
    if moves.leaders and active > 2 * moves.leaders:
        first = _enter_by_bound(moves, before, entry, scratch)
    if first < size:
        crowded = 3 * active > 2 * size  # so that going through all states is quicker than a list
        listed = size if crowded else _list_active(moves, before, floor, best, states)
        if listed:
            for j in range(first, size, PANEL):
                _raise(moves, before, entry, j, states[:listed])
    return floor


@inline
def _first_source(moves: Moves, before: Floats, j: int, entry: float) -> int:
    none, span = _splat(-INF), moves.panel_spans[2 * (j // PANEL) :]
    for i in range(span[0] - span[0] % PANEL, span[1], PANEL):
        costs = simd.load_padded(moves.columns, j * moves.padded + i, none)
        found = simd.lanes_equal(simd.load(before, i, none) - costs, entry)
        if found:
            return i + int(simd.first_lane(found))
    return -1


@branch
def table_sources(moves: Moves, before: Floats, sources: OutInts, scratch: OutFloats) -> None:
    """The first best predecessor of every state, or -1."""
    size, entry, never = len(before), scratch[: len(before)], _splat(INF)
    floor, active = enter_table(moves, before, entry, scratch[size:]), 0
    for j in range(size):
        if entry[j] == -INF:
            entry[j] = INF  # so that no offer equals it
        sources[j] = -1
        active += before[j] > -INF and before[j] - moves.cheapest_exit[j] >= floor
    if 4 * active > size > PANEL:  # a column is in one piece, and its search ends early
        for j in range(size):
            sources[j] = _first_source(moves, before, j, entry[j])
        return
    for i in range(size - 1, -1, -1):  # backward, so that the first of equals is written last
        if before[i] - moves.stay[i] == entry[i]:
            sources[i] = i
        if before[i] > -INF and before[i] - moves.cheapest_exit[i] >= floor:
            for j in range(0, size, PANEL):
                offers = before[i] - simd.load_padded(moves.table, panel_row(size, j, i), never)
                found = simd.lanes_equal(offers, simd.load(entry, j, never))
                while found:
                    sources[j + simd.first_lane(found)] = i
                    found &= found - 1
