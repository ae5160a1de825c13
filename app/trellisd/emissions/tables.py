"""Parameters laid out so that one vector holds the same parameter of `LANES` states.

A table is groups x entries x LANES. State k lies in lane `k % LANES` of group `k // LANES`.
"""

from typing import Any

from trellisd.compiled import Cube, OutCube, inline, routine
from trellisd.compiled.aligned import aligned
from trellisd.compiled.simd import LANES, load_padded, splat

# A density too small for float64 even as a log is held here, so it never reads as impossible.
LOWEST_SCORE = -1e300


@routine(allocates=True)
def new_table(states: int, entries: int) -> OutCube:
    groups = (states + LANES - 1) // LANES
    cells = aligned(groups * entries * LANES)
    for at in range(len(cells)):
        cells[at] = 0.0
    return cells.reshape((groups, entries, LANES))


@inline
def entries_at(table: Cube, first: int, entry: int) -> Any:
    """One entry of the group of states that begins with the state `first`."""
    return load_padded(table, first * table.shape[1] + entry * LANES, splat(0.0))


@inline
def set_entry(table: OutCube, state: int, entry: int, value: float) -> None:
    table[state // LANES, entry, state % LANES] = value
