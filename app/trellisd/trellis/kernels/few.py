"""Up to 32 states, the commonest case, where a whole row is one vector.

Each row waits for the one before, which would leave most of the CPU idle. So a long run of steps is
cut into strands that advance in turn, each from a guessed row. The recursion soon forgets where it
began: redone from its true start, a strand meets its guess bit for bit within a few steps, and
the rest of it stands.
"""

from collections.abc import Callable
from typing import Any

from trellisd.compiled import Floats, OutFloats, OutInts, inline, routine, simd
from trellisd.trellis.kernels.moves import INF, TABLE, Moves
from trellisd.trellis.kernels.table import PANEL

MOST_STATES = PANEL
# A step that moves the best score by more than this needs care to keep its small differences.
ORDINARY = 2.0**20

_STRANDS = 6
_LEAST_SPAN = 24
_AHEAD = 96  # scores


def _specialise(lanes: int) -> tuple[Callable[..., int], Callable[..., int]]:
    splat, all_lanes = simd.splatter(lanes), (1 << lanes) - 1

    @inline
    def step(size: int, table: Floats, scores: Floats, rows: Floats, t: int) -> tuple[bool, Any]:
        """Row `t`, and whether it is ordinary. Its spare lanes are minus infinity."""
        before, none, at = simd.raw(rows), splat(-INF), (t - 1) * size
        entry = before[at] - simd.load_padded(table, 0, none)
        for i in range(1, lanes):
            if i >= lanes // 2 and i >= size:
                break
            entry = simd.maximum(entry, before[at + i] - simd.load_padded(table, i * PANEL, none))
        own = simd.load(scores, t * size, none)
        for lane in range(0, lanes, simd.LANES):  # the CPU does not foresee interleaved strands
            simd.prefetch(scores, t * size + lane + _AHEAD)
        if simd.lanes_below(own, INF) != all_lanes:
            return False, none
        top = simd.largest(entry + own)
        return abs(top) <= ORDINARY, (entry + own) - top

    @inline
    def guess(
        size: int, table: Floats, scores: Floats, rows: OutFloats, first: int, span: int
    ) -> bool:
        for strand in range(1, _STRANDS):
            simd.store(rows, (first + strand * span - 1) * size, splat(0.0))
        for offset in range(first, first + span):
            for strand in range(_STRANDS):
                ordinary, row = step(size, table, scores, rows, offset + strand * span)
                if not ordinary:
                    return False
                simd.store(rows, (offset + strand * span) * size, row)
        return True

    @routine
    def advance(moves: Moves, scores: Floats, rows: OutFloats, first: int, last: int) -> int:
        size, table, none = moves.width, moves.table, splat(-INF)
        scores, rows = scores[: last * size], rows[: last * size]
        span = ((last - first) // _STRANDS - 1) | 1  # odd, so that strands share no cache set
        if span < _LEAST_SPAN or not guess(size, table, scores, rows, first, span):
            span = 0
        t, guessed = first + span, first + span * _STRANDS
        while t < last:
            # Redo a strand until it meets its guess. A store spills into the next row, so that
            # row is read first; and a strand's first row, which was spilt on, proves nothing.
            end, old = t + span if t < guessed else last, splat(1.0)
            for u in range(t, end):
                ordinary, row = step(size, table, scores, rows, u)
                if not ordinary:
                    return u
                if simd.first_lane(~simd.lanes_equal(row, old)) >= size:
                    simd.store(rows, u * size, old)
                    break
                if t < guessed:
                    old = simd.load(rows, (u + 1) * size, none)
                simd.store(rows, u * size, row)
            t = end
        return last

    @routine
    def trace(moves: Moves, rows: Floats, path: OutInts, last: int) -> int:
        size, t, state = moves.width, last, int(path[last])
        none, states = splat(-INF), simd.raw(path)
        while t > 0:
            # The inner loop lets the CPU run ahead for as long as the path stays in one state.
            column, staying = simd.load_padded(moves.columns, state * PANEL, none), state
            while state == staying and t > 0:
                offers = simd.load(rows, (t - 1) * size, none) - column
                top = simd.largest(offers)
                if top == -INF:
                    return t
                t -= 1
                states[t] = state = simd.first_lane(simd.lanes_equal(offers, top))
        return 0

    return advance, trace


_advance_2, _trace_2 = _specialise(2)
_advance_4, _trace_4 = _specialise(4)
_advance_8, _trace_8 = _specialise(8)
_advance_16, _trace_16 = _specialise(16)
_advance_32, _trace_32 = _specialise(32)


@inline
def is_few(moves: Moves) -> bool:
    return moves.kind == TABLE and moves.width <= MOST_STATES and moves.layers == 1


@inline
def advance_few(moves: Moves, scores: Floats, rows: OutFloats, first: int, last: int) -> int:
    """Fill rows from `first` on. Gives `last`, or the first step that needs the general code."""
    if moves.width <= 2:
        return _advance_2(moves, scores, rows, first, last)
    if moves.width <= 4:
        return _advance_4(moves, scores, rows, first, last)
    if moves.width <= 8:
        return _advance_8(moves, scores, rows, first, last)
    if moves.width <= 16:
        return _advance_16(moves, scores, rows, first, last)
    return _advance_32(moves, scores, rows, first, last)


@inline
def trace_few(moves: Moves, rows: Floats, path: OutInts, last: int) -> int:
    """Fill `path` backward from `path[last]`. Gives 0, or the step where it met a restart."""
    if moves.width <= 2:
        return _trace_2(moves, rows, path, last)
    if moves.width <= 4:
        return _trace_4(moves, rows, path, last)
    if moves.width <= 8:
        return _trace_8(moves, rows, path, last)
    if moves.width <= 16:
        return _trace_16(moves, rows, path, last)
    return _trace_32(moves, rows, path, last)
