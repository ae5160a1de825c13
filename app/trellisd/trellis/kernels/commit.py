"""The fixed-lag decoder: when a step is committed, and to which candidate.

When step t arrives, extend the rows by one step, and then:

1. Trace the best path back from step t, and commit its node at step t - lag.
2. That path need not pass through the last commit. If the move from there is forbidden, commit the
   first node of a *bridge*: the best path from the last commit to the same end.

With pins, only the paths through the last commit count. With early commits, a step is committed as
soon as all surviving paths agree on it. Each commit fills one row of `out`; see `records`.

At the end, at a flush, and before a step that begins anew, the waiting steps are committed together
from one path, chosen by the same two rules.
"""

import math

from trellisd.compiled import Floats, OutMatrix, branch, inline, kernel, routine
from trellisd.trellis.forward_backward import confidence_of, extend_alpha, update_beta
from trellisd.trellis.kernels.forward import (
    COMEBACK,
    DONE,
    HUGE,
    IMPRECISE,
    OVERFLOW,
    TOO_SLOW,
    advance,
)
from trellisd.trellis.kernels.moves import (
    INF,
    Moves,
    begins_anew,
    candidate_of,
    nodes_of,
    slot,
    start,
)
from trellisd.trellis.kernels.nodes import follow
from trellisd.trellis.kernels.records import CONFIDENCE, SLOT, PathTip, extend_path
from trellisd.trellis.kernels.rows import copy
from trellisd.trellis.kernels.survivors import first_node, grow, sole_survivor
from trellisd.trellis.kernels.window import Window, bridge, forbidden, search_from, trace_window

# Without pins, rows do not depend on commits, so many are computed in one go.
_AHEAD, _AHEAD_CELLS = 256, 1 << 14

# What `run` does.
TAKE = 0  # take in steps, and commit those that are due
PREVIEW = 1  # give the slots that FINISH would commit
FINISH = 2  # commit the rest
FLUSH = 3  # commit some or all of the rest, and stay ready for more
UNDO = 4  # take back a call that an exception cut short


@inline
def _commit(moves: Moves, window: Window, tip: PathTip, node: int, out: OutMatrix, at: int) -> bool:
    t = window.first
    j = candidate_of(moves, t, node)
    if window.confident:
        alpha, beta, end = window.alpha, window.beta, window.end
        if window.smoothed < end:
            scores, densities, scratch = window.scores, window.densities, window.scratch
            met = update_beta(
                moves, scores, densities, alpha, beta, t, window.smoothed, end, scratch
            )
            window.allowance -= end - met
            window.smoothed = end
        out[at, CONFIDENCE] = confidence_of(moves, alpha, beta, t, j, window.scratch)
    window.first += 1
    return extend_path(moves, tip, t, j, window.scores[start(moves, t) + j], out, at)


@branch
def _pin(moves: Moves, window: Window, tip: PathTip) -> tuple[int, int]:
    """Search the window again, among the paths through the last commit only."""
    t, outcome = search_from(moves, window, window.rows, tip.node, window.end, window.restart)
    window.traced = 0
    window.came_back |= outcome >= COMEBACK
    if window.early:
        for step in range(window.first, t):
            grow(moves, window, step)
    return t, outcome


@inline
def _find_path(moves: Moves, window: Window, tip: PathTip) -> tuple[int, int]:
    """Rule 1. The best of all paths is the best pinned path too, unless it misses the pin."""
    t, outcome = window.end, DONE
    trace_window(moves, window)
    if window.pinned and window.first and window.path[window.first - 1] != tip.node:
        t, outcome = _pin(moves, window, tip)
        if outcome <= HUGE and not trace_window(moves, window):
            return window.end - 1, IMPRECISE
    return t, outcome


@inline
def _settled(moves: Moves, window: Window, tip: PathTip) -> int:
    """The node that the first open step is certain to get, or -1."""
    t = window.first
    if window.alive[t] > 1:
        return -1
    node = sole_survivor(moves, window, t)
    if forbidden(moves, t, tip.node, node):
        # A bridge depends on steps still to come. But no bridge crosses a restart.
        parent = window.backpointers[first_node(moves, t) + node]
        return node if forbidden(moves, t, parent, node) else -1
    return node


@branch
def _commit_settled(
    moves: Moves, window: Window, tip: PathTip, out: OutMatrix, origin: int
) -> bool:
    """Early commits. Row 0 of `out` is step `origin`. Gives False if the total overflows."""
    while window.first < window.end:
        node = _settled(moves, window, tip)
        if node < 0:
            break
        if not _commit(moves, window, tip, node, out, window.first - origin):
            return False
    return True


@branch
def _would_overflow(moves: Moves, window: Window, tip: PathTip) -> bool:
    trace_window(moves, window)
    window.allowance -= window.end - window.first
    node, total = tip.node, tip.total
    for t in range(window.first, window.end):
        j = candidate_of(moves, t, window.path[t])
        cost, node = follow(moves, t, node, j)
        total += window.scores[start(moves, t) + j] - (0.0 if cost == INF else moves.weight * cost)
    return not math.isfinite(total)


@routine
def _take(
    moves: Moves, window: Window, tip: PathTip, end: int, out: OutMatrix, committing: bool
) -> tuple[int, int]:
    origin, ready, outcome = window.first, window.end, DONE
    scores, scratch = window.scores, window.scratch
    ahead = max(_AHEAD, _AHEAD_CELLS // moves.width if moves.width else 0)
    for t in range(window.end, end):
        if committing and begins_anew(moves, t):
            step, found = _close(moves, window, tip, t, out[window.first - origin :], True)
            if found > HUGE:
                return step, found
        if t == ready:
            stop = t + 1 if window.pinned else min(t + ahead, end)
            ready, outcome = advance(moves, scores, window.rows, t, stop, scratch, window.restart)
            if outcome > HUGE:
                return ready, outcome
            window.came_back |= outcome >= COMEBACK
            if window.confident:
                step, summed = extend_alpha(moves, scores, window.alpha, t, ready, scratch)
                if summed > HUGE:
                    return step, summed
        window.end = t + 1
        if window.early:
            grow(moves, window, t)
        if not committing:
            continue
        if window.allowance < 0:
            return t, TOO_SLOW
        # Refuse the step that is at fault, or the stream could never get past its commit.
        if outcome == HUGE and _would_overflow(moves, window, tip):
            return t, OVERFLOW
        if window.came_back and not trace_window(moves, window):
            return t, IMPRECISE

        if t - window.first >= window.lag:
            step, found = _find_path(moves, window, tip)
            if found > HUGE:
                return step, found
            k = window.first
            node = window.path[k]
            if forbidden(moves, k, tip.node, node) and bridge(moves, window, tip.node):
                node = window.detour[k]
            if not _commit(moves, window, tip, node, out, k - origin):
                return t, OVERFLOW
            if window.pinned and window.early and window.alive[k] > 1:
                step, found = _pin(moves, window, tip)  # the paths that miss it must not count
                if found > HUGE:
                    return step, found
        if window.early and not _commit_settled(moves, window, tip, out, origin):
            return t, OVERFLOW
    return end, DONE


@inline
def _needs_bridge(moves: Moves, window: Window, node: int) -> bool:
    """Whether `path`, taken from committed `node`, makes a forbidden move before it restarts."""
    if node < 0:
        return False
    path = window.path
    for t in range(window.first, window.end):
        cost, node = follow(moves, t, node, candidate_of(moves, t, path[t]))
        if cost == INF:
            return not forbidden(moves, t, path[t - 1], path[t])
    return False


@branch
def _close(
    moves: Moves, window: Window, tip: PathTip, stop: int, out: OutMatrix, committing: bool
) -> tuple[int, int]:
    """Choose one path through all the waiting steps, and commit those before `stop`."""
    origin = window.first
    if origin == stop:
        return origin, DONE
    if committing:
        t, outcome = _find_path(moves, window, tip)
        if outcome > HUGE:
            return t, outcome
    trace_window(moves, window)
    bridged = _needs_bridge(moves, window, tip.node) and bridge(moves, window, tip.node)
    path = window.detour if bridged else window.path
    for t in range(origin, stop):
        out[t - origin, SLOT] = slot(moves, t, candidate_of(moves, t, path[t]))
        if committing and not _commit(moves, window, tip, path[t], out, t - origin):
            return t, OVERFLOW
    return stop, DONE


@inline
def _go_on(
    moves: Moves, window: Window, tip: PathTip, out: OutMatrix, origin: int
) -> tuple[int, int]:
    """After a flush. The next steps may commit nothing, and so would not look at the pin."""
    if window.pinned:
        t, outcome = _pin(moves, window, tip)
        if outcome > HUGE:
            return t, outcome
    if window.early and not _commit_settled(moves, window, tip, out, origin):
        return window.end - 1, OVERFLOW
    return window.end, DONE


@inline
def _remember(moves: Moves, window: Window, tip: PathTip) -> None:
    window.old_first, window.old_end, window.unfinished = window.first, window.end, True
    window.old_node, window.old_breaks = tip.node, tip.breaks
    window.old_total, window.old_carry = tip.total, tip.carry
    if window.pinned and window.first:
        copy(window.rows[nodes_of(moves, window.first - 1)], window.anchor)


@inline
def _go_back(moves: Moves, window: Window, tip: PathTip, out: OutMatrix) -> None:
    tip.node, tip.breaks = window.old_node, window.old_breaks
    tip.total, tip.carry = window.old_total, window.old_carry
    window.first = window.end = first = window.old_first
    if window.pinned and first:
        row = window.rows[nodes_of(moves, first - 1)]
        copy(window.anchor[: len(row)], row)
    window.traced = window.smoothed = 0
    _take(moves, window, tip, window.old_end, out, False)


@kernel
def run(
    action: int,
    moves: Moves,
    window: Window,
    tip: PathTip,
    scores: Floats,
    steps: int,
    allowance: int,
    out: OutMatrix,
) -> tuple[int, int]:
    """Take in `steps` new steps, for which the window has room, or act on that many that wait.

    Records go to `out`. Gives the step it stopped at, and why. A failure changes nothing.
    """
    first, end, window.allowance = window.first, window.end, allowance
    t, outcome = end, DONE
    if action != UNDO:
        _remember(moves, window, tip)
    if action == TAKE:
        copy(scores, window.scores[start(moves, end) :])
        t, outcome = _take(moves, window, tip, end + steps, out, True)
    elif action != UNDO:
        t, outcome = _close(moves, window, tip, first + steps, out, action != PREVIEW)
        if action == FLUSH and steps and outcome <= HUGE:
            t, outcome = _go_on(moves, window, tip, out, first)
    if outcome > HUGE or action == UNDO:
        _go_back(moves, window, tip, out)
    window.unfinished = False
    return t, outcome
