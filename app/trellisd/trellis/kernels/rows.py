"""Vector loops over one row."""

from trellisd.compiled import Floats, OutFloats, inline, routine, simd
from trellisd.compiled.simd import LANES
from trellisd.trellis.kernels.moves import INF, Moves


@inline
def fill(row: OutFloats, value: float) -> None:
    for i in range(len(row)):
        row[i] = value


@inline
def copy(source: Floats, target: OutFloats) -> None:
    """Copy to the start of `target`, which is no shorter."""
    for i in range(len(source)):
        target[i] = source[i]


@inline
def top_of(row: Floats) -> float:
    none = tops = simd.splat(-INF)
    for i in range(0, len(row), LANES):
        tops = simd.maximum(tops, simd.load(row, i, none))
    return float(simd.largest(tops))


@inline
def top_before(moves: Moves, before: Floats) -> float:
    """The best score that may move on. Without layers that is a whole row's, which is 0."""
    return 0.0 if moves.layers == 1 else top_of(before)


@routine
def first_best(row: Floats) -> int:
    """The first place of the maximum, which is the tie rule; -1 if nothing is possible."""
    top = top_of(row)
    if top > -INF:
        for i in range(0, len(row), LANES):
            found = simd.lanes_equal(simd.load(row, i, simd.splat(-INF)), top)
            if found:
                return i + int(simd.first_lane(found))
    return -1
