"""The n best paths, from all T rows of the forward pass.

Read backward, every path follows backpointers except at some *turns*. Coming to node j from i, in
place of its backpointer, loses entry[j] - offer(i, j), and a path's score is the best score less
its losses. A path's children add one turn before all of its own. So each path has one parent, which
is no worse, and taking the least loss from a queue each time lists them in order, none twice.

Turns are the sidetracks of Eppstein, "Finding the k Shortest Paths" (SIAM J. Computing, 1998).
"""

from trellisd.compiled import OutFloats, OutInts, OutMatrix, inline, kernel
from trellisd.trellis.kernels.moves import INF, Moves, candidate_of, nodes_of
from trellisd.trellis.kernels.nodes import backpointer, list_node_offers
from trellisd.trellis.kernels.precision import first_doubt
from trellisd.trellis.kernels.rows import copy, first_best

# The columns of the queue: a path that leaves its parent by going to NODE at STEP.
LOSS, PARENT, STEP, NODE = range(4)


@inline
def _enqueue(queue: OutMatrix, first: int, loss: float, parent: int, step: int, node: int) -> None:
    """Insert into the sorted rows from `first` on, dropping the last."""
    at = len(queue) - 1
    while at > first and queue[at - 1, LOSS] > loss:
        copy(queue[at - 1], queue[at])
        at -= 1
    queue[at, LOSS], queue[at, PARENT], queue[at, STEP], queue[at, NODE] = loss, parent, step, node


@kernel
def rank_paths(
    moves: Moves, rows: OutFloats, queue: OutMatrix, paths: OutInts, scratch: OutFloats
) -> tuple[int, int]:
    """Fill `paths` with as many paths as `queue`, all infinite, has rows.

    Gives how many exist, and a step at which rounding may have chosen the best, or 0.
    """
    steps, found = len(paths) // len(queue), 0
    _enqueue(queue, 0, 0.0, 0, steps - 1, first_best(rows[nodes_of(moves, steps - 1)]))
    while found < len(queue) and queue[found, LOSS] < INF:
        path, parent = paths[found * steps :], paths[int(queue[found, PARENT]) * steps :]
        turn = int(queue[found, STEP])
        for t in range(turn + 1, steps):
            path[t] = parent[t]
        path[turn] = queue[found, NODE]
        for t in range(turn, 0, -1):
            path[t - 1] = backpointer(moves, t, rows[nodes_of(moves, t - 1)], path[t], scratch)

        if not found:
            doubt = first_doubt(moves, rows, path, steps - 1, scratch)
            if doubt:
                return 0, doubt
        if found + 1 == len(queue):  # no child is wanted
            found += 1
            break
        latest = turn if found else steps  # only the best path's children may end elsewhere
        for t in range(latest, 0, -1):
            offers = rows[nodes_of(moves, t - 1)]
            if t < steps:
                list_node_offers(moves, t, offers, path[t], scratch[: len(offers)])
                offers = scratch[: len(offers)]
            for node in range(len(offers)):
                if offers[node] > -INF and node != path[t - 1]:
                    loss = queue[found, LOSS] + (offers[path[t - 1]] - offers[node])
                    if loss < queue[-1, LOSS]:
                        _enqueue(queue, found + 1, loss, found, t - 1, node)
        found += 1
    for at in range(found * steps):
        paths[at] = candidate_of(moves, at % steps, paths[at])
    return found, 0
