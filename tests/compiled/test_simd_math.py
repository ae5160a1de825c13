import numpy as np

from trellisd.compiled import Floats, OutFloats, kernel
from trellisd.compiled.simd import LANES, splat
from trellisd.compiled.simd_math import exp, load_first, log, store_first


@kernel
def apply(values: Floats, take_log: bool, out: OutFloats) -> None:
    for at in range(0, len(values), LANES):
        part = load_first(values, at, len(values) - at, splat(1.0))
        store_first(out, at, len(values) - at, log(part) if take_log else exp(part))


def applied(values, take_log):
    out = np.full(len(values) + LANES, -1.0)
    apply(np.asarray(values, float), take_log, out)
    assert (out[len(values) :] == -1).all()
    return out[: len(values)]


def test_exp_is_right_to_the_last_bits():
    values = np.linspace(-699.9, 699.9, 100_003)
    np.testing.assert_array_max_ulp(applied(values, False), np.exp(values), 4)
    assert applied([0, -700, -1e300, -np.inf, np.nan], False).tolist() == [1, 0, 0, 0, 0]


def test_log_is_right_to_the_last_bits():
    values = np.concatenate([np.logspace(-306, 308, 50_001), np.linspace(0.5, 2, 50_002), [1]])
    np.testing.assert_array_max_ulp(applied(values, True), np.log(values), 4)
