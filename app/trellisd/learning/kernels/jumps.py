"""A Metropolis jump with the states summed out.

Where the readings say little about the states, a drawn path pins the parameters near those that
drew it, and Gibbs sampling crawls. A jump proposes new probabilities and rates from a Student
law fitted to earlier draws, whatever the present ones are.

That law knows one numbering of the states, and from any other no jump would be accepted. So states
that the posterior cannot tell apart are kept in order of a key, and so must a proposal's be.
"""

import math

from trellisd.compiled import Floats, OutFloats, Random, inline, kernel, routine
from trellisd.hmm.chain import solve_stationary
from trellisd.learning.kernels.counts import copy, gamma
from trellisd.learning.kernels.structs import Problem, Run

_DEGREES = 8.0


@inline
def _swap(values: OutFloats, a: int, b: int, count: int, stride: int) -> None:
    for at in range(0, count * stride, stride):
        values[a + at], values[b + at] = values[b + at], values[a + at]


@routine
def put_in_order(problem: Problem, values: OutFloats) -> bool:
    """Renumber the states of one run's values. Gives whether they were in order already."""
    states, columns, ordered = problem.states, len(problem.jump_key), True
    moves, rows = values[states:], values[states + states * states :]
    for i in range(states):
        for j in range(i + 1, states):
            lead = 0.0
            for at in range(columns):
                lead += problem.jump_key[at] * (rows[i * columns + at] - rows[j * columns + at])
            if lead > 0 and problem.jump_groups[i] == problem.jump_groups[j]:
                _swap(values, i, j, 1, 1)
                _swap(moves, i * states, j * states, states, 1)
                _swap(moves, i, j, states, states)
                _swap(rows, i * columns, j * columns, columns, 1)
                ordered = False
    return ordered


@kernel
def put_all_in_order(problem: Problem, draws: OutFloats, size: int) -> None:
    for first in range(0, len(draws), size):
        put_in_order(problem, draws[first : first + size])


@routine
def propose(problem: Problem, run: Run, random: Random, room: OutFloats) -> bool:
    """Overwrite the parameters of `run`. False if the new ones are ruled out or out of order."""
    values, size = run.values[problem.states :], len(problem.jump_centre)
    copy(problem.jump_centre, values)
    stretch = math.sqrt(_DEGREES / 2 / gamma(random, _DEGREES / 2))
    for first in range(0, len(problem.jump_axes), size):
        step = stretch * random.standard_normal()
        for at in range(size):
            values[at] += step * problem.jump_axes[first + at]
    for at in range(size):
        if values[at] <= 0 < problem.jump_centre[at]:
            return False
    was_in_order = put_in_order(problem, run.values)
    if not was_in_order:
        return False
    copy(run.transitions, room)
    solve_stationary(room.reshape((problem.states, problem.states)), run.initial)
    return True


@routine
def log_weight(problem: Problem, run: Run) -> float:
    """The log of the prior density of `run` over that of proposing it, but for a constant."""
    values, size, distance = run.values[problem.states :], len(problem.jump_centre), 0.0
    for first in range(0, len(problem.jump_axes), size):
        along = 0.0
        for at in range(size):
            along += problem.jump_inverse[first + at] * (values[at] - problem.jump_centre[at])
        distance += along * along
    weight = (_DEGREES + len(problem.jump_axes) // size) / 2 * math.log1p(distance / _DEGREES)
    for at in range(len(problem.exposure_prior)):
        weight -= problem.exposure_prior[at] * run.rows[at]
    weight += _log_powers(problem.transitions_prior, run.transitions)
    return weight + _log_powers(problem.rows_prior, run.rows)


@routine
def _log_powers(concentrations: Floats, values: Floats) -> float:
    total = 0.0
    for at in range(len(values)):
        if concentrations[at] != 0 and concentrations[at] != 1:
            total += (concentrations[at] - 1) * math.log(values[at])
    return total
