"""Laying out candidate lists: matching ids between steps, sorting values, and finding edges.

`starts` holds the first slot of each step that a call covers, and one more.
"""

import numpy as np

from trellisd.compiled import Floats, Ints, OutFloats, OutInts, OutSizes, Sizes, inline, kernel
from trellisd.compiled.arrays import Bytes
from trellisd.compiled.simd import last_lane, raw

_MIXER = 0x2545F4914F6CDD1D


@inline
def _widest(starts: Sizes) -> int:
    widest = 1
    for t in range(len(starts) - 1):
        widest = max(widest, starts[t + 1] - starts[t])
    return widest


@inline
def _find(ids: Bytes, table: Sizes, text: Bytes, begin: int, seed: int) -> tuple[int, int]:
    """Look up the id at `begin` of `text`, in a hash table of (candidate, its id's place in `ids`).

    Gives the pair that holds it or else the empty one that would, and where the next id begins.
    """
    code, end, mask = seed, begin, len(table) - 2
    while raw(text)[end]:
        code = (code ^ raw(text)[end]) * _MIXER
        code, end = code ^ (code >> 32), end + 1
    at = code & mask
    while raw(table)[at] >= 0:
        own, k = raw(table)[at + 1] - begin, begin
        while k <= end and raw(ids)[own + k] == raw(text)[k]:
            k += 1
        if k > end:
            break
        at = (at + 2) & mask
    return at, end + 1


@kernel(allocates=True)
def find_names(
    ids: Bytes, starts: Sizes, names: Bytes, name_starts: Sizes, found: OutInts, seed: int
) -> bool:
    """Find each step's names among the ids of the step before: `found` gets a place, or -1.

    Every id and name ends with a zero. A first step that follows others keeps what it has found.
    Gives False if a step has an id twice. A secret `seed` keeps anyone from choosing ids whose
    hashes collide.
    """
    room = np.empty(16 << last_lane(_widest(starts)), np.int64)
    table, next_id, next_name = room[:2], 0, 0
    table[0] = -1
    for t in range(len(starts) - 1):
        for name in range(name_starts[t], name_starts[t + 1]):
            at, next_name = _find(ids, table, names, next_name, seed)
            if t or not starts[0]:
                raw(found)[name] = raw(table)[at]
        size = starts[t + 1] - starts[t]
        table = room[: 16 << last_lane(size)]
        for at in range(len(table)):
            raw(table)[at] = -1
        for j in range(size):
            at, after = _find(ids, table, ids, next_id, seed)
            if raw(table)[at] >= 0:
                return False
            raw(table)[at], raw(table)[at + 1], next_id = j, next_id, after
    return True


@inline
def _place_in(rising: Ints, wanted: int) -> int:
    low, high = 0, len(rising)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if rising[middle] < wanted else (low, middle)
    return low if low < len(rising) and rising[low] == wanted else -1


@kernel
def find_edges(
    graph_starts: Sizes,
    graph_sources: Ints,
    nodes: Ints,
    starts: Sizes,
    places: OutInts,
    ends: OutSizes,
    sources: OutInts,
    edges: OutSizes,
) -> None:
    """List the edges of a graph that lead into each candidate from the step before.

    The graph has the rising sources of each node's edges, and `nodes` the node of each candidate.
    `places` has room for each node, and may hold anything. `ends` is by candidate.
    """
    count, before = 0, nodes[:0]
    for t in range(len(starts) - 1):
        for slot in range(starts[t], starts[t + 1]):
            first, end = graph_starts[nodes[slot]], graph_starts[nodes[slot] + 1]
            by_edge = end - first <= 8 * len(before)  # or else by candidate: whichever is less work
            for k in range(end - first if by_edge else len(before)):
                if by_edge:
                    i, edge = places[graph_sources[first + k]], k
                else:
                    i, edge = k, _place_in(graph_sources[first:end], before[k])
                if edge >= 0 and 0 <= i < len(before) and before[i] == graph_sources[first + edge]:
                    sources[count], edges[count] = i, first + edge
                    count += 1
            ends[slot] = count
        before = nodes[starts[t] : starts[t + 1]]
        for i in range(len(before)):
            places[before[i]] = i


@inline
def _rank(values: Floats, j: int) -> int:
    """How many come before candidate `j`. Counting has no branch to mispredict, as sorting does."""
    rank, own = 0, raw(values)[j]
    for i in range(len(values)):
        rank += (raw(values)[i] < own) | ((raw(values)[i] == own) & (i < j))
    return rank


@kernel
def sort_values(
    values: Floats, starts: Sizes, most: int, order: OutInts, places: OutFloats
) -> None:
    """Fill `order` and `places`, as in `Moves`, for the steps of up to `most` candidates."""
    for t in range(len(starts) - 1):
        own = values[starts[t] : starts[t + 1]]
        for j in range(len(own) if len(own) <= most else 0):
            at = starts[t] + _rank(own, j)
            raw(order)[at], raw(places)[at] = j, own[j]
