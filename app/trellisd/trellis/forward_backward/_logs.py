"""The passes for any transition, over the nodes that the decoders use.

    alpha[t, j] = logsumexp_i(alpha[t-1, i] - cost(i, j)) + scores[t, j]
    beta[t-1, i] = logsumexp_j(beta[t, j] + scores[t, j] - cost(i, j))

Here alpha and beta are logarithms, so nothing underflows. Each row has a constant taken off, so
nothing grows. Where it is safe, the inner sums are plain products.
"""

import math
from typing import Any

import numpy as np

from trellisd.compiled import (
    Floats,
    Ints,
    OutFloats,
    OutInts,
    Random,
    inline,
    kernel,
    routine,
    simd,
    simd_math,
)
from trellisd.compiled.simd import LANES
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
from trellisd.trellis.kernels.line import line_offers
from trellisd.trellis.kernels.moves import (
    EDGES,
    INF,
    LINE,
    SWITCH,
    TABLE,
    Moves,
    begins_anew,
    cells_of,
    cost_of,
    nodes_of,
    same,
    slot,
    weigh,
    width,
)
from trellisd.trellis.kernels.nodes import stay_cost
from trellisd.trellis.kernels.panels import PANEL, panel_row
from trellisd.trellis.kernels.precision import FAR, has_close_second
from trellisd.trellis.kernels.rows import copy, fill, first_best, lowest_finite, top_of

_NEGLIGIBLE = 1e-100  # a plain sum leaves out the sources with a smaller share
_TINY = 1e-75  # so one that is below this is redone in logarithms
_ROWS = 8  # of the factors at a time, so that each is read straight through


@routine
def _log_add(a: float, b: float) -> float:
    high, low = max(a, b), min(a, b)
    return high if low - high < -40 or low == -INF else high + math.log1p(math.exp(low - high))


@inline
def _log_add_lanes(a: simd.Vector, b: simd.Vector) -> Any:
    high = simd.maximum(a, b)
    gap = simd.minimum(a, b) - simd_math.where_above(high, -INF, high, 0.0)
    return high + simd_math.log(1.0 + simd_math.exp(gap))


@inline
def _list_back_offers(moves: Moves, t: int, after: Floats, i: int, offers: OutFloats) -> None:
    """`list_offers` the other way: from every candidate of step `t` back to candidate `i`."""
    if moves.kind == TABLE:
        for j in range(0, len(after), LANES):
            at, none = panel_row(len(after), j - j % PANEL, i) + j % PANEL, simd.splat(-INF)
            simd.store(
                offers, j, simd.load(after, j, none) - simd.load_padded(moves.table, at, none)
            )
    elif moves.kind == LINE:
        line_offers(moves, t, after, moves.values[slot(moves, t - 1, i)], offers)
    else:
        for j in range(len(after)):
            offers[j] = after[j] - weigh(moves, cost_of(moves, t, i, j))


@routine
def _log_sum(terms: Floats) -> float:
    top, mass = top_of(terms), simd.splat(0.0)
    if top == -INF:
        return top
    for i in range(0, len(terms), LANES):
        gaps = simd.load(terms, i, simd.splat(-INF)) - top
        if simd.lanes_above(gaps, -50.0):
            mass = mass + simd_math.exp(gaps)
    return top + math.log(simd.total(mass))


@routine
def _gather(
    moves: Moves, t: int, source: Floats, target: int, scratch: OutFloats, backward: bool
) -> float:
    """One target's sum, in logarithms."""
    terms = scratch[: len(source)]
    if backward:
        _list_back_offers(moves, t, source, target, terms)
    else:
        list_offers(moves, t, source, target, terms)
    if moves.layers > 1 and (moves.width or not backward):
        if same(moves, t, target) >= 0:
            terms[same(moves, t, target)] = -INF
    elif moves.layers > 1:
        for j in range(len(terms)):
            terms[j] = -INF if same(moves, t, j) == target else terms[j]
    return _log_sum(terms)


@inline
def _spread_dense(
    moves: Moves, t: int, source: Floats, out: OutFloats, shares: OutFloats, backward: bool
) -> None:
    size, top, zero = len(source), top_of(source), simd.splat(0.0)
    factors = moves.back_factors if backward else moves.factors
    padded = len(factors) // size
    sources, listed = simd.raw(shares[padded:].view(np.int64)), 0
    for i in range(0, size, LANES):
        part = simd_math.exp(simd.load(source, i, simd.splat(-INF)) - top)
        simd.store(shares, i, part)
        found = simd.lanes_above(part, _NEGLIGIBLE)
        while found:
            sources[listed] = i + simd.first_lane(found)
            listed += 1
            found &= found - 1
    for first in range(0, listed, _ROWS):
        for j in range(0, size, LANES):
            mass = simd.load(out, j, zero) if first else zero
            for k in range(first, min(first + _ROWS, listed)):
                row = simd.load_padded(factors, sources[k] * padded + j, zero)
                mass = mass + simd.raw(shares)[sources[k]] * row
            simd.store(out, j, mass)
    for j in range(0, size, LANES):
        mass = simd.load(out, j, simd.splat(1.0))
        simd.store(out, j, simd_math.log(simd.maximum(mass, _TINY)) + (top - moves.least))
        doubtful = simd.lanes_below(mass, _TINY)
        while doubtful:
            target = j + simd.first_lane(doubtful)
            out[target] = _gather(moves, t, source, target, shares, backward)
            doubtful &= doubtful - 1


@inline
def _spread_switch(
    moves: Moves, t: int, source: Floats, out: OutFloats, scratch: OutFloats, backward: bool
) -> None:
    lead, change, size = first_best(source), weigh(moves, moves.switch_cost), len(source)
    top, shares, whole = source[lead], scratch[:size], simd.splat(0.0)
    for i in range(0, size, LANES):
        share = simd_math.exp(simd.load(source, i, simd.splat(-INF)) - top)
        simd.store(shares, i, share)
        whole = whole + share
    # In place of each share, the sum that reaches the same id. The lead's would cancel.
    for i in range(0, size, LANES):
        others = simd.maximum(simd.total(whole) - simd.load(shares, i, whole), 1.0)
        others = simd_math.log(others) + (top - change)
        if moves.layers == 1:
            others = _log_add_lanes(others, simd.load(source, i, others))
        simd.store(shares, i, others)
    fill(out, top + math.log(simd.total(whole)) - change)
    for j in range(width(moves, t)):
        i = same(moves, t, j)
        if i >= 0:
            origin, target = (j, i) if backward else (i, j)
            if origin == lead:
                out[target] = _gather(moves, t, source, target, scratch[size:], backward)
            else:
                out[target] = shares[origin]


@inline
def _spread_edges(moves: Moves, t: int, source: Floats, out: OutFloats, backward: bool) -> None:
    fill(out, -INF)
    for j in range(width(moves, t)):
        at = slot(moves, t, j)
        for edge in range(moves.edge_starts[at], moves.edge_starts[at + 1]):
            i = int(moves.edge_sources[edge])
            if moves.layers == 1 or same(moves, t, j) != i:
                origin, target = (j, i) if backward else (i, j)
                term = source[origin] - moves.weight * moves.costs[edge]
                out[target] = _log_add(out[target], term)


@routine
def _spread(
    moves: Moves, t: int, source: Floats, out: OutFloats, scratch: OutFloats, backward: bool
) -> None:
    """Sum over the moves between candidates of `t - 1` and `t`; with layers, all but staying."""
    if top_of(source) == -INF:
        fill(out, -INF)
    elif len(moves.factors):
        _spread_dense(moves, t, source, out, scratch, backward)
    elif moves.kind == SWITCH:
        _spread_switch(moves, t, source, out, scratch, backward)
    elif moves.kind == EDGES:
        _spread_edges(moves, t, source, out, backward)
    else:
        for target in range(len(out)):
            out[target] = _gather(moves, t, source, target, scratch, backward)


@routine
def _cross(
    moves: Moves, t: int, source: Floats, out: OutFloats, scratch: OutFloats, backward: bool
) -> None:
    """Sum over the moves between the nodes of `t - 1` and `t`."""
    size, earlier, last = width(moves, t), width(moves, t - 1), moves.layers - 1
    if last:
        fill(out, -INF)
    if backward:
        _spread(moves, t, source[last * size :], out[:earlier], scratch, backward)
    else:
        _spread(moves, t, source[:earlier], out[last * size :], scratch, backward)
    if not last:
        return
    for j in range(size):
        i, stay = same(moves, t, j), stay_cost(moves, t, j)
        if stay < INF:
            for wait in range(moves.layers):
                a, b = wait * earlier + i, max(wait - 1, 0) * size + j
                origin, target = (b, a) if backward else (a, b)
                out[target] = _log_add(out[target], source[origin] - stay)


@routine
def extend_alpha(
    moves: Moves, scores: Floats, alpha: OutFloats, t: int, scratch: OutFloats, restart: bool
) -> tuple[int, float]:
    """Fill row `t` of `alpha`. Gives the outcome and the maximum taken off."""
    row = alpha[nodes_of(moves, t)]
    if t and not begins_anew(moves, t):
        _cross(moves, t, alpha[nodes_of(moves, t - 1)], row, scratch, False)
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


@routine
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
            _cross(moves, t, source, row, scratch[nodes:], True)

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


@routine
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
            top += _log_sum(alpha[nodes_of(moves, t - 1)])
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
