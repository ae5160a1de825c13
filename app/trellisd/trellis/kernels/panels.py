"""Laying a dense table out in the forms that a step reads."""

import math

import numpy as np

from trellisd.compiled import OutFloats, OutInts, inline, kernel, simd
from trellisd.compiled.simd import LANES
from trellisd.trellis.kernels.moves import INF, Moves, cost_of, weigh
from trellisd.trellis.kernels.rows import cut_for, fill, list_above, rounded_up, top_of

# A table is cut into panels of this many columns, so that a panel's part of a row fits in
# registers and the whole panel is read in one sweep.
PANEL = 32
_MOST_TOLL = 1e6  # so that taking one off never overflows
_splat = simd.splatter(PANEL)


@inline
def panel_row(size: int, j: int, i: int) -> int:
    """Where the moves from state `i` to the panel that begins at state `j` lie.

    A panel has an odd number of rows, or the parts of one row would all share a cache set.
    """
    return j * (size | 1) + i * PANEL


@kernel
def tabulate(moves: Moves, costs: OutFloats) -> None:
    """Write out the costs of any transition between fixed states."""
    for i in range(moves.width):
        for j in range(moves.width):
            costs[i * moves.width + j] = cost_of(moves, 1, i, j)


@kernel
def lay_out(
    moves: Moves,
    table: OutFloats,
    spans: OutInts,
    columns: OutFloats,
    exits: OutFloats,
    entries: OutFloats,
) -> None:
    """Fill the weighted tables, `spans` of zeros, and the cheapest moves between two states."""
    size, padded = moves.width, moves.padded
    costs, rows = simd.raw(moves.costs), simd.raw(table)
    fill(exits, INF)
    fill(entries, INF)
    for i in range(size):
        for j in range(0, padded, PANEL):
            for lane in range(PANEL):
                cost = costs[i * size + j + lane] if j + lane < size else INF
                rows[panel_row(size, j, i) + lane] = weigh(moves, cost)
            if simd.lanes_below(simd.load_padded(table, panel_row(size, j, i), _splat(0.0)), INF):
                span = spans[2 * (j // PANEL) :]
                span[0], span[1] = span[0] if span[1] else i, i + 1
    for j in range(size):
        column, first = columns[j * padded : (j + 1) * padded], j - j % PANEL
        for i in range(size):
            column[i] = rows[panel_row(size, first, i) + j - first]
        fill(column[size:], INF)
        stay, column[j], lows = column[j], INF, simd.splat(INF)
        for i in range(0, padded, LANES):
            part = simd.load_padded(column, i, lows)
            simd.store(exits, i, simd.minimum(simd.load_padded(exits, i, lows), part))
            lows = simd.minimum(lows, part)
        column[j], entries[j] = stay, simd.smallest(lows)


@kernel(allocates=True)
def find_tolls(moves: Moves, tolls: OutFloats) -> None:
    """Fill `tolls` of zeros with about the cost of each state's `cheap_moves`-th cheapest move.

    The very cheapest is often an outlier, which would loosen the bound.
    """
    size = moves.width
    gains = np.empty(size)
    for i in range(size):
        for j in range(0, size, PANEL):
            costs = simd.load_padded(moves.table, panel_row(size, j, i), _splat(0.0))
            simd.store(gains, j, 0.0 - costs)
        gains[i] = -INF
        toll = -cut_for(gains, moves.cheap_moves)
        if abs(toll) < _MOST_TOLL:
            tolls[i] = toll


@kernel(allocates=True)
def list_cheapest(moves: Moves, sources: OutInts, costs: OutFloats, others: OutFloats) -> None:
    """Fill in each state's cheapest moves, and the least that any other move into it costs."""
    size, depth = moves.width, moves.cheap_moves
    gains, cheap = np.empty(size), np.empty(size, np.int64)
    fill(costs, INF)
    for j in range(size):
        column = moves.columns[j * moves.padded :]
        for i in range(size):
            gains[i] = moves.tolls[i] - column[i]
        gains[j] = -INF  # staying put is always tried
        cut = cut_for(gains, depth)
        for turn in range(list_above(gains, cut, cheap)):
            at = (j - j % LANES) * depth + turn * LANES + j % LANES
            sources[at], costs[at] = cheap[turn], column[cheap[turn]]
            gains[cheap[turn]] = -INF
        others[j] = -rounded_up(top_of(gains))


@kernel
def exponentiate(moves: Moves, factors: OutFloats, back_factors: OutFloats) -> None:
    """Fill the tables of factors, which start as zeros. NumPy's `exp` would vary with the CPU."""
    size, least = moves.width, INF
    padded = len(factors) // size
    for i in range(size):
        for j in range(size):
            # With layers, staying is a move between them.
            cost = INF if i == j and moves.layers > 1 else weigh(moves, cost_of(moves, 1, i, j))
            factors[i * padded + j], least = cost, min(least, cost)
    moves.least = least if least < INF else 0.0
    for i in range(size):
        for j in range(size):
            factor = math.exp(moves.least - factors[i * padded + j])
            factors[i * padded + j] = back_factors[j * padded + i] = factor
