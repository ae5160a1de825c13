"""Up to 16 states, the commonest case: the row stays in registers from step to step."""

from collections.abc import Callable

from trellisd.compiled import Floats, OutFloats, OutInts, inline, routine, simd
from trellisd.trellis.kernels.moves import INF, TABLE, Moves

MOST_STATES = 16
# A step that moves the best score by more than this needs care to keep its small differences.
ORDINARY = 2.0**20


def lanes_for(states: int) -> int:
    """The padded length of a table's rows."""
    return max(2, 1 << (states - 1).bit_length())


def _specialise(lanes: int) -> tuple[Callable[..., int], Callable[..., int]]:
    splat = simd.splatter(lanes)

    @routine
    def advance(moves: Moves, scores: Floats, rows: OutFloats, first: int, last: int) -> int:
        size, table, none = moves.width, moves.table, splat(-INF)
        scores, rows = scores[: last * size], rows[: last * size]
        # Lanes past `size` read on into the next step, but the table's padding rules them out.
        sums = simd.load(rows[: first * size], (first - 1) * size, none)
        top = 0.0
        for t in range(first, last):
            entry = (sums[0] - top) - simd.load_padded(table, 0, none)
            for i in range(1, lanes):
                offer = (sums[i] - top) - simd.load_padded(table, i * lanes, none)
                entry = simd.maximum(entry, offer)
            step = simd.load(scores, t * size, none)
            if simd.lanes_below(step, INF) != (1 << lanes) - 1:
                return t
            sums = entry + step
            top = simd.largest(sums)
            if abs(top) > ORDINARY:
                return t
            simd.store(rows, t * size, sums - top)
        return last

    @routine
    def trace(moves: Moves, rows: Floats, path: OutInts, last: int) -> int:
        size, t, state = moves.width, last, int(path[last])
        none = splat(-INF)
        while t > 0:
            # The inner loop lets the CPU run ahead for as long as the path stays in one state.
            column, staying = simd.load_padded(moves.columns, state * lanes, none), state
            while state == staying and t > 0:
                offers = simd.load(rows, (t - 1) * size, none) - column
                top = simd.largest(offers)
                if top == -INF:
                    return t
                t -= 1
                path[t] = state = simd.first_lane(simd.lanes_equal(offers, top))
        return 0

    return advance, trace


_advance_2, _trace_2 = _specialise(2)
_advance_4, _trace_4 = _specialise(4)
_advance_8, _trace_8 = _specialise(8)
_advance_16, _trace_16 = _specialise(16)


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
    return _advance_16(moves, scores, rows, first, last)


@inline
def trace_few(moves: Moves, rows: Floats, path: OutInts, last: int) -> int:
    """Fill `path` backward from `path[last]`. Gives 0, or the step where it met a restart."""
    if moves.width <= 2:
        return _trace_2(moves, rows, path, last)
    if moves.width <= 4:
        return _trace_4(moves, rows, path, last)
    if moves.width <= 8:
        return _trace_8(moves, rows, path, last)
    return _trace_16(moves, rows, path, last)
