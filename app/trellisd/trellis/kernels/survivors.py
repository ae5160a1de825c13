"""Early commits: which nodes still lie on the best path to some node of the newest step.

Backpointers make those *survivors* a tree. Each node counts its children. One with none is pruned,
which may leave its parent with none. A step with one survivor is settled for good, as every later
path must pass through it. Each node dies once, so the cost of a step does not grow with the lag.

See Sramek, Brejova and Vinar, "On-line Viterbi Algorithm" (WABI 2007).
"""

from trellisd.compiled import branch, inline
from trellisd.trellis.kernels.entry import best_sources
from trellisd.trellis.kernels.moves import INF, Moves, begins_anew, nodes_of, start, width
from trellisd.trellis.kernels.nodes import backpointer
from trellisd.trellis.kernels.rows import first_best
from trellisd.trellis.kernels.window import Window


@inline
def first_node(moves: Moves, t: int) -> int:
    return start(moves, t) * moves.layers


@inline
def _prune(moves: Moves, window: Window, t: int, node: int) -> None:
    """Remove a node with no children, and each ancestor that had no other."""
    window.alive[t] -= 1
    while t > window.first:
        t, node = t - 1, window.backpointers[first_node(moves, t) + node]
        window.children[first_node(moves, t) + node] -= 1
        if window.children[first_node(moves, t) + node]:
            break
        window.alive[t] -= 1


@branch
def grow(moves: Moves, window: Window, t: int) -> None:
    """Add step `t` to the tree."""
    row, backpointers = window.rows[nodes_of(moves, t)], window.backpointers[first_node(moves, t) :]
    window.alive[t] = 0
    for node in range(len(row)):
        window.alive[t] += row[node] > -INF
    if t == 0:
        return
    before, entering = window.rows[nodes_of(moves, t - 1)], len(row) - width(moves, t)
    children = window.children[first_node(moves, t - 1) :]
    for node in range(len(before)):
        children[node] = 0
    if begins_anew(moves, t):
        for node in range(entering, len(row)):
            backpointers[node] = -1
    else:
        free = before[: width(moves, t - 1)]
        best_sources(moves, t, free, backpointers[entering : len(row)], window.scratch)
    best = first_best(before)
    for node in range(len(row)):
        if row[node] > -INF:
            if node < entering:
                backpointers[node] = backpointer(moves, t, before, node, window.scratch)
            elif backpointers[node] < 0:  # a restart
                backpointers[node] = best
            children[backpointers[node]] += 1
    if t > window.first:
        for node in range(len(before)):
            if before[node] > -INF and children[node] == 0:
                _prune(moves, window, t - 1, node)


@inline
def sole_survivor(moves: Moves, window: Window, t: int) -> int:
    if t == window.end - 1:
        return first_best(window.rows[nodes_of(moves, t)])
    node, children = 0, window.children[first_node(moves, t) :]
    while children[node] == 0:
        node += 1
    return node
