"""Updating a run's `initial` and `transitions` from counts of starts and moves."""

import math

import numpy as np

from trellisd.compiled import (
    Floats,
    Ints,
    OutFloats,
    Random,
    Sizes,
    branch,
    inline,
    kernel,
    routine,
)
from trellisd.compiled.addresses import by_address
from trellisd.emissions.draws import gamma, update_rows
from trellisd.hmm.chain import solve_stationary
from trellisd.learning.kernels.structs import Objective


@by_address
def make_matrices_at(kernel: int, design: int, values: Floats) -> None:
    """`varying.make_matrices`, which is compiled only for fits that need it."""


@by_address
def update_moves_at(kernel: int, design: int, values: OutFloats, counts: Floats) -> None:
    """`varying.update_moves`, likewise."""


@kernel(allocates=True)
def count_chain(objective: Objective, values: OutFloats, path: Ints, random: Random) -> None:
    """Set the chain's part of `values` from `path`, in which -1 is an unknown state."""
    states, prior = objective.states, objective.concentrations
    counts = np.zeros(states + states * states)
    count_moves(states, objective.bounds, path, counts)
    update_rows(values[: len(counts)], counts, prior, 1 + states, random, False)


@branch
def count_moves(states: int, bounds: Sizes, path: Ints, counts: OutFloats) -> None:
    """Add to a row of starts, and to the K rows of moves that follow it."""
    for sequence in range(len(bounds) - 1):
        if path[bounds[sequence]] >= 0:
            counts[path[bounds[sequence]]] += 1
        for t in range(bounds[sequence] + 1, bounds[sequence + 1]):
            if path[t - 1] >= 0 and path[t] >= 0:
                counts[(1 + path[t - 1]) * states + path[t]] += 1


@routine
def weighted_logs(counts: Floats, values: Floats) -> float:
    total = 0.0
    for at in range(len(counts)):
        if counts[at] > 0:
            total += counts[at] * math.log(values[at])
    return total


@inline
def clear(array: OutFloats) -> None:
    for at in range(len(array)):
        array[at] = 0.0


@inline
def copy(source: Floats, target: OutFloats) -> None:
    for at in range(len(source)):
        target[at] = source[at]


@branch(allocates=True)
def draw_stationary(
    objective: Objective, values: OutFloats, counts: Floats, random: Random
) -> None:
    """Draw the transitions, given that each sequence starts from their stationary law.

    The Dirichlet posterior of the moves proposes, and the starts accept or refuse. Many starts
    would refuse nearly every fresh draw, so further proposals renew ever smaller shares of the
    gamma variates behind each row. That leaves the Dirichlet law unchanged too.
    """
    states = objective.states
    initial, transitions = values[:states], values[states : len(counts)]
    starts, moves, prior = counts[:states], counts[states:], objective.concentrations[states:]
    proposal, spent = np.empty(states * states), np.empty(states * states)
    stationary = np.empty(states)
    renewed = 1.0
    while renewed * (len(objective.bounds) - 1) >= 1:
        for first in range(0, len(proposal), states):
            size, total = 0.0, 0.0
            for at in range(first, first + states):
                size += moves[at] + prior[at]
            if renewed < 1:
                size = gamma(random, size)
            for at in range(first, first + states):
                shape = moves[at] + prior[at]
                proposal[at] = gamma(random, renewed * shape)
                if renewed < 1 and shape > 0:
                    kept = gamma(random, (1 - renewed) * shape)
                    share = kept / (kept + gamma(random, renewed * shape))
                    proposal[at] += share * size * transitions[at]
                total += proposal[at]
            for at in range(first, first + states):
                spent[at] = proposal[at] = proposal[at] / total
        solve_stationary(spent.reshape((states, states)), stationary)
        odds = weighted_logs(starts, stationary)
        if math.log(random.random()) < odds - weighted_logs(starts, initial):
            copy(proposal, transitions)
            copy(stationary, initial)
        renewed /= 4
