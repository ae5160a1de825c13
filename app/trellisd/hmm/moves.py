"""The transition matrix that leads into each step, where gaps or covariates make them differ.

With z the covariates of a step, the move from i to j has the weight

    w[i, j] = exp(logs[i, j] + effects[i, j] . z)

Normalised, each row of w is a row of probabilities. In a timed model w holds rates instead, and
the matrix is their exponential over the step's gap. Arrays are flat. A step's matrix has the same
bits whichever other steps it is worked out with.
"""

import math
from typing import Any

import numpy as np

from trellisd.compiled import Cube, Floats, Matrix, OutFloats, inline, kernel, routine
from trellisd.compiled.simd import LANES, larger, load, raw, splat, store
from trellisd.compiled.simd_math import exp, log, where_above
from trellisd.emissions.parameters import logs_of
from trellisd.hmm.exponential import exponentiate, slots_needed, tabulate
from trellisd.hmm.squares import cell, new_squares, normalise

LEAST = 1e-300  # a probability below this counts as 0
_LOG_FASTEST = 600.0  # keeps sums of rates finite


class Moves:
    """A model's `weights` and `effects`, laid out for the kernels."""

    def __init__(self, weights: Matrix, effects: Cube | None, timed: bool, min_gap: float) -> None:
        self.states, self.timed, self.min_gap = len(weights), timed, min_gap
        self.logs = logs_of(weights).ravel()
        self.effects = np.empty(0) if effects is None else effects.ravel()
        self.width = len(self.effects) // len(self.logs)
        self.work = step_work(self.states, self.width, timed)
        self.nbytes = self.logs.nbytes + self.effects.nbytes

    def into(self, gaps: Any, covariates: Any) -> Cube:
        if (self.timed and gaps is None) or (self.width and covariates is None):
            raise ValueError("a timed model needs gaps, and one with covariates needs those")
        steps = len(covariates if gaps is None else gaps)
        z = np.ascontiguousarray(covariates, np.float64) if self.width else np.empty((steps, 0))
        if z.shape != (steps, self.width):  # kernels check no bounds
            raise ValueError(f"covariates must be {steps} x {self.width}")
        moves = np.empty((steps, self.states, self.states))
        if self.timed:
            gaps = np.fmax(gaps, self.min_gap, dtype=np.float64)
            timed_moves(self.states, self.logs, self.effects, z, gaps, moves.ravel())
        else:
            driven_moves(self.states, self.logs, self.effects, z, moves.ravel())
        return moves


def step_work(states: int, covariates: int, timed: bool) -> float:
    """Rough nanoseconds for one matrix. A covariate that changes calls for a new table."""
    products = (30 if covariates else 10) * timed
    return 20 + states**2 * (3 + covariates) + products * (4 + states**3 / 12)


@kernel
def driven_moves(
    states: int, logs: Floats, effects: Floats, covariates: Matrix, out: OutFloats
) -> None:
    """Fill `out` with a matrix for each row of `covariates`."""
    size, cells = states * states, raw(out)
    for step in range(len(covariates)):
        _log_weights(logs, effects, covariates[step], out[step * size :])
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
    cells, moves = raw(squares.cells), raw(out)
    while first < len(gaps):
        end, longest = same_rates(covariates, gaps, first)
        rates = out[first * len(logs) : (first + 1) * len(logs)]
        find_rates(logs, effects, covariates[first], rates)
        table = tabulate(squares, rates, longest)
        for step in range(first, end):
            slot = exponentiate(squares, table, gaps[step])
            normalise(squares, slot)
            for i in range(states):
                for j in range(states):
                    move = cells[cell(squares, slot, i, j)]
                    moves[(step * states + i) * states + j] = move if move > LEAST else 0.0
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
    _log_weights(logs, effects, z, rates)
    _take_exponentials(rates)


@inline
def _log_weights(logs: Floats, effects: Floats, z: Floats, out: OutFloats) -> None:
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
def turn_into_costs(moves: OutFloats) -> None:
    """Replace each probability by minus its log."""
    for at in range(0, len(moves), LANES):
        chances = load(moves, at, splat(1.0))
        store(moves, at, where_above(chances, LEAST, 0.0 - log(chances), math.inf))
