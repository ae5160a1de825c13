"""The full path: the forward pass, and then the traceback.

    path[T-1] = the best node of row[T-1]        path[t-1] = backpointer(t, path[t])

Keeping all T rows would take as much memory as the scores, so the steps go in blocks that stay in
cache. Each block is traced back at once, from the best node a little past its end. Best paths soon
merge, so that guess is nearly always on the final path. A block where it was not is run again from
its saved first row.
"""

import numpy as np

from trellisd.compiled import Floats, OutFloats, OutInts, Sizes, kernel, routine, simd
from trellisd.compiled.simd import LANES
from trellisd.trellis.kernels.few import is_few, trace_few
from trellisd.trellis.kernels.forward import COMEBACK, DONE, HUGE, IMPRECISE, advance, scratch_size
from trellisd.trellis.kernels.moves import Moves, begins_anew, candidate_of, nodes_of, start, width
from trellisd.trellis.kernels.nodes import backpointer
from trellisd.trellis.kernels.precision import first_doubt
from trellisd.trellis.kernels.rows import copy, first_best

BLOCK_NODES = 1 << 15
LEAST_BLOCK = 64
MOST_AHEAD = 128  # how far past a block's end its guess may be made; further after wrong ones


@routine
def trace(moves: Moves, rows: OutFloats, path: OutInts, last: int, scratch: OutFloats) -> None:
    """Fill `path` with nodes, backward from `path[last]`."""
    t = last
    first = last if len(moves.into) else 0  # the step where the sequence last began
    while t > 0:
        if is_few(moves):
            first = min(first, t)
            while first and not begins_anew(moves, first):
                first -= 1
            t = first + trace_few(moves, rows[first * moves.width :], path[first:], t - first)
            if t == 0:
                break
        path[t - 1] = backpointer(moves, t, rows[nodes_of(moves, t - 1)], path[t], scratch)
        t -= 1


@routine
def _pick(moves: Moves, scores: Floats, path: OutInts, picked: OutFloats, last: int) -> None:
    if moves.width and moves.layers == 1:
        size, cells = moves.width, simd.raw(scores)
        for t in range(last + 1):
            picked[t] = cells[t * size + path[t]]
    else:
        for t in range(last + 1):
            picked[t] = scores[start(moves, t) + candidate_of(moves, t, path[t])]


@routine
def _search(
    moves: Moves,
    scores: Floats,
    path: OutInts,
    picked: OutFloats,
    restart: bool,
    block: int,
    rows: OutFloats,
    saved: OutFloats,
    scratch: OutFloats,
) -> tuple[int, int]:
    """`saved` holds, for each block that has a successor, its first row and its guessed end."""
    blocks, nodes = max(len(path) - 2, 0) // block + 1, moves.width * moves.layers
    worst, ahead, ready = DONE, min(block // 4, MOST_AHEAD), 0
    for turn in range(2 * blocks - 1):  # out over all the blocks, and back
        again = turn >= blocks
        index = 2 * blocks - 2 - turn if again else turn
        origin, kept = index * block, saved[index * (nodes + 1) :][: nodes + 1]
        if again:
            if path[origin + block] == kept[nodes]:
                continue
            copy(kept[:nodes], rows)
            ready = 1
        last = block if again else min(block + ahead, len(path) - 1 - origin)
        own_scores, own_path = scores[origin * moves.width :], path[origin:]
        if len(moves.into):
            moves.origin = origin
        t, outcome = advance(moves, own_scores, rows, ready, last + 1, scratch, restart)
        if outcome > HUGE:
            return origin + t, outcome
        if not again:
            own_path[last] = first_best(rows[nodes_of(moves, last)])
        trace(moves, rows, own_path, last, scratch)
        worst = max(worst, outcome)
        if worst >= COMEBACK:
            t = first_doubt(moves, rows, own_path, last, scratch)
            if t:
                return origin + t, IMPRECISE
        if 0 < turn < blocks and own_path[0] != saved[index * (nodes + 1) - 1]:
            ahead = min(2 * ahead, MOST_AHEAD)
        _pick(moves, own_scores, own_path, picked[origin:], last)
        if turn < blocks - 1:
            copy(rows[:nodes], kept)
            kept[nodes] = own_path[block]
            copy(rows[block * nodes : (last + 1) * nodes], rows)
            ready = last + 1 - block
    if len(moves.into):
        moves.origin = 0
    if moves.layers > 1:
        for t in range(len(path)):
            path[t] = candidate_of(moves, t, path[t])
    return len(path), worst


@routine(allocates=True)
def _search_all(
    moves: Moves, scores: Floats, cuts: Sizes, restart: bool, path: OutInts, picked: OutFloats
) -> tuple[int, int]:
    steps, widest = len(path), moves.width
    if not widest:
        for t in range(steps):
            widest = max(widest, width(moves, t))
    nodes = widest * moves.layers
    block = max(LEAST_BLOCK, BLOCK_NODES // nodes) if moves.width else steps
    held = start(moves, min(steps, block + MOST_AHEAD + 1)) * moves.layers
    kept = (steps - 1) // block * (nodes + 1)
    memory = np.empty(LANES + held + kept + scratch_size(nodes))
    memory = memory[-np.int64(memory.ctypes.data) // 8 % LANES :]  # from a cache line's edge
    rows, saved, scratch = memory[:held], memory[held : held + kept], memory[held + kept :]
    first, worst = 0, DONE
    for index in range(len(cuts) + 1):
        last = cuts[index] if index < len(cuts) else steps
        own = scores[start(moves, first) :], path[first:last], picked[first:last]
        t, outcome = _search(moves, own[0], own[1], own[2], restart, block, rows, saved, scratch)
        if outcome > HUGE:
            return first + t, outcome
        first, worst = last, max(worst, outcome)
    return steps, worst


@kernel
def best_paths(
    moves: Moves, scores: Floats, cuts: Sizes, restart: bool, path: OutInts, picked: OutFloats
) -> tuple[int, int]:
    """Fill `path` with the best candidates and `picked` with their scores.

    With fixed states and no `moves.into`, `cuts` may list the steps where another sequence begins.
    Gives the step it stopped at, and why.
    """
    # A kernel that allocates would also count references to its arguments, which slows each call.
    return _search_all(moves, scores, cuts, restart, path, picked)
