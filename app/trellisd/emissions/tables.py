"""Parameters laid out so that one vector holds the same parameter of `LANES` states.

A table is groups x entries x LANES. State k lies in lane `k % LANES` of group `k // LANES`.
"""

from typing import Any

from trellisd.compiled import Cube, OutCube, inline, routine
from trellisd.compiled.aligned import aligned
from trellisd.compiled.simd import LANES, load_padded, splatter

# A density too small for float64 even as a log is held here, so it never reads as impossible.
LOWEST_SCORE = -1e300

# A density that takes a logarithm for each state would waste most of its time on unused lanes. So
# it works on half of a group at once, and `each` makes such a vector from a number.
STRIDE = LANES // 2
each = splatter(STRIDE)


@routine(allocates=True)
def new_table(states: int, entries: int) -> OutCube:
    groups = (states + LANES - 1) // LANES
    cells = aligned(groups * entries * LANES)
    for at in range(len(cells)):
        cells[at] = 0.0
    return cells.reshape((groups, entries, LANES))


@inline
def entries_at(table: Cube, first: int, entry: int) -> Any:
    """One entry of `STRIDE` states, from `first` on."""
    lane = first & (LANES - 1)
    return load_padded(table, (first - lane) * table.shape[1] + entry * LANES + lane, each(0.0))


@inline
def set_entry(table: OutCube, state: int, entry: int, value: float) -> None:
    table[state // LANES, entry, state % LANES] = value
