"""Distances between plain numbers in O(K) a step, by the distance transform.

See Felzenszwalb and Huttenlocher, "Distance Transforms of Sampled Functions" (2012).
"""

from trellisd.compiled import Floats, OutFloats, inline, routine, simd
from trellisd.compiled.simd import LANES
from trellisd.trellis.kernels.moves import INF, SQUARED, Moves, line_cost, slot, weigh
from trellisd.trellis.kernels.rows import fill, top_of


@inline
def _sweep(moves: Moves, before: Floats, entry: OutFloats) -> None:
    """Absolute distance between fixed states: carry the best offer rightward and leftward."""
    order, values, weight = moves.order, moves.values, moves.weight
    rightward = leftward = -INF
    left_at, right_at = values[order[0]], values[order[-1]]
    for k in range(len(order)):
        i, j = order[k], order[len(order) - 1 - k]
        rightward = max(rightward - weight * (values[i] - left_at), before[i])
        leftward = max(leftward - weight * (right_at - values[j]), before[j])
        left_at, right_at = values[i], values[j]
        entry[i] = max(entry[i], rightward)
        entry[j] = max(entry[j], leftward)


@inline
def _crossing(moves: Moves, weight: float, left: float, right: float, lead: float) -> float:
    """From where a source at `right` is as good as one at `left` that scores `lead` more."""
    slope = weight * (right - left)
    if moves.metric == SQUARED and slope > 0:
        return (left + right) / 2 + lead / (2 * slope)
    if lead <= -slope:
        return -INF
    return INF if lead >= slope else (left + right) / 2 + lead / (2 * weight)


@routine
def _envelope(
    moves: Moves, t: int, weight: float, before: Floats, entry: OutFloats, scratch: OutFloats
) -> None:
    """Raise each entry to the offer of the source that is best there, were `weight` the weight."""
    sources, targets = slot(moves, t - 1, 0), slot(moves, t, 0)
    order, values, reach = moves.order, moves.values, moves.max_jump

    # The sources that are best somewhere, from left to right. Each has four numbers: its place on
    # the line, its score, where it takes over, and the first target that is beyond its reach.
    top, near, far = -4, 0, 0
    for k in range(len(before)):
        i = order[sources + k]
        place, score = values[sources + i], before[i]
        if score == -INF:
            continue
        earliest, beyond = -INF, INF
        if reach < INF:
            while near < len(entry) and place - values[targets + order[targets + near]] > reach:
                near += 1
            while far < len(entry) and values[targets + order[targets + far]] - place <= reach:
                far += 1
            if near >= far:
                continue
            earliest = values[targets + order[targets + near]]
            beyond = values[targets + order[targets + far]] if far < len(entry) else INF
        takeover = -INF
        while top >= 0:
            crossing = _crossing(moves, weight, scratch[top], place, scratch[top + 1] - score)
            crossing = min(max(crossing, earliest), scratch[top + 3])
            if crossing > scratch[top + 2]:
                takeover = crossing
                break
            top -= 4
        top += 4
        scratch[top], scratch[top + 1] = place, score
        scratch[top + 2], scratch[top + 3] = takeover, beyond

    at = 0
    for k in range(len(entry) if top >= 0 else 0):
        j = order[targets + k]
        place = values[targets + j]
        while at < top and scratch[at + 6] <= place:
            at += 4
        offer = scratch[at + 1] - weigh(moves, line_cost(moves, scratch[at], place))
        entry[j] = max(entry[j], offer)


@routine
def enter_line(moves: Moves, t: int, before: Floats, entry: OutFloats, scratch: OutFloats) -> None:
    limited = moves.max_jump < INF
    # With a cap, the best source within reach offers its score less the cap.
    fill(entry, -INF if limited else top_of(before) - weigh(moves, moves.cap))
    if limited and moves.cap < INF:
        _envelope(moves, t, 0.0, before, entry, scratch)
    if moves.width and moves.metric != SQUARED and not limited:
        _sweep(moves, before, entry)
    else:
        _envelope(moves, t, moves.weight, before, entry, scratch)


@inline
def line_offers(moves: Moves, t: int, before: Floats, j: int, offers: OutFloats) -> None:
    """`line_cost` on whole vectors."""
    values, place = moves.values[slot(moves, t - 1, 0) :], moves.values[slot(moves, t, j)]
    zero = simd.splat(0.0)
    for i in range(0, len(before), LANES):
        gap = simd.load(values, i, zero) - place
        gap = simd.maximum(gap, zero - gap)
        cost = simd.minimum(gap * gap if moves.metric == SQUARED else gap, moves.cap) * moves.weight
        cost = simd.maximum(cost, simd.inf_above(gap - moves.max_jump, 0.0))
        simd.store(offers, i, simd.load(before, i, zero) - cost)
