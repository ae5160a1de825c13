"""Vector loops over one row."""

from trellisd.compiled import Floats, Ints, OutFloats, OutSizes, inline, routine, simd
from trellisd.compiled.simd import LANES
from trellisd.compiled.simd_math import where_above
from trellisd.trellis.kernels.moves import INF, Moves

WIDE = 4 * LANES
_MOST_HALVINGS = 24
splat_wide = simd.splatter(WIDE)


@inline
def last_whole(i: int, size: int, lanes: int) -> int:
    """`i`, or the last place where a whole vector fits. Going over some numbers twice is far
    quicker than writing a part of a vector.
    """
    return max(min(i, size - lanes), 0)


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
def arrange(values: Floats, order: Ints, arranged: OutFloats) -> None:
    for k in range(len(arranged)):
        arranged[k] = simd.raw(values)[order[k]]


@inline
def put_back(arranged: Floats, order: Ints, values: OutFloats) -> None:
    for k in range(len(arranged)):
        simd.raw(values)[order[k]] = arranged[k]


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


@inline
def first_equal(row: Floats, top: float) -> int:
    """The first place of `top`; -1 if it is impossible."""
    if top > -INF:
        for i in range(0, len(row), LANES):
            found = simd.lanes_equal(simd.load(row, i, simd.splat(-INF)), top)
            if found:
                return i + int(simd.first_lane(found))
    return -1


@routine
def first_best(row: Floats) -> int:
    """The first place of the maximum, which is the tie rule; -1 if nothing is possible."""
    return first_equal(row, top_of(row))


@inline
def lowest_finite(row: Floats) -> float:
    lows = splat_wide(INF)
    for i in range(0, len(row), WIDE):
        part = simd.load(row, i, splat_wide(-INF))
        lows = simd.minimum(lows, where_above(part, -INF, part, INF))
    return float(simd.smallest(lows))


@inline
def rounded_up(value: float) -> float:
    """No less than any sum or difference that rounds to `value`."""
    return max(value * (1 + 2.0**-51), value * (1 - 2.0**-51))


@routine
def cut_for(row: Floats, most: int) -> float:
    """A level that at most `most` numbers of the row are above, and seldom far fewer."""
    low, high, level, none = lowest_finite(row), top_of(row), -INF, splat_wide(-INF)
    for _ in range(_MOST_HALVINGS):
        count = 0
        for i in range(0, len(row), WIDE):
            count += simd.count_lanes(simd.lanes_above(simd.load(row, i, none), level))
        if count <= most and (8 * count >= 7 * most or level == -INF):
            return level
        low, high = (max(low, level), high) if count > most else (low, level)
        level = low / 2 + high / 2
    return high


@inline
def list_above(row: Floats, level: float, places: OutSizes) -> int:
    """List the places of the numbers above `level`. Gives their count."""
    count = 0
    for i in range(0, len(row), WIDE):
        found = simd.lanes_above(simd.load(row, i, splat_wide(-INF)), level)
        while found:
            places[count] = i + simd.first_lane(found)
            count += 1
            found &= found - 1
    return count
