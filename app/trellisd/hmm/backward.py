"""The passes that follow `forward_filter`: smoothing, and drawing a path."""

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
from trellisd.compiled.simd import LANES, lanes_above, load_padded, splat, total
from trellisd.compiled.simd_math import divide, load_first, store_padded, where_above
from trellisd.hmm.forward import filter_in_logs, store_scaled
from trellisd.hmm.moves import (
    BACKWARD,
    DRAWING,
    Moves,
    add_outer_products,
    lay_out,
    multiply,
    padded,
    pair_size,
    scratch,
    weigh_entries,
)

_BLOCK = 32  # steps whose expected moves are added up together


@kernel(allocates=True)
def smooth_backward(
    transitions: Matrix,
    scores: Matrix,
    bounds: Sizes,
    filtered: Matrix,
    predicted: OutMatrix,
    counts: OutMatrix,
) -> None:
    """Overwrite `predicted` with the smoothed probabilities.

    The expected number of each move is added to `counts`, unless that is empty.
    """
    moves, size = lay_out(transitions, BACKWARD), padded(len(transitions))
    count = 0 if moves.sparse else len(counts)
    sums = scratch(((count + 3) & -4) * size)
    room = scratch(5 * size + _BLOCK * pair_size(size))
    _smooth(moves, scores, bounds, filtered, predicted, counts, sums, room)
    for i in range(count):
        for j in range(count):
            counts[i, j] += sums[i * size + j] * transitions[i, j]


@routine
def _smooth(
    moves: Moves,
    scores: Matrix,
    bounds: Sizes,
    filtered: Matrix,
    predicted: OutMatrix,
    counts: OutMatrix,
    sums: OutFloats,
    room: OutFloats,
) -> None:
    # smoothed[t] = filtered[t] * (transitions @ ratios), with ratios = smoothed / predicted at t+1.
    # A state whose prediction is a log has no ratio. `faint` holds its smoothed probability.
    count, size = scores.shape[1], padded(scores.shape[1])
    ratios, backward, smoothed = room[:size], room[size : 2 * size], room[2 * size : 3 * size]
    faint, extra = room[3 * size : 4 * size], room[4 * size : 5 * size]
    pairs, held = room[5 * size :], 0  # filtered rows, each followed by the next step's ratios
    zero, one = splat(0.0), splat(1.0)
    for sequence in range(len(bounds) - 1):
        last, any_faint = bounds[sequence + 1] - 1, False
        for step in range(last, bounds[sequence] - 1, -1):
            if step == last:
                for j in range(0, count, LANES):
                    store_padded(backward, j, one)
            elif moves.sparse:
                _spread_sparse(moves, ratios, filtered, step, backward, counts)
            else:
                multiply(ratios, moves.panels, count, step, backward)
            if len(sums) and step < last:
                for j in range(size - LANES, -1, -LANES):
                    row = load_first(filtered, step * count + j, count - j, zero)
                    store_padded(pairs, held * pair_size(size) + j, row)
                    store_padded(
                        pairs, held * pair_size(size) + size + j, load_padded(ratios, j, zero)
                    )
                held += 1
                if held == _BLOCK:
                    add_outer_products(pairs, held, size, sums)
                    held = 0
            if any_faint:
                filter_in_logs(scores, predicted, step, moves.logs, moves.shares)
                _spread_in_logs(moves, faint, extra, counts)
            mass = faint_mass = zero
            for j in range(size - LANES, -1, -LANES):  # downward, for the prefetcher
                row = load_first(filtered, step * count + j, count - j, zero)
                prior = load_first(predicted, step * count + j, count - j, one)
                row = row * load_padded(backward, j, zero)
                if any_faint:
                    row = row + load_padded(extra, j, zero)
                store_padded(smoothed, j, row)
                store_padded(ratios, j, row * where_above(prior, 0.0, divide(1.0, prior), 0.0))
                store_padded(faint, j, where_above(prior, 0.0, 0.0, row))
                mass, faint_mass = mass + row, faint_mass + where_above(prior, 0.0, 0.0, row)
            any_faint = lanes_above(faint_mass, 0.0) != 0
            store_scaled(smoothed, 1 / total(mass), predicted, step)
    add_outer_products(pairs, held, size, sums)


@routine
def _spread_sparse(
    moves: Moves, ratios: Floats, filtered: Matrix, step: int, out: OutFloats, counts: OutMatrix
) -> None:
    for i in range(len(out)):
        out[i] = 0.0
    for j in range(filtered.shape[1]):
        if ratios[j] > 0:
            for edge in range(moves.starts[j], moves.starts[j + 1]):
                i, flow = moves.sources[edge], moves.weights[edge] * ratios[j]
                out[i] += flow
                if len(counts):
                    counts[i, j] += filtered[step, i] * flow


@routine
def _spread_in_logs(moves: Moves, faint: Floats, out: OutFloats, counts: OutMatrix) -> None:
    """Share each `faint` probability out among the states that it came from."""
    for i in range(len(out)):
        out[i] = 0.0
    for j in range(len(faint)):
        if faint[j] > 0:
            first, (_, weight) = moves.starts[j], weigh_entries(moves, j)
            for edge in range(first, moves.starts[j + 1]):
                i, flow = moves.sources[edge], moves.shares[edge - first] * faint[j] / weight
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
    """Draw a path from the posterior."""
    moves = lay_out(transitions, DRAWING)
    shares = moves.shares
    for sequence in range(len(bounds) - 1):
        last = bounds[sequence + 1] - 1
        if last >= bounds[sequence]:
            path[last] = _draw(filtered[last], filtered.shape[1], random.random())
        for step in range(last - 1, bounds[sequence] - 1, -1):
            state = path[step + 1]
            first, options = moves.starts[state], moves.starts[state + 1] - moves.starts[state]
            weight = predicted[step + 1, state]
            if weight > 0:
                for edge in range(first, first + options):
                    shares[edge - first] = filtered[step, moves.sources[edge]] * moves.weights[edge]
            else:
                filter_in_logs(scores, predicted, step, moves.logs, shares)
                _, weight = weigh_entries(moves, state)
            path[step] = moves.sources[first + _draw(shares, options, random.random() * weight)]


@inline
def _draw(shares: Floats, count: int, target: float) -> int:
    """Where the running sum of `shares` passes `target`. Rounding never picks a share of 0."""
    chosen = 0
    for at in range(count):
        chosen = at if (target >= 0) & (shares[at] > 0) else chosen
        target -= shares[at]
    return chosen
