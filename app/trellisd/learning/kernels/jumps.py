"""A Metropolis jump with the states summed out.

Where the readings say little about the states, a drawn path pins the parameters near those that
drew it, and Gibbs sampling crawls. A jump proposes new probabilities and rates from a Student
law fitted to earlier draws, whatever the present ones are.

That law knows one numbering of the states, and from any other no jump would be accepted. So states
that the posterior cannot tell apart are kept in order of a key, and so must a proposal's be.
"""

import math

from trellisd.compiled import OutFloats, Random, inline, kernel, routine
from trellisd.emissions.draws import gamma
from trellisd.hmm.chain import solve_stationary
from trellisd.learning.kernels.chain import copy
from trellisd.learning.kernels.structs import Jumps, Objective

_DEGREES = 8.0


@inline
def _swap(values: OutFloats, a: int, b: int, count: int, stride: int) -> None:
    for at in range(0, count * stride, stride):
        values[a + at], values[b + at] = values[b + at], values[a + at]


@routine
def put_in_order(jumps: Jumps, values: OutFloats) -> bool:
    """Renumber the states of one run's values. Gives whether they were in order already."""
    states, arrays, ordered = len(jumps.groups), jumps.arrays, True
    for i in range(states):
        for j in range(i + 1, states):
            lead, key = 0.0, 0
            for n in range(2, len(arrays) - 1):  # the emission's arrays
                rows, columns = values[arrays[n] :], (arrays[n + 1] - arrays[n]) // states
                for at in range(columns):
                    lead += jumps.key[key + at] * (rows[i * columns + at] - rows[j * columns + at])
                key += columns
            if lead > 0 and jumps.groups[i] == jumps.groups[j]:
                for n in range(len(arrays) - 1):
                    columns = (arrays[n + 1] - arrays[n]) // states
                    _swap(values[arrays[n] :], i * columns, j * columns, columns, 1)
                _swap(values[states:], i, j, states, states)  # the moves into them
                ordered = False
    return ordered


@kernel
def put_all_in_order(jumps: Jumps, draws: OutFloats, size: int) -> None:
    for first in range(0, len(draws), size):
        put_in_order(jumps, draws[first : first + size])


@routine
def propose(jumps: Jumps, values: OutFloats, random: Random, room: OutFloats) -> bool:
    """Overwrite `values`. False if the new ones are ruled out or out of order."""
    states, size = len(jumps.groups), len(jumps.centre)
    free = values[-size:]
    copy(jumps.centre, free)
    stretch = math.sqrt(_DEGREES / 2 / gamma(random, _DEGREES / 2))
    for first in range(0, len(jumps.axes), size):
        step = stretch * random.standard_normal()
        for at in range(size):
            free[at] += step * jumps.axes[first + at]
    for at in range(size):
        if free[at] <= 0 < jumps.centre[at]:
            return False
    was_in_order = put_in_order(jumps, values)
    if was_in_order and size < len(values):  # `initial` is the stationary law
        copy(free[: states * states], room)
        solve_stationary(room[: states * states].reshape((states, states)), values[:states])
    return was_in_order


@routine
def log_weight(objective: Objective, jumps: Jumps, values: OutFloats) -> float:
    """The log of the prior density of `values` over that of proposing them, but for a constant."""
    size, distance = len(jumps.centre), 0.0
    for first in range(0, len(jumps.axes), size):
        along = 0.0
        for at in range(size):
            along += jumps.inverse[first + at] * (values[at - size] - jumps.centre[at])
        distance += along * along
    weight = (_DEGREES + len(jumps.axes) // size) / 2 * math.log1p(distance / _DEGREES)
    for at in range(len(values) - size, len(values)):
        concentration = objective.concentrations[at]
        weight -= objective.exposures[at] * values[at]
        if concentration != 0 and concentration != 1:
            weight += (concentration - 1) * math.log(values[at])
    return weight
