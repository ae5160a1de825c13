"""The forward pass and traceback for up to 32 states, where a whole row is one vector.

    row[t] = max_i(row[t-1, i] - table[i, :]) + scores[t], less its maximum

`strands` runs the recursion.
"""

from collections.abc import Callable
from typing import Annotated, Any

from trellisd.compiled import Floats, OutFloats, OutInts, branch, inline, simd
from trellisd.compiled.packs import pack_of, trimmer
from trellisd.trellis.kernels.moves import INF, TABLE, Moves
from trellisd.trellis.kernels.rows import WIDE
from trellisd.trellis.kernels.strands import advancer, lanes_for

MOST_STATES = WIDE  # which is also the pitch of their table
_NARROW = 4  # states, up to which the rows of all strands fit in registers


def _enterer(together: int, most: int) -> Callable[..., Any]:
    lanes, least = together * lanes_for(most), max(most - 7, most // 2)
    load, _, firsts, turn, _ = pack_of(together, lanes_for(most))
    splat, trim = simd.splatter(lanes), trimmer(lanes, together * most)
    Pack = Annotated[Any, simd.vector_type(lanes)]

    @inline
    def enter(
        size: int, table: Floats, offset: float, before: Pack, rows: Floats, at: int
    ) -> tuple[bool, Any]:
        entry = splat(-INF)
        for i in range(most):  # a constant, so that the loop is unrolled
            if i >= least and i >= size:
                break
            # In a wide row, a number is quicker to fetch from memory than from its lane.
            source = firsts(before) if most <= _NARROW else splat(simd.raw(rows)[at + i])
            offers = source - load(table, i * WIDE, 0)
            entry, before = trim(simd.maximum(entry, offers) if i else offers), turn(before)
        return True, entry

    return enter


def _tracer(lanes: int) -> Callable[..., int]:
    splat = simd.splatter(lanes)

    @branch
    def trace(moves: Moves, rows: Floats, path: OutInts, last: int) -> int:
        size, t, state, none = moves.width, last, int(path[last]), splat(-INF)
        states, cells, rows = simd.raw(path), simd.raw(rows), rows[: last * size]
        stays, entries = simd.raw(moves.stay), simd.raw(moves.cheapest_entry)
        while t > 0:
            # Staying wins outright when it beats what a score of 0 could offer from elsewhere.
            stay, elsewhere, at = stays[state], -entries[state], (t - 1) * size + state
            while at >= 0 and cells[at] - stay > elsewhere:
                t, at = t - 1, at - size
                states[t] = state
            if t > 0:
                column = simd.load_padded(moves.columns, state * WIDE, none)
                offers = simd.load(rows, (t - 1) * size, none) - column
                top = simd.largest(offers)
                if top == -INF:
                    return t
                t -= 1
                states[t] = state = simd.first_lane(simd.lanes_equal(offers, top))
        return 0

    return trace


_advance_2, _advance_3, _advance_4, _advance_8, _advance_12 = (
    advancer(_enterer, most, most <= _NARROW) for most in (2, 3, 4, 8, 12)
)
_advance_16, _advance_20, _advance_24, _advance_32 = (
    advancer(_enterer, most, most <= _NARROW) for most in (16, 20, 24, 32)
)
_trace_8, _trace_32 = _tracer(8), _tracer(32)


@inline
def is_few(moves: Moves) -> bool:
    return moves.kind == TABLE and moves.width <= MOST_STATES and moves.layers == 1


@inline
def advance_few(moves: Moves, scores: Floats, rows: OutFloats, first: int, last: int) -> int:
    """Fill rows from `first` on. Gives `last`, or the first step that needs the general code."""
    run = moves.width, moves.table, 0.0, scores, rows, first, last
    if moves.width <= 2:
        return _advance_2(*run)
    if moves.width == 3:
        return _advance_3(*run)
    if moves.width == 4:
        return _advance_4(*run)
    if moves.width <= 8:
        return _advance_8(*run)
    if moves.width <= 12:
        return _advance_12(*run)
    if moves.width <= 16:
        return _advance_16(*run)
    if moves.width <= 20:
        return _advance_20(*run)
    if moves.width <= 24:
        return _advance_24(*run)
    return _advance_32(*run)


@inline
def trace_few(moves: Moves, rows: Floats, path: OutInts, last: int) -> int:
    """Fill `path` backward from `path[last]`. Gives 0, or the step where it met a restart."""
    if moves.width <= 8:
        return _trace_8(moves, rows, path, last)
    return _trace_32(moves, rows, path, last)
