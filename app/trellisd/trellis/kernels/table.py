"""A dense K x K table of costs, skipping the moves that cannot win.

    entry[j] = max_i(before[i] - costs[i, j])

1. Seed each entry with staying put. The best state's dearest move sets a floor under all entries.
2. A state is *active* if its cheapest move reaches that floor. No other state can raise any entry,
   so only the rows of the active ones are tried. With sticky states there are few.
3. If there are many, try only the highest-scoring states (the *leaders*), and the cheapest few
   moves into each target. Any other move scores less than a leader and costs more than those few,
   which bounds its offer. Only a target whose entry is below that bound tries all its sources.

A state that lasts long tends to lead, and to be dear to leave, which would loosen the bound. So in
3 each state has a *toll*, the going cost of a good move from it, which is taken off both its score
and its costs. All of this is exact.
"""

from collections.abc import Callable

import numpy as np

from trellisd.compiled import (
    Floats,
    OutFloats,
    OutInts,
    OutSizes,
    Sizes,
    branch,
    inline,
    routine,
    simd,
)
from trellisd.compiled.simd import LANES
from trellisd.compiled.simd_math import fma
from trellisd.trellis.kernels.moves import INF, Moves
from trellisd.trellis.kernels.rows import (
    WIDE,
    cut_for,
    first_equal,
    last_whole,
    list_above,
    rounded_up,
    splat_wide,
    top_before,
)
from trellisd.trellis.kernels.tabulation import has_index

_CACHED = 72  # states, beyond which a table is read a few rows at a time, each straight through
_ROWS = 8
_TINY = 1e-300


@inline
def _seed(moves: Moves, before: Floats, entry: OutFloats, floor: float, active: OutSizes) -> int:
    """Seed the entries, and list the active states in order. Gives their number."""
    none, listed = splat_wide(-INF), 0
    for first in range(0, len(before), WIDE):
        i = last_whole(first, len(before), WIDE)
        scores = simd.load(before, i, none)
        simd.store(entry, i, scores - simd.load_padded(moves.stay, i, none))
        offers = scores - simd.load_padded(moves.cheapest_exit, i, none)
        found = simd.lanes_above(offers, floor) >> (first - i)
        if found == (1 << WIDE) - 1:
            for lane in range(WIDE):
                simd.raw(active)[listed + lane] = first + lane
            listed, found = listed + WIDE, 0
        while found:
            simd.raw(active)[listed] = first + simd.first_lane(found)
            listed += 1
            found &= found - 1
    return listed


def _raiser(lanes: int) -> Callable[..., None]:
    splat = simd.splatter(lanes)

    @inline
    def raise_part(moves: Moves, before: Floats, entry: OutFloats, j: int, states: Sizes) -> None:
        j = last_whole(j, len(entry), lanes)
        entries, minus = simd.load(entry, j, splat(INF)), splat(moves.minus_one)
        for i in states:
            costs = simd.load_padded(moves.table, i * moves.pitch + j, entries)
            entries = simd.maximum(entries, fma(costs, minus, simd.raw(before)[i]))
        simd.store(entry, j, entries)

    return raise_part


_raise_8, _raise_16, _raise_32 = map(_raiser, (8, 16, WIDE))


@routine
def _raise(
    moves: Moves, before: Floats, entry: OutFloats, first: int, end: int, states: Sizes
) -> None:
    """Raise the entries from `first` to `end - 1` to the offers of `states`, which are in order."""
    together = _ROWS if len(before) > _CACHED else _CACHED
    for k in range(0, len(states), together):
        rows = states[k : k + together]
        low, high = max(first, moves.spans[2 * rows[0]]), min(end, moves.spans[2 * rows[-1] + 1])
        for j in range(low, high, WIDE):
            if j + 16 < high:
                _raise_32(moves, before, entry, j, rows)
            elif j + 8 < high:
                _raise_16(moves, before, entry, j, rows)
            else:
                _raise_8(moves, before, entry, j, rows)


@inline
def _raise_by_cheapest(moves: Moves, before: Floats, entry: OutFloats, j: int) -> None:
    """Raise `WIDE` entries to the offers along their cheapest moves."""
    sources, costs, depth = moves.cheap_sources, moves.cheap_costs, moves.cheap_moves
    for first in range(j, min(j + WIDE, len(before)), LANES):
        entries = simd.load(entry, first, simd.splat(INF))
        for at in range(first * depth, (first + LANES) * depth, LANES):
            offers = simd.gather(before, sources, at) - simd.load_padded(costs, at, entries)
            entries = simd.maximum(entries, offers)
        simd.store(entry, first, entries)


@inline
def list_table_offers(moves: Moves, before: Floats, j: int, offers: OutFloats) -> None:
    if has_index(moves, 1):
        zero = simd.splat(0.0)
        for first in range(0, len(before), LANES):
            i = last_whole(first, len(before), LANES)
            costs = simd.load_padded(moves.columns, j * moves.pitch + i, zero)
            simd.store(offers, i, simd.load(before, i, zero) - costs)
    else:
        for i in range(len(before)):
            offers[i] = before[i] - simd.raw(moves.table)[i * moves.pitch + j]


@inline
def _best_offer(moves: Moves, before: Floats, j: int) -> float:
    tops = none = splat_wide(-INF)
    for first in range(0, len(before), WIDE):
        i = last_whole(first, len(before), WIDE)
        costs = simd.load_padded(moves.columns, j * moves.pitch + i, none)
        tops = simd.maximum(tops, simd.load(before, i, none) - costs)
    return float(simd.largest(tops))


@branch
def _enter_by_bound(moves: Moves, before: Floats, entry: OutFloats, scratch: OutFloats) -> int:
    """Finish entries for as long as the bound settles most of them. Gives the first one left."""
    size, zero = len(before), splat_wide(0.0)
    net, leaders = scratch[:size], scratch[size:].view(np.int64)
    for i in range(0, size, WIDE):
        simd.store(net, i, simd.load(before, i, zero) - simd.load_padded(moves.tolls, i, zero))
    cut = cut_for(net, moves.leaders)
    leaders = leaders[: list_above(net, cut, leaders)]
    for j in range(0, size, WIDE):
        if j <= WIDE:  # the first few entries show whether the bound is of any use
            _raise(moves, before, entry, j, size if j else WIDE, leaders)
        _raise_by_cheapest(moves, before, entry, j)
        bound = rounded_up(cut) - simd.load_padded(moves.other_cost, j, zero)
        doubtful = simd.lanes_below(simd.load(entry, j, splat_wide(INF)), bound)
        if simd.count_lanes(doubtful) > WIDE // 2:
            return j
        while doubtful:
            target = j + simd.first_lane(doubtful)
            entry[target] = _best_offer(moves, before, target)
            doubtful &= doubtful - 1
    return size


@branch
def enter_table(moves: Moves, before: Floats, entry: OutFloats, scratch: OutFloats) -> int:
    """Lists the active states at the start of `scratch`, and gives their number."""
    size, best = len(before), max(first_equal(before, top_before(moves, before)), 0)
    # Just under the floor, so that a state that could tie is active too.
    floor = -rounded_up(moves.dearest_exit[best] - before[best]) - _TINY
    active, first = scratch.view(np.int64), 0
    active = active[: _seed(moves, before, entry, floor, active)]
    if 0 < 2 * moves.leaders < len(active) and has_index(moves, len(active) // LANES):
        first = _enter_by_bound(moves, before, entry, scratch[size:])
    if first < size:
        _raise(moves, before, entry, first, size, active)
    return len(active)


@inline
def _first_source(moves: Moves, before: Floats, j: int, entry: float) -> int:
    none = splat_wide(-INF)
    for first in range(0, len(before), WIDE):
        i = last_whole(first, len(before), WIDE)
        costs = simd.load_padded(moves.columns, j * moves.pitch + i, none)
        found = simd.lanes_equal(simd.load(before, i, none) - costs, entry)
        if found:
            return i + int(simd.first_lane(found))
    return -1


@branch
def table_sources(moves: Moves, before: Floats, sources: OutInts, scratch: OutFloats) -> None:
    """The first best predecessor of every state, or -1."""
    size, entry, never = len(before), scratch[: len(before)], splat_wide(INF)
    active = scratch[size:].view(np.int64)[: enter_table(moves, before, entry, scratch[size:])]
    for j in range(size):
        if entry[j] == -INF:
            entry[j] = INF  # so that no offer equals it
        sources[j] = j if before[j] - moves.stay[j] == entry[j] else -1
    # A column is in one piece, and its search ends early.
    if 4 * len(active) > size > WIDE and has_index(moves, len(active) // LANES):
        for j in range(size):
            sources[j] = _first_source(moves, before, j, entry[j])
        return
    for i in active:
        for first in range(moves.spans[2 * i], min(moves.spans[2 * i + 1], size), WIDE):
            j = last_whole(first, size, WIDE)
            offers = before[i] - simd.load_padded(moves.table, i * moves.pitch + j, never)
            found = simd.lanes_equal(offers, simd.load(entry, j, never))
            while found:
                target = j + simd.first_lane(found)
                if not 0 <= sources[target] < i:
                    sources[target] = i
                found &= found - 1
