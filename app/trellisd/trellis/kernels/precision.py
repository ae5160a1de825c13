"""Telling when rounding, and not the data, would choose the path.

A row holds scores less the best one, to 16 digits. So two paths that trail the best by 1e17 look
equal though they differ by 5. That is harmless while they trail, as a state masked by a huge
negative score does. It matters once such a path *comes back*, because the leader has met a dead
end or lost as much. The decoders then refuse if either of these is within rounding:

- the gap between the node that came back and any other node of its row;
- the gap between the two best offers, at a step where the best path was far behind.

Both follow from the rows alone, so a resumed stream refuses just what an unbroken one does.
"""

from trellisd.compiled import Floats, Ints, OutFloats, branch, inline, routine
from trellisd.trellis.kernels.moves import (
    INF,
    Moves,
    begins_anew,
    candidate_of,
    cost_of,
    nodes_of,
    weigh,
)
from trellisd.trellis.kernels.nodes import list_node_offers
from trellisd.trellis.kernels.rows import top_of

FAR = 2.0**40  # up to here, rounding changes a score by about 0.0001 at most
_MOST_COMPARED = 64  # nodes that come back at once and are each compared with the whole row


@inline
def _blur(size: float) -> float:
    """The gap that cannot be trusted between scores that were once as large as `size`.

    Later steps may narrow a gap. So the more that rounding took, the wider the margin around it.
    """
    return abs(size) * 2.0**-50 * min(abs(size) / FAR, 2.0**20)


@routine
def has_close_second(values: Floats, level: float, size: float) -> bool:
    """Whether two `values` are at `level` but for rounding, having once been as large as `size`."""
    close = 0
    if FAR < abs(size) < INF:
        for value in values:
            close += abs(value - level) <= _blur(size)
    return close > 1


@routine
def judge_comebacks(entries: Floats, row: Floats) -> tuple[bool, bool]:
    """Whether any node came back between its entry and `row`, and whether its place is in doubt."""
    came_back = 0
    for node in range(len(row)):
        size = abs(entries[node])
        if FAR < size < INF and row[node] > -max(FAR, size / 1024):
            came_back += 1
            compared = came_back <= _MOST_COMPARED or row[node] >= -_blur(size)
            if compared and has_close_second(row, row[node], size):
                return True, True
    return came_back > 0, False


@branch
def is_doubtful(
    moves: Moves, t: int, before: Floats, source: int, node: int, scratch: OutFloats
) -> bool:
    """Whether rounding may have made `source` the backpointer of `node`."""
    if begins_anew(moves, t):
        return False
    cost = cost_of(moves, t, candidate_of(moves, t - 1, source), candidate_of(moves, t, node))
    offer, offers = before[source] - weigh(moves, cost), scratch[: len(before)]
    if not FAR < abs(offer) < INF:
        return False
    list_node_offers(moves, t, before, node, offers)
    return has_close_second(offers, top_of(offers), offer)


@branch
def first_doubt(moves: Moves, rows: Floats, path: Ints, last: int, scratch: OutFloats) -> int:
    """The first step up to `last` at which a path of nodes has a doubtful backpointer, or 0."""
    for t in range(1, last + 1):
        if is_doubtful(moves, t, rows[nodes_of(moves, t - 1)], path[t - 1], path[t], scratch):
            return t
    return 0
