"""Convex distances on a line, by halving the range of sources that each target needs to try.

    entry[j] = max_i(scores[i] - weight * distance(places[i], targets[j]))

Places and targets are sorted, and the best source never moves left as the target moves right. So
find it for the middle target: those to its left need only try the sources up to that one, and those
to its right the sources from it on. Halve again, down to blocks of 32 targets, which try their few
sources together. Unlike an envelope's, these loops are vectors whatever the scores look like.
"""

from typing import Annotated, Any

import numpy as np

from trellisd.compiled import Floats, OutFloats, OutInts, branch, inline, routine, simd
from trellisd.compiled.simd_math import store_padded, where_above
from trellisd.trellis.kernels.moves import INF, SQUARED, Moves, slots_of
from trellisd.trellis.kernels.rows import arrange, lowest_finite, top_of

_BLOCK = 32
_ROUNDING = 2e-15  # of an offer, at most
_LOWEST = float(np.finfo(float).min)
_splat = simd.splatter(_BLOCK)
Block = Annotated[Any, simd.vector_type(_BLOCK)]


@inline
def _offers(
    squared: bool, weight: float, cap: float, reach: float, gap: Block, score: Block
) -> Any:
    if squared and reach == INF:  # the caller sees to a cap
        return score - weight * (gap * gap)
    gap = simd.maximum(gap, 0.0 - gap)
    cost = weight * simd.minimum(gap * gap if squared else gap, cap)
    return score - simd.maximum(cost, simd.inf_above(gap - reach, 0.0))


@inline
def _best_sources(
    moves: Moves,
    weight: float,
    slack: float,
    places: Floats,
    scores: Floats,
    target: float,
    offers: OutFloats,
) -> tuple[int, int]:
    """The range of the sources that may be best for `target`, but for rounding and `slack`."""
    tops = none = _splat(-INF)
    squared, reach = moves.metric == SQUARED, moves.max_jump
    for i in range(0, len(scores), _BLOCK):
        source, score = simd.load(places, i, _splat(target)), simd.load(scores, i, none)
        offer = _offers(squared, weight, INF, reach, source - target, score)
        store_padded(offers, i, offer)
        tops = simd.maximum(tops, offer)
    top, first, end = simd.largest(tops), len(scores), 0
    if top == -INF:  # nothing reaches it, so no move passes over it
        for place in places:
            end += place < target
        return end, end
    level = max(top * (1 + _ROUNDING) - slack, _LOWEST)
    for i in range(0, len(scores), _BLOCK):
        found = simd.lanes_below(simd.load_padded(offers, i, none), level) ^ ((1 << _BLOCK) - 1)
        if found:
            first, end = min(first, i + simd.first_lane(found)), i + simd.last_lane(found) + 1
    return first, end


@inline
def _between(scratch: Floats, left: int, right: int) -> tuple[int, int]:
    """The sources that the targets between the first ones of two blocks need to try."""
    ranges = simd.raw(scratch.view(np.int64))
    return ranges[2 * left], ranges[2 * right + 1]


@routine
def _find_ranges(
    moves: Moves,
    weight: float,
    slack: float,
    places: Floats,
    scores: Floats,
    targets: Floats,
    scratch: OutFloats,
) -> bool:
    """Begin `scratch` with a (first, end) for each block's first target, and for the last one.

    Gives False if ties keep the ranges too wide to be worth trying.
    """
    blocks, allowance = (len(targets) - 1) // _BLOCK + 1, 64 * (len(scores) + len(targets))
    ranges, offers = simd.raw(scratch.view(np.int64)), scratch[2 * blocks + 2 :]
    for block in (0, blocks):
        target = targets[-1] if block else targets[0]
        found = _best_sources(moves, weight, slack, places, scores, target, offers)
        ranges[2 * block], ranges[2 * block + 1] = found
    stride = 1 << simd.last_lane(blocks)
    while stride:
        for block in range(stride, blocks, 2 * stride):
            first, end = _between(scratch, block - stride, min(block + stride, blocks))
            allowance -= end - first
            if allowance < 0:
                return False
            some, own, target = places[first:end], scores[first:end], targets[block * _BLOCK]
            found = _best_sources(moves, weight, slack, some, own, target, offers)
            ranges[2 * block], ranges[2 * block + 1] = first + found[0], first + found[1]
        stride //= 2
    for block in range(blocks):
        first, end = _between(scratch, block, block + 1)
        allowance -= 4 * (end - first)
    return allowance >= 0


@inline
def _best_offers(
    moves: Moves, cap: float, places: Floats, scores: Floats, targets: Block, first: int, end: int
) -> Any:
    squared, weight, reach = moves.metric == SQUARED, moves.weight, moves.max_jump
    tops = _splat(-INF)
    for i in range(first, end):
        gap, score = simd.raw(places)[i] - targets, _splat(simd.raw(scores)[i])
        tops = simd.maximum(tops, _offers(squared, weight, cap, reach, gap, score))
    return tops


@branch
def raise_by_halving(
    moves: Moves,
    weight: float,
    places: Floats,
    scores: Floats,
    targets: Floats,
    entry: OutFloats,
    scratch: OutFloats,
) -> bool:
    """Raise each entry to the offer of the source that is best there, were `weight` the weight.

    Gives False, with nothing done, if ties are too many.
    """
    if not _find_ranges(moves, weight, 0.0, places, scores, targets, scratch):
        return False
    for j in range(0, len(targets), _BLOCK):
        own = simd.load(targets, j, _splat(targets[j]))
        first, end = _between(scratch, j // _BLOCK, j // _BLOCK + 1)
        tops = _best_offers(moves, moves.cap, places, scores, own, first, end)
        simd.store(entry, j, simd.maximum(simd.load(entry, j, tops), tops))
    return True


@branch
def sources_by_halving(
    moves: Moves, t: int, before: Floats, sources: OutInts, scratch: OutFloats
) -> bool:
    """The first best source of every candidate, or -1, were there no cap. False as above."""
    squared, weight, reach = moves.metric == SQUARED, moves.weight, moves.max_jump
    was, now, size = slots_of(moves, t - 1), slots_of(moves, t), len(sources)
    places, targets = moves.places[was], moves.places[now]
    names, order = moves.order[was], moves.order[now]
    scores, rest = scratch[: len(before)], scratch[len(before) :]
    arrange(before, names, scores)
    # A range must hold every source that rounding may tie with the best for any target.
    gap = min(max(places[-1] - targets[0], targets[-1] - places[0]), reach)
    score = lowest_finite(scores) if reach < INF else top_of(scores)
    lowest = score - weight * (gap * gap if squared else gap)
    if not _find_ranges(moves, weight, _ROUNDING * abs(lowest), places, scores, targets, rest):
        return False
    for j in range(0, size, _BLOCK):
        own = simd.load(targets, j, _splat(targets[j]))
        first, end = _between(rest, j // _BLOCK, j // _BLOCK + 1)
        tops, best = _best_offers(moves, INF, places, scores, own, first, end), _splat(INF)
        for i in range(first, end):
            offers = _offers(squared, weight, INF, reach, places[i] - own, _splat(scores[i]))
            best = simd.minimum(best, where_above(tops, offers, INF, float(names[i])))
        best = where_above(tops, -INF, best, -1.0)
        for lane in range(min(size - j, _BLOCK)):
            sources[order[j + lane]] = int(best[lane])
    return True
