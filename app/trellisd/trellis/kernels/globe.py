"""Distances over the globe, of which each costs five calls to trigonometry.

The chord through the globe is never longer than the way over it, and needs only a square root. So
chords bound every offer, and only the moves that might still win are measured.
"""

import math

from trellisd.compiled import Floats, OutFloats, branch, routine
from trellisd.trellis.kernels.moves import EARTH_RADIUS, INF, Moves, cost_of, slot, weigh
from trellisd.trellis.kernels.rows import first_best

_ROUNDING = 1e-8  # metres, at most, for each degree in a longitude and for one turn more


@routine
def _point(moves: Moves, at: int) -> tuple[float, float, float, float]:
    """Where a slot is in space, and how far off rounding may put it."""
    north, east = math.radians(moves.values[2 * at]), math.radians(moves.values[2 * at + 1])
    ring, doubt = EARTH_RADIUS * math.cos(north), _ROUNDING * (360 + abs(moves.values[2 * at + 1]))
    return ring * math.cos(east), ring * math.sin(east), EARTH_RADIUS * math.sin(north), doubt


@branch
def enter_globe(moves: Moves, t: int, before: Floats, entry: OutFloats, scratch: OutFloats) -> None:
    size, doubt = len(before), 0.0
    weight, cap, reach = moves.weight, moves.cap, moves.max_jump
    bounds, xs, ys, zs = scratch[:size], scratch[size:], scratch[2 * size :], scratch[3 * size :]
    for i in range(size):
        xs[i], ys[i], zs[i], own = _point(moves, slot(moves, t - 1, i))
        doubt = max(doubt, own)
    for j in range(len(entry)):
        x, y, z, own = _point(moves, slot(moves, t, j))
        for i in range(size):
            dx, dy, dz = xs[i] - x, ys[i] - y, zs[i] - z
            least = max(math.sqrt(dx * dx + dy * dy + dz * dz) - (doubt + own), 0.0)
            bounds[i] = -INF if least > reach else before[i] - weight * min(least, cap)
        lead = max(first_best(bounds), 0)
        top = before[lead] - weigh(moves, cost_of(moves, t, lead, j))
        for i in range(size):
            if bounds[i] > top and i != lead:
                top = max(top, before[i] - weigh(moves, cost_of(moves, t, i, j)))
        entry[j] = top
