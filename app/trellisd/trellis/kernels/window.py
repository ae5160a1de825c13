"""The steps that a fixed-lag decoder holds, and the best path through them.

Steps are numbered by their place in the window, which keeps the last committed step too. The rows
of the later steps always follow from that step's row alone, so it is all that a checkpoint needs.
"""

import numpy as np

from trellisd.compiled import OutFloats, OutInts, branch, inline, routine
from trellisd.compiled.struct import Struct
from trellisd.trellis.kernels.forward import HUGE, advance
from trellisd.trellis.kernels.moves import INF, Moves, candidate_of, nodes_of, width
from trellisd.trellis.kernels.nodes import backpointer, follow
from trellisd.trellis.kernels.precision import is_doubtful
from trellisd.trellis.kernels.rows import fill, first_best


class Window(Struct):
    lag: int
    restart: bool
    pinned: bool
    early: bool
    confident: bool

    first: int  # the first step not committed
    end: int  # one past the last step taken in
    traced: int  # `path` is a chain of best predecessors below this step
    smoothed: int  # `beta` is filled below this step
    came_back: bool  # until some path has, no backpointer can be in doubt
    allowance: int  # how many more steps this call may go over again

    # How the window and the path's tip stood when the last call began.
    unfinished: bool  # that call has neither ended nor been undone
    old_first: int
    old_end: int
    old_node: int
    old_total: float
    old_carry: float
    old_breaks: int

    scores: OutFloats  # by candidate
    rows: OutFloats  # by node
    path: OutInts  # by step: the nodes of the best path
    detour: OutInts  # by step: those of a bridge
    anchor: OutFloats  # a copy of the last committed row
    scratch: OutFloats

    # For early commits: the tree of surviving paths.
    backpointers: OutInts  # by node
    children: OutInts  # by node: how many survive
    alive: OutInts  # by step: how many nodes survive

    # For confidence, by node.
    alpha: OutFloats
    beta: OutFloats
    densities: OutFloats  # by candidate, and only with few states


@inline
def trace_window(moves: Moves, window: Window) -> bool:
    """Bring `path` up to date. Gives False if rounding may have chosen one of its open steps.

    It soon joins the old path, so the cost does not grow with lag.
    """
    path, rows, t, sure = window.path, window.rows, window.end - 1, True
    node = first_best(rows[nodes_of(moves, t)])
    while t >= window.traced or path[t] != node:
        path[t] = node
        if t < window.first or t == 0:
            break
        before = rows[nodes_of(moves, t - 1)]
        node = backpointer(moves, t, before, node, window.scratch)
        if window.came_back and t > window.first:
            sure &= not is_doubtful(moves, t, before, node, path[t], window.scratch)
        t -= 1
    window.allowance -= window.end - 1 - t
    window.traced = window.end if sure else 0
    return sure


@inline
def forbidden(moves: Moves, t: int, node: int, target: int) -> bool:
    """Whether `node` of step `t - 1` may not move to the candidate of node `target`."""
    return follow(moves, t, node, candidate_of(moves, t, target))[0] == INF


@routine
def search_from(
    moves: Moves, window: Window, rows: OutFloats, node: int, end: int, restart: bool
) -> tuple[int, int]:
    """Fill `rows` with the paths that pass through `node` of the last committed step."""
    row = rows[nodes_of(moves, window.first - 1)]
    fill(row, -INF)
    row[node] = 0.0
    window.allowance -= end - window.first
    return advance(moves, window.scores, rows, window.first, end, window.scratch, restart)


@routine
def _bridge(moves: Moves, window: Window, node: int, spare: OutFloats) -> bool:
    path, detour, end = window.path, window.detour, window.first
    while end < window.end and not forbidden(moves, end, path[end - 1], path[end]):
        end += 1
    if end == window.first or search_from(moves, window, spare, node, end, False)[1] > HUGE:
        return False
    row, goal = spare[nodes_of(moves, end - 1)], candidate_of(moves, end - 1, path[end - 1])
    for layered in range(goal, len(row), width(moves, end - 1)):
        if row[layered] > row[goal]:
            goal = layered
    if row[goal] == -INF:
        return False
    detour[end - 1] = goal
    for t in range(end - 1, window.first, -1):
        detour[t - 1] = backpointer(
            moves, t, spare[nodes_of(moves, t - 1)], detour[t], window.scratch
        )
    for t in range(end, window.end):
        detour[t] = path[t]
    return True


@branch(allocates=True)
def bridge(moves: Moves, window: Window, node: int) -> bool:
    """Fill `detour` with the best way from committed `node` to the end of `path`, if there is one.

    If `path` restarts on the way, the bridge leads to where its segment ends.
    """
    return _bridge(moves, window, node, np.empty(len(window.rows)))
