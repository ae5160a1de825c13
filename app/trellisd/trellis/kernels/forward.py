"""Viterbi's forward pass, which every decoder shares.

Of all the paths that end at node j of step t, only the best can begin the best whole path. So:

    entry[j] = max_i(row[t-1, i] - weight * cost(i, j))       `enter`, by the kind of transition
    row[t, j] = entry[j] + scores[t, j] - top                 `settle`; top makes the maximum 0

Scores are T x K and rows T x nodes, both flat. Taking `top` off keeps precision at any length.
Backpointers are not stored: a plain maximum is far quicker than one that also says where it was,
and a traceback needs only one a step, which it works out again from the row before.

See Forney, "The Viterbi Algorithm" (Proceedings of the IEEE, 1973).
"""

import math
from collections.abc import Callable

from trellisd.compiled import Floats, OutFloats, branch, inline, kernel, routine, simd
from trellisd.compiled.simd import LANES
from trellisd.trellis.kernels.entry import enter
from trellisd.trellis.kernels.few import advance_few, is_few
from trellisd.trellis.kernels.moves import (
    INF,
    Moves,
    begins_anew,
    cells_of,
    initial_cost,
    nodes_of,
    weigh,
    width,
)
from trellisd.trellis.kernels.nodes import enter_layers
from trellisd.trellis.kernels.precision import judge_comebacks
from trellisd.trellis.kernels.rows import WIDE, copy, fill, last_whole, top_of
from trellisd.trellis.kernels.strands import ORDINARY

# Outcomes. Those above HUGE are failures.
DONE = 0
COMEBACK = 1  # done, but a path came back from far behind; see `precision`
HUGE = 2  # done, but with numbers so large that a total might overflow, too
UNREACHED = 3
NO_CANDIDATE = 4
BAD_SCORE = 5
OVERFLOW = 6
IMPRECISE = 7
TOO_SLOW = 8

_HARMLESS = 1e280  # no feasible number of steps this large can overflow a total


@kernel
def scratch_size(nodes: int) -> int:
    """The scratch space that kernels need for steps of up to `nodes` nodes."""
    return 6 * nodes + 5 * LANES


@branch
def _settle_with_care(scores: Floats, row: OutFloats, entries: OutFloats) -> tuple[int, float]:
    possible = False
    for score in scores:
        if not score < INF:
            return BAD_SCORE, 0.0
        possible |= score > -INF
    if not possible:
        return NO_CANDIDATE, 0.0

    # Measure entries and scores against the winner's before adding them, so that a huge offset in
    # one does not round away the differences in the other.
    best = entry = score = -INF
    for node in range(len(row)):
        if row[node] / 2 + scores[node % len(scores)] / 2 > best:
            entry, score = row[node], scores[node % len(scores)]
            best = entry / 2 + score / 2
    if best == -INF:
        return UNREACHED, 0.0
    copy(row, entries)
    for node in range(len(row)):
        own = scores[node % len(scores)]
        if row[node] + own == -INF:
            row[node] = -INF
        else:
            row[node] = (row[node] - entry) + (own - score)
            if not math.isfinite(row[node]):
                return OVERFLOW, 0.0
    top = top_of(row)
    for node in range(len(row)):
        row[node] -= top
    top += entry + score
    came_back, in_doubt = judge_comebacks(entries, row)
    if not abs(top) < INF:
        return OVERFLOW, top
    if in_doubt:
        return IMPRECISE, top
    return (HUGE if abs(top) >= _HARMLESS else COMEBACK if came_back else DONE), top


def _settler(lanes: int) -> Callable[..., tuple[int, float]]:
    splat, all_lanes = simd.splatter(lanes), (1 << lanes) - 1

    @inline
    def settle(scores: Floats, row: OutFloats, scratch: OutFloats) -> tuple[int, float]:
        none = tops = splat(-INF)
        valid = all_lanes
        size = len(scores)
        for layer in range(0, len(row), size):
            for first in range(0, size, lanes):
                j = last_whole(first, size, lanes)
                step = simd.load(scores, j, none)
                for lane in range(0, lanes, LANES):  # the next step's, due once it is entered
                    simd.prefetch(scores, size + j + lane)
                valid &= simd.lanes_below(step, ORDINARY)
                tops = simd.maximum(tops, simd.load(row, layer + j, none) + step)
        top = simd.largest(tops)
        if valid != all_lanes or abs(top) > ORDINARY:
            return _settle_with_care(scores, row, scratch)
        for layer in range(0, len(row), size):
            part, end = row[layer : layer + size], last_whole(size, size, lanes)
            last = (simd.load(part, end, none) + simd.load(scores, end, none)) - top
            for j in range(0, end, lanes):
                simd.store(part, j, (simd.load(part, j, none) + simd.load(scores, j, none)) - top)
            simd.store(part, end, last)
        return DONE, top

    return settle


_settle_narrow, _settle_wide = _settler(LANES), _settler(2 * LANES)


@routine
def settle(scores: Floats, row: OutFloats, scratch: OutFloats) -> tuple[int, float]:
    """Turn the entries in `row` into a row. Gives the outcome and the maximum taken off."""
    if len(scores) >= WIDE:
        return _settle_wide(scores, row, scratch)
    return _settle_narrow(scores, row, scratch)


@routine
def enter_afresh(moves: Moves, t: int, row: OutFloats, free: bool) -> None:
    """The entries into a step that begins a sequence, or that restarts and so is `free`."""
    size = width(moves, t)
    fill(row, -INF)
    for j in range(size):
        row[len(row) - size + j] = 0.0 if free else -weigh(moves, initial_cost(moves, t, j))


@inline
def next_anew(moves: Moves, t: int, last: int) -> int:
    while len(moves.into) and t < last and not begins_anew(moves, t):
        t += 1
    return t if len(moves.into) else last


@kernel
def advance(
    moves: Moves,
    scores: Floats,
    rows: OutFloats,
    first: int,
    last: int,
    scratch: OutFloats,
    restart: bool,
) -> tuple[int, int]:
    """Fill the rows of steps `first` to `last - 1`. Gives the step it stopped at, and why."""
    t, worst, stop = first, DONE, first
    while t < last:
        if t and is_few(moves):
            stop = next_anew(moves, max(t, stop), last)
            t = advance_few(moves, scores, rows, t, stop)
            if t == last:
                break
        row, anew = rows[nodes_of(moves, t)], t > 0 and begins_anew(moves, t)
        if t == 0 or anew:
            enter_afresh(moves, t, row, False)
        elif moves.layers == 1:
            enter(moves, t, rows[nodes_of(moves, t - 1)], row, scratch)
        else:
            enter_layers(moves, t, rows[nodes_of(moves, t - 1)], row, scratch)
        outcome, _ = settle(scores[cells_of(moves, t)], row, scratch)
        if outcome == UNREACHED and (restart or anew) and t:
            enter_afresh(moves, t, row, True)
            outcome, _ = settle(scores[cells_of(moves, t)], row, scratch)
        if outcome > HUGE:
            return t, outcome
        t, worst = t + 1, max(worst, outcome)
    return last, worst
