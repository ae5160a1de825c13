"""The costs of moves that are possible, but whose probabilities underflow.

To stay in a passing state for ten years may cost millions. As "ruled out" that would break a
sequence that really does so, and as the 690 of the least float it would lose to a few readings.
So those steps are worked out again in logarithms. Arguments are as in `move_kernels.py`.
"""

import math

import numpy as np

from trellisd.compiled import Floats, Matrix, OutFloats, inline, kernel, routine
from trellisd.hmm.exponential import MOST_TICKS, exponentiate, find_pace, slots_needed, tabulate
from trellisd.hmm.move_kernels import find_rates, log_weights
from trellisd.hmm.squares import Squares, cell, new_squares

_SAFE_TICKS = 2048.0  # no stay as short as this is less likely than exp(-256)


@kernel(allocates=True)
def mend_costs(
    states: int,
    logs: Floats,
    effects: Floats,
    covariates: Matrix,
    gaps: Floats,
    ruled_out: int,
    costs: OutFloats,
) -> None:
    """For each step with more than `ruled_out` infinite costs. No `gaps` means not timed."""
    size, squares = len(logs), new_squares(states, slots_needed(states) if len(gaps) else 0)
    moves, spare = np.empty(size), np.empty(size + states)
    for step in range(len(covariates)):
        own, infinite = costs[step * size : (step + 1) * size], 0
        for cost in own:
            infinite += cost == math.inf
        if infinite == ruled_out:
            continue
        if len(gaps):
            find_rates(logs, effects, covariates[step], moves)
            if gaps[step] * find_pace(states, moves) <= _SAFE_TICKS:
                continue  # the gap is too short for the jumps, not too long for a stay
            _log_exponential(squares, gaps[step], moves, spare)
        else:
            log_weights(logs, effects, covariates[step], moves)
            _normalise(states, moves, moves)
        for at in range(size):
            if own[at] == math.inf:
                own[at] = -moves[at]


@routine
def _log_exponential(squares: Squares, gap: float, moves: OutFloats, spare: OutFloats) -> None:
    """Turn the rates in `moves` into log expm(Q x gap): halve the gap, and square in logs."""
    states, size, halvings = squares.states, len(moves), 0
    table, terms = tabulate(squares, moves, gap), spare[len(moves) :]
    gap = min(gap, MOST_TICKS / table.pace)
    while gap * table.pace > _SAFE_TICKS:
        gap, halvings = gap / 2, halvings + 1
    slot = exponentiate(squares, table, gap)
    for at in range(size):
        spare[at] = math.log(squares.cells[cell(squares, slot, at // states, at % states)])
    _normalise(states, spare, moves)
    for _ in range(halvings):
        for i in range(states):
            for j in range(states):
                for k in range(states):
                    terms[k] = moves[i * states + k] + moves[k * states + j]
                spare[i * states + j] = _log_sum(terms)
        _normalise(states, spare, moves)


@routine
def _normalise(states: int, logs: Floats, out: OutFloats) -> None:
    for first in range(0, len(out), states):
        total = _log_sum(logs[first : first + states])
        for at in range(first, first + states):
            out[at] = logs[at] - total


@inline
def _log_sum(logs: Floats) -> float:
    top, total = -math.inf, 0.0
    for each in logs:
        top = max(top, each)
    for each in logs:
        if each - top > -40:
            total += math.exp(each - top)
    return top + math.log(total)
