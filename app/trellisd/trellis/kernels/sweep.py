"""Absolute distance between fixed states: carry the best offer rightward, and then leftward.

    best[j] = max(scores[j], best[j-1] - weight * (places[j] - places[j-1]))

Places are sorted. That recurrence would go one state at a time, so a vector takes the offers from
1, 2 and 4 places back, each time on top of the last, which covers 7 places. Everything further back
is in the vector before it.
"""

from collections.abc import Callable

from trellisd.compiled import Floats, OutFloats, inline, routine, simd
from trellisd.compiled.simd import LANES
from trellisd.trellis.kernels.moves import INF


def _carrier(way: int) -> Callable[..., None]:
    back_1, back_2, back_4 = (simd.slider(way * by) for by in (1, 2, 4))

    @inline
    def carry(weight: float, places: Floats, scores: Floats, entry: OutFloats) -> None:
        slope, last = way * weight, (len(places) - 1) // LANES * LANES
        none = old_1 = old_2 = old_4 = best = simd.splat(-INF)
        end, were = simd.splat(places[-1]), simd.splat(places[0 if way > 0 else -1])
        for turn in range(0, len(places), LANES):
            j = turn if way > 0 else last - turn
            here, of_1 = simd.load(places, j, end), simd.load(scores, j, none)
            of_2 = simd.maximum(of_1, back_1(of_1, old_1) - slope * (here - back_1(here, were)))
            of_4 = simd.maximum(of_2, back_2(of_2, old_2) - slope * (here - back_2(here, were)))
            of_8 = simd.maximum(of_4, back_4(of_4, old_4) - slope * (here - back_4(here, were)))
            best = simd.maximum(of_8, best - slope * (here - were))
            simd.store(entry, j, simd.maximum(simd.load(entry, j, none), best))
            old_1, old_2, old_4, were = of_1, of_2, of_4, here

    return carry


_rightward, _leftward = _carrier(1), _carrier(-1)


@routine
def raise_by_sweeping(weight: float, places: Floats, scores: Floats, entry: OutFloats) -> None:
    """Raise each entry to its best offer, were there no cap."""
    _rightward(weight, places, scores, entry)
    _leftward(weight, places, scores, entry)
