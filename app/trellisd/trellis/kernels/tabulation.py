"""Working out what the steps of a dense table read, besides the table itself.

A step that has few sources to try needs only the table's rows and their extremes, which take one
pass to find. The *index* takes ten times as long to make: the table by columns, and the cheapest
moves into each state. So it is made only once its absence has cost about as much.
"""

import math

import numpy as np

from trellisd.compiled import OutFloats, atomic, branch, inline, kernel, routine, simd
from trellisd.compiled.simd import LANES
from trellisd.compiled.simd_math import where_above
from trellisd.trellis.kernels.moves import INF, Moves, cost_of, weigh
from trellisd.trellis.kernels.rows import WIDE, cut_for, fill, list_above, rounded_up, top_of

_MOST_TOLL = 1e6  # so that taking one off never overflows
_LOST, _MADE = range(2)  # the counters in `moves.indexing`
_INDEX_COLUMNS = 4  # the index takes as long as reading every column this many times without it
_LANE_NUMBERS = np.arange(LANES, dtype=np.float64)


@kernel
def tabulate(moves: Moves, costs: OutFloats) -> None:
    """Write out the costs of any transition between fixed states."""
    for i in range(moves.width):
        for j in range(moves.width):
            costs[i * moves.width + j] = cost_of(moves, 1, i, j)


@kernel
def weigh_table(moves: Moves, table: OutFloats) -> None:
    size = moves.width
    for i in range(size):
        costs, row = moves.costs[i * size :], table[i * moves.pitch : (i + 1) * moves.pitch]
        for j in range(size):
            row[j] = weigh(moves, costs[j])
        fill(row[size:], INF)
    fill(table[size * moves.pitch :], INF)


@kernel
def survey(moves: Moves) -> int:
    """Fill in `stay`, the extremes and the spans. Gives the number of moves that are allowed."""
    size, entries, spans, allowed, end = moves.width, moves.cheapest_entry, moves.spans, 0, 0
    never, lanes = simd.splat(INF), simd.load_padded(_LANE_NUMBERS, 0, simd.splat(0.0))
    fill(entries, INF)
    for i in range(size):
        row, lows, highs, first = moves.table[i * moves.pitch :][:size], never, never, size
        for j in range(0, size, LANES):
            costs = simd.load(row, j, never)
            finite = simd.count_lanes(simd.lanes_below(costs, INF))
            if finite:
                allowed, first, end = allowed + finite, min(first, j), max(end, j + LANES)
            highs = simd.minimum(highs, 0.0 - simd.load(row, j, simd.splat(-INF)))
            if j <= i < j + LANES:  # leave staying out
                costs = where_above((lanes - (i - j)) * (lanes - (i - j)), 0.0, costs, INF)
            lows = simd.minimum(lows, costs)
            simd.store(entries, j, simd.minimum(simd.load_padded(entries, j, never), costs))
        moves.stay[i], moves.cheapest_exit[i] = row[i], simd.smallest(lows)
        moves.dearest_exit[i] = -simd.smallest(highs)
        spans[2 * i], spans[2 * i + 1] = first, end
    for i in range(size - 2, -1, -1):
        spans[2 * i] = min(spans[2 * i], spans[2 * i + 2])
    return allowed


@routine
def _transpose(moves: Moves) -> None:
    size, table, columns = moves.width, simd.raw(moves.table), simd.raw(moves.columns)
    for first in range(0, size, WIDE):  # in strips, whose rows stay in the cache
        for j in range(size):
            for i in range(first, min(first + WIDE, size)):
                columns[j * moves.pitch + i] = table[i * moves.pitch + j]
    for j in range(size):
        fill(moves.columns[j * moves.pitch + size : (j + 1) * moves.pitch], INF)
    fill(moves.columns[size * moves.pitch :], INF)


@branch(allocates=True)
def _list_cheapest(moves: Moves) -> None:
    """Fill in each state's cheapest moves, and the least that any other move into it costs."""
    size, depth, costs = moves.width, moves.cheap_moves, moves.cheap_costs
    gains, cheap = np.empty(size), np.empty(size, np.int64)
    # A toll is the cost of a state's `depth`-th cheapest move. The very cheapest is often an
    # outlier, which would loosen the bound.
    for i in range(size):
        row = moves.table[i * moves.pitch :]
        for j in range(size):
            gains[j] = -row[j]
        gains[i] = -INF
        toll = -cut_for(gains, depth)
        moves.tolls[i] = toll if abs(toll) < _MOST_TOLL else 0.0
    fill(costs, INF)
    for j in range(size):
        column = moves.columns[j * moves.pitch :]
        for i in range(size):
            gains[i] = moves.tolls[i] - column[i]
        gains[j] = -INF  # staying put is always tried
        cut = cut_for(gains, depth)
        for turn in range(list_above(gains, cut, cheap)):
            at = (j - j % LANES) * depth + turn * LANES + j % LANES
            moves.cheap_sources[at], costs[at] = cheap[turn], column[cheap[turn]]
            gains[cheap[turn]] = -INF
        moves.other_cost[j] = -rounded_up(top_of(gains))


@kernel
def make_index(moves: Moves) -> None:
    _transpose(moves)
    if moves.leaders:
        _list_cheapest(moves)
    atomic.add(moves.indexing, _MADE, 1)


@inline
def has_index(moves: Moves, columns: int) -> bool:
    """If not, the caller will lose the time of reading so many `columns`, and that is counted.

    The thread whose loss tips the scale makes the index. Others go on without it meanwhile, and
    their answers are the same.
    """
    if not atomic.read(moves.indexing, _MADE):
        due = _INDEX_COLUMNS * moves.width - atomic.add(moves.indexing, _LOST, columns)
        if not 0 < due <= columns:
            return False
        make_index(moves)
    return True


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
