"""The forward pass and traceback for up to 32 states, where a whole row is one vector.

    row[t] = max_i(row[t-1, i] - table[i, :]) + scores[t], less its maximum

Each row waits for the one before, which would leave most of the CPU idle. So a long run of steps is
cut into strands that advance together, each from a guessed row. The recursion soon forgets where it
began: redone from its true start, a strand meets its guess bit for bit within a few steps, and
the rest of it stands.
"""

from collections.abc import Callable
from typing import Annotated, Any

from trellisd.compiled import Floats, OutFloats, OutInts, branch, inline, simd
from trellisd.compiled.packs import pack_of
from trellisd.trellis.kernels.moves import INF, TABLE, Moves
from trellisd.trellis.kernels.panels import PANEL
from trellisd.trellis.kernels.rows import fill

MOST_STATES = PANEL
# A step that moves the best score, or raises any, by more than this needs care with rounding.
ORDINARY = 2.0**20

# Rows of up to this many lanes stay in registers, those of all strands side by side. Wider ones
# take turns, and their numbers are quicker to fetch from memory than from their lanes.
_NARROW = 4
_STRANDS = 8
_LEAST_SPAN = 16
_AHEAD = 96  # scores


def _stepper(together: int, lanes: int) -> Callable[..., Any]:
    load, _, firsts, turn, largest = pack_of(together, lanes)
    splat, all_lanes = simd.splatter(together * lanes), (1 << together * lanes) - 1
    Pack = Annotated[Any, simd.vector_type(together * lanes)]

    @inline
    def step(
        size: int, table: Floats, before: Pack, rows: Floats, at: int, scores: Pack
    ) -> tuple[bool, Any]:
        """Whether the next rows are ordinary, and those rows. A wide `before` is read from `at`."""
        if simd.lanes_below(scores, ORDINARY) != all_lanes:
            return False, scores
        entry = scores
        for i in range(lanes):
            if i >= lanes // 2 and i >= size:  # the table rules the spare lanes out
                break
            source = firsts(before) if lanes <= _NARROW else splat(simd.raw(rows)[at + i])
            offers = source - load(table, i * PANEL, 0)
            entry, before = simd.maximum(entry, offers) if i else offers, turn(before)
        tops = largest(entry + scores)
        extreme = simd.lanes_above(simd.maximum(tops, 0.0 - tops), ORDINARY)
        return not extreme, (entry + scores) - tops

    return step


def _guesser(lanes: int) -> Callable[..., bool]:
    together = _STRANDS if lanes <= _NARROW else 1
    step, (load, store, *_) = _stepper(together, lanes), pack_of(together, lanes)

    @branch
    def guess(
        size: int, table: Floats, scores: Floats, rows: OutFloats, first: int, span: int
    ) -> bool:
        """There is a step beyond the strands, for their spare lanes to spill into."""
        stride = span * size
        for strand in range(1, _STRANDS):
            fill(rows[(first - 1) * size + strand * stride :][:size], 0.0)
        pack = load(rows, (first - 1) * size, stride)
        for t in range(first, first + span):
            for lead in range(_STRANDS // together):
                at = t * size + lead * stride
                for lane in range(0, together * lanes, simd.LANES):  # the CPU foresees no strands
                    strand = (t * together * lanes + lane) // simd.LANES % together
                    simd.prefetch(scores, at + strand * stride + lane % lanes + _AHEAD)
                ordinary, pack = step(size, table, pack, rows, at - size, load(scores, at, stride))
                if not ordinary:
                    return False
                store(rows, at, stride, pack)
        return True

    return guess


def _advancer(lanes: int) -> Callable[..., int]:
    splat, step, guess = simd.splatter(lanes), _stepper(1, lanes), _guesser(lanes)

    @branch
    def advance(moves: Moves, scores: Floats, rows: OutFloats, first: int, last: int) -> int:
        size, table, none = moves.width, moves.table, splat(-INF)
        scores, rows = scores[: last * size], rows[: last * size]
        span = ((last - first - 1) // _STRANDS - 1) | 1  # odd, so that strands share no cache set
        if span < _LEAST_SPAN or not guess(size, table, scores, rows, first, span):
            span = 0
        t, guessed = first + span, first + span * _STRANDS
        while t < last:
            # Redo a strand until it meets its guess. A store spills into the next row, so that
            # row is read first; and a strand's first row, which was spilt on, proves nothing.
            end = t + span if t < guessed else last
            old = splat(1.0)  # which no row equals
            row = simd.load(rows, (t - 1) * size, none)
            for u in range(t, end):
                own = simd.load(scores, u * size, none)
                ordinary, row = step(size, table, row, rows, (u - 1) * size, own)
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

    return advance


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
                column = simd.load_padded(moves.columns, state * PANEL, none)
                offers = simd.load(rows, (t - 1) * size, none) - column
                top = simd.largest(offers)
                if top == -INF:
                    return t
                t -= 1
                states[t] = state = simd.first_lane(simd.lanes_equal(offers, top))
        return 0

    return trace


_advance_2, _advance_4, _advance_8, _advance_16, _advance_32 = map(_advancer, (2, 4, 8, 16, 32))
_trace_8, _trace_32 = _tracer(8), _tracer(32)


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
    if moves.width <= 8:
        return _trace_8(moves, rows, path, last)
    return _trace_32(moves, rows, path, last)
