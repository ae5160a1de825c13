"""`outliers` against its definition, and what a family does without it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from tests.emissions.families import example
from trellisd import HMM, InvalidRequest, decode_path, fit
from trellisd.emissions import read_emission

BOUNDS = {"share": 1e-3, "low": [-3, 0], "high": [7, 20], "lean": 0.5}
NORMAL = {"type": "gaussian", "means": [[0, 5], [4, 15]], "variances": [[1, 4], [0.2, 1]]}


def test_the_bound_is_as_defined():
    readings = np.random.default_rng(0).normal(4, 15, (2000, 2))
    readings[::7, 0] = np.nan
    low, high = np.array(BOUNDS["low"]), np.array(BOUNDS["high"])
    beyond = np.maximum(np.maximum(low - readings, readings - high), 0) / (high - low)
    wild = np.log(1 / (3 * (high - low) * (1 + beyond) ** 2))
    each = stats.norm.logpdf(readings[:, None], NORMAL["means"], np.sqrt(NORMAL["variances"]))
    own = np.where((beyond <= 1)[:, None], each, 0).sum(axis=2)
    floor = np.log(1e-3) + np.where(beyond <= 1, wild, 0).sum(axis=1, keepdims=True)
    behind = np.minimum(own.max(axis=1, keepdims=True) - own, 0.5)
    apart = np.where(beyond > 1, np.log(1e-3) + wild, 0).sum(axis=1, keepdims=True)
    found = read_emission(NORMAL | {"outliers": BOUNDS}).score(readings)
    assert_allclose(found, np.maximum(own, floor - behind) + apart, rtol=1e-12)


@pytest.mark.parametrize(
    ("case", "bad", "rule"),
    [
        ("gamma", -1, "above 0"),
        ("gamma", 0, '"zeros"'),
        ("gamma+zeros", -1, "0 or more"),
        ("lognormal", 0, "above 0"),
        ("negative_binomial", 1.5, "whole number"),
        ("bernoulli", 2, "0, 1, false or true"),
        ("von_mises", np.inf, "infinite"),
    ],
)
def test_what_a_family_cannot_take_is_an_error_unless_it_has_outliers(case, bad, rule):
    document = example(case).to_dict()
    readings = example(case).sample(50, seed=0).observations.astype(float)
    readings[3, 1] = bad
    document["emission"]["features"] = list("abc")[: readings.shape[1]]
    message = rf"step 3 \(column 'b'\).*{rule}"
    with pytest.raises(InvalidRequest, match=message):
        decode_path(readings, model=HMM.from_dict(document))
    with pytest.raises(InvalidRequest, match=message):
        fit([readings], start=document)
    document["emission"]["outliers"] = {"share": 1e-9, "low": -4, "high": 400}
    emission = HMM.from_dict(document).emission
    scores = emission.score(emission.read(readings).values)[3]
    readings[3, 1] = np.nan
    assert_allclose(np.diff(scores), np.diff(emission.score(readings)[3]), atol=1e-9)


def test_booleans_are_readings_of_bernoulli_alone():
    emission = example("bernoulli").emission
    assert_array_equal(emission.read([[True, "False", np.True_]]).values, [[1, 0, 1]])
    with pytest.raises(InvalidRequest, match="not a number"):
        example("gaussian").emission.read([[True, 1]])


def test_a_wild_reading_is_no_history_for_an_autoregression():
    document = example("autoregressive").to_dict()
    document["emission"]["outliers"] = {"share": 1e-12, "low": -20, "high": 20}
    emission, readings = HMM.from_dict(document).emission, np.ones((9, 2))
    readings[4] = 65535
    found = emission.score(readings)
    readings[4] = np.nan
    assert_allclose(found[5:], emission.score(readings)[5:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"share": 0}, "share is 0"),
        ({"share": None}, "needs the field 'share'"),
        ({"low": [1, 2, 3]}, "one number or 2"),
        ({"high": -3}, "above low"),
        ({"outermost": True}, "needs one feature"),
        ({"floor": 1}, "no field 'floor'"),
    ],
)
def test_bad_bounds_are_refused(change, message):
    with pytest.raises(InvalidRequest, match=message):
        read_emission(NORMAL | {"outliers": BOUNDS | change})
