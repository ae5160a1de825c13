"""The forward pass alone, a step at a time, for the surprise of each step.

    alpha[t] = (alpha[t-1] @ A) b[t]        surprise[t] = -log(sum(alpha[t]) / sum(alpha[t-1]))

A row of alpha is all that one step hands to the next, so the bits do not depend on how steps are
cut into calls. It holds probabilities in any scale, which is quick. While some state is too
unlikely for that, and might yet matter, it holds their logarithms, and so has nothing above 0.
"""

import math
from collections.abc import Callable

import numpy as np

from trellisd.compiled import Floats, Ints, OutFloats, Sizes, inline, kernel, routine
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
    splatter,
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
from trellisd.trellis.forward_backward._surprise_logs import (
    LOW,
    entering,
    predict_in_logs,
    take_logs,
    weigh_in_logs,
)
from trellisd.trellis.forward_backward.workspace import matrix_into
from trellisd.trellis.kernels.moves import ANEW, INF
from trellisd.trellis.kernels.rows import copy, list_above, top_of

_ROUNDING = 1e-12  # a surprise this near 0 is 0, so that a missing reading has exactly that
_BLOCK_CELLS = 1024
_NARROW = 16  # states, up to which a row stays in registers


@inline
def _find_gaps(states: int, scores: Floats, gaps: OutFloats, tops: OutFloats) -> None:
    """Each step's best score, and its scores less that."""
    cells, out, best = raw(scores), raw(gaps), raw(tops)
    for t in range(len(tops)):
        top = cells[t * states]
        for j in range(1, states):
            top = larger(top, cells[t * states + j])
        for j in range(states):
            out[t * states + j] = cells[t * states + j] - top
        best[t] = top


@routine
def _find_densities(states: int, scores: Floats, densities: OutFloats, tops: OutFloats) -> None:
    """Each step's best score, and its densities beside the best."""
    zero = splat(0.0)
    if states == 2:  # a constant number of states lets several steps share a vector
        _find_gaps(2, scores, densities, tops)
    elif states == 3:
        _find_gaps(3, scores, densities, tops)
    elif states == 4:
        _find_gaps(4, scores, densities, tops)
    else:
        for t in range(len(tops)):
            tops[t] = top = top_of(scores[t * states : (t + 1) * states])
            for at in range(t * states, (t + 1) * states, LANES):
                store(densities, at, load(scores, at, zero) - top)
    for at in range(0, len(scores), LANES):
        gaps = load_padded(densities, at, zero)
        store_padded(densities, at, where_above(gaps, NEGLIGIBLE_SCORE, exp(gaps), 0.0))


def _stepper(lanes: int) -> Callable[..., int]:
    narrow = splatter(lanes)

    @routine
    def steps(
        states: int,
        transitions: Floats,
        into: Ints,
        low: float,
        densities: Floats,
        row: OutFloats,
        panel: OutFloats,
        ratios: OutFloats,
        first: int,
        last: int,
    ) -> int:
        """Steps on a row of probabilities in one vector. Gives the first that needs logs."""
        zero, used = narrow(0.0), (1 << states) - 1
        alpha = load_padded(row, 0, zero)
        mass, t, held = total(alpha), first, ANEW
        while t < last and matrix_into(into, t) != ANEW:
            if matrix_into(into, t) != held:
                held = matrix_into(into, t)
                for i in range(lanes):
                    at, count = (held * states + i) * states, states * (i < states)
                    store_padded(panel, i * lanes, load_first(transitions, at, count, zero))
            even = load_padded(panel, 0, zero) * alpha[0]
            odd = load_padded(panel, lanes, zero) * alpha[1]
            for i in range(2, lanes, 2):
                even = fma(load_padded(panel, i * lanes, zero), alpha[i], even)
                odd = fma(load_padded(panel, (i + 1) * lanes, zero), alpha[i + 1], odd)
            weighed = (even + odd) * load_padded(densities, t * states, zero)
            if low and lanes_below(weighed, low) & used:
                break
            alpha, before = weighed, mass
            mass = total(alpha)
            raw(ratios)[t] = mass / before
            if mass < RESCALE_BELOW:
                alpha = alpha * (1 / mass)
                mass = total(alpha)
            t += 1
        store_padded(row, 0, alpha)
        return t

    return steps


_steps_2, _steps_4, _steps_8, _steps_16 = map(_stepper, (2, 4, 8, _NARROW))


@inline
def _sum(row: Floats) -> float:
    mass = splat(0.0)
    for j in range(0, len(row), LANES):
        mass = mass + load_padded(row, j, mass)
    return float(total(mass))


@routine
def _wide_step(
    matrix: Floats,
    least: float,
    low: float,
    scores: Floats,
    top: float,
    row: OutFloats,
    room: OutFloats,
) -> float:
    """One step on any row of probabilities. Gives the ratio of its sums, or 0 if it needs logs."""
    states, before, masses = len(scores), _sum(row), splat(0.0)
    negligible, places = least * 2.0**-54 / states, room[len(row) :].view(np.int64)
    sources = places[: list_above(row, before * negligible, places)]
    # A state whose density is below `faint` cannot change this step's sum, nor the next one's.
    faint = NEGLIGIBLE_SCORE if low else math.log(least * negligible)
    for j in range(0, states, LANES):
        alpha, gaps = splat(0.0), load(scores, j, splat(-INF)) - top
        if lanes_above(gaps, faint):
            alpha = entering(states, matrix, row, sources, j) * where_above(
                gaps, faint, exp(gaps), 0.0
            )
            masses = masses + alpha
        if low and lanes_below(alpha, low) & ((1 << min(states - j, LANES)) - 1):
            return 0.0
        store_padded(room, j, alpha)
    mass = total(masses)
    scale = 1 / mass if mass < RESCALE_BELOW else 1.0
    for j in range(0, states, LANES):
        store_padded(row, j, load_padded(room, j, masses) * scale)
    return float(mass / before)


@inline
def _spare(size: int) -> int:
    """The working room for steps on rows of this padded size."""
    return size * (size if size <= _NARROW else 3)


@routine
def _filter_block(
    initial: Floats,
    transitions: Floats,
    costs: Floats,
    into: Ints,
    feeders: Sizes,
    least: float,
    scores: Floats,
    started: bool,
    row: OutFloats,
    room: OutFloats,
    out: OutFloats,
) -> None:
    states, steps, size = len(initial), len(out), len(row)
    spare, ratios = room[: _spare(size)], room[_spare(size) :][: padded(steps)]
    densities = room[len(spare) + len(ratios) :]
    # If every move is likely enough, the best state feeds all others, and none is ever missed.
    low, t = 0.0 if least >= LEAST_MOVE else LOW, 0
    if states <= _NARROW:
        _find_densities(states, scores, densities, out)
    while t < steps:
        plain = (started or t > 0) and (row[0] > 0 or not low)
        if plain and states <= _NARROW:
            given = states, transitions, into, low, densities, row, spare, ratios, t, steps
            if states <= 4:
                t = _steps_2(*given) if states <= 2 else _steps_4(*given)
            else:
                t = _steps_8(*given) if states <= 8 else _steps_16(*given)
        if t == steps:
            break
        cells, matrix, ratio = slice(t * states, (t + 1) * states), matrix_into(into, t), 0.0
        if matrix == ANEW or not (started or t):
            copy(initial, row)
            take_logs(row[:states])
        else:
            moves = transitions[matrix * states * states :]
            if states > _NARROW and plain:
                out[t] = top_of(scores[cells])
                ratio = _wide_step(moves, least, low, scores[cells], out[t], row, spare)
            if not ratio:
                predict_in_logs(
                    states, moves, costs[matrix * states * states :], feeders, row, spare
                )
        if not ratio:
            out[t], ratio = -weigh_in_logs(scores[cells], row[:states], low), 1.0
        ratios[t] = ratio
        t += 1
    for t in range(0, steps, LANES):
        tops = load(out, t, splat(0.0))
        evidence = tops + log(load_padded(ratios, t, tops))
        surprise = 0.0 - evidence
        store(out, t, where_above(minimum(evidence, surprise), -_ROUNDING, 0.0, surprise))


@routine(allocates=True)
def filter_room(states: int) -> OutFloats:
    """The working memory of `filter_step`."""
    return scratch(padded(states) + _spare(padded(states)) + 2 * LANES + states + _NARROW)


@inline
def filter_step(
    initial: Floats,
    transitions: Floats,
    costs: Floats,
    into: Ints,
    feeders: Sizes,
    least: float,
    scores: Floats,
    kept: OutFloats,
    room: OutFloats,
) -> float:
    """One step of `filter_steps`, on the row `kept`: zeros at first. Gives its surprise."""
    size, started = padded(len(kept)), False
    row, out, rest = room[:size], room[size : size + 1], room[size + LANES :]
    for j in range(len(kept)):
        started |= kept[j] != 0
    copy(kept, row)
    _filter_block(
        initial, transitions, costs, into, feeders, least, scores, started, row, rest, out
    )
    copy(row[: len(kept)], kept)
    return float(out[0])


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
    feeders: Sizes,
    least: float,
    scores: Floats,
    before: Floats,
    kept: OutFloats,
    out: OutFloats,
) -> None:
    """Fill `out` with each step's surprise, and `kept` with as many of the last rows as it holds.

    `before` is the row of the step before, or empty. `into` says which of `transitions` leads into
    each step, as in `Moves`, and no move has a probability below `least`. `costs` are the same
    moves, exact where their probability underflows, and `feeders` are from `list_feeders`. Scores
    must be valid.
    """
    states, steps = len(initial), len(out)
    size, block = padded(states), min(max(_BLOCK_CELLS // states, 1), steps)
    memory = scratch(size + _spare(size) + padded(block) + block * states + _NARROW)
    row, room = memory[:size], memory[size:]
    copy(before, row)
    t, first_kept = 0, steps - len(kept) // states
    while t < steps:
        end = max(min(t + block, first_kept), t + 1)
        own, started = scores[t * states : end * states], t > 0 or len(before) > 0
        _filter_block(
            initial,
            transitions,
            costs,
            into[t:],
            feeders,
            least,
            own,
            started,
            row,
            room,
            out[t:end],
        )
        if t >= first_kept:
            copy(row[:states], kept[(t - first_kept) * states :])
        t = end
