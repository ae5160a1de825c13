"""Summing over the moves of an `absolute` distance, in about K time a step.

    out[j] = logsumexp_i(source[i] - weight * min(|place[i] - place[j]|, cap))

Take the sources on one side of a target, sorted by place. Those within `cap` of it form a window,
in which a move costs more with distance. Those from there to `max_jump` form another, at one cost.
Both slide along as the target does. A running sum cannot drop a term without losing digits, so the
sources are cut into blocks such that every window is the end of one block and the start of the
next. Running sums through each block, one each way, then give any window in one addition. That is
van Herk's method for sliding maxima (Pattern Recognition Letters, 1992).
"""

import numpy as np

from trellisd.compiled import Floats, OutFloats, OutSizes, branch, inline, routine, simd
from trellisd.compiled.simd import LANES
from trellisd.compiled.simd_math import exp, log, log_add, where_above
from trellisd.trellis.kernels.moves import INF, Moves, slots_of
from trellisd.trellis.kernels.rows import copy, fill

_ARRAYS = 12  # 7 of `_spread`, and 5 of `_add_windows`


@routine
def _accumulate(terms: OutFloats, tolls: OutFloats, tops: OutFloats) -> None:
    """In place, terms[k] = logaddexp(terms[k-1] - tolls[k], terms[k]). It spoils `tolls`.

    Each sum is held as a multiple of its largest term, so the exponentials need not wait for it.
    """
    values, leads, bests, top = simd.raw(terms), simd.raw(tolls), simd.raw(tops), -INF
    for k in range(len(terms)):
        carried = top - leads[k]
        bests[k] = top = simd.larger(carried, values[k])
        leads[k] = carried - values[k]
    zero = simd.splat(0.0)
    for k in range(0, len(terms), LANES):
        lead = simd.load(tolls, k, zero)
        lesser = exp(where_above(lead, 0.0, zero - lead, lead))
        simd.store(tolls, k, where_above(lead, 0.0, 1.0, lesser))
        simd.store(terms, k, where_above(lead, 0.0, lesser, 1.0))
    mass = 0.0
    for k in range(len(terms)):
        values[k] = mass = mass * leads[k] + values[k]
    for k in range(0, len(terms), LANES):
        simd.store(terms, k, simd.load(tops, k, zero) + log(simd.load(terms, k, zero + 1.0)))


@routine
def _add_windows(
    places: Floats,
    scores: Floats,
    targets: Floats,
    starts: OutSizes,
    ends: OutSizes,
    slope: float,
    cost: float,
    out: OutFloats,
    room: OutFloats,
) -> None:
    """Add to each target's sum the sources from its start up to its end."""
    size, count, most = len(places), len(targets), len(room) // 5
    heads, tails, tolls = room[:size], room[most:][:size], room[2 * most :][:size]
    back_tolls, tops = room[3 * most :][:size], room[4 * most :]
    place, head, tail, cut = simd.raw(places), simd.raw(heads), simd.raw(tails), 0
    copy(scores, heads)
    for k in range(size):
        simd.raw(tolls)[k] = slope * (place[k] - place[k - 1 if k else 0])
    # `tails` runs backward, and its sums are as seen from the last place of their block.
    for j in range(count):
        if cut < starts[j] < ends[j]:
            for k in range(cut, ends[j]):
                tail[size - 1 - k] = simd.raw(scores)[k] - slope * (place[ends[j] - 1] - place[k])
                simd.raw(back_tolls)[size - 1 - k] = 0.0
            cut = ends[j]
            back_tolls[size - cut] = INF
            fill(tolls[cut : cut + 1], INF)
    _accumulate(heads, tolls, tops)
    _accumulate(tails[size - cut :], back_tolls[size - cut :], tops)

    near, far, cut = room[2 * most :][:count], room[3 * most :][:count], 0
    for j in range(count):
        start, end, target = starts[j], ends[j], targets[j]
        cut = end if cut < start < end else cut
        in_head, in_tail = max(start, cut) < end, start < min(cut, end)
        near[j] = head[end - 1] - slope * (target - place[end - 1]) if in_head else -INF
        far[j] = tail[size - 1 - start] - slope * (target - place[cut - 1]) if in_tail else -INF
    none = simd.splat(-INF)
    for j in range(0, len(out), LANES):
        sums = simd.load(near, j, none)
        sums = log_add(sums, simd.load(far, j, none)) if cut else sums
        simd.store(out, j, log_add(simd.load(out, j, none), sums - cost))


@inline
def _count_beyond(places: Floats, targets: Floats, gap: float, counts: OutSizes) -> None:
    """For each target, how many sources lie more than `gap` to its left."""
    k = 0
    for j in range(len(targets)):
        while k < len(places) and targets[j] - simd.raw(places)[k] > gap:
            k += 1
        counts[j] = k


@routine
def _spread(
    moves: Moves, origin: int, goal: int, source: Floats, out: OutFloats, room: OutFloats
) -> None:
    size, count, most = len(source), len(out), len(room) // _ARRAYS
    places, scores, targets = room[:size], room[most:][:size], room[2 * most :][:count]
    sums, rest, bounds = room[3 * most :][:count], room[7 * most :], room[4 * most :].view(np.int64)
    ends, capped, barred = bounds[:count], bounds[most:][:count], bounds[2 * most :][:count]
    froms, tos = moves.order[slots_of(moves, origin)], moves.order[slots_of(moves, goal)]
    here, there = moves.places[slots_of(moves, origin)], moves.places[slots_of(moves, goal)]
    fill(sums, -INF)
    for way in (1, -1):  # the sources to the left, and then the same in a mirror
        for k in range(size):
            at = k if way > 0 else size - 1 - k
            places[k], scores[k] = way * simd.raw(here)[at], simd.raw(source)[simd.raw(froms)[at]]
        for j in range(count):
            targets[j] = way * simd.raw(there)[j if way > 0 else count - 1 - j]
        if moves.layers > 1:  # staying is not a move
            for j in range(count):
                ends[j] = j
        else:  # a source at the target's own place counts on one side only
            _count_beyond(places, targets, -5e-324 if way > 0 else 0.0, ends)
        _count_beyond(places, targets, min(moves.cap, moves.max_jump), capped)
        _add_windows(places, scores, targets, capped, ends, moves.weight, 0.0, sums, rest)
        if moves.cap < moves.max_jump:
            _count_beyond(places, targets, moves.max_jump, barred)
            cost = moves.weight * moves.cap
            _add_windows(places, scores, targets, barred, capped, 0.0, cost, sums, rest)
        for j in range(count // 2):
            sums[j], sums[count - 1 - j] = sums[count - 1 - j], sums[j]
    for j in range(count):
        out[tos[j]] = sums[j]


@branch(allocates=True)
def spread_line(moves: Moves, t: int, source: Floats, out: OutFloats, backward: bool) -> None:
    """With layers, the states must be fixed."""
    room = np.empty(_ARRAYS * max(len(source), len(out)))
    _spread(moves, t - 1 + backward, t - backward, source, out, room)
