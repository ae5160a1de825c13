"""Summing over the moves between two steps, in logarithms, for each kind of transition.

    forward:  out[j] = logsumexp_i(source[i] - cost(i, j))
    backward: out[i] = logsumexp_j(source[j] - cost(i, j))

Where it is safe, the sums are plain products.
"""

import math

import numpy as np

from trellisd.compiled import (
    Floats,
    OutFloats,
    inline,
    routine,
    simd,
    simd_math,
)
from trellisd.compiled.simd import LANES
from trellisd.trellis.forward_backward._line import spread_line
from trellisd.trellis.kernels.entry import list_offers, varying_offers
from trellisd.trellis.kernels.line import line_offers
from trellisd.trellis.kernels.moves import (
    ABSOLUTE,
    EDGES,
    INF,
    LINE,
    SWITCH,
    TABLE,
    VARYING,
    Moves,
    cost_of,
    same,
    slot,
    table_into,
    weigh,
    width,
)
from trellisd.trellis.kernels.nodes import stay_cost
from trellisd.trellis.kernels.rows import fill, first_best, top_of

NEGLIGIBLE = 1e-100  # a plain sum leaves out the sources with a smaller share
TINY = 1e-75  # so one that is below this is redone in logarithms
_LONG_LINE = 24  # candidates, from which running sums beat trying every pair
_ROWS = 8  # of the factors at a time, so that each is read straight through


@routine
def _log_add(a: float, b: float) -> float:
    high, low = max(a, b), min(a, b)
    return high if low - high < -40 or low == -INF else high + math.log1p(math.exp(low - high))


@inline
def _list_back_offers(moves: Moves, t: int, after: Floats, i: int, offers: OutFloats) -> None:
    """`list_offers` the other way: from every candidate of step `t` back to candidate `i`."""
    if moves.kind == TABLE:
        row, none = moves.table[i * moves.pitch :][: len(after)], simd.splat(-INF)
        for j in range(0, len(after), LANES):
            simd.store(offers, j, simd.load(after, j, none) - simd.load(row, j, simd.splat(0.0)))
    elif moves.kind == LINE:
        line_offers(moves, t, after, moves.values[slot(moves, t - 1, i)], offers)
    else:
        for j in range(len(after)):
            offers[j] = after[j] - weigh(moves, cost_of(moves, t, i, j))


@routine
def log_sum(terms: Floats) -> float:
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
    return log_sum(terms)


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
        found = simd.lanes_above(part, NEGLIGIBLE)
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
        simd.store(out, j, simd_math.log(simd.maximum(mass, TINY)) + (top - moves.least))
        doubtful = simd.lanes_below(mass, TINY)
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
            others = simd_math.log_add(others, simd.load(source, i, others))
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


@routine
def _spread_varying(
    moves: Moves, t: int, source: Floats, out: OutFloats, masses: OutFloats, backward: bool
) -> None:
    """A table lies by rows, so a vector holds several targets, or backward several terms."""
    size, table, none, zero = len(source), table_into(moves, t), simd.splat(-INF), simd.splat(0.0)
    for at in range(0, size, 1 if backward else LANES):
        tops, mass = none, zero
        for summing in range(2):  # first for the largest term, and then for the sum beside it
            for k in range(0, size, LANES if backward else 1):
                i, j = (at, k) if backward else (k, at)
                own = simd.load(source, k, none) if backward else simd.splat(source[k])
                terms = varying_offers(moves, table + i * size + j, size - j, own)
                if summing:
                    mass = mass + simd_math.exp(terms - tops)
                else:
                    tops = simd.maximum(tops, terms)
            tops = simd.splat(simd.largest(tops)) if backward else tops
        if backward:
            out[at], masses[at] = tops[0], simd.total(mass)
        else:
            simd.store(out, at, tops)
            simd.store(masses, at, mass)
    for at in range(0, size, LANES):
        mass = simd.maximum(simd.load(masses[:size], at, zero), 1.0)
        simd.store(out, at, simd.load(out, at, zero) + simd_math.log(mass))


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


@inline
def _is_long_line(moves: Moves, size: int) -> bool:
    steady = moves.width > 0 or moves.layers == 1
    return moves.kind == LINE and moves.metric == ABSOLUTE and size >= _LONG_LINE and steady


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
    elif moves.kind == VARYING and moves.width and moves.layers == 1:
        _spread_varying(moves, t, source, out, scratch, backward)
    elif moves.kind == EDGES:
        _spread_edges(moves, t, source, out, backward)
    elif _is_long_line(moves, len(source)):
        spread_line(moves, t, source, out, backward)
    else:
        for target in range(len(out)):
            out[target] = _gather(moves, t, source, target, scratch, backward)


@routine
def cross(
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
