"""A transition matrix laid out for the forward and backward passes.

It is held twice: as panels of whole vectors, for dense products, and as each state's incoming
edges, for sparse products and for sums that have to be taken in logs.
"""

import math
from typing import NamedTuple

import numpy as np

from trellisd.compiled import Floats, Matrix, OutFloats, OutMatrix, OutSizes, inline, routine
from trellisd.compiled.records import record
from trellisd.compiled.simd import LANES, load_padded, splat
from trellisd.compiled.simd_math import fma, store_padded

# A predicted probability below this is kept as its log.
LOW = 1e-100
_EDGE_COST = 12  # entries of a dense product that take as long as one edge


@record
class Edges(NamedTuple):
    """The moves into state j are those from `starts[j]` up to `starts[j + 1]`."""

    starts: OutSizes
    sources: OutSizes
    weights: OutFloats
    logs: OutFloats
    sparse: bool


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
def incoming_edges(transitions: Matrix) -> Edges:
    count = len(transitions)
    edges, least = 0, 1.0
    for weight in transitions.flat:
        edges += 1 if weight > 0 else 0
        least = min(least, weight)
    starts, sources = np.empty(count + 1, np.int64), np.empty(edges, np.int64)
    weights, logs = np.empty(edges), np.empty(edges)
    starts[0] = edge = 0
    for j in range(count):
        for i in range(count):
            weight = transitions[i, j]
            if weight > 0:
                sources[edge], weights[edge] = i, weight
                logs[edge] = math.log(weight) if least < 2 * LOW else 0.0  # else never read
                edge += 1
        starts[j + 1] = edge
    return Edges(starts, sources, weights, logs, edges * _EDGE_COST < count * count)


@routine(allocates=True)
def pack_panels(transitions: Matrix, edges: Edges, transpose: bool) -> OutFloats:
    """Each panel holds `LANES` columns, row after row. A sparse matrix needs none."""
    count = 0 if edges.sparse else len(transitions)
    panels = scratch(padded(count) * padded(count))
    for j in range(count):
        top = (j & -LANES) * padded(count) + (j & (LANES - 1))
        for i in range(count):
            panels[top + i * LANES] = transitions[j, i] if transpose else transitions[i, j]
    return panels


@inline
def multiply(row: Floats, panels: Floats, count: int, product: OutFloats) -> None:
    """`row @ matrix`, on padded arrays."""
    zero = splat(0.0)
    for j in range(0, count, LANES):
        a = b = c = d = zero
        for i in range(0, count, 4):
            at = j * len(row) + i * LANES
            a = fma(load_padded(panels, at, zero), row[np.uint64(i)], a)
            b = fma(load_padded(panels, at + LANES, zero), row[np.uint64(i + 1)], b)
            c = fma(load_padded(panels, at + 2 * LANES, zero), row[np.uint64(i + 2)], c)
            d = fma(load_padded(panels, at + 3 * LANES, zero), row[np.uint64(i + 3)], d)
        store_padded(product, j, (a + b) + (c + d))


@routine
def multiply_sparse(row: Floats, edges: Edges, product: OutFloats) -> None:
    for j in range(len(edges.starts) - 1):
        entering = 0.0
        for edge in range(edges.starts[j], edges.starts[j + 1]):
            entering += row[edges.sources[edge]] * edges.weights[edge]
        product[j] = entering


@routine
def add_outer_products(lefts: Floats, rights: Floats, rows: int, sums: OutMatrix) -> None:
    """Add `lefts.T @ rights` to `sums`, over their first `rows` rows. All have padded rows."""
    zero, size = splat(0.0), sums.shape[1]
    for i in range(0, len(sums), 4):
        for j in range(0, size, LANES):
            at = i * size + j
            a, b = load_padded(sums, at, zero), load_padded(sums, at + size, zero)
            c, d = load_padded(sums, at + 2 * size, zero), load_padded(sums, at + 3 * size, zero)
            for row in range(rows):
                right, left = load_padded(rights, row * size + j, zero), row * size + i
                a = fma(right, lefts[np.uint64(left)], a)
                b = fma(right, lefts[np.uint64(left + 1)], b)
                c = fma(right, lefts[np.uint64(left + 2)], c)
                d = fma(right, lefts[np.uint64(left + 3)], d)
            store_padded(sums, at, a)
            store_padded(sums, at + size, b)
            store_padded(sums, at + 2 * size, c)
            store_padded(sums, at + 3 * size, d)


@inline
def weigh_entries(edges: Edges, logs: Floats, j: int, shares: OutFloats) -> tuple[float, float]:
    """Weigh the moves into `j` from states with the log-probabilities `logs`.

    Returns the log of the heaviest, and the sum of `shares`: their weights beside it.
    """
    first, last = edges.starts[j], edges.starts[j + 1]
    top, weight = -math.inf, 0.0
    for edge in range(first, last):
        shares[edge - first] = share = logs[edges.sources[edge]] + edges.logs[edge]
        top = max(top, share)
    for at in range(last - first):
        gap = shares[at] - top
        shares[at] = share = 1.0 if gap == 0 else math.exp(gap) if gap > -50 else 0.0
        weight += share
    return top, weight
