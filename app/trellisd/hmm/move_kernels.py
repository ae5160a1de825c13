"""The kernels for the transition matrix that leads into each step.

With z the covariates of a step, the move from i to j has the weight

    w[i, j] = exp(logs[i, j] + effects[i, j] . z)

Normalised, each row of w is a row of probabilities. In a timed model w holds rates instead, and
the matrix is their exponential over the step's gap. Arrays are flat. A step's matrix has the same
bits whichever other steps it is worked out with.
"""

import math

from trellisd.compiled import Floats, Matrix, OutFloats, inline, kernel, routine
from trellisd.compiled.simd import LANES, count_lanes, lanes_above, larger, load, raw, splat, store
from trellisd.compiled.simd_math import exp, log, where_above
from trellisd.hmm.exponential import exponentiate, slots_needed, tabulate
from trellisd.hmm.squares import new_squares, normalise, write_out

LEAST = 1e-300  # a probability below this counts as 0
_LOG_FASTEST = 600.0  # keeps sums of rates finite


@kernel
def driven_moves(
    states: int, logs: Floats, effects: Floats, covariates: Matrix, out: OutFloats
) -> None:
    """Fill `out` with a matrix for each row of `covariates`."""
    size, cells = states * states, raw(out)
    for step in range(len(covariates)):
        log_weights(logs, effects, covariates[step], out[step * size :])
        for first in range(step * size, (step + 1) * size, states):
            top = cells[first]
            for at in range(first + 1, first + states):
                top = larger(top, cells[at])
            for at in range(first, first + states):
                cells[at] -= top
    _take_exponentials(out)
    for first in range(0, len(out), states):
        total = 0.0
        for at in range(first, first + states):
            total += cells[at]
        for at in range(first, first + states):
            cells[at] /= total


@kernel(allocates=True)
def timed_moves(
    states: int, logs: Floats, effects: Floats, covariates: Matrix, gaps: Floats, out: OutFloats
) -> None:
    """Fill `out` with a matrix for each gap. `covariates` has a row for each, maybe of width 0."""
    squares, first = new_squares(states, slots_needed(states)), 0
    while first < len(gaps):
        end, longest = same_rates(covariates, gaps, first)
        rates = out[first * len(logs) : (first + 1) * len(logs)]
        find_rates(logs, effects, covariates[first], rates)
        table = tabulate(squares, rates, longest)
        for step in range(first, end):
            slot = exponentiate(squares, table, gaps[step])
            normalise(squares, slot)
            write_out(squares, slot, LEAST, out, step * len(logs))
        first = end


@routine
def same_rates(covariates: Matrix, gaps: Floats, first: int) -> tuple[int, float]:
    """The end of the steps that share the covariates of `first`, and the longest of their gaps."""
    longest = 0.0
    for step in range(first, len(gaps)):
        for column in range(covariates.shape[1]):
            if covariates[step, column] != covariates[first, column]:
                return step, longest
        longest = max(longest, gaps[step])
    return len(gaps), longest


@routine
def find_rates(logs: Floats, effects: Floats, z: Floats, rates: OutFloats) -> None:
    log_weights(logs, effects, z, rates)
    _take_exponentials(rates)


@inline
def log_weights(logs: Floats, effects: Floats, z: Floats, out: OutFloats) -> None:
    slopes = raw(effects)
    for move in range(len(logs)):
        weight = logs[move]
        for column in range(len(z)):
            weight += slopes[move * len(z) + column] * z[column]
        out[move] = weight


@routine
def _take_exponentials(values: OutFloats) -> None:
    for at in range(0, len(values), LANES):
        logs = load(values, at, splat(0.0))
        store(values, at, exp(where_above(logs, _LOG_FASTEST, _LOG_FASTEST, logs)))


@kernel
def turn_into_costs(moves: OutFloats) -> int:
    """Replace each probability by minus its log. Gives how many are then infinite."""
    infinite = 0
    for at in range(0, len(moves), LANES):
        chances = load(moves, at, splat(1.0))
        store(moves, at, where_above(chances, LEAST, 0.0 - log(chances), math.inf))
        infinite += LANES - count_lanes(lanes_above(chances, LEAST))
    return infinite
