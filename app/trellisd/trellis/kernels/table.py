"""Dense transitions between many states, skipping the predecessors that cannot win."""

from trellisd.compiled import Floats, OutFloats, OutInts, inline, kernel, routine, simd
from trellisd.compiled.simd import LANES
from trellisd.trellis.kernels.moves import INF, Moves, cost_of, weigh
from trellisd.trellis.kernels.rows import fill, first_best

_TILE = 16  # a square that stays in cache while it is transposed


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
    """Fill the weighted tables, padded already, and the cheapest moves between two states."""
    size, padded, costs = moves.width, moves.padded, moves.costs
    fill(exits, INF)
    fill(entries, INF)
    for top in range(0, size, _TILE):
        for j in range(size):
            for i in range(top, min(top + _TILE, size)):
                cost = weigh(moves, costs[i * size + j])
                table[i * padded + j] = columns[j * padded + i] = cost
                if i != j:
                    exits[i], entries[j] = min(exits[i], cost), min(entries[j], cost)


@inline
def _lowest(row: Floats) -> float:
    none = lows = simd.splat(INF)
    for i in range(0, len(row), LANES):
        lows = simd.minimum(lows, simd.load(row, i, none))
    return float(simd.smallest(lows))


@routine
def enter_table(moves: Moves, before: Floats, entry: OutFloats, rivals: OutFloats) -> None:
    size, table, exits = len(before), moves.table, moves.cheapest_exit
    padded = moves.padded
    none, zero = simd.splat(-INF), simd.splat(0.0)

    # Staying put, and coming from the best state, are usually all that matters.
    best = max(first_best(before), 0)
    for j in range(0, size, LANES):
        stay = simd.load(before, j, none) - simd.load(moves.stay, j, zero)
        come = before[best] - simd.load_padded(table, best * padded + j, zero)
        simd.store(entry, j, simd.maximum(stay, come))

    # Any other state matters only if its cheapest move beats the worst entry so far.
    floor, count = _lowest(entry), 0
    for i in range(0, size, LANES):
        found = simd.lanes_above(simd.load(before, i, none) - simd.load(exits, i, zero), floor)
        while found:
            rivals[count] = i + simd.first_lane(found)
            count += 1
            found &= found - 1

    # Four at a time, so that `entry` is read and written a quarter as often.
    rivals[count] = rivals[count + 1] = rivals[count + 2] = best
    for k in range(0, count, 4):
        a, b, c, d = int(rivals[k]), int(rivals[k + 1]), int(rivals[k + 2]), int(rivals[k + 3])
        from_a, from_b, from_c, from_d = before[a], before[b], before[c], before[d]
        for j in range(0, size, LANES):
            one = simd.maximum(
                from_a - simd.load_padded(table, a * padded + j, zero),
                from_b - simd.load_padded(table, b * padded + j, zero),
            )
            other = simd.maximum(
                from_c - simd.load_padded(table, c * padded + j, zero),
                from_d - simd.load_padded(table, d * padded + j, zero),
            )
            offer = simd.maximum(one, other)
            simd.store(entry, j, simd.maximum(simd.load(entry, j, none), offer))


@routine
def table_sources(moves: Moves, before: Floats, sources: OutInts, scratch: OutFloats) -> None:
    """The first best predecessor of every state, or -1, at about twice the cost of entering."""
    size, table = len(before), moves.table
    padded, entry = moves.padded, scratch[:size]
    enter_table(moves, before, entry, scratch[size:])
    floor, never = _lowest(entry), simd.splat(INF)
    for j in range(size):
        if entry[j] == -INF:
            entry[j] = INF  # so that no offer equals it
        sources[j] = -1
    for i in range(size - 1, -1, -1):  # backward, so that the first of equals is written last
        if before[i] - moves.stay[i] == entry[i]:
            sources[i] = i
        if before[i] > -INF and before[i] - moves.cheapest_exit[i] >= floor:
            for j in range(0, size, LANES):
                offers = before[i] - simd.load_padded(table, i * padded + j, never)
                found = simd.lanes_equal(offers, simd.load(entry, j, never))
                while found:
                    sources[j + simd.first_lane(found)] = i
                    found &= found - 1
