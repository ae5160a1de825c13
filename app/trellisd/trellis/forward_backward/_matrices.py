"""A stack of transition matrices, laid out for the scaled passes.

It is held twice: as panels of whole vectors, for dense products, and as each state's incoming
edges, for sparse products and for sums that have to be taken in logs. State j of matrix m is
*target* m * K + j.
"""

import math
from typing import NamedTuple

import numpy as np

from trellisd.compiled import Floats, OutFloats, OutSizes, inline, routine
from trellisd.compiled.padding import padded, scratch
from trellisd.compiled.records import record
from trellisd.compiled.simd import LANES, load_padded, raw, splat
from trellisd.compiled.simd_math import fma, store_padded

LOW = 1e-100  # a predicted probability below this is kept as its log
FORWARD, BACKWARD, DRAWING = range(3)
_EDGE_COST = 12  # entries of a dense product that take as long as one edge


@record
class Matrices(NamedTuple):
    sparse: bool
    panels: OutFloats  # each holds `LANES` columns of one matrix, row after row
    starts: OutSizes  # the edges into a target run from starts[target] up to starts[target + 1]
    sources: OutSizes
    weights: OutFloats
    log_weights: OutFloats
    log_alpha: OutFloats  # working room: a filtered row in logs
    shares: OutFloats  # working room: the edges into one target, weighed


@routine(allocates=True)
def lay_out(transitions: Floats, matrices: int, states: int, purpose: int) -> Matrices:
    """Only the parts that `purpose` can need are filled."""
    size, targets, moves = padded(states), matrices * states, raw(transitions)
    allowed = safe = 0
    for at in range(targets * states):
        allowed += 1 if moves[at] > 0 else 0
        safe += 1 if moves[at] > 2 * LOW else 0
    sparse, may_be_low = allowed * _EDGE_COST < targets * states, safe < targets * states

    panels = scratch(0 if sparse or purpose == DRAWING else matrices * size * size)
    if len(panels):
        down = states if purpose == FORWARD else 1
        across = 1 if purpose == FORWARD else states
        for m in range(matrices):
            for first in range(0, states, LANES):
                panel = raw(panels[(m * size + first) * size :])
                for i in range(states):
                    for lane in range(min(LANES, states - first)):
                        at = m * states * states + i * down + (first + lane) * across
                        panel[i * LANES + lane] = moves[at]

    edges = allowed if may_be_low or purpose == DRAWING else 0
    starts, sources = np.zeros(targets + 2, np.int64), np.zeros(edges, np.int64)
    weights, log_weights = scratch(edges), scratch(edges)
    if edges:  # a counting sort by target, which reads the matrices in order
        for row in range(targets):
            first = row - row % states
            for j in range(states):
                starts[first + j + 2] += 1 if moves[row * states + j] > 0 else 0
        for target in range(targets):
            starts[target + 2] += starts[target + 1]
        for row in range(targets):
            first = row - row % states
            for j in range(states):
                weight = moves[row * states + j]
                if weight > 0:
                    edge = starts[first + j + 1]
                    starts[first + j + 1] += 1
                    sources[edge], weights[edge] = row - first, weight
                    log_weights[edge] = math.log(weight) if may_be_low else 0.0
    log_alpha, shares = scratch(states), scratch(states)
    return Matrices(sparse, panels, starts, sources, weights, log_weights, log_alpha, shares)


@inline
def multiply(row: Floats, panels: Floats, m: int, states: int, t: int, product: OutFloats) -> None:
    """`row` times matrix `m`, on padded arrays.

    Steps read the panels each way in turn, to begin with those that are still in the cache.
    """
    size, zero = len(row), splat(0.0)
    for turn in range(0, states, LANES):
        j = size - LANES - turn if t & 1 else turn
        a = b = c = d = zero
        for i in range(0, states, 4):
            at = (m * size + j) * size + i * LANES
            a = fma(load_padded(panels, at, zero), row[np.uint64(i)], a)
            b = fma(load_padded(panels, at + LANES, zero), row[np.uint64(i + 1)], b)
            c = fma(load_padded(panels, at + 2 * LANES, zero), row[np.uint64(i + 2)], c)
            d = fma(load_padded(panels, at + 3 * LANES, zero), row[np.uint64(i + 3)], d)
        store_padded(product, j, (a + b) + (c + d))


@routine
def multiply_sparse(row: Floats, stack: Matrices, m: int, states: int, product: OutFloats) -> None:
    starts = stack.starts[m * states :]
    for j in range(states):
        entering = 0.0
        for edge in range(starts[j], starts[j + 1]):
            entering += row[stack.sources[edge]] * stack.weights[edge]
        product[j] = entering


@inline
def pair_size(size: int) -> int:
    """The room for two rows. The spare vector keeps pairs from sharing the same cache sets."""
    return 2 * size + LANES


@routine
def add_outer_products(pairs: Floats, held: int, size: int, out: OutFloats) -> None:
    """Add the outer product of each of `held` pairs of rows to `out`. Rows are `size` long."""
    zero = splat(0.0)
    for i in range(0, len(out) // size, 4):
        for j in range(0, size, LANES):
            at = i * size + j
            a, b = load_padded(out, at, zero), load_padded(out, at + size, zero)
            c, d = load_padded(out, at + 2 * size, zero), load_padded(out, at + 3 * size, zero)
            for row in range(0, held * pair_size(size), pair_size(size)):
                right, left = load_padded(pairs, row + size + j, zero), row + i
                a = fma(right, pairs[np.uint64(left)], a)
                b = fma(right, pairs[np.uint64(left + 1)], b)
                c = fma(right, pairs[np.uint64(left + 2)], c)
                d = fma(right, pairs[np.uint64(left + 3)], d)
            store_padded(out, at, a)
            store_padded(out, at + size, b)
            store_padded(out, at + 2 * size, c)
            store_padded(out, at + 3 * size, d)


@inline
def weigh_entries(stack: Matrices, target: int) -> tuple[float, float]:
    """Set `stack.shares` to the weights of the ways into `target` from `stack.log_alpha`.

    They are relative to the heaviest. Returns its log, and their sum.
    """
    first, last, shares = stack.starts[target], stack.starts[target + 1], stack.shares
    top, weight = -math.inf, 0.0
    for edge in range(first, last):
        share = stack.log_alpha[stack.sources[edge]] + stack.log_weights[edge]
        shares[edge - first], top = share, max(top, share)
    for at in range(last - first):
        gap = shares[at] - top
        shares[at] = share = 1.0 if gap == 0 else math.exp(gap) if gap > -50 else 0.0
        weight += share
    return top, weight
