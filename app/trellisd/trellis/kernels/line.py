"""Distances between plain numbers in O(K) a step, by the distance transform.

See Felzenszwalb and Huttenlocher, "Distance Transforms of Sampled Functions" (2012).
"""

from trellisd.compiled import Floats, OutFloats, inline, routine, simd
from trellisd.compiled.simd import LANES
from trellisd.trellis.kernels.moves import INF, SQUARED, Moves, line_cost, slot, weigh
from trellisd.trellis.kernels.rows import fill, top_before

_NEARBY = 24  # sources on each side of a target that are worth trying one by one


@inline
def _sweep(moves: Moves, before: Floats, entry: OutFloats) -> None:
    """Absolute distance between fixed states: carry the best offer rightward and leftward."""
    order, values, weight = simd.raw(moves.order), simd.raw(moves.values), moves.weight
    scores, best, last = simd.raw(before), simd.raw(entry), len(entry) - 1
    rightward = leftward = -INF
    left_at, right_at = values[order[0]], values[order[last]]
    for k in range(last + 1):
        i, j = order[k], order[last - k]
        rightward = max(rightward - weight * (values[i] - left_at), scores[i])
        leftward = max(leftward - weight * (right_at - values[j]), scores[j])
        left_at, right_at = values[i], values[j]
        best[i] = max(best[i], rightward)
        best[j] = max(best[j], leftward)


@inline
def _crossing(squared: bool, weight: float, left: float, right: float, lead: float) -> float:
    """From where a source at `right` is as good as one at `left` that scores `lead` more."""
    slope = weight * (right - left)
    if squared and slope > 0:
        return (left + right + lead / slope) / 2
    if lead <= -slope:
        return -INF
    return INF if lead >= slope else (left + right + lead / weight) / 2


@routine
def _envelope(
    moves: Moves, t: int, weight: float, before: Floats, entry: OutFloats, scratch: OutFloats
) -> None:
    """Raise each entry to the offer of the source that is best there, were `weight` the weight."""
    was, now, size = slot(moves, t - 1, 0), slot(moves, t, 0), len(entry)
    sources, source_places = simd.raw(moves.order[was:]), simd.raw(moves.values[was:])
    targets, places = simd.raw(moves.order[now:]), simd.raw(moves.values[now:])
    scores, best, hull = simd.raw(before), simd.raw(entry), simd.raw(scratch)
    squared, reach, cap, price = moves.metric == SQUARED, moves.max_jump, moves.cap, moves.weight

    # The sources that are best somewhere, from left to right. Each has four numbers: its place on
    # the line, its score, where it takes over, and the first target that is beyond its reach.
    top, near, far = -4, 0, 0
    for k in range(len(before)):
        place, score = source_places[sources[k]], scores[sources[k]]
        if score == -INF:
            continue
        earliest, beyond = -INF, INF
        if reach < INF:
            while near < size and place - places[targets[near]] > reach:
                near += 1
            while far < size and places[targets[far]] - place <= reach:
                far += 1
            if near >= far:
                continue
            earliest, beyond = places[targets[near]], places[targets[far]] if far < size else INF
        takeover = -INF
        while top >= 0:
            crossing = _crossing(squared, weight, hull[top], place, hull[top + 1] - score)
            crossing = min(max(crossing, earliest), hull[top + 3])
            if crossing > hull[top + 2]:
                takeover = crossing
                break
            top -= 4
        top += 4
        hull[top], hull[top + 1], hull[top + 2], hull[top + 3] = place, score, takeover, beyond

    at, hull[top + 6] = 0, INF
    for k in range(size if top >= 0 else 0):
        j = targets[k]
        while hull[at + 6] <= places[j]:
            at += 4
        cost = line_cost(squared, cap, reach, hull[at], places[j])
        if cost < INF:
            best[j] = max(best[j], hull[at + 1] - price * cost)


@routine
def enter_line(moves: Moves, t: int, before: Floats, entry: OutFloats, scratch: OutFloats) -> None:
    limited = moves.max_jump < INF
    # With a cap, the best source within reach offers its score less the cap.
    fill(entry, -INF if limited else top_before(moves, before) - weigh(moves, moves.cap))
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


@routine
def nearby_source(moves: Moves, t: int, before: Floats, j: int) -> tuple[bool, int]:
    """The best source near candidate `j`, and whether those further off are sure to be worse."""
    was, place = slot(moves, t - 1, 0), moves.values[slot(moves, t, j)]
    order, places = simd.raw(moves.order[was:]), simd.raw(moves.values[was:])
    low, high = 0, len(before)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if places[order[middle]] < place else (low, middle)
    best, top = -1, -INF
    for k, way in ((low, 1), (low - 1, -1)):
        while 0 <= k < len(before):
            i = int(order[k])
            cost = line_cost(moves.metric == SQUARED, moves.cap, moves.max_jump, places[i], place)
            cost = weigh(moves, cost)
            if cost == INF or -cost < top:  # no score is above 0
                break
            if abs(k - low) > _NEARBY:
                return False, -1
            if before[i] - cost > top or (before[i] - cost == top and i < best):
                best, top = i, before[i] - cost
            k += way
    return True, best
