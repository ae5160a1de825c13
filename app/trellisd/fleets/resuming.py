"""The kernel that resumes each device's stream from its head, with the routines of any stream."""

import math

from trellisd.compiled import (
    Floats,
    Matrix,
    OutFloats,
    OutInts,
    OutMatrix,
    OutSizes,
    Sizes,
    inline,
    kernel,
    routine,
)
from trellisd.compiled.struct import Struct
from trellisd.fleets.records import (
    ANCHOR,
    ARRIVED,
    COMMITTED,
    FLOOR,
    GUESS,
    NODE,
    OLDEST,
    SINCE,
    STATE,
    TIME,
)
from trellisd.trellis.committer import UNLIMITED
from trellisd.trellis.kernels.commit import FLUSH, TAKE, run
from trellisd.trellis.kernels.forward import HUGE
from trellisd.trellis.kernels.moves import INF, Moves, candidate_of, nodes_of
from trellisd.trellis.kernels.records import CONFIDENCE, SLOT, PathTip
from trellisd.trellis.kernels.rows import copy, fill, first_best
from trellisd.trellis.kernels.window import Window

SAME = -2  # in place of a previous state, where a row brings no change


class Pass(Struct):
    """What one pass over some devices needs to know, and what it finds for each of their rows."""

    stamp_at: int  # in a row
    covariates_at: int  # in a head
    depth: int  # committed rows to keep, at least
    keeps_ties: bool  # and also all that have the last one's time
    flushes: Sizes  # by device: how many waiting rows to commit at once
    scores: OutFloats

    states: OutInts  # if it was committed
    previous: OutInts  # the state before, -1 if there was none, or SAME
    confidences: OutFloats
    failures: OutInts  # an outcome above HUGE where the decoder would not take the row


@kernel
def fill_covariates(
    heads: Matrix, at: int, starts: Sizes, counts: Sizes, covariates: OutMatrix
) -> None:
    """A missing one repeats the last. Committed rows need none, but must hold some number."""
    for g in range(len(heads)):
        first = starts[g] + int(heads[g, COMMITTED])
        for c in range(covariates.shape[1]):
            last = 0.0 if math.isnan(heads[g, at + c]) else heads[g, at + c]
            for row in range(starts[g], starts[g] + counts[g]):
                if row < first or math.isnan(covariates[row, c]):
                    covariates[row, c] = last
                last = covariates[row, c]


@inline
def _resume(moves: Moves, window: Window, tip: PathTip, head: Floats, first: int) -> None:
    """As from a checkpoint. Row `first` is the first that waits."""
    nodes = moves.width * moves.layers
    tip.node, tip.total, tip.carry = int(head[NODE]), 0.0, 0.0
    window.first = window.end = int(tip.node >= 0)
    window.traced = window.smoothed = 0
    window.came_back = False
    moves.origin = first - window.first
    copy(head[ANCHOR : ANCHOR + nodes], window.rows)
    if window.confident:
        copy(head[ANCHOR + nodes : ANCHOR + 2 * nodes], window.alpha)


@routine
def _decode(
    moves: Moves, window: Window, tip: PathTip, work: Pass, end: int, flush: int, out: OutMatrix
) -> bool:
    """Take in the rows up to `end`. Record t of `out` is step t of the window.

    Gives False if some row fails. The others are still tried, so that one pass finds them all.
    """
    row, width, sound = moves.origin + window.end, moves.width, True
    last_flushed = window.first + flush
    while row < end:
        steps = end - row if sound else 1
        scores = work.scores[row * width : (row + steps) * width]
        _, outcome = run(TAKE, moves, window, tip, scores, steps, UNLIMITED, out[window.first :])
        if outcome <= HUGE:
            row += steps
        elif steps == 1:
            if work.failures[row]:
                break
            work.failures[row] = outcome
            fill(scores, 0.0)  # in its place, a missing reading
        sound &= outcome <= HUGE
    if sound and last_flushed > window.first:
        steps = last_flushed - window.first
        rest = out[window.first :]
        _, outcome = run(FLUSH, moves, window, tip, work.scores, steps, UNLIMITED, rest)
        if outcome > HUGE:
            work.failures[end - 1], sound = outcome, False
    return sound


@inline
def _note_commits(
    work: Pass, head: OutFloats, rows: Matrix, first: int, end: int, records: Matrix
) -> None:
    for row in range(first, end):
        work.states[row] = state = int(records[row - first, SLOT])
        if state != head[STATE]:
            work.previous[row], head[STATE] = int(head[STATE]), state
            work.confidences[row] = records[row - first, CONFIDENCE]
            fill(head[SINCE:ANCHOR], 0.0)
            copy(rows[row, work.stamp_at :], head[SINCE:])


@inline
def _suspend(moves: Moves, window: Window, tip: PathTip, head: OutFloats) -> None:
    """As into a checkpoint."""
    nodes, newest = moves.width * moves.layers, window.end - 1
    head[GUESS] = candidate_of(moves, newest, first_best(window.rows[nodes_of(moves, newest)]))
    if window.first:
        head[NODE] = tip.node
        copy(window.rows[nodes_of(moves, window.first - 1)], head[ANCHOR:])
        if window.confident:
            copy(window.alpha[nodes_of(moves, window.first - 1)], head[ANCHOR + nodes :])


@inline
def _first_kept(work: Pass, rows: Matrix, start: int, waiting: int) -> int:
    kept = max(waiting - work.depth, start)
    while work.keeps_ties and kept > start and rows[kept - 1, TIME] == rows[waiting - 1, TIME]:
        kept -= 1
    return kept


@kernel
def advance_devices(
    moves: Moves,
    window: Window,
    tip: PathTip,
    work: Pass,
    heads: OutMatrix,
    rows: Matrix,
    starts: OutSizes,
    counts: OutSizes,
    covariates: Matrix,
    out: OutMatrix,
) -> bool:
    """Commit what is due, and let go of the rows that are needed no more.

    Gives False if some row fails. Then only `work.failures` holds anything of use.
    """
    sound = True
    for g in range(len(heads)):
        head, end = heads[g], starts[g] + counts[g]
        first = starts[g] + int(head[COMMITTED])
        if first == end:
            continue
        _resume(moves, window, tip, head, first)
        sound &= _decode(moves, window, tip, work, end, work.flushes[g], out)
        if not sound:
            continue
        waiting = moves.origin + window.first
        _note_commits(work, head, rows, first, waiting, out[first - moves.origin :])
        _suspend(moves, window, tip, head)
        if waiting > first:
            head[FLOOR] = rows[waiting - 1, TIME]
            copy(covariates[waiting - 1], head[work.covariates_at :])
        starts[g] = _first_kept(work, rows, starts[g], waiting)
        counts[g], head[COMMITTED], head[OLDEST] = end - starts[g], waiting - starts[g], INF
        for row in range(waiting, end):
            head[OLDEST] = min(head[OLDEST], rows[row, ARRIVED])
    return sound
