"""The passes for any transition, over the nodes that the decoders use.

    alpha[t, j] = logsumexp_i(alpha[t-1, i] - cost(i, j)) + scores[t, j]
    beta[t-1, i] = logsumexp_j(beta[t, j] + scores[t, j] - cost(i, j))

Here alpha and beta are logarithms, so nothing underflows. Each row has a constant taken off, so
nothing grows. `_log_moves` has the inner sums, and `_few` a quicker way for few states.
"""

import math

from trellisd.compiled import (
    Floats,
    Ints,
    OutFloats,
    OutInts,
    Random,
    branch,
    inline,
    kernel,
    routine,
    simd,
    simd_math,
)
from trellisd.compiled.simd import LANES
from trellisd.trellis.forward_backward import _few
from trellisd.trellis.forward_backward._log_moves import cross, log_sum
from trellisd.trellis.forward_backward._scaled import draw
from trellisd.trellis.kernels.entry import list_offers
from trellisd.trellis.kernels.forward import (
    COMEBACK,
    DONE,
    HUGE,
    IMPRECISE,
    UNREACHED,
    enter_afresh,
    next_anew,
    settle,
)
from trellisd.trellis.kernels.moves import (
    INF,
    Moves,
    begins_anew,
    cells_of,
    nodes_of,
    width,
)
from trellisd.trellis.kernels.precision import FAR, has_close_second
from trellisd.trellis.kernels.rows import copy, fill, first_best, lowest_finite, top_of

_BATCH = 64  # steps
BATCH_ROOM = _BATCH * _few.MOST_STATES  # that `find_confidences` needs besides the usual scratch


@branch
def _step_on(
    moves: Moves, scores: Floats, alpha: OutFloats, t: int, scratch: OutFloats, restart: bool
) -> tuple[int, float]:
    """Fill row `t` of `alpha`. Gives the outcome and the maximum taken off."""
    row = alpha[nodes_of(moves, t)]
    if t and not begins_anew(moves, t):
        cross(moves, t, alpha[nodes_of(moves, t - 1)], row, scratch, False)
    else:
        enter_afresh(moves, t, row, False)
    outcome, top = settle(scores[cells_of(moves, t)], row, scratch)
    if outcome != UNREACHED or not (restart and t):
        return outcome, top
    enter_afresh(moves, t, row, True)
    return settle(scores[cells_of(moves, t)], row, scratch)


@branch
def extend_alpha(
    moves: Moves,
    scores: Floats,
    alpha: OutFloats,
    first: int,
    last: int,
    scratch: OutFloats,
) -> tuple[int, int]:
    """Fill rows `first` to `last - 1` of `alpha`. Gives the step it stopped at, and why."""
    t, worst, stop = first, DONE, first
    while t < last:
        if t and _few.is_few(moves):
            stop = next_anew(moves, max(t, stop), last)
            t = _few.extend_few(moves, scores, alpha, t, stop)
            if t == last:
                break
        outcome, _ = _step_on(moves, scores, alpha, t, scratch, True)
        if outcome > HUGE:
            return t, outcome
        t, worst = t + 1, max(worst, outcome)
    return last, worst


@routine
def _drop_hopeless(alpha: Floats, beta: OutFloats) -> None:
    """Rule out the nodes through which even the best paths end far behind."""
    top = -INF
    for node in range(len(beta)):
        top = max(top, alpha[node] + beta[node])
    for node in range(len(beta)):
        if alpha[node] + beta[node] < top - FAR:
            beta[node] = -INF


@branch
def _step_back(
    moves: Moves, scores: Floats, alpha: Floats, beta: Floats, t: int, scratch: OutFloats
) -> None:
    """Work out row `t - 1` of `beta` at the start of `scratch`."""
    after, reached = beta[nodes_of(moves, t)], alpha[nodes_of(moves, t)]
    row = scratch[: len(beta[nodes_of(moves, t - 1)])]
    source, rest = scratch[len(row) :][: len(after)], scratch[len(row) + len(after) :]
    copy(after, source)
    _few.to_logs(moves, source)
    # Nodes that no path reaches must not set the scale for those that matter.
    for node in range(len(source)):
        source[node] = source[node] if reached[node] > -INF else -INF
    if lowest_finite(reached) < -FAR:
        _drop_hopeless(reached, source)
    settle(scores[cells_of(moves, t)], source, rest)
    if begins_anew(moves, t):
        fill(row, 0.0)
    else:
        cross(moves, t, source, row, rest, True)

    reached, linked = alpha[nodes_of(moves, t - 1)], False
    for node in range(len(row)):
        linked |= reached[node] + row[node] > -INF
    if not linked:  # step `t` started afresh
        fill(row, 0.0)
    if _few.is_few(moves):
        _few.from_logs(row)


@branch
def update_beta(
    moves: Moves,
    scores: Floats,
    densities: OutFloats,
    alpha: OutFloats,
    beta: OutFloats,
    first: int,
    known: int,
    end: int,
    scratch: OutFloats,
) -> int:
    """Fill rows `first` to `end - 1` of `beta`. Those below `known` are from an earlier end.

    The recursion forgets where it began, so it stops once it meets an old row bit for bit. Gives
    the step where it stopped. `densities` is for `_few`, and may be empty if `known` is 0.
    """
    t = end - 1
    fill(beta[nodes_of(moves, t)], 1.0 if _few.is_few(moves) else 0.0)
    while t > first:
        if _few.is_few(moves):
            t, met = _few.retreat_few(moves, scores, densities, beta, t, first, known, scratch)
            if met or t == first:
                break
        _step_back(moves, scores, alpha, beta, t, scratch)
        old, changed = beta[nodes_of(moves, t - 1)], t > known
        for node in range(len(old)):
            changed |= scratch[node] != old[node]
        if not changed:
            break
        copy(scratch[: len(old)], old)
        t -= 1
    return t


@inline
def _share_of(shares: Floats, at: int, size: int, j: int) -> float:
    """Of the row that begins `at`."""
    row, whole = simd.raw(shares), 0.0
    for i in range(_few.MOST_STATES):
        if i == size:
            break
        whole += row[at + i]
    return float(row[at + j] / whole)


@branch
def confidence_of(
    moves: Moves, alpha: OutFloats, beta: OutFloats, t: int, j: int, scratch: OutFloats
) -> float:
    """The smoothed probability of candidate `j` of step `t`."""
    forward, backward, size = alpha[nodes_of(moves, t)], beta[nodes_of(moves, t)], width(moves, t)
    if _few.is_plain(moves, backward):
        _few.find_shares(forward, backward, scratch)
        return _share_of(scratch, 0, size, j)
    tops = none = simd.splat(-INF)
    for node in range(0, len(forward), LANES):
        tops = simd.maximum(tops, simd.load(forward, node, none) + simd.load(backward, node, none))
    top, own, whole = simd.largest(tops), 0.0, simd.splat(0.0)
    for node in range(0, len(forward), LANES):
        logs = simd.load(forward, node, none) + simd.load(backward, node, none)
        whole = whole + simd_math.exp(logs - top)
    for node in range(j, len(forward), size):
        own += math.exp(forward[node] + backward[node] - top)
    return min(own / simd.total(whole), 1.0)


@branch
def _finish_in_logs(
    moves: Moves, alpha: Floats, beta: OutFloats, steps: int, worst: int, scratch: OutFloats
) -> tuple[int, int]:
    """Turn all of `beta` into logs, and look for a step whose shares rounding may have decided."""
    for t in range(steps):
        forward, backward = alpha[nodes_of(moves, t)], beta[nodes_of(moves, t)]
        _few.to_logs(moves, backward)
        if worst >= COMEBACK:
            both = scratch[: len(forward)]
            for node in range(len(both)):
                both[node] = forward[node] + backward[node]
            best = first_best(both)
            if has_close_second(both, both[best], max(abs(forward[best]), abs(backward[best]))):
                return t, IMPRECISE
    return steps, DONE


@kernel
def smooth(
    moves: Moves,
    scores: Floats,
    steps: int,
    restart: bool,
    alpha: OutFloats,
    beta: OutFloats,
    scratch: OutFloats,
) -> tuple[int, int, float]:
    """Both passes over a sequence.

    Gives the step it stopped at, why, and the sum of what it took off the rows of `alpha`.
    """
    log_scale, worst = 0.0, DONE
    for t in range(steps):
        outcome, top = _step_on(moves, scores, alpha, t, scratch, restart)
        if outcome > HUGE:
            return t, outcome, log_scale
        if t and begins_anew(moves, t):  # no row carries the likelihood of the steps before
            top += log_sum(alpha[nodes_of(moves, t - 1)])
        log_scale, worst = log_scale + top, max(worst, outcome)
    update_beta(moves, scores, beta[:0], alpha, beta, 0, 0, steps, scratch)
    t, outcome = _finish_in_logs(moves, alpha, beta, steps, worst, scratch)
    return t, outcome, log_scale


@kernel
def find_confidences(
    moves: Moves,
    scores: Floats,
    path: Ints,
    alpha: OutFloats,
    beta: OutFloats,
    scratch: OutFloats,
    confidences: OutFloats,
) -> tuple[int, int]:
    """Fill in the confidence along `path`. Gives the step it stopped at, and why."""
    steps, size, few = len(path), moves.width, _few.is_few(moves)
    t, worst = extend_alpha(moves, scores, alpha, 0, steps, scratch)
    if worst > HUGE:
        return t, worst
    update_beta(moves, scores, beta[:0], alpha, beta, 0, 0, steps, scratch)
    shares = scratch[len(scratch) - BATCH_ROOM :]
    for first in range(0, steps, _BATCH):
        last = min(first + _BATCH, steps)
        if few:  # short rows fill vectors better end to end
            _few.find_shares(alpha[first * size : last * size], beta[first * size :], shares)
        for t in range(first, last):
            if few and simd.raw(beta)[t * size] > 0:
                confidences[t] = _share_of(shares, (t - first) * size, size, path[t])
            else:
                confidences[t] = confidence_of(moves, alpha, beta, t, path[t], scratch)
    if worst >= COMEBACK:
        return _finish_in_logs(moves, alpha, beta, steps, worst, scratch)
    return steps, DONE


@kernel
def draw_path(
    moves: Moves, alpha: Floats, scratch: OutFloats, random: Random, path: OutInts
) -> None:
    """Fill `path` with candidates drawn together from their posterior. There are no layers."""
    for t in range(len(path) - 1, -1, -1):
        row = alpha[nodes_of(moves, t)]
        shares = scratch[: len(row)]
        fill(shares, -INF)
        if t + 1 < len(path) and not begins_anew(moves, t + 1):
            list_offers(moves, t + 1, row, path[t + 1], shares)
        if top_of(shares) == -INF:  # the end, or the step before a break
            copy(row, shares)
        top, mass = top_of(shares), 0.0
        for i in range(len(row)):
            shares[i] = math.exp(shares[i] - top)
            mass += shares[i]
        path[t] = draw(shares, len(row), random.random() * mass)
