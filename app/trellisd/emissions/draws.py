"""Rows of probabilities: drawing from them, and estimating or drawing the rows themselves."""

import numpy as np

from trellisd.compiled import (
    Floats,
    Ints,
    Matrix,
    OutFloats,
    OutInts,
    Random,
    branch,
    inline,
    kernel,
    routine,
)

# A draw never rules out what its prior allows, however small the concentration.
_LEAST_DRAW = 1e-100


def cumulative(probabilities: Matrix) -> Matrix:
    """Running sums of each row that end on exactly 1, so that a hard zero is never drawn."""
    sums: Matrix = probabilities.cumsum(axis=1)
    return sums / sums[:, -1:]


@inline
def pick(sums: Matrix, row: int, uniform: float) -> int:
    """The first column whose running sum exceeds `uniform`."""
    low, size = 0, sums.shape[1]
    while size > 1:
        half = size >> 1
        low += half * (sums[row, low + half - 1] <= uniform)
        size -= half
    return low


@kernel
def _choose(sums: Matrix, rows: Ints, uniforms: Floats, chosen: OutInts) -> None:
    for step in range(len(rows)):
        chosen[step] = pick(sums, rows[step], uniforms[step])


def choose(probabilities: Matrix, rows: Ints, random: np.random.Generator) -> Ints:
    """For each of `rows`, a column drawn by that row's probabilities."""
    chosen = np.empty(len(rows), np.int32)
    _choose(cumulative(probabilities), rows, random.random(len(rows)), chosen)
    return chosen


@branch
def gamma(random: Random, shape: float) -> float:
    return max(random.standard_gamma(shape), _LEAST_DRAW) if shape > 0 else 0.0


@routine
def update_rows(
    rows: OutFloats, counts: Floats, prior: Floats, row_count: int, random: Random, draw: bool
) -> None:
    """Set each row in proportion to `counts + prior`, or `draw` it from that Dirichlet law.

    A row that nothing is known of stays as it is.
    """
    columns = len(rows) // row_count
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
