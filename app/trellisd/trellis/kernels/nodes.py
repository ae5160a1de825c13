"""Moves between nodes, which add `min_duration` to the moves between candidates.

For a minimum duration D, a row has D layers of K nodes. A path enters a candidate in the last
layer, sinks one layer each step that it stays, and may leave only from layer 0:

    entry[D-1, j] = max_i(before[0, i] - cost(i, j))
    entry[wait, j] = before[wait + 1, j] - cost(j, j)
    entry[0, j] = max(before[0, j], before[1, j]) - cost(j, j)
"""

from trellisd.compiled import Floats, OutFloats, branch, inline, simd
from trellisd.trellis.kernels.entry import best_source, enter, list_offers
from trellisd.trellis.kernels.moves import (
    INF,
    Moves,
    begins_anew,
    cost_of,
    initial_cost,
    same,
    weigh,
    width,
)
from trellisd.trellis.kernels.rows import copy, fill, first_best, top_of


@inline
def stay_cost(moves: Moves, t: int, j: int) -> float:
    """The weighted cost of entering candidate `j` from its own id."""
    if len(moves.stay):
        return float(moves.stay[j])
    i = same(moves, t, j)
    return INF if i < 0 else weigh(moves, cost_of(moves, t, i, j))


@branch
def list_node_offers(moves: Moves, t: int, before: Floats, node: int, offers: OutFloats) -> None:
    """The offer of every node of step `t - 1` to `node`, less what all of them pay anew."""
    if begins_anew(moves, t):
        copy(before, offers)
        return
    size, earlier = width(moves, t), width(moves, t - 1)
    wait, j = node // size, node % size
    i = same(moves, t, j)
    if moves.layers > 1:
        fill(offers, -INF)
    if wait == moves.layers - 1:
        list_offers(moves, t, before[:earlier], j, offers[:earlier])
        if moves.distinct and i >= 0:
            offers[i] = -INF
    elif i >= 0:
        offers[(wait + 1) * earlier + i] = before[(wait + 1) * earlier + i] - stay_cost(moves, t, j)
        if wait == 0:
            offers[i] = before[i] - stay_cost(moves, t, j)


@branch
def enter_layers(moves: Moves, t: int, before: Floats, row: OutFloats, scratch: OutFloats) -> None:
    """`enter` for every node. Entering one's own id anew is harmless unless paths are counted."""
    size, earlier, last = width(moves, t), width(moves, t - 1), moves.layers - 1
    enter(moves, t, before[:earlier], row[last * size :], scratch)
    stays, old, new = simd.raw(scratch), simd.raw(before), simd.raw(row)
    for j in range(size):
        i, stays[j] = max(same(moves, t, j), 0), stay_cost(moves, t, j)
        new[j] = max(old[i], old[earlier + i]) - stays[j]
    for wait in range(1, last):
        if moves.width:  # the same, in a form that vectorises
            for j in range(size):
                new[wait * size + j] = old[(wait + 1) * size + j] - stays[j]
        else:
            for j in range(size):
                new[wait * size + j] = (
                    old[(wait + 1) * earlier + max(same(moves, t, j), 0)] - stays[j]
                )
    if moves.distinct:
        for j in range(size):
            if row[last * size + j] > -INF:
                list_node_offers(moves, t, before, last * size + j, scratch[: len(before)])
                row[last * size + j] = top_of(scratch[:earlier])


@branch
def backpointer(moves: Moves, t: int, before: Floats, node: int, scratch: OutFloats) -> int:
    """The node of step `t - 1` on the best path to `node`, which some path reaches."""
    if begins_anew(moves, t):
        source = -1
    elif moves.layers == 1:
        source = best_source(moves, t, before, node, scratch)
    elif moves.distinct:
        list_node_offers(moves, t, before, node, scratch[: len(before)])
        source = first_best(scratch[: len(before)])
    else:
        size, earlier = width(moves, t), width(moves, t - 1)
        wait, j = node // size, node % size
        if wait < moves.layers - 1:
            i = same(moves, t, j)
            return i if wait == 0 and before[i] >= before[earlier + i] else (wait + 1) * earlier + i
        source = best_source(moves, t, before[:earlier], j, scratch)
    # A node with no offer was entered by a restart, which comes from the best node.
    return source if source >= 0 else first_best(before)


@inline
def follow(moves: Moves, t: int, node: int, j: int) -> tuple[float, int]:
    """Go from `node`, or from the start if it is -1, to candidate `j` of step `t`.

    Gives the cost, which is infinite for a forbidden move, and the node that the move leads to.
    """
    if node < 0 or begins_anew(moves, t):
        return initial_cost(moves, t, j), (moves.layers - 1) * width(moves, t) + j
    if moves.layers == 1:
        return cost_of(moves, t, node, j), j
    earlier = width(moves, t - 1)
    wait, i = node // earlier, node % earlier
    stays = same(moves, t, j) == i
    cost = cost_of(moves, t, i, j) if stays or wait == 0 else INF
    wait = max(wait - 1, 0) if stays and cost < INF else moves.layers - 1
    return cost, wait * width(moves, t) + j
