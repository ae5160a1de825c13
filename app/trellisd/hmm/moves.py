"""A transition matrix laid out for the forward and backward passes.

It is held twice: as panels of whole vectors, for dense products, and as each state's incoming
edges, for sparse products and for sums that have to be taken in logs.
"""

import math
from typing import NamedTuple

import numpy as np

from trellisd.compiled import Floats, Matrix, OutFloats, OutSizes, inline, routine
from trellisd.compiled.records import record
from trellisd.compiled.simd import LANES, load_padded, splat
from trellisd.compiled.simd_math import fma, store_padded

# A predicted probability below this is kept as its log.
LOW = 1e-100
FORWARD, BACKWARD, DRAWING = range(3)
_EDGE_COST = 12  # entries of a dense product that take as long as one edge


@record
class Moves(NamedTuple):
    sparse: bool
    panels: OutFloats  # each holds `LANES` columns, row after row
    starts: OutSizes  # the edges into state j run from starts[j] up to starts[j + 1]
    sources: OutSizes
    weights: OutFloats
    log_weights: OutFloats
    logs: OutFloats  # working room: a filtered row in logs
    shares: OutFloats  # working room: the edges into one state, weighed


@inline
def padded(count: int) -> int:
    return (count + LANES - 1) & -LANES


@routine(allocates=True)
def scratch(count: int) -> OutFloats:
    """Zeros that fill whole vectors and start on a cache line."""
    size = padded(count)
    block = np.zeros(size + LANES)
    skip = -(np.int64(block.ctypes.data) >> 3) & (LANES - 1)
    return block[skip : skip + size]


@routine(allocates=True)
def lay_out(transitions: Matrix, purpose: int) -> Moves:
    """Only the parts that `purpose` can need are filled."""
    count, size = len(transitions), padded(len(transitions))
    allowed = safe = 0
    for i in range(count):
        for j in range(count):
            allowed += 1 if transitions[i, j] > 0 else 0
            safe += 1 if transitions[i, j] > 2 * LOW else 0
    sparse, may_be_low = allowed * _EDGE_COST < count * count, safe < count * count

    panels = scratch(0 if sparse or purpose == DRAWING else size * size)
    for first in range(0, count if len(panels) else 0, LANES):
        for i in range(count):
            for j in range(first, min(first + LANES, count)):
                weight = transitions[i, j] if purpose == FORWARD else transitions[j, i]
                panels[first * size + i * LANES + j - first] = weight

    edges = allowed if may_be_low or purpose == DRAWING else 0
    starts, sources = np.zeros(count + 2, np.int64), np.zeros(edges, np.int64)
    weights, log_weights = scratch(edges), scratch(edges)
    if edges:  # a counting sort by target, which reads the matrix in order
        for i in range(count):
            for j in range(count):
                starts[j + 2] += 1 if transitions[i, j] > 0 else 0
        for j in range(count):
            starts[j + 2] += starts[j + 1]
        for i in range(count):
            for j in range(count):
                if transitions[i, j] > 0:
                    edge = starts[j + 1]
                    starts[j + 1] += 1
                    sources[edge], weights[edge] = i, transitions[i, j]
                    log_weights[edge] = math.log(transitions[i, j]) if may_be_low else 0.0
    logs, shares = scratch(count), scratch(count)
    return Moves(sparse, panels, starts, sources, weights, log_weights, logs, shares)


@inline
def multiply(row: Floats, panels: Floats, count: int, step: int, product: OutFloats) -> None:
    """`row @ matrix`, on padded arrays.

    Steps read the panels each way in turn, to begin with those that are still in the cache.
    """
    zero = splat(0.0)
    for turn in range(0, count, LANES):
        j = padded(count) - LANES - turn if step & 1 else turn
        a = b = c = d = zero
        for i in range(0, count, 4):
            at = j * len(row) + i * LANES
            a = fma(load_padded(panels, at, zero), row[np.uint64(i)], a)
            b = fma(load_padded(panels, at + LANES, zero), row[np.uint64(i + 1)], b)
            c = fma(load_padded(panels, at + 2 * LANES, zero), row[np.uint64(i + 2)], c)
            d = fma(load_padded(panels, at + 3 * LANES, zero), row[np.uint64(i + 3)], d)
        store_padded(product, j, (a + b) + (c + d))


@routine
def multiply_sparse(row: Floats, moves: Moves, count: int, product: OutFloats) -> None:
    for j in range(count):
        entering = 0.0
        for edge in range(moves.starts[j], moves.starts[j + 1]):
            entering += row[moves.sources[edge]] * moves.weights[edge]
        product[j] = entering


@inline
def pair_size(size: int) -> int:
    """The room for two rows. The spare vector keeps pairs from sharing the same cache sets."""
    return 2 * size + LANES


@routine
def add_outer_products(pairs: Floats, count: int, size: int, sums: OutFloats) -> None:
    """Add the outer product of each of `count` pairs of rows to `sums`. Rows are `size` long."""
    zero = splat(0.0)
    for i in range(0, len(sums) // size, 4):
        for j in range(0, size, LANES):
            at = i * size + j
            a, b = load_padded(sums, at, zero), load_padded(sums, at + size, zero)
            c, d = load_padded(sums, at + 2 * size, zero), load_padded(sums, at + 3 * size, zero)
            for row in range(0, count * pair_size(size), pair_size(size)):
                right, left = load_padded(pairs, row + size + j, zero), row + i
                a = fma(right, pairs[np.uint64(left)], a)
                b = fma(right, pairs[np.uint64(left + 1)], b)
                c = fma(right, pairs[np.uint64(left + 2)], c)
                d = fma(right, pairs[np.uint64(left + 3)], d)
            store_padded(sums, at, a)
            store_padded(sums, at + size, b)
            store_padded(sums, at + 2 * size, c)
            store_padded(sums, at + 3 * size, d)


@inline
def weigh_entries(moves: Moves, j: int) -> tuple[float, float]:
    """Set `moves.shares` to the weights of the ways into `j` from `moves.logs`.

    They are relative to the heaviest. Returns its log, and their sum.
    """
    first, last, shares = moves.starts[j], moves.starts[j + 1], moves.shares
    top, weight = -math.inf, 0.0
    for edge in range(first, last):
        shares[edge - first] = share = moves.logs[moves.sources[edge]] + moves.log_weights[edge]
        top = max(top, share)
    for at in range(last - first):
        gap = shares[at] - top
        shares[at] = share = 1.0 if gap == 0 else math.exp(gap) if gap > -50 else 0.0
        weight += share
    return top, weight
