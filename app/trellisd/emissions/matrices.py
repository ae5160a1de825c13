"""Small symmetric matrices that may well be singular, as duplicated columns make them."""

import math

from trellisd.compiled import Floats, Matrix, OutMatrix, Random, branch, routine
from trellisd.emissions.draws import gamma


@routine
def sweep(matrix: OutMatrix, pivot: int, least: float) -> None:
    """Regress the other variables on `pivot`, or drop it if its variance is `least` or less.

    After sweeping a set of variables, their block holds minus its inverse, their rows hold the
    coefficients, and the rest holds the residual covariance.
    """
    inverse = 1 / matrix[pivot, pivot] if matrix[pivot, pivot] > least else 0.0
    for i in range(len(matrix)):
        slope = matrix[i, pivot] * inverse
        if i != pivot and slope != 0:
            for j in range(len(matrix)):
                if j != pivot:
                    matrix[i, j] -= slope * matrix[pivot, j]
    for i in range(len(matrix)):
        matrix[i, pivot] = matrix[pivot, i] = matrix[pivot, i] * inverse
    matrix[pivot, pivot] = -inverse


@routine
def factor(matrix: Matrix, least: Floats, root: OutMatrix) -> None:
    """The Cholesky factor, with a zero column where a pivot is mere rounding or `least` or less."""
    for j in range(len(matrix)):
        for i in range(j):
            root[i, j] = 0.0
        scale = 0.0
        for i in range(j, len(matrix)):
            rest = matrix[i, j]
            for k in range(j):
                rest -= root[i, k] * root[j, k]
            if i == j and rest > max(least[j], 1e-13 * matrix[j, j]):
                scale = 1 / math.sqrt(rest)
            root[i, j] = rest * scale


@branch
def hold_above(covariance: OutMatrix, root: Matrix, floors: Floats) -> None:
    """Raise each feature's variance, given the features before it, to its floor.

    The likelihood is a product of those regressions, so this is the exact constrained maximum.
    """
    for j in range(len(covariance)):
        pivot = root[j, j] ** 2
        lack = max(floors[j], 1e-11 * covariance[j, j]) - pivot
        if lack > 0 and pivot == 0:
            covariance[j, j] += lack
        elif lack > 0:
            for a in range(j, len(covariance)):
                for b in range(j, len(covariance)):
                    covariance[a, b] += root[a, j] * root[b, j] * (lack / pivot)


@branch
def draw_inverse_wishart(root: OutMatrix, degrees: float, random: Random, out: OutMatrix) -> None:
    """Bartlett's construction, from the Cholesky factor of the scale, which is used up."""
    size = len(root)
    for j in range(size - 1, -1, -1):
        for k in range(j + 1, size):
            noise = random.standard_normal()
            for i in range(k, size):
                root[i, j] -= root[i, k] * noise
        chi = math.sqrt(2 * gamma(random, (degrees - size + 1 + j) / 2))
        for i in range(j, size):
            root[i, j] /= chi
    for i in range(size):
        for j in range(i + 1):
            total = 0.0
            for k in range(j + 1):
                total += root[i, k] * root[j, k]
            out[i, j] = out[j, i] = total
