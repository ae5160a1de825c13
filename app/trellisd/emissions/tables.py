"""Parameters laid out so that one vector holds the same parameter of `LANES` states.

A table is groups x entries x LANES. State k lies in lane `k % LANES` of group `k // LANES`.
"""

import numpy as np

from trellisd.compiled import OutCube, inline, routine
from trellisd.compiled.simd import LANES

# A density too small for float64 even as a log is held here, so it never reads as impossible.
LOWEST_SCORE = -1e300


@routine(allocates=True)
def new_table(states: int, entries: int) -> OutCube:
    return np.zeros(((states + LANES - 1) // LANES, entries, LANES))


@inline
def set_entry(table: OutCube, state: int, entry: int, value: float) -> None:
    table[state // LANES, entry, state % LANES] = value
