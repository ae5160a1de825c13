"""Distances between plain numbers, in about K time a step.

    entry[j] = max_i(before[i] - weight * distance(place[i], place[j]))

Seen from the targets, each source's offers form a parabola or a cone with its peak at the source.
All have the same shape, so two cross at most once, and their upper envelope is built in one pass
from left to right. That is the distance transform of Felzenszwalb and Huttenlocher, "Distance
Transforms of Sampled Functions" (Theory of Computing, 2012). `sweep` and `halving` find the same
entries a vector at a time, so they are tried first. All three take candidates sorted by place.
"""

from trellisd.compiled import Floats, OutFloats, OutInts, branch, inline, simd
from trellisd.compiled.simd import LANES
from trellisd.trellis.kernels.halving import raise_by_halving, sources_by_halving
from trellisd.trellis.kernels.moves import (
    INF,
    SQUARED,
    Moves,
    cost_of,
    line_cost,
    slot,
    slots_of,
    weigh,
)
from trellisd.trellis.kernels.rows import arrange, fill, put_back, top_before, top_of
from trellisd.trellis.kernels.sweep import raise_by_sweeping

_FEW_SOURCES = 16  # that are quicker to try all than to put in order
_NEARBY = 24  # sources on each side of a target that are worth trying one by one


@inline
def _crossing(squared: bool, weight: float, left: float, right: float, lead: float) -> float:
    """From where a source at `right` is as good as one at `left` that scores `lead` more."""
    slope = weight * (right - left)
    if squared and slope > 0:
        return (left + right + lead / slope) / 2
    if lead <= -slope:
        return -INF
    return INF if lead >= slope else (left + right + lead / weight) / 2


@branch
def _envelope(
    moves: Moves,
    weight: float,
    source_places: Floats,
    before: Floats,
    target_places: Floats,
    entry: OutFloats,
    scratch: OutFloats,
) -> None:
    """Raise each entry to the offer of the source that is best there, were `weight` the weight."""
    sources, places, size = simd.raw(source_places), simd.raw(target_places), len(entry)
    scores, best, hull = simd.raw(before), simd.raw(entry), simd.raw(scratch)
    squared, reach, cap, price = moves.metric == SQUARED, moves.max_jump, moves.cap, moves.weight

    # The sources that are best somewhere, from left to right. Each has four numbers: its place on
    # the line, its score, where it takes over, and the first target that is beyond its reach.
    top, near, far = -4, 0, 0
    for k in range(len(before)):
        place, score = sources[k], scores[k]
        if score == -INF:
            continue
        earliest, beyond = -INF, INF
        if reach < INF:
            while near < size and place - places[near] > reach:
                near += 1
            while far < size and places[far] - place <= reach:
                far += 1
            if near >= far:
                continue
            earliest, beyond = places[near], places[far] if far < size else INF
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

    if top < 0:
        return
    at, hull[top + 6] = 0, INF
    for j in range(size):
        while hull[at + 6] <= places[j]:
            at += 4
        cost = line_cost(squared, cap, reach, hull[at], places[j])
        if cost < INF:
            best[j] = max(best[j], hull[at + 1] - price * cost)


@branch
def _enter_in_order(
    moves: Moves, t: int, before: Floats, entry: OutFloats, scratch: OutFloats
) -> None:
    """`enter_line`, with the candidates of both steps running from left to right."""
    places, targets = moves.places[slots_of(moves, t - 1)], moves.places[slots_of(moves, t)]
    limited = moves.max_jump < INF
    # With a cap, the best source within reach offers its score less the cap.
    fill(entry, -INF if limited else top_before(moves, before) - weigh(moves, moves.cap))
    if moves.width and moves.metric != SQUARED and not limited:
        raise_by_sweeping(moves.weight, places, before, entry)
        return
    for weight in (moves.weight, 0.0):  # at no weight, the best source is the best within reach
        if not raise_by_halving(moves, weight, places, before, targets, entry, scratch):
            _envelope(moves, weight, places, before, targets, entry, scratch)
        if not (limited and moves.cap < INF):
            break


@inline
def enter_line(moves: Moves, t: int, before: Floats, entry: OutFloats, scratch: OutFloats) -> None:
    if moves.in_order:
        _enter_in_order(moves, t, before, entry, scratch)
    elif len(before) <= _FEW_SOURCES:
        for j in range(len(entry)):
            line_offers(moves, t - 1, before, moves.values[slot(moves, t, j)], scratch)
            entry[j] = top_of(scratch[: len(before)])
    else:
        both = len(before) + len(entry)
        scores, entries = scratch[: len(before)], scratch[len(before) : both]
        arrange(before, moves.order[slots_of(moves, t - 1)], scores)
        _enter_in_order(moves, t, scores, entries, scratch[both:])
        put_back(entries, moves.order[slots_of(moves, t)], entry)


@inline
def line_offers(moves: Moves, t: int, before: Floats, place: float, offers: OutFloats) -> None:
    """The scores of step `t`, each less its weighted `line_cost` to `place`, on whole vectors."""
    values = moves.values[slot(moves, t, 0) :]
    zero = simd.splat(0.0)
    for i in range(0, len(before), LANES):
        gap = simd.load(values, i, zero) - place
        gap = simd.maximum(gap, zero - gap)
        cost = simd.minimum(gap * gap if moves.metric == SQUARED else gap, moves.cap) * moves.weight
        cost = simd.maximum(cost, simd.inf_above(gap - moves.max_jump, 0.0))
        simd.store(offers, i, simd.load(before, i, zero) - cost)


@branch
def line_sources(
    moves: Moves, t: int, before: Floats, sources: OutInts, scratch: OutFloats
) -> bool:
    """The first best source of every candidate, or -1. False if they must be found one by one."""
    capped = moves.cap < INF
    if (capped and moves.max_jump < INF) or not sources_by_halving(
        moves, t, before, sources, scratch
    ):
        return False
    if not capped:
        return True
    lead, flat = -1, -INF  # the best offer at the cap, which is open to every candidate
    for i in range(len(before)):
        if before[i] - weigh(moves, moves.cap) > flat:
            lead, flat = i, before[i] - weigh(moves, moves.cap)
    for j in range(len(sources)):
        i = sources[j]
        offer = before[i] - weigh(moves, cost_of(moves, t, i, j)) if i >= 0 else -INF
        if offer < flat or (offer == flat and lead < i):
            sources[j] = lead
    return True


@branch
def nearby_source(moves: Moves, t: int, before: Floats, j: int) -> tuple[bool, int]:
    """The best source near candidate `j`, and whether those further off are sure to be worse."""
    was, place = slot(moves, t - 1, 0), moves.values[slot(moves, t, j)]
    order, places = simd.raw(moves.order[was:]), simd.raw(moves.places[was:])
    low, high = 0, len(before)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if places[middle] < place else (low, middle)
    best, top = -1, -INF
    for k, way in ((low, 1), (low - 1, -1)):
        while 0 <= k < len(before):
            i = int(order[k])
            cost = line_cost(moves.metric == SQUARED, moves.cap, moves.max_jump, places[k], place)
            cost = weigh(moves, cost)
            if cost == INF or -cost < top:  # no score is above 0
                break
            if abs(k - low) > _NEARBY:
                return False, -1
            if before[i] - cost > top or (before[i] - cost == top and i < best):
                best, top = i, before[i] - cost
            k += way
    return True, best
