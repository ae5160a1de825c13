"""A model's moves into each step, where gaps or covariates make them differ."""

from functools import cached_property
from typing import Any

import numpy as np

from trellisd.compiled import Cube, Floats, Matrix
from trellisd.emissions.parameters import logs_of
from trellisd.hmm.far_moves import mend_costs
from trellisd.hmm.move_kernels import driven_moves, timed_moves, turn_into_costs

_NO_GAPS = np.empty(0)


class Moves:
    """A model's `weights` and `effects`, laid out for the kernels."""

    def __init__(self, weights: Matrix, effects: Cube | None, timed: bool, min_gap: float) -> None:
        self.weights, self.states, self.timed, self.min_gap = weights, len(weights), timed, min_gap
        self.logs = logs_of(weights).ravel()
        self.effects = np.empty(0) if effects is None else effects.ravel()
        self.width = len(self.effects) // len(self.logs)
        self.work = step_work(self.states, self.width, timed)
        self.far_work = 200.0 * self.states**3 * timed  # some 30 squarings in logarithms
        self.nbytes = self.logs.nbytes + self.effects.nbytes

    def transitions(self, gaps: Any, covariates: Any) -> Cube:
        return self._matrices(*self._checked(gaps, covariates))

    def costs(self, gaps: Any, covariates: Any) -> Cube:
        z, gaps = self._checked(gaps, covariates)
        costs = self._matrices(z, gaps)
        infinite, still = turn_into_costs(costs.ravel()), len(gaps) - np.count_nonzero(gaps)
        # With no gap, as into a first step, all but the diagonal is ruled out.
        if infinite > (len(z) - still) * self._ruled_out + still * (self.states**2 - self.states):
            mend_costs(
                self.states, self.logs, self.effects, z, gaps, self._ruled_out, costs.ravel()
            )
        return costs

    @cached_property
    def _ruled_out(self) -> int:
        return int((~allowed_moves(self.weights, self.timed)).sum())

    def _checked(self, gaps: Any, covariates: Any) -> tuple[Matrix, Floats]:
        if (self.timed and gaps is None) or (self.width and covariates is None):
            raise ValueError("a timed model needs gaps, and one with covariates needs those")
        steps = len(covariates if gaps is None else gaps)
        z = np.ascontiguousarray(covariates, np.float64) if self.width else np.empty((steps, 0))
        if z.shape != (steps, self.width):  # kernels check no bounds
            raise ValueError(f"covariates must be {steps} x {self.width}")
        return z, np.fmax(gaps, self.min_gap, dtype=np.float64) if self.timed else _NO_GAPS

    def _matrices(self, z: Matrix, gaps: Floats) -> Cube:
        moves = np.empty((len(z), self.states, self.states))
        if self.timed:
            timed_moves(self.states, self.logs, self.effects, z, gaps, moves.ravel())
        else:
            driven_moves(self.states, self.logs, self.effects, z, moves.ravel())
        return moves


def allowed_moves(weights: Matrix, timed: bool) -> Any:
    """Whether each state can follow each. A gap has room for any number of jumps."""
    allowed = weights > 0
    if timed:
        np.fill_diagonal(allowed, True)
        for between in range(len(allowed)):  # Warshall's closure
            allowed |= allowed[:, between, None] & allowed[between]
    return allowed


def step_work(states: int, covariates: int, timed: bool) -> float:
    """Rough nanoseconds for one matrix. A covariate that changes calls for a new table."""
    products = (30 if covariates else 10) * timed
    return 20 + states**2 * (3 + covariates) + products * (4 + states**3 / 12)
