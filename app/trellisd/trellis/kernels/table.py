"""Dense transitions between many states, skipping the predecessors that cannot win."""

from typing import Any

import numpy as np

from trellisd.compiled import Floats, OutFloats, OutInts, inline, kernel, routine, simd
from trellisd.trellis.kernels.moves import INF, Moves, cost_of, weigh
from trellisd.trellis.kernels.rows import fill, first_best

# A table is cut into panels of this many columns, so that a panel's part of a row fits in
# registers and the whole panel is read in one sweep.
PANEL = 32
_splat = simd.splatter(PANEL)


@kernel
def tabulate(moves: Moves, costs: OutFloats) -> None:
    """Write out the costs of any transition between fixed states."""
    for i in range(moves.width):
        for j in range(moves.width):
            costs[i * moves.width + j] = cost_of(moves, 1, i, j)


@kernel
def lay_out(
    moves: Moves, table: OutFloats, columns: OutFloats, exits: OutFloats, entries: OutFloats
) -> None:
    """Fill the weighted tables, and the cheapest moves between two different states."""
    size, padded, costs = moves.width, len(table) // moves.width, simd.raw(moves.costs)
    fill(exits, INF)
    fill(entries, INF)
    for top in range(0, padded, PANEL):  # square by square, to transpose within the cache
        for j in range(padded):
            panel = j // PANEL * PANEL * size + j % PANEL
            for i in range(top, top + PANEL):
                cost = weigh(moves, costs[i * size + j]) if i < size and j < size else INF
                if i < size:
                    table[panel + i * PANEL] = cost
                if j < size:
                    columns[j * padded + i] = cost
                if i != j and cost < INF:
                    exits[i], entries[j] = min(exits[i], cost), min(entries[j], cost)


@inline
def _seed(moves: Moves, before: Floats, best: int, j: int) -> Any:
    """The better of staying put and coming from `best`, for a panel. Spare lanes are infinite."""
    zero = _splat(0.0)
    stay = simd.load(before, j, _splat(INF)) - simd.load_padded(moves.stay, j, zero)
    come = before[best] - simd.load_padded(moves.table, j * len(before) + best * PANEL, zero)
    return simd.maximum(stay, come)


@inline
def _rivals(moves: Moves, before: Floats, i: int, floor: float) -> int:
    """One bit for each state from `i` on whose cheapest move beats `floor`."""
    none = _splat(-INF)
    offers = simd.load(before, i, none) - simd.load_padded(moves.cheapest_exit, i, none)
    return int(simd.lanes_above(offers, floor))


@routine
def enter_table(moves: Moves, before: Floats, entry: OutFloats, scratch: OutFloats) -> float:
    """Gives a floor that no entry is below."""
    size, table, best, lows = len(before), moves.table, max(first_best(before), 0), _splat(INF)
    for j in range(0, size, PANEL):
        lows = simd.minimum(lows, _seed(moves, before, best, j))

    # Any other state matters only if it can beat the worst of those seeds.
    floor, count = simd.smallest(lows), 0
    for i in range(0, size, PANEL):
        count += simd.count_lanes(_rivals(moves, before, i, floor))
    crowded = 3 * count > 2 * size  # so that going through all states is quicker than a list
    rivals, scores, count = simd.raw(scratch.view(np.int64)), simd.raw(before), 0
    for i in range(0, 0 if crowded else size, PANEL):
        found = _rivals(moves, before, i, floor)
        while found:
            rivals[count] = i + simd.first_lane(found)
            count += 1
            found &= found - 1

    for j in range(0, size, PANEL):
        entries = _seed(moves, before, best, j)
        for i in range(size if crowded else 0):
            costs = simd.load_padded(table, j * size + i * PANEL, lows)
            entries = simd.maximum(entries, scores[i] - costs)
        for k in range(count):
            costs = simd.load_padded(table, j * size + rivals[k] * PANEL, lows)
            entries = simd.maximum(entries, scores[rivals[k]] - costs)
        simd.store(entry, j, entries)
    return float(floor)


@routine
def table_sources(moves: Moves, before: Floats, sources: OutInts, scratch: OutFloats) -> None:
    """The first best predecessor of every state, or -1, at about twice the cost of entering."""
    size, entry, never = len(before), scratch[: len(before)], _splat(INF)
    floor = enter_table(moves, before, entry, scratch[size:])
    for j in range(size):
        if entry[j] == -INF:
            entry[j] = INF  # so that no offer equals it
        sources[j] = -1
    for i in range(size - 1, -1, -1):  # backward, so that the first of equals is written last
        if before[i] - moves.stay[i] == entry[i]:
            sources[i] = i
        if before[i] > -INF and before[i] - moves.cheapest_exit[i] >= floor:
            for j in range(0, size, PANEL):
                offers = before[i] - simd.load_padded(moves.table, j * size + i * PANEL, never)
                found = simd.lanes_equal(offers, simd.load(entry, j, never))
                while found:
                    sources[j + simd.first_lane(found)] = i
                    found &= found - 1
