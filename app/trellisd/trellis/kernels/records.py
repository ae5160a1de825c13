"""The per-step records of a path, and its running total."""

import math

from trellisd.compiled import Floats, Ints, OutMatrix, inline, kernel
from trellisd.compiled.struct import Struct
from trellisd.trellis.kernels.moves import INF, Moves, begins_anew, slot
from trellisd.trellis.kernels.nodes import follow

# The columns of a record.
SLOT, SCORE, COST, CUMULATIVE, CONFIDENCE, BREAK = range(6)
COLUMNS = 6


class PathTip(Struct):
    """Where a path has got to, and its score so far."""

    node: int  # -1 before its first step
    total: float
    carry: float  # what rounding has taken from `total`, so that no run is too long for it
    breaks: int


@inline
def extend_path(
    moves: Moves, tip: PathTip, t: int, j: int, score: float, out: OutMatrix, at: int
) -> bool:
    """Extend the path to candidate `j` of step `t`. Gives False if its total overflows.

    The record goes to `out[at]`, if there is such a row.
    """
    cost, node = follow(moves, t, tip.node, j)
    is_break = cost == INF or (tip.node >= 0 and begins_anew(moves, t))
    cost = 0.0 if cost == INF else cost
    gain = score - moves.weight * cost
    total = tip.total + gain
    added = total - tip.total
    tip.carry += (tip.total - (total - added)) + (gain - added)
    tip.node, tip.total = node, total
    tip.breaks += is_break
    if at < len(out):
        out[at, SLOT], out[at, SCORE] = slot(moves, t, j), score
        out[at, COST], out[at, CUMULATIVE] = cost, total + tip.carry
        out[at, BREAK] = is_break
    return math.isfinite(total + tip.carry)


@kernel
def score_path(moves: Moves, tip: PathTip, path: Ints, picked: Floats, out: OutMatrix) -> int:
    """Walk a whole path. Gives the step where its total overflows, or -1."""
    for t in range(len(path)):
        if not extend_path(moves, tip, t, path[t], picked[t], out, t):
            return t
    return -1
