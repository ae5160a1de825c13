"""The passes for any transition, over the nodes that the decoders use.

    alpha[t, j] = logsumexp_i(alpha[t-1, i] - cost(i, j)) + scores[t, j]
    beta[t-1, i] = logsumexp_j(beta[t, j] + scores[t, j] - cost(i, j))

Here alpha and beta are logarithms, so nothing underflows. Each row has a constant taken off, so
nothing grows. `_log_moves` has the inner sums.
"""

import math

from trellisd.compiled import (
    Floats,
    Ints,
    OutFloats,
    OutInts,
    Random,
    branch,
    kernel,
    routine,
    simd,
    simd_math,
)
from trellisd.compiled.simd import LANES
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


@branch
def extend_alpha(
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
def update_beta(
    moves: Moves,
    scores: Floats,
    alpha: OutFloats,
    beta: OutFloats,
    first: int,
    known: int,
    end: int,
    scratch: OutFloats,
) -> int:
    """Fill rows `first` to `end - 1` of `beta`. Those below `known` are from an earlier end.

    The recursion forgets where it began, so it stops once it meets an old row bit for bit. Gives
    the step where it stopped.
    """
    fill(beta[nodes_of(moves, end - 1)], 0.0)
    for t in range(end - 1, first, -1):
        after, old = beta[nodes_of(moves, t)], beta[nodes_of(moves, t - 1)]
        nodes = len(after) + len(old)
        source, row = scratch[: len(after)], scratch[len(after) : nodes]
        # Nodes that no path reaches must not set the scale for those that matter.
        reached = alpha[nodes_of(moves, t)]
        for node in range(len(after)):
            source[node] = after[node] if reached[node] > -INF else -INF
        if lowest_finite(reached) < -FAR:
            _drop_hopeless(reached, source)
        settle(scores[cells_of(moves, t)], source, scratch[nodes:])
        if begins_anew(moves, t):
            fill(row, 0.0)
        else:
            cross(moves, t, source, row, scratch[nodes:], True)

        reached, linked, changed = alpha[nodes_of(moves, t - 1)], False, t > known
        for node in range(len(row)):
            linked |= reached[node] + row[node] > -INF
        if not linked:  # step `t` started afresh
            fill(row, 0.0)
        for node in range(len(row)):
            changed |= row[node] != old[node]
        if not changed:
            return t
        copy(row, old)
    return first


@branch
def confidence_of(moves: Moves, alpha: OutFloats, beta: OutFloats, t: int, j: int) -> float:
    """The smoothed probability of candidate `j` of step `t`."""
    forward, backward, size = alpha[nodes_of(moves, t)], beta[nodes_of(moves, t)], width(moves, t)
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


@routine
def _is_doubtful(alpha: Floats, beta: Floats, scratch: OutFloats) -> bool:
    """Whether rounding may have decided how a step's probability is shared out."""
    both = scratch[: len(alpha)]
    for node in range(len(alpha)):
        both[node] = alpha[node] + beta[node]
    best = first_best(both)
    return has_close_second(both, both[best], max(abs(alpha[best]), abs(beta[best])))


@kernel
def smooth(
    moves: Moves,
    scores: Floats,
    steps: int,
    restart: bool,
    alpha: OutFloats,
    beta: OutFloats,
    scratch: OutFloats,
    path: Ints,
    confidence: OutFloats,
) -> tuple[int, int, float]:
    """Both passes over a sequence, and the confidence along `path`, which may be empty.

    Gives the step it stopped at, why, and the sum of what it took off the rows of `alpha`.
    """
    log_scale, worst = 0.0, DONE
    for t in range(steps):
        outcome, top = extend_alpha(moves, scores, alpha, t, scratch, restart)
        if outcome > HUGE:
            return t, outcome, log_scale
        if t and begins_anew(moves, t):  # no row carries the likelihood of the steps before
            top += log_sum(alpha[nodes_of(moves, t - 1)])
        log_scale, worst = log_scale + top, max(worst, outcome)
    update_beta(moves, scores, alpha, beta, 0, 0, steps, scratch)
    if worst >= COMEBACK:
        for t in range(steps):
            if _is_doubtful(alpha[nodes_of(moves, t)], beta[nodes_of(moves, t)], scratch):
                return t, IMPRECISE, log_scale
    for t in range(len(path)):
        confidence[t] = confidence_of(moves, alpha, beta, t, path[t])
    return steps, DONE, log_scale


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
