"""The per-step records of a path, and its running total."""

import math

from trellisd.compiled import Floats, Ints, OutMatrix, inline, kernel
from trellisd.compiled.struct import Struct
from trellisd.trellis.kernels.moves import INF, Moves, slot
from trellisd.trellis.kernels.nodes import follow

# The columns of a record. A break has an infinite COST.
SLOT, SCORE, COST, CUMULATIVE, CONFIDENCE = range(5)
COLUMNS = 5


class Ledger(Struct):
    node: int  # where the path stands; -1 before its first step
    total: float
    carry: float  # what rounding has taken from `total`, so that no run is too long for it
    breaks: int


@inline
def book(
    moves: Moves, ledger: Ledger, t: int, j: int, score: float, out: OutMatrix, at: int
) -> bool:
    """Extend the path to candidate `j` of step `t`. Gives False if its total overflows.

    The record goes to `out[at]`, if there is such a row.
    """
    cost, node = follow(moves, t, ledger.node, j)
    gain = score if cost == INF else score - moves.weight * cost
    total = ledger.total + gain
    added = total - ledger.total
    ledger.carry += (ledger.total - (total - added)) + (gain - added)
    ledger.node, ledger.total = node, total
    ledger.breaks += cost == INF
    if at < len(out):
        out[at, SLOT], out[at, SCORE] = slot(moves, t, j), score
        out[at, COST], out[at, CUMULATIVE] = cost, total + ledger.carry
    return math.isfinite(total + ledger.carry)


@kernel
def account(moves: Moves, ledger: Ledger, path: Ints, picked: Floats, out: OutMatrix) -> int:
    """Book a whole path. Gives the step where its total overflows, or -1."""
    for t in range(len(path)):
        if not book(moves, ledger, t, path[t], picked[t], out, t):
            return t
    return -1
