"""The forward pass alone, a step at a time, for the surprise of each step.

    alpha[t] = (alpha[t-1] @ A) b[t]        surprise[t] = -log(sum(alpha[t]) / sum(alpha[t-1]))

A row of alpha is all that one step hands to the next, so the bits do not depend on how steps are
cut into calls. It holds probabilities in any scale, which is quick. While some state is too
unlikely for that, and might yet matter, it holds their logarithms, and so has nothing above 0.
"""

import math

from trellisd.compiled import Floats, Ints, OutFloats, inline, kernel, routine
from trellisd.compiled.padding import padded, scratch
from trellisd.compiled.simd import (
    LANES,
    lanes_above,
    lanes_below,
    larger,
    load,
    load_padded,
    minimum,
    raw,
    splat,
    store,
    total,
)
from trellisd.compiled.simd_math import (
    exp,
    fma,
    load_first,
    log,
    store_padded,
    where_above,
)
from trellisd.trellis.forward_backward._one_vector import (
    LEAST_MOVE,
    NEGLIGIBLE_SCORE,
    RESCALE_BELOW,
)
from trellisd.trellis.forward_backward.workspace import matrix_into
from trellisd.trellis.kernels.moves import ANEW, INF
from trellisd.trellis.kernels.rows import copy, fill, top_of

_LOW = 1e-200  # the least probability that a row holds as it is
_LOG_LOW = math.log(_LOW)
_ROUNDING = 1e-12  # a surprise this near 0 is 0, so that a missing reading has exactly that
_BLOCK_CELLS = 1024


@inline
def _find_densities(states: int, scores: Floats, densities: OutFloats, tops: OutFloats) -> None:
    """Each step's best score, and its densities beside the best."""
    cells, gaps, best = raw(scores), raw(densities), raw(tops)
    for t in range(len(tops)):
        top = cells[t * states]
        for j in range(1, states):
            top = larger(top, cells[t * states + j])
        for j in range(states):
            gaps[t * states + j] = cells[t * states + j] - top
        best[t] = top
    for at in range(0, len(scores), LANES):
        part = load_padded(densities, at, splat(0.0))
        store_padded(densities, at, where_above(part, NEGLIGIBLE_SCORE, exp(part), 0.0))


@inline
def _narrow_steps(
    lanes: int,
    states: int,
    transitions: Floats,
    into: Ints,
    low: float,
    densities: Floats,
    row: OutFloats,
    ratios: OutFloats,
    first: int,
    last: int,
) -> int:
    """Steps on a row of probabilities that fits one vector. Gives the first that needs logs."""
    zero, used = splat(0.0), (1 << states) - 1
    alpha = load_padded(row, 0, zero)
    mass, t = total(alpha), first
    while t < last and matrix_into(into, t) != ANEW:
        at = matrix_into(into, t) * states * states
        own = load_first(densities, t * states, states, zero)
        even = odd = zero
        for i in range(lanes):
            moves = load_first(transitions, at + i * states, states * (i < states), zero) * own
            if i < 2:
                even, odd = (even, moves * alpha[i]) if i else (moves * alpha[i], odd)
            elif i & 1:
                odd = fma(moves, alpha[i], odd)
            else:
                even = fma(moves, alpha[i], even)
        if lanes_below(even + odd, low) & used:
            break
        alpha, before = even + odd, mass
        mass = total(alpha)
        raw(ratios)[t] = mass / before
        if mass < RESCALE_BELOW:
            alpha = alpha * (1 / mass)
            mass = total(alpha)
        t += 1
    store_padded(row, 0, alpha)
    return t


@inline
def _sum(row: Floats) -> float:
    mass = splat(0.0)
    for j in range(0, len(row), LANES):
        mass = mass + load_padded(row, j, mass)
    return float(total(mass))


@routine
def _predict(states: int, matrix: Floats, row: Floats, negligible: float, out: OutFloats) -> None:
    """`row @ matrix`, without the sources at or below `negligible`."""
    zero = splat(0.0)
    fill(out, 0.0)
    for i in range(states):
        if row[i] > negligible:
            for j in range(0, states, LANES):
                moves = load_first(matrix, i * states + j, states - j, zero)
                store_padded(out, j, fma(moves, row[i], load_padded(out, j, zero)))


@routine
def _wide_step(
    matrix: Floats, least: float, low: float, densities: Floats, row: OutFloats, spare: OutFloats
) -> float:
    """One step on any row of probabilities. Gives the ratio of its sums, or 0 if it needs logs."""
    states, before, zero = len(densities), _sum(row), splat(0.0)
    _predict(states, matrix, row, before * least * 2.0**-54 / states, spare)
    for j in range(0, states, LANES):
        own, used = load(densities, j, zero), (1 << min(states - j, LANES)) - 1
        alpha = load_padded(spare, j, zero) * own
        if lanes_below(alpha, low) & used:
            return 0.0
        store_padded(spare, j, alpha)
    mass = _sum(spare)
    for j in range(0, states, LANES):
        store_padded(row, j, load_padded(spare, j, zero) * (1 / mass))
    return mass / before


@routine
def _normalise(logs: OutFloats) -> float:
    """Take the log of their sum off some logarithms, and give it."""
    top, mass = top_of(logs), splat(0.0)
    if top == -INF:
        return top
    for j in range(0, len(logs), LANES):
        mass = mass + exp(load(logs, j, splat(-INF)) - top)
    rest = log(splat(total(mass)))[0]
    for j in range(len(logs)):
        logs[j] = (logs[j] - top) - rest
    return float(top + rest)


@inline
def _take_logs(values: OutFloats) -> None:
    for j in range(0, len(values), LANES):
        part = load(values, j, splat(1.0))
        store(values, j, where_above(part, 0.0, log(part), -INF))


@routine
def _predict_in_logs(
    states: int, matrix: Floats, costs: Floats, row: OutFloats, room: OutFloats
) -> None:
    """Turn a row of either kind into the logarithms of the next step's prior."""
    logs, shares, prior = row[:states], room[: len(row)], room[len(row) :]
    if top_of(logs) > 0:
        _take_logs(logs)
        _normalise(logs)
    for j in range(0, states, LANES):
        store_padded(shares, j, exp(load(logs, j, splat(-INF))))
    _predict(states, matrix, shares, 0.0, prior)
    _take_logs(prior)
    for j in range(states):
        if prior[j] < _LOG_LOW:
            sources = 0
            for i in range(states):
                if logs[i] - costs[i * states + j] > -INF:
                    shares[sources] = logs[i] - costs[i * states + j]
                    sources += 1
            prior[j] = _normalise(shares[:sources])
    copy(prior[:states], logs)


@routine
def _weigh_in_logs(scores: Floats, logs: OutFloats, low: float) -> float:
    """Turn a prior in logarithms into the step's row. Gives its surprise, or NaN if unreached."""
    best, surprise = -INF, math.nan
    for j in range(len(logs)):
        if logs[j] > -INF:
            best = max(best, scores[j])
    if best == -INF:  # begin again, as the decoders do, with every state as likely
        copy(scores, logs)
        _normalise(logs)
    else:
        for j in range(len(logs)):  # scores can dwarf the prior, so the best is taken off first
            logs[j] += min(scores[j] - best, 0.0)
        surprise = -(best + _normalise(logs))
    plain = True
    for j in range(len(logs)):
        plain &= logs[j] > _LOG_LOW or not low
    if plain:
        for j in range(0, len(logs), LANES):
            store(logs, j, exp(load(logs, j, splat(0.0))))
    return surprise


@routine
def _filter_block(
    initial: Floats,
    transitions: Floats,
    costs: Floats,
    into: Ints,
    least: float,
    scores: Floats,
    started: bool,
    row: OutFloats,
    room: OutFloats,
    out: OutFloats,
) -> None:
    states, steps, size = len(initial), len(out), len(row)
    spare, ratios = room[: 2 * size], room[2 * size : 2 * size + padded(steps)]
    densities = room[len(spare) + len(ratios) :]
    # If every move is likely enough, the best state feeds all others, and none is ever missed.
    low, t = 0.0 if least >= LEAST_MOVE else _LOW, 0
    if states == 2:  # a constant number of states unrolls the loops over them
        _find_densities(2, scores, densities, out)
    elif states == 3:
        _find_densities(3, scores, densities, out)
    elif states == 4:
        _find_densities(4, scores, densities, out)
    else:
        _find_densities(states, scores, densities, out)
    while t < steps:
        plain = (started or t > 0) and lanes_above(load_padded(row, 0, splat(0.0)), 0.0) != 0
        if plain and states == 2:
            t = _narrow_steps(2, 2, transitions, into, low, densities, row, ratios, t, steps)
        elif plain and states <= 4:
            t = _narrow_steps(4, states, transitions, into, low, densities, row, ratios, t, steps)
        elif plain and states <= LANES:
            t = _narrow_steps(8, states, transitions, into, low, densities, row, ratios, t, steps)
        if t == steps:
            break
        cells, matrix, ratio = slice(t * states, (t + 1) * states), matrix_into(into, t), 0.0
        if matrix == ANEW or not (started or t):
            copy(initial, row)
            _take_logs(row[:states])
        else:
            moves = transitions[matrix * states * states :]
            if states > LANES and (plain or not low):
                ratio = _wide_step(moves, least, low, densities[cells], row, spare[:size])
            if not ratio:
                _predict_in_logs(states, moves, costs[matrix * states * states :], row, spare)
        if not ratio:
            out[t], ratio = -_weigh_in_logs(scores[cells], row[:states], low), 1.0
        ratios[t] = ratio
        t += 1
    for t in range(0, steps, LANES):
        tops = load(out, t, splat(0.0))
        evidence = tops + log(load_padded(ratios, t, tops))
        surprise = 0.0 - evidence
        store(out, t, where_above(minimum(evidence, surprise), -_ROUNDING, 0.0, surprise))


@kernel
def exponentiate(costs: Floats, transitions: OutFloats) -> None:
    """The probabilities of moves with these costs. NumPy's `exp` would vary with the CPU."""
    for at in range(0, len(costs), LANES):
        store(transitions, at, exp(0.0 - load(costs, at, splat(0.0))))


@kernel(allocates=True)
def filter_steps(
    initial: Floats,
    transitions: Floats,
    costs: Floats,
    into: Ints,
    least: float,
    scores: Floats,
    before: Floats,
    kept: OutFloats,
    out: OutFloats,
) -> None:
    """Fill `out` with each step's surprise, and `kept` with as many of the last rows as it holds.

    `before` is the row of the step before, or empty. `into` says which of `transitions` leads into
    each step, as in `Moves`, and no move has a probability below `least`. `costs` are the same
    moves, exact where their probability underflows. Scores must be valid.
    """
    states, steps = len(initial), len(out)
    size, block = padded(states), min(max(_BLOCK_CELLS // states, 1), steps)
    memory = scratch(3 * size + padded(block) + block * states)
    row, room = memory[:size], memory[size:]
    copy(before, row)
    t, first_kept = 0, steps - len(kept) // states
    while t < steps:
        end = max(min(t + block, first_kept), t + 1)
        own, started = scores[t * states : end * states], t > 0 or len(before) > 0
        _filter_block(
            initial, transitions, costs, into[t:], least, own, started, row, room, out[t:end]
        )
        if t >= first_kept:
            copy(row[:states], kept[(t - first_kept) * states :])
        t = end
