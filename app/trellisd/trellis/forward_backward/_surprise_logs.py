"""A step of `_surprise` in logarithms, for when some state is too unlikely to be held as it is.

That is the rule where moves are sparse, as in a banded or a left-to-right chain. So each vector of
targets goes over only its `feeders`: the states that can move into one of them. Those of vector v
are `feeders[feeders[v] : feeders[v + 1]]`.
"""

import math
from typing import Any

import numpy as np

from trellisd.compiled import Floats, OutFloats, Sizes, inline, routine
from trellisd.compiled.simd import (
    LANES,
    lanes_above,
    lanes_below,
    largest,
    load,
    maximum,
    minimum,
    raw,
    splat,
    store,
    total,
)
from trellisd.compiled.simd_math import exp, fma, load_first, log, store_padded, where_above
from trellisd.trellis.kernels.moves import INF
from trellisd.trellis.kernels.rows import copy, list_above, top_of

LOW = 1e-200  # the least probability that a row holds as it is
_LOG_LOW = math.log(LOW)
_FAINT = -50.0  # beside the largest term of a sum, a smaller one is lost to rounding


def list_feeders(allowed: Any) -> Sizes:
    """From the K x K mask of the moves that are possible."""
    feeds = np.logical_or.reduceat(allowed, np.arange(0, len(allowed), LANES), axis=1).T
    starts = np.cumsum([len(feeds) + 1, *feeds.sum(axis=1)])
    return np.concatenate([starts, feeds.nonzero()[1]], dtype=np.int64)


@inline
def entering(states: int, matrix: Floats, row: Floats, sources: Sizes, j: int) -> Any:
    """`row @ matrix` from these sources alone, for a vector of the targets from `j` on."""
    even = odd = zero = splat(0.0)
    for i in sources:  # two sums take turns, so that neither waits for the other
        even, odd = odd, fma(load(matrix, i * states + j, zero), raw(row)[i], even)
    return even + odd


@inline
def _entering_in_logs(states: int, costs: Floats, logs: Floats, sources: Sizes, j: int) -> Any:
    best = second = splat(-INF)
    for i in sources:
        terms = raw(logs)[i] - load_first(costs, i * states + j, states - j, splat(INF))
        best, second = maximum(best, terms), maximum(second, minimum(best, terms))
    tops, mass = where_above(best, -INF, best, 0.0), splat(0.0)
    if not lanes_above(second - tops, _FAINT):
        return best
    for i in sources:
        gaps = raw(logs)[i] - load_first(costs, i * states + j, states - j, splat(INF)) - tops
        if lanes_above(gaps, _FAINT):
            mass = mass + exp(gaps)
    return best + log(maximum(mass, 1.0))


@routine
def _normalise(logs: OutFloats) -> float:
    """Take the log of their sum off some logarithms, and give it."""
    top, mass, none = top_of(logs), splat(0.0), splat(-INF)
    if top == -INF:
        return top
    for j in range(0, len(logs), LANES):
        gaps = load(logs, j, none) - top
        if lanes_above(gaps, _FAINT):
            mass = mass + exp(gaps)
    rest = log(splat(total(mass)))[0]
    for j in range(len(logs)):
        logs[j] = (logs[j] - top) - rest
    return float(top + rest)


@inline
def take_logs(values: OutFloats) -> None:
    for j in range(0, len(values), LANES):
        part = load(values, j, splat(1.0))
        store(values, j, where_above(part, 0.0, log(part), -INF))


@routine
def predict_in_logs(
    states: int, matrix: Floats, costs: Floats, feeders: Sizes, row: OutFloats, room: OutFloats
) -> None:
    """Turn a row of either kind into the logarithms of the next step's prior."""
    logs, shares, prior = row[:states], room[: len(row)], room[len(row) :]
    if top_of(logs) > 0:
        take_logs(logs)
        _normalise(logs)
    places = room[2 * len(row) :].view(np.int64)
    likely, has_shares = places[: list_above(logs, _LOG_LOW + _FAINT, places)], False
    for j in range(0, states, LANES):
        own = feeders[feeders[j // LANES] : feeders[j // LANES + 1]]
        if len(own) >= len(likely) and len(own) > 2 * LANES:  # then a plain product may be quicker
            if not has_shares:
                has_shares = True
                for at in range(0, states, LANES):
                    store_padded(shares, at, exp(load(logs, at, splat(-INF))))
            mass = entering(states, matrix, shares, likely, j)
            if not lanes_below(mass, LOW) & ((1 << min(states - j, LANES)) - 1):
                store_padded(prior, j, log(mass))
                continue
        store_padded(prior, j, _entering_in_logs(states, costs, logs, own, j))
    copy(prior[:states], logs)


@routine
def weigh_in_logs(scores: Floats, logs: OutFloats, low: float) -> float:
    """Turn a prior in logarithms into the step's row. Gives its surprise, or NaN if unreached."""
    bests = none = splat(-INF)
    for j in range(0, len(logs), LANES):
        bests = maximum(bests, where_above(load(logs, j, none), -INF, load(scores, j, none), -INF))
    best, surprise = float(largest(bests)), math.nan
    if best == -INF:  # begin again, as the decoders do, with every state as likely
        copy(scores, logs)
        _normalise(logs)
    else:
        for j in range(0, len(logs), LANES):  # scores can dwarf the prior: take the best off first
            store(logs, j, load(logs, j, none) + minimum(load(scores, j, none) - best, 0.0))
        surprise = -(best + _normalise(logs))
    for j in range(0, len(logs) if low else 0, LANES):
        if lanes_below(load(logs, j, splat(0.0)), _LOG_LOW):
            return surprise
    for j in range(0, len(logs), LANES):
        store(logs, j, exp(load(logs, j, splat(0.0))))
    return surprise
