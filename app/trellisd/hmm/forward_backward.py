"""Filtering, smoothing and drawing paths, given log-densities and a transition matrix.

The passes run on scaled probabilities, which is fast, and still never lose a state to underflow.
A predicted probability below `LOW` is summed in logs and stored as its log, which its sign
reveals. What else underflows is too small to matter beside `LOW`. So only the steps that need
logs pay for them.

Sequences are stacked: `bounds` holds the first row of each, then the count of rows. Kernels here
check nothing. Scores may be -inf, but not NaN or +inf.
"""

import math

from trellisd.compiled import (
    Floats,
    Matrix,
    OutFloats,
    OutInts,
    OutMatrix,
    Random,
    Sizes,
    inline,
    kernel,
    routine,
)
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
    LOW,
    Edges,
    add_outer_products,
    incoming_edges,
    multiply,
    multiply_sparse,
    pack_panels,
    padded,
    scratch,
    weigh_entries,
)

_RESCALE_BELOW = 1e-40
_BLOCK = 32  # steps whose expected moves are added up together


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
    count = len(initial)
    edges = incoming_edges(transitions)
    panels = pack_panels(transitions, edges, False)
    weights, prior, logs, shares = scratch(count), scratch(count), scratch(count), scratch(count)
    log_likelihood = 0.0
    for sequence in range(len(bounds) - 1):
        first = bounds[sequence]
        scale, has_logs = 1.0, False  # `weights` is the last filtered row times `scale`
        for step in range(first, bounds[sequence + 1]):
            if step == first:
                for j in range(count):
                    prior[j] = initial[j]
            elif edges.sparse:
                multiply_sparse(weights, edges, prior)
            else:
                multiply(weights, panels, count, prior)
            if _store_scaled(prior, 1 / scale, predicted, step):
                top, scale = _weigh(prior, scores, step, weights)
                has_logs = False
            else:
                if step > first and not has_logs:
                    _filter_in_logs(scores, predicted, step - 1, logs, shares)
                _predict_in_logs(edges, logs, step == first, predicted, step, shares)
                top = math.log(scale) + _filter_in_logs(scores, predicted, step, logs, weights)
                scale, has_logs = 1.0, True
            if top == -math.inf:
                return top, step
            log_likelihood += top
            _store_scaled(weights, 1 / scale, filtered, step)
            if scale < _RESCALE_BELOW:
                for j in range(count):
                    weights[j] /= scale
                log_likelihood += math.log(scale)
                scale = 1.0
        log_likelihood += math.log(scale)
    return log_likelihood, -1


@inline
def _store_scaled(row: Floats, factor: float, matrix: OutMatrix, step: int) -> bool:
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
def _predict_in_logs(
    edges: Edges, logs: Floats, is_first: bool, predicted: OutMatrix, step: int, shares: OutFloats
) -> None:
    """Replace each low entry of `predicted[step]` by its log, given the `logs` one step before."""
    for j in range(predicted.shape[1]):
        probability = predicted[step, j]
        if probability < LOW:
            top, weight = (0.0, probability) if is_first else weigh_entries(edges, logs, j, shares)
            predicted[step, j] = top if weight == 1 else top + math.log(weight)


@routine
def _filter_in_logs(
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


@kernel(allocates=True)
def smooth_backward(
    transitions: Matrix,
    scores: Matrix,
    bounds: Sizes,
    filtered: Matrix,
    predicted: OutMatrix,
    counts: OutMatrix,
) -> None:
    """Overwrite `predicted` with the smoothed probabilities, after `forward_filter`.

    The expected number of each move is added to `counts`, unless that is empty.
    """
    count, size = len(transitions), padded(len(transitions))
    edges = incoming_edges(transitions)
    panels = pack_panels(transitions, edges, True)
    # smoothed[t] = filtered[t] * (transitions @ ratios), with ratios = smoothed / predicted at t+1
    ratios, backward, smoothed = scratch(count), scratch(count), scratch(count)
    # For states whose prediction is a log, `faint` holds the smoothed probability instead.
    faint, extra, logs, shares = scratch(count), scratch(count), scratch(count), scratch(count)
    in_blocks = len(counts) > 0 and not edges.sparse
    lefts, rights, held = scratch(_BLOCK * size), scratch(_BLOCK * size), 0
    rows = (count + 3) & -4 if in_blocks else 0
    sums = scratch(rows * size).reshape(rows, size)
    zero, one = splat(0.0), splat(1.0)
    for sequence in range(len(bounds) - 1):
        last, any_faint = bounds[sequence + 1] - 1, False
        for step in range(last, bounds[sequence] - 1, -1):
            if step == last:
                for j in range(count):
                    backward[j] = 1.0
            elif edges.sparse:
                _spread_sparse(edges, ratios, filtered, step, backward, counts)
            else:
                multiply(ratios, panels, count, backward)
                if in_blocks:
                    for j in range(0, count, LANES):
                        row = load_first(filtered, step * count + j, count - j, zero)
                        store_padded(lefts, held * size + j, row)
                        store_padded(rights, held * size + j, load_padded(ratios, j, zero))
                    held += 1
                    if held == _BLOCK:
                        add_outer_products(lefts, rights, held, sums)
                        held = 0
            if any_faint:
                _filter_in_logs(scores, predicted, step, logs, shares)
                _spread_in_logs(edges, faint, logs, shares, extra, counts)
            mass = faint_mass = zero
            for j in range(0, count, LANES):
                row = load_first(filtered, step * count + j, count - j, zero)
                prior = load_first(predicted, step * count + j, count - j, one)
                row = row * load_padded(backward, j, zero)
                if any_faint:
                    row = row + load_padded(extra, j, zero)
                store_padded(smoothed, j, row)
                store_padded(ratios, j, row * where_above(prior, 0.0, divide(1.0, prior), 0.0))
                store_padded(faint, j, where_above(prior, 0.0, 0.0, row))
                mass, faint_mass = mass + row, faint_mass + where_above(prior, 0.0, 0.0, row)
            any_faint = lanes_below(zero, faint_mass) != 0
            _store_scaled(smoothed, 1 / total(mass), predicted, step)
    if in_blocks:
        add_outer_products(lefts, rights, held, sums)
        for i in range(count):
            for j in range(count):
                counts[i, j] += sums[i, j] * transitions[i, j]


@routine
def _spread_sparse(
    edges: Edges, ratios: Floats, filtered: Matrix, step: int, out: OutFloats, counts: OutMatrix
) -> None:
    for i in range(len(out)):
        out[i] = 0.0
    for j in range(filtered.shape[1]):
        if ratios[j] > 0:
            for edge in range(edges.starts[j], edges.starts[j + 1]):
                i, flow = edges.sources[edge], edges.weights[edge] * ratios[j]
                out[i] += flow
                if len(counts):
                    counts[i, j] += filtered[step, i] * flow


@routine
def _spread_in_logs(
    edges: Edges, faint: Floats, logs: Floats, shares: OutFloats, out: OutFloats, counts: OutMatrix
) -> None:
    """Share each `faint` probability out among the states that it came from."""
    for i in range(len(out)):
        out[i] = 0.0
    for j in range(len(edges.starts) - 1):
        if faint[j] > 0:
            _, weight = weigh_entries(edges, logs, j, shares)
            for edge in range(edges.starts[j], edges.starts[j + 1]):
                i, flow = edges.sources[edge], shares[edge - edges.starts[j]] * faint[j] / weight
                out[i] += flow
                if len(counts):
                    counts[i, j] += flow


@kernel(allocates=True)
def sample_backward(
    transitions: Matrix,
    scores: Matrix,
    bounds: Sizes,
    filtered: Matrix,
    predicted: Matrix,
    random: Random,
    path: OutInts,
) -> None:
    """Draw a path from the posterior, after `forward_filter`."""
    count = len(transitions)
    edges = incoming_edges(transitions)
    logs, shares = scratch(count), scratch(count)
    for sequence in range(len(bounds) - 1):
        last, state = bounds[sequence + 1] - 1, 0
        for step in range(last, bounds[sequence] - 1, -1):
            first, options = edges.starts[state], edges.starts[state + 1] - edges.starts[state]
            if step == last:
                for i in range(count):
                    shares[i] = filtered[step, i]
                state = _draw(shares, count, random.random())
            else:
                weight = predicted[step + 1, state]
                if weight > 0:
                    for at in range(options):
                        source = edges.sources[first + at]
                        shares[at] = filtered[step, source] * edges.weights[first + at]
                else:
                    _filter_in_logs(scores, predicted, step, logs, shares)
                    _, weight = weigh_entries(edges, logs, state, shares)
                state = edges.sources[first + _draw(shares, options, random.random() * weight)]
            path[step] = state


@inline
def _draw(shares: Floats, count: int, target: float) -> int:
    """Where the running sum of `shares` passes `target`. Rounding never picks a share of 0."""
    chosen = 0
    for at in range(count):
        chosen = at if (target >= 0) & (shares[at] > 0) else chosen
        target -= shares[at]
    return chosen
