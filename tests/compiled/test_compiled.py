from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from trellisd.compiled import Floats, OutFloats, OutInts, branch, kernel, simd
from trellisd.compiled.struct import Struct


class Tally(Struct):
    open: bool
    count: int
    scale: float
    values: Floats
    members: OutInts


@kernel
def use_tally(tally: Tally):
    tally.count += len(tally.values)
    tally.members[1] = 7
    tally.open = not tally.open
    return tally.scale * tally.values[2]


@kernel
def clip_and_find(values: Floats, out: OutFloats):
    fill = simd.splat(-np.inf)
    top = fill
    for i in range(0, len(values), simd.LANES):
        chunk = simd.load(values, i, fill)
        top = simd.maximum(top, chunk)
        simd.store(out, i, simd.inf_above(2.0 * chunk - 1.0, 5.0))
    best = simd.largest(top)
    return best, simd.first_lane(simd.lanes_equal(top, best)), top[0]


def test_a_struct_is_shared_both_ways():
    tally = Tally(count=1, scale=0.5, values=np.arange(4.0), members=np.zeros(2, np.int32))
    assert use_tally(tally) == 1.0
    assert (tally.open, tally.count, tally.members.tolist()) == (True, 5, [0, 7])


def test_a_struct_refuses_the_wrong_array():
    with pytest.raises(TypeError, match="flat, contiguous"):
        Tally(values=np.arange(4.0)[::2])


@pytest.mark.parametrize("size", [1, 7, 8, 9, 20])
def test_vectors_stop_at_the_end_of_an_array(size):
    values = np.random.default_rng(size).normal(size=size) * 3
    out = np.zeros(size + 8)
    best, lane, first = clip_and_find(values, out[:size])
    assert (best, lane, first) == (values.max(), values.argmax() % 8, values[::8].max())
    assert out.tolist() == [*np.where(values > 3, np.inf, 2 * values - 1), *[0] * 8]


def test_another_argument_type_never_compiles():
    frozen = np.zeros(4)
    frozen.flags.writeable = False
    clip_and_find(frozen, np.zeros(4))
    with pytest.raises(TypeError):
        clip_and_find(np.zeros(4, np.float32), np.zeros(4))
    assert len(clip_and_find.signatures) == 1


def test_a_branch_is_compiled_by_its_first_call_and_passes_on_what_stops_that(monkeypatch):
    @branch
    def halve(x: float) -> tuple[int, float]:
        return 1, x / 2

    @kernel
    def halve_if_large(x: float) -> float:
        return halve(x)[1] if x > 10 else x

    def interrupt(_):
        raise KeyboardInterrupt

    assert (halve_if_large(4.0), halve.signatures) == (4.0, [])
    with monkeypatch.context() as patch:
        patch.setattr(type(halve), "_compile_once", interrupt)
        with pytest.raises(KeyboardInterrupt):
            halve_if_large(40.0)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(halve_if_large, [20.0, 40.0, 60.0, 2.0])) == [10, 20, 30, 2]
