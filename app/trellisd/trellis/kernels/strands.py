"""Running a recursion whose row is one vector, without waiting on each row in turn.

Each row needs the one before, which would leave most of the CPU idle. So a long run of steps is cut
into strands that advance together, each from a guessed row. The recursion soon forgets where it
began: redone from its true start, a strand meets its guess bit for bit within a few steps, and the
rest of it stands.

A recursion is given as `enterer(together, most)`. That makes the function
`enter(size, table, offset, before, rows, at)`, which gives whether its result is sound, and the
entries that follow `before`. That is a pack of `together` rows; a single one also lies at `at` in
`rows`. A row is then its entries plus its scores, less their maximum.
"""

from collections.abc import Callable
from typing import Annotated, Any

from trellisd.compiled import Floats, OutFloats, branch, inline, simd
from trellisd.compiled.packs import pack_of, trimmer
from trellisd.trellis.kernels.moves import INF
from trellisd.trellis.kernels.rows import fill

# A step that moves the best score, or raises any, by more than this needs care with rounding.
ORDINARY = 2.0**20

_STRANDS = 4
_LEAST_SPAN = 16
_AHEAD = 96  # scores

type Enterer = Callable[[int, int], Callable[..., Any]]


def lanes_for(most: int) -> int:
    return 1 << (most - 1).bit_length()


def _stepper(enterer: Enterer, together: int, most: int) -> Callable[..., Any]:
    lanes = together * lanes_for(most)
    enter, largest = enterer(together, most), pack_of(together, lanes_for(most)).largest
    trim = trimmer(lanes, together * most)
    Pack = Annotated[Any, simd.vector_type(lanes)]

    @inline
    def step(
        size: int, table: Floats, offset: float, before: Pack, rows: Floats, at: int, scores: Pack
    ) -> tuple[bool, Any]:
        """Whether the next rows are ordinary, and those rows."""
        scores = trim(scores)
        if simd.lanes_below(scores, ORDINARY) != (1 << lanes) - 1:
            return False, scores
        sound, entry = enter(size, table, offset, before, rows, at)
        row = trim(entry + scores)
        tops = largest(row)
        extreme = simd.lanes_above(simd.maximum(tops, 0.0 - tops), ORDINARY)
        return sound and not extreme, trim(row - tops)

    return step


def _guesser(enterer: Enterer, most: int, packed: bool) -> Callable[..., bool]:
    lanes, together = lanes_for(most), _STRANDS if packed else 1
    step, (load, store, *_) = _stepper(enterer, together, most), pack_of(together, lanes)

    @branch
    def guess(
        size: int,
        table: Floats,
        offset: float,
        scores: Floats,
        rows: OutFloats,
        first: int,
        span: int,
    ) -> bool:
        """There is a step beyond the strands, for their spare lanes to spill into."""
        stride = span * size
        for strand in range(1, _STRANDS):
            fill(rows[(first - 1) * size + strand * stride :][:size], 0.0)
        pack = load(rows, (first - 1) * size, stride)
        for t in range(first, first + span):
            for lead in range(_STRANDS // together):
                at = t * size + lead * stride
                for lane in range(0, together * most, simd.LANES):  # the CPU foresees no strands
                    strand = (t * together * lanes + lane) // simd.LANES % together
                    simd.prefetch(scores, at + strand * stride + lane % lanes + _AHEAD)
                own = load(scores, at, stride)
                ordinary, pack = step(size, table, offset, pack, rows, at - size, own)
                if not ordinary:
                    return False
                store(rows, at, stride, pack)
        return True

    return guess


def advancer(enterer: Enterer, most: int, packed: bool) -> Callable[..., int]:
    """For rows of over half of `most` states, and up to that many.

    `packed` strands lie side by side in registers, and others take turns.
    """
    splat = simd.splatter(lanes_for(most))
    step, guess = _stepper(enterer, 1, most), _guesser(enterer, most, packed)

    @branch
    def advance(
        size: int,
        table: Floats,
        offset: float,
        scores: Floats,
        rows: OutFloats,
        first: int,
        last: int,
    ) -> int:
        """Fill rows from `first` on. Gives `last`, or the first step that is not ordinary."""
        scores, rows, none = scores[: last * size], rows[: last * size], splat(-INF)
        span = ((last - first - 1) // _STRANDS - 1) | 1  # odd, so that strands share no cache set
        if span < _LEAST_SPAN or not guess(size, table, offset, scores, rows, first, span):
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
                ordinary, row = step(size, table, offset, row, rows, (u - 1) * size, own)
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
