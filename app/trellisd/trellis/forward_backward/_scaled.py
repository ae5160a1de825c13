"""The passes for any chain, on normalised probabilities.

    predicted[t] = alpha[t-1] @ A           alpha[t] = predicted[t] b[t], normalised
    beta[t-1] = A @ ratios[t]               ratios[t] = responsibilities[t] / predicted[t]

`predicted` lies in `work.responsibilities` until the backward pass overwrites it.

No state is ever lost to underflow. One whose predicted probability is below `LOW` is *low*: it is
summed in logs and stored as its log, which its sign reveals. What else underflows is too small to
matter beside `LOW`. So only the steps that need logs pay for them.
"""

import math

from trellisd.compiled import Floats, OutFloats, OutInts, Random, branch, inline, routine
from trellisd.compiled.padding import padded, scratch
from trellisd.compiled.simd import (
    LANES,
    lanes_above,
    lanes_below,
    largest,
    load_padded,
    maximum,
    minimum,
    raw,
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
from trellisd.trellis.forward_backward._matrices import (
    BACKWARD,
    DRAWING,
    FORWARD,
    LOW,
    Matrices,
    add_outer_products,
    lay_out,
    multiply,
    multiply_sparse,
    pair_size,
    weigh_entries,
)
from trellisd.trellis.forward_backward.workspace import Workspace, matrix_into

_RESCALE_BELOW = 1e-40
_BLOCK = 32  # steps whose expected moves are added up together


@branch(allocates=True)
def filter_states(work: Workspace, initial: Floats, transitions: Floats) -> float:
    states, bounds = work.states, work.bounds
    stack = lay_out(transitions, work.matrices, states, FORWARD)
    row, prior, log_likelihood = scratch(states), scratch(states), 0.0
    for sequence in range(len(bounds) - 1):
        for j in range(states):
            prior[j] = initial[j]
        log_likelihood += _filter(work, stack, bounds[sequence], bounds[sequence + 1], row, prior)
        if work.impossible_step >= 0:
            return -math.inf
    return log_likelihood


@routine
def _filter(
    work: Workspace, stack: Matrices, first: int, end: int, row: OutFloats, prior: OutFloats
) -> float:
    # `row` is alpha times `scale`, so that no step waits for a division.
    states, scores, index = work.states, work.scores, work.matrix_index
    alpha, predicted = work.alpha, work.responsibilities
    log_likelihood, scale, has_logs = 0.0, 1.0, False
    for t in range(first, end):
        if _store_scaled(prior, 1 / scale, predicted, t, states):
            top, scale = _weigh(prior, scores, t, states, row)
            has_logs = False
        else:
            if t > first and not has_logs:
                _filter_in_logs(work, t - 1, stack.log_alpha, stack.shares)
            _predict_in_logs(work, stack, t, t == first)
            top = math.log(scale) + _filter_in_logs(work, t, stack.log_alpha, row)
            scale, has_logs = 1.0, True
        if top == -math.inf:
            work.impossible_step = t
            return top
        log_likelihood += top
        _store_scaled(row, 1 / scale, alpha, t, states)
        if scale < _RESCALE_BELOW:
            for j in range(0, states, LANES):
                store_padded(row, j, divide(load_padded(row, j, splat(0.0)), scale))
            log_likelihood += math.log(scale)
            scale = 1.0
        if stack.sparse:
            multiply_sparse(row, stack, matrix_into(index, t + 1), states, prior)
        else:
            multiply(row, stack.panels, matrix_into(index, t + 1), states, t, prior)
    return log_likelihood + math.log(scale)


@inline
def _store_scaled(row: Floats, factor: float, out: OutFloats, t: int, states: int) -> bool:
    """Write `row * factor` to row `t` of `out`, and say if it is all at least `LOW`."""
    one, low = splat(1.0), 0
    for j in range(0, states, LANES):
        scaled = load_padded(row, j, one) * factor
        store_first(out, t * states + j, states - j, scaled)
        low |= lanes_below(scaled, LOW) & ((1 << min(states - j, LANES)) - 1)
    return not low


@inline
def _weigh(
    prior: Floats, scores: Floats, t: int, states: int, row: OutFloats
) -> tuple[float, float]:
    """Weigh `prior` by the densities beside their greatest. Returns its log, and the sum."""
    tops = never = splat(-math.inf)
    for j in range(0, states, LANES):
        tops = maximum(tops, load_first(scores, t * states + j, states - j, never))
    top, mass = largest(tops), splat(0.0)
    for j in range(0, states, LANES):
        densities = exp(load_first(scores, t * states + j, states - j, never) - top)
        weighed = load_padded(prior, j, never) * densities
        store_padded(row, j, weighed)
        mass = mass + weighed
    return top, total(mass)


@branch
def _predict_in_logs(work: Workspace, stack: Matrices, t: int, is_first: bool) -> None:
    """Replace each low prediction by its log. `stack.log_alpha` is of the step before."""
    states = work.states
    predicted, target = work.responsibilities[t * states :], _first_target(work, t)
    for j in range(states):
        if predicted[j] < LOW:
            top, weight = (0.0, predicted[j]) if is_first else weigh_entries(stack, target + j)
            predicted[j] = top if weight == 1 else top + math.log(weight)


@inline
def _first_target(work: Workspace, t: int) -> int:
    return matrix_into(work.matrix_index, t) * work.states


@branch
def _filter_in_logs(work: Workspace, t: int, log_alpha: OutFloats, alpha: OutFloats) -> float:
    """Work out row `t` of alpha from its predictions. Returns the step's log-likelihood."""
    states, scores, predicted = work.states, work.scores, work.responsibilities
    tops = never = splat(-math.inf)
    for j in range(0, states, LANES):
        prior = load_first(predicted, t * states + j, states - j, never)
        score = load_first(scores, t * states + j, states - j, never)
        store_padded(log_alpha, j, where_above(prior, 0.0, log(prior), prior))
        tops = maximum(tops, where_above(prior, -math.inf, score, never))
    # Scores can dwarf the priors, so the best that can be reached is taken off them first.
    best, tops, mass = float(largest(tops)), never, splat(0.0)
    if best == -math.inf:
        return best
    for j in range(0, states, LANES):
        score = load_first(scores, t * states + j, states - j, never) - best
        joint = load_padded(log_alpha, j, never) + minimum(score, 0.0)
        store_padded(log_alpha, j, joint)
        tops = maximum(tops, joint)
    top = float(largest(tops))
    for j in range(0, states, LANES):
        mass = mass + exp(load_padded(log_alpha, j, never) - top)
    log_mass = math.log(total(mass))
    for j in range(0, states, LANES):
        normalised = load_padded(log_alpha, j, never) - top - log_mass
        store_padded(log_alpha, j, normalised)
        store_padded(alpha, j, exp(normalised))
    return best + top + log_mass


@branch(allocates=True)
def smooth(work: Workspace, transitions: Floats) -> None:
    states, size, counts = work.states, padded(work.states), raw(work.transition_counts)
    for at in range(len(work.transition_counts)):
        counts[at] = 0.0
    stack = lay_out(transitions, work.matrices, states, BACKWARD)
    # A dense chain's counts are the sums of outer(alpha[t-1], ratios[t]), times the matrix.
    rows = (states + 3) & -4 if len(work.transition_counts) and not stack.sparse else 0
    products = scratch(work.matrices * rows * size)
    _smooth(work, stack, products, scratch(5 * size + _BLOCK * pair_size(size)))
    if rows:
        for row in range(work.matrices * states):
            sums, moves = (
                raw(products[(row // states * rows + row % states) * size :]),
                row * states,
            )
            for j in range(states):
                counts[moves + j] += sums[j] * raw(transitions)[moves + j]


@routine
def _smooth(work: Workspace, stack: Matrices, products: OutFloats, room: OutFloats) -> None:
    # A low state has no ratio. `low` holds its responsibility, which `extra` hands to its sources.
    states, size, bounds, index = work.states, padded(work.states), work.bounds, work.matrix_index
    alpha, predicted, each = work.alpha, work.responsibilities, len(products) // work.matrices
    ratios, beta, smoothed = room[:size], room[size : 2 * size], room[2 * size : 3 * size]
    low, extra = room[3 * size : 4 * size], room[4 * size : 5 * size]
    pairs, held, held_for = room[5 * size :], 0, 0  # outer products that are due, and their matrix
    zero, one = splat(0.0), splat(1.0)
    for sequence in range(len(bounds) - 1):
        last, any_low = bounds[sequence + 1] - 1, False
        for t in range(last, bounds[sequence] - 1, -1):
            m = matrix_into(index, t + 1)
            if t == last:
                for j in range(0, states, LANES):
                    store_padded(beta, j, one)
            elif stack.sparse:
                _spread_sparse(work, stack, t, ratios, beta)
            else:
                multiply(ratios, stack.panels, m, states, t, beta)
            if each and t < last:
                if held == _BLOCK or m != held_for:
                    add_outer_products(pairs, held, size, products[held_for * each :][:each])
                    held, held_for = 0, m
                for j in range(size - LANES, -1, -LANES):
                    at = held * pair_size(size) + j
                    store_padded(pairs, at, load_first(alpha, t * states + j, states - j, zero))
                    store_padded(pairs, at + size, load_padded(ratios, j, zero))
                held += 1
            if any_low:
                _spread_in_logs(work, stack, t, low, extra)
            mass = low_mass = zero
            for j in range(size - LANES, -1, -LANES):  # downward, for the prefetcher
                row = load_first(alpha, t * states + j, states - j, zero)
                prior = load_first(predicted, t * states + j, states - j, one)
                row = row * load_padded(beta, j, zero)
                if any_low:
                    row = row + load_padded(extra, j, zero)
                store_padded(smoothed, j, row)
                store_padded(ratios, j, row * where_above(prior, 0.0, divide(1.0, prior), 0.0))
                store_padded(low, j, where_above(prior, 0.0, 0.0, row))
                mass, low_mass = mass + row, low_mass + where_above(prior, 0.0, 0.0, row)
            any_low = lanes_above(low_mass, 0.0) != 0
            _store_scaled(smoothed, 1 / total(mass), predicted, t, states)
    add_outer_products(pairs, held, size, products[held_for * each :][:each])


@routine
def _spread_sparse(
    work: Workspace, stack: Matrices, t: int, ratios: Floats, beta: OutFloats
) -> None:
    """Row `t` of beta, edge by edge, counting the moves on the way."""
    states, target, counts = work.states, _first_target(work, t + 1), work.transition_counts
    alpha, starts = work.alpha[t * states :], stack.starts[target:]
    for i in range(len(beta)):
        beta[i] = 0.0
    for j in range(states):
        if ratios[j] > 0:
            for edge in range(starts[j], starts[j + 1]):
                i, flow = stack.sources[edge], stack.weights[edge] * ratios[j]
                beta[i] += flow
                if len(counts):
                    counts[(target + i) * states + j] += alpha[i] * flow


@branch
def _spread_in_logs(work: Workspace, stack: Matrices, t: int, low: Floats, out: OutFloats) -> None:
    """Share the responsibility of each low state of step `t + 1` out among its sources."""
    states, target, counts = work.states, _first_target(work, t + 1), work.transition_counts
    _filter_in_logs(work, t, stack.log_alpha, stack.shares)
    for i in range(len(out)):
        out[i] = 0.0
    for j in range(states):
        if low[j] > 0:
            first, (_, weight) = stack.starts[target + j], weigh_entries(stack, target + j)
            for edge in range(first, stack.starts[target + j + 1]):
                i, flow = stack.sources[edge], stack.shares[edge - first] * low[j] / weight
                out[i] += flow
                if len(counts):
                    counts[(target + i) * states + j] += flow


@branch(allocates=True)
def draw_path(work: Workspace, transitions: Floats, random: Random, path: OutInts) -> None:
    states, bounds, alpha = work.states, work.bounds, raw(work.alpha)
    stack = lay_out(transitions, work.matrices, states, DRAWING)
    starts, sources, shares = stack.starts, stack.sources, stack.shares
    for sequence in range(len(bounds) - 1):
        last = bounds[sequence + 1] - 1
        if last >= bounds[sequence]:
            path[last] = draw(work.alpha[last * states :], states, random.random())
        for t in range(last - 1, bounds[sequence] - 1, -1):
            target = _first_target(work, t + 1) + path[t + 1]
            first, options = starts[target], starts[target + 1] - starts[target]
            weight = work.responsibilities[(t + 1) * states + path[t + 1]]  # as predicted
            if weight > 0:
                for edge in range(first, first + options):
                    shares[edge - first] = alpha[t * states + sources[edge]] * stack.weights[edge]
            else:
                _filter_in_logs(work, t, stack.log_alpha, shares)
                _, weight = weigh_entries(stack, target)
            path[t] = sources[first + draw(shares, options, random.random() * weight)]


@inline
def draw(shares: Floats, options: int, level: float) -> int:
    """Where the running sum of `shares` passes `level`. Rounding never picks a share of 0."""
    chosen = 0
    for at in range(options):
        chosen = at if (level >= 0) & (shares[at] > 0) else chosen
        level -= shares[at]
    return chosen
