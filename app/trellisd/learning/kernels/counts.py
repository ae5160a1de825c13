"""Statistics and updates for whatever is counted: moves, symbols, events and components."""

import math

import numpy as np

from trellisd.compiled import Floats, OutFloats, Random, inline, routine
from trellisd.hmm.chain import solve_stationary
from trellisd.learning.kernels.structs import POISSON, Problem, Run, Scratch

# A draw never rules out what its prior allows, however small the concentration.
_LEAST_DRAW = 1e-100


@routine
def gamma(random: Random, shape: float) -> float:
    return max(random.standard_gamma(shape), _LEAST_DRAW) if shape > 0 else 0.0


@routine
def count_moves(problem: Problem, scratch: Scratch) -> None:
    """Add the starts and moves of `scratch.path`."""
    path, bounds, moves, states = scratch.path, problem.bounds, scratch.moves, problem.states
    for sequence in range(len(bounds) - 1):
        if path[bounds[sequence]] >= 0:
            scratch.starts[path[bounds[sequence]]] += 1
        for t in range(bounds[sequence] + 1, bounds[sequence + 1]):
            if path[t - 1] >= 0 and path[t] >= 0:
                moves[path[t - 1] * states + path[t]] += 1


@routine
def tally(problem: Problem, scratch: Scratch, soft: bool) -> None:
    """Add symbols or counts to the states of `scratch.path`, or if `soft` by `scratch.weights`."""
    readings, weights, path = problem.readings, scratch.weights, scratch.path
    tallies, exposure = scratch.tallies, scratch.exposure
    states, width, poisson = problem.states, problem.width, problem.family == POISSON
    columns = len(tallies) // states
    for t in range(len(path)):
        first, last = (0, states) if soft else (max(path[t], 0), path[t] + 1)
        for feature in range(width):
            value = readings[t * width + feature]
            if math.isnan(value):
                continue
            for state in range(first, last):
                weight = weights[t * states + state] if soft else 1.0
                if poisson:
                    tallies[state * width + feature] += weight * value
                    exposure[state * width + feature] += weight
                else:
                    tallies[state * columns + int(value)] += weight


@routine
def update_rows(
    rows: OutFloats, counts: Floats, prior: Floats, count: int, random: Random, draw: bool
) -> None:
    """Set `count` rows of probabilities. A row that nothing is known of stays as it is."""
    columns = len(rows) // count
    for first in range(0, len(rows), columns):
        total = 0.0
        for at in range(first, first + columns):
            total += counts[at] + prior[at]
        if total > 1e-200:
            total = 0.0
            for at in range(first, first + columns):
                rows[at] = gamma(random, counts[at] + prior[at]) if draw else counts[at] + prior[at]
                total += rows[at]
            for at in range(first, first + columns):
                rows[at] /= total


@routine
def update_rates(problem: Problem, run: Run, scratch: Scratch, random: Random, draw: bool) -> None:
    for at in range(len(run.rows)):
        events = scratch.tallies[at] + problem.rows_prior[at]
        exposure = scratch.exposure[at] + problem.exposure_prior[at]
        if exposure > 1e-200:
            run.rows[at] = (gamma(random, events) if draw else events) / exposure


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


@routine(allocates=True)
def draw_transitions(problem: Problem, run: Run, scratch: Scratch, random: Random) -> None:
    """Draw the transitions, given that each sequence starts from their stationary law.

    The Dirichlet posterior of the moves proposes, and the starts accept or refuse. Many starts
    would refuse nearly every fresh draw, so further proposals renew ever smaller shares of the
    gamma variates behind each row. That leaves the Dirichlet law unchanged too.
    """
    states = problem.states
    proposal, spent = np.empty(states * states), np.empty(states * states)
    stationary = np.empty(states)
    renewed = 1.0
    while renewed * (len(problem.bounds) - 1) >= 1:
        for first in range(0, len(proposal), states):
            size, total = 0.0, 0.0
            for at in range(first, first + states):
                size += scratch.moves[at] + problem.transitions_prior[at]
            if renewed < 1:
                size = gamma(random, size)
            for at in range(first, first + states):
                shape = scratch.moves[at] + problem.transitions_prior[at]
                proposal[at] = gamma(random, renewed * shape)
                if renewed < 1 and shape > 0:
                    kept = gamma(random, (1 - renewed) * shape)
                    share = kept / (kept + gamma(random, renewed * shape))
                    proposal[at] += share * size * run.transitions[at]
                total += proposal[at]
            for at in range(first, first + states):
                spent[at] = proposal[at] = proposal[at] / total
        solve_stationary(spent.reshape((states, states)), stationary)
        odds = weighted_logs(scratch.starts, stationary)
        if math.log(random.random()) < odds - weighted_logs(scratch.starts, run.initial):
            copy(proposal, run.transitions)
            copy(stationary, run.initial)
        renewed /= 4
