"""Forward-backward: sums over all paths, for any transition.

Rows hold logarithms, so nothing underflows. Where it is safe the inner sums are plain products.
"""

import math

import numpy as np

from trellisd.compiled import Floats, Ints, OutFloats, inline, kernel, routine, simd, simd_math
from trellisd.compiled.simd import LANES
from trellisd.trellis.kernels.forward import HUGE, UNREACHED, enter_afresh, settle
from trellisd.trellis.kernels.moves import (
    EDGES,
    INF,
    SWITCH,
    Moves,
    cells_of,
    cost_of,
    nodes_of,
    same,
    slot,
    weigh,
    width,
)
from trellisd.trellis.kernels.nodes import stay_cost
from trellisd.trellis.kernels.rows import copy, fill, first_best, top_of

_NEGLIGIBLE = 1e-100  # a plain sum leaves out the sources with a smaller share
_TINY = 1e-75  # so one that is below this is redone in logarithms


@kernel
def exponentiate(moves: Moves, factors: OutFloats, back_factors: OutFloats) -> None:
    """Fill the tables of factors, which start as zeros. NumPy's `exp` would vary with the CPU."""
    size, least = moves.width, INF
    padded = len(factors) // size
    for i in range(size):
        for j in range(size):
            # With layers, staying is a move between them.
            cost = INF if i == j and moves.layers > 1 else weigh(moves, cost_of(moves, 1, i, j))
            factors[i * padded + j], least = cost, min(least, cost)
    moves.least = least if least < INF else 0.0
    for i in range(size):
        for j in range(size):
            factor = math.exp(moves.least - factors[i * padded + j])
            factors[i * padded + j] = back_factors[j * padded + i] = factor


@routine
def _log_add(a: float, b: float) -> float:
    high, low = max(a, b), min(a, b)
    return high if low - high < -40 or low == -INF else high + math.log1p(math.exp(low - high))


@routine
def _gather(moves: Moves, t: int, source: Floats, target: int, backward: bool) -> float:
    """One target's sum, move by move."""
    top, scaled = -INF, 0.0
    for origin in range(len(source)):
        i, j = (target, origin) if backward else (origin, target)
        if source[origin] > -INF and (moves.layers == 1 or same(moves, t, j) != i):
            term = source[origin] - weigh(moves, cost_of(moves, t, i, j))
            if term > top:
                top, scaled = term, scaled * math.exp(top - term) + 1
            elif term - top > -50:
                scaled += math.exp(term - top)
    return top + math.log(scaled) if scaled else -INF


@inline
def _spread_dense(
    moves: Moves, t: int, source: Floats, out: OutFloats, shares: OutFloats, backward: bool
) -> None:
    size, top, zero = len(source), top_of(source), simd.splat(0.0)
    factors = moves.back_factors if backward else moves.factors
    padded = len(factors) // size
    for i in range(0, size, LANES):
        simd.store(shares, i, simd_math.exp(simd.load(source, i, simd.splat(-INF)) - top))
    rivals, count = simd.raw(shares[padded:].view(np.int64)), 0
    for i in range(size):
        rivals[count] = i
        count += shares[i] > _NEGLIGIBLE
    for j in range(0, size, LANES):
        sums = zero
        for k in range(count):
            sums = sums + shares[rivals[k]] * simd.load_padded(
                factors, rivals[k] * padded + j, zero
            )
        simd.store(out, j, simd_math.log(simd.maximum(sums, _TINY)) + (top - moves.least))
        doubtful = simd.lanes_below(sums, _TINY) & ((1 << min(size - j, LANES)) - 1)
        while doubtful:
            target = j + simd.first_lane(doubtful)
            out[target] = _gather(moves, t, source, target, backward)
            doubtful &= doubtful - 1


@inline
def _spread_switch(moves: Moves, t: int, source: Floats, out: OutFloats, backward: bool) -> None:
    lead = first_best(source)
    top, change, whole = source[lead], weigh(moves, moves.switch_cost), 0.0
    for score in source:
        whole += math.exp(score - top)
    fill(out, top + math.log(whole) - change)
    for j in range(width(moves, t)):
        i = same(moves, t, j)
        if i >= 0:
            origin, target = (j, i) if backward else (i, j)
            if origin == lead:  # taking its share from the whole would cancel
                out[target] = _gather(moves, t, source, target, backward)
            else:
                others = top + math.log(whole - math.exp(source[origin] - top)) - change
                out[target] = _log_add(others, source[origin]) if moves.layers == 1 else others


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
        _spread_switch(moves, t, source, out, backward)
    elif moves.kind == EDGES:
        _spread_edges(moves, t, source, out, backward)
    else:
        for target in range(len(out)):
            out[target] = _gather(moves, t, source, target, backward)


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
    for j in range(size if last else 0):
        i, stay = same(moves, t, j), stay_cost(moves, t, j)
        for wait in range(moves.layers if stay < INF else 0):
            a, b = wait * earlier + i, max(wait - 1, 0) * size + j
            origin, target = (b, a) if backward else (a, b)
            out[target] = _log_add(out[target], source[origin] - stay)


@routine
def sum_forward(
    moves: Moves, scores: Floats, sums: OutFloats, t: int, scratch: OutFloats, restart: bool
) -> tuple[int, float]:
    """Fill row `t` of `sums`. Gives the outcome and the maximum taken off."""
    row = sums[nodes_of(moves, t)]
    if t:
        _cross(moves, t, sums[nodes_of(moves, t - 1)], row, scratch, False)
        outcome, top = settle(scores[cells_of(moves, t)], row)
        if outcome != UNREACHED or not restart:
            return outcome, top
    enter_afresh(moves, t, row)
    return settle(scores[cells_of(moves, t)], row)


@routine
def sum_backward(
    moves: Moves,
    scores: Floats,
    sums: OutFloats,
    backs: OutFloats,
    first: int,
    known: int,
    end: int,
    scratch: OutFloats,
) -> int:
    """Fill rows `first` to `end - 1` of `backs`. Those below `known` are from an earlier end.

    The recursion forgets where it began, so it stops once it meets an old row bit for bit. Gives
    the step where it stopped.
    """
    fill(backs[nodes_of(moves, end - 1)], 0.0)
    for t in range(end - 1, first, -1):
        after, old = backs[nodes_of(moves, t)], backs[nodes_of(moves, t - 1)]
        nodes = len(after) + len(old)
        source, row = scratch[: len(after)], scratch[len(after) : nodes]
        # Nodes that no path reaches must not set the scale for those that matter.
        reached = sums[nodes_of(moves, t)]
        for node in range(len(after)):
            source[node] = after[node] if reached[node] > -INF else -INF
        settle(scores[cells_of(moves, t)], source)
        _cross(moves, t, source, row, scratch[nodes:], True)

        reached, linked, changed = sums[nodes_of(moves, t - 1)], False, t > known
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
def confidence_of(moves: Moves, sums: OutFloats, backs: OutFloats, t: int, j: int) -> float:
    forward, backward, size = sums[nodes_of(moves, t)], backs[nodes_of(moves, t)], width(moves, t)
    top, own, whole = -INF, 0.0, 0.0
    for node in range(len(forward)):
        top = max(top, forward[node] + backward[node])
    for layer in range(0, len(forward), size):
        for node in range(layer, layer + size):
            share = math.exp(forward[node] + backward[node] - top)
            whole += share
            own += share if node == layer + j else 0.0
    return own / whole


@kernel
def smooth(
    moves: Moves,
    scores: Floats,
    steps: int,
    restart: bool,
    sums: OutFloats,
    backs: OutFloats,
    scratch: OutFloats,
    path: Ints,
    confidence: OutFloats,
) -> tuple[int, int, float]:
    """Both passes over a sequence, and the confidence along `path`, which may be empty.

    Gives the step it stopped at, why, and the sum of what it took off the rows of `sums`.
    """
    taken = 0.0
    for t in range(steps):
        outcome, top = sum_forward(moves, scores, sums, t, scratch, restart)
        if outcome > HUGE:
            return t, outcome, taken
        taken += top
    sum_backward(moves, scores, sums, backs, 0, 0, steps, scratch)
    for t in range(len(path)):
        confidence[t] = confidence_of(moves, sums, backs, t, path[t])
    return steps, 0, taken
