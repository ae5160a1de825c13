"""The forward pass, given log-densities and a transition matrix.

It runs on scaled probabilities, which is fast, and still never loses a state to underflow.
A predicted probability below `LOW` is summed in logs and stored as its log, which its sign
reveals. What else underflows is too small to matter beside `LOW`. So only the steps that need
logs pay for them.

Sequences are stacked: `bounds` holds the first row of each, then the count of rows. Kernels here
check nothing. Scores may be -inf, but not NaN or +inf.
"""

import math

from trellisd.compiled import Floats, Matrix, OutFloats, OutMatrix, Sizes, inline, kernel, routine
from trellisd.compiled.simd import (
    LANES,
    lanes_below,
    largest,
    load_padded,
    maximum,
    minimum,
    splat,
    total,
)
from trellisd.compiled.simd_math import (
    divide,
    exp,
    load_first,
    log,
    store_first,
    store_padded,
    where_above,
)
from trellisd.hmm.moves import (
    FORWARD,
    LOW,
    Moves,
    lay_out,
    multiply,
    multiply_sparse,
    scratch,
    weigh_entries,
)

_RESCALE_BELOW = 1e-40


@kernel(allocates=True)
def forward_filter(
    initial: Floats,
    transitions: Matrix,
    scores: Matrix,
    bounds: Sizes,
    filtered: OutMatrix,
    predicted: OutMatrix,
) -> tuple[float, int]:
    """Fill each step's state probabilities after its reading, and before it.

    Returns the log-likelihood and -1, or -inf and the first row that no path reaches.
    """
    moves, count = lay_out(transitions, FORWARD), len(initial)
    weights, prior = scratch(count), scratch(count)
    log_likelihood = 0.0
    for sequence in range(len(bounds) - 1):
        for j in range(count):
            prior[j] = initial[j]
        first, end = bounds[sequence], bounds[sequence + 1]
        part, step = _filter(moves, scores, first, end, filtered, predicted, weights, prior)
        if step >= 0:
            return part, step
        log_likelihood += part
    return log_likelihood, -1


@routine
def _filter(
    moves: Moves,
    scores: Matrix,
    first: int,
    end: int,
    filtered: OutMatrix,
    predicted: OutMatrix,
    weights: OutFloats,
    prior: OutFloats,
) -> tuple[float, int]:
    # `weights` is the filtered row times `scale`, so that no step waits for a division.
    count, log_likelihood, scale, has_logs = scores.shape[1], 0.0, 1.0, False
    for step in range(first, end):
        if store_scaled(prior, 1 / scale, predicted, step):
            top, scale = _weigh(prior, scores, step, weights)
            has_logs = False
        else:
            if step > first and not has_logs:
                filter_in_logs(scores, predicted, step - 1, moves.logs, moves.shares)
            _predict_in_logs(moves, step == first, predicted, step)
            top = math.log(scale) + filter_in_logs(scores, predicted, step, moves.logs, weights)
            scale, has_logs = 1.0, True
        if top == -math.inf:
            return top, step
        log_likelihood += top
        store_scaled(weights, 1 / scale, filtered, step)
        if scale < _RESCALE_BELOW:
            for j in range(0, count, LANES):
                store_padded(weights, j, divide(load_padded(weights, j, splat(0.0)), scale))
            log_likelihood += math.log(scale)
            scale = 1.0
        if moves.sparse:
            multiply_sparse(weights, moves, count, prior)
        else:
            multiply(weights, moves.panels, count, step, prior)
    return log_likelihood + math.log(scale), -1


@inline
def store_scaled(row: Floats, factor: float, matrix: OutMatrix, step: int) -> bool:
    """Write `row * factor` to `matrix[step]`, and say if it is all at least `LOW`."""
    count, one, low = matrix.shape[1], splat(1.0), 0
    for j in range(0, count, LANES):
        scaled = load_padded(row, j, one) * factor
        store_first(matrix, step * count + j, count - j, scaled)
        low |= lanes_below(scaled, LOW) & ((1 << min(count - j, LANES)) - 1)
    return not low


@inline
def _weigh(prior: Floats, scores: Matrix, step: int, weights: OutFloats) -> tuple[float, float]:
    """Weigh `prior` by the densities beside their greatest. Returns its log, and the sum."""
    count = scores.shape[1]
    tops = never = splat(-math.inf)
    for j in range(0, count, LANES):
        tops = maximum(tops, load_first(scores, step * count + j, count - j, never))
    top, sums = largest(tops), splat(0.0)
    for j in range(0, count, LANES):
        densities = exp(load_first(scores, step * count + j, count - j, never) - top)
        weighed = load_padded(prior, j, never) * densities
        store_padded(weights, j, weighed)
        sums = sums + weighed
    return top, total(sums)


@routine
def _predict_in_logs(moves: Moves, is_first: bool, predicted: OutMatrix, step: int) -> None:
    """Replace each low entry of `predicted[step]` by its log. `moves.logs` is the step before."""
    for j in range(predicted.shape[1]):
        probability = predicted[step, j]
        if probability < LOW:
            top, weight = (0.0, probability) if is_first else weigh_entries(moves, j)
            predicted[step, j] = top if weight == 1 else top + math.log(weight)


@routine
def filter_in_logs(
    scores: Matrix, predicted: Matrix, step: int, logs: OutFloats, probabilities: OutFloats
) -> float:
    """One step's filtered row as `logs` and `probabilities`. Returns its log-likelihood."""
    count = scores.shape[1]
    tops = never = splat(-math.inf)
    for j in range(0, count, LANES):
        prior = load_first(predicted, step * count + j, count - j, never)
        score = load_first(scores, step * count + j, count - j, never)
        store_padded(logs, j, where_above(prior, 0.0, log(prior), prior))
        tops = maximum(tops, where_above(prior, -math.inf, score, never))
    # Scores can dwarf the priors, so the best that can be reached is taken off them first.
    best, tops, sums = float(largest(tops)), never, splat(0.0)
    if best == -math.inf:
        return best
    for j in range(0, count, LANES):
        score = load_first(scores, step * count + j, count - j, never) - best
        joint = load_padded(logs, j, never) + minimum(score, 0.0)
        store_padded(logs, j, joint)
        tops = maximum(tops, joint)
    top = float(largest(tops))
    for j in range(0, count, LANES):
        sums = sums + exp(load_padded(logs, j, never) - top)
    log_sum = math.log(total(sums))
    for j in range(0, count, LANES):
        normalised = load_padded(logs, j, never) - top - log_sum
        store_padded(logs, j, normalised)
        store_padded(probabilities, j, exp(normalised))
    return best + top + log_sum
