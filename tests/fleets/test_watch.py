import json
import pickle
from functools import cache

import numpy as np
import pytest

from tests.fleets.watched import (
    MEASURED,
    MODELS,
    draw,
    drifting,
    gaussian,
    model_of,
    moved,
    verdicts,
)
from trellisd import HMM, InvalidRequest, fit
from trellisd.fleets.watch import MISSING, UNFIT, USUAL, Watch
from trellisd.trellis.kernels.moves import ANEW
from trellisd.trellis.timeline import Timeline

DEVICES, STEPS = 300, 200
TROUBLE = (np.arange(DEVICES * STEPS) % STEPS - 50) // 60 == 0  # each device's rows 50 to 109


@cache
def watched(name):
    model = MODELS[name]()
    return Watch(model), model


def sample(name):
    return draw(watched(name)[1], DEVICES * STEPS)


def check_episodes(found, verdict, share=0.99):
    """Each device is flagged in time, and usual again once, after its trouble."""
    assert not found[:, :50].any()
    assert (found[:, 50:80] == verdict).any(axis=1).mean() >= share
    assert not (found[:, :110] == USUAL).any()
    assert ((found > 0).sum(axis=1) == 2).mean() >= 0.97


@pytest.mark.parametrize("name", MODELS)
def test_readings_from_the_model_raise_no_alarm_even_with_holes(name):
    readings, _, timeline = draw(watched(name)[1], 200_000)
    assert not verdicts(*watched(name), readings, timeline).any()
    readings[np.random.default_rng(1).random(readings.shape) < 0.3] = np.nan
    assert not verdicts(*watched(name), readings, timeline).any()


@pytest.mark.parametrize("name", MEASURED)
@pytest.mark.parametrize("holes", [0, 0.05])
def test_a_sensor_that_moves_5_deviations_is_flagged_within_30_readings(name, holes):
    readings, states, timeline = sample(name)
    readings[TROUBLE, -1] = moved(watched(name)[1], readings, states, -1)[TROUBLE]
    readings[np.random.default_rng(1).random(readings.shape) < holes] = np.nan
    check_episodes(verdicts(*watched(name), readings, timeline, DEVICES), UNFIT)


@pytest.mark.parametrize("name", [name for name in MEASURED if name.startswith("auto")])
@pytest.mark.parametrize("level", [-25, 35, 60, 1e9])
def test_so_is_one_that_moves_further_where_outliers_bound_the_surprise(name, level):
    readings, _, _ = sample(name)
    readings[TROUBLE, 0] = level
    check_episodes(verdicts(*watched(name), readings, None, DEVICES), UNFIT)


def test_so_is_one_that_settles_between_two_states():
    readings, states, _ = sample("plain")
    readings[TROUBLE, 0] += (5 - 10 * states)[TROUBLE]
    check_episodes(verdicts(*watched("plain"), readings, None, DEVICES), UNFIT, 0.98)


@pytest.mark.parametrize("pull", [0.9, 0.99])
def test_a_slow_drift_is_flagged_where_it_goes_too_far_and_nowhere_else(pull):
    model = drifting(1, pull)
    readings, _, _ = draw(model, 500_000)
    assert (verdicts(Watch(model), model, readings) == UNFIT).sum() <= 2
    readings[1000:1100] = -5 / np.sqrt(1 - pull**2)
    assert (verdicts(Watch(model), model, readings[:1030]) == UNFIT).sum() == 1


def test_a_random_walk_may_go_anywhere():
    model = drifting(1, 1.0)
    assert not verdicts(Watch(model), model, draw(model, 100_000)[0]).any()


@pytest.mark.parametrize("name", MODELS)
def test_a_feature_that_stops_is_flagged_by_its_number(name):
    readings, _, timeline = sample(name)
    readings[TROUBLE, -1] = np.nan
    found = verdicts(*watched(name), readings, timeline, DEVICES)
    check_episodes(found, MISSING + readings.shape[1] - 1, 1.0)


@pytest.mark.parametrize("name", MEASURED)
def test_lone_glitches_are_not_flagged(name):
    readings, _, timeline = sample(name)
    readings[20::40] = 1e12
    assert not verdicts(*watched(name), readings, timeline, DEVICES).any()


def test_a_feature_that_comes_only_now_and_then_does_not_flap():
    for period in 20, 25, 26, 40, 100:
        readings = sample("tiny")[0][:2000]
        readings[np.arange(2000) % period > 0, 0] = np.nan
        assert (verdicts(*watched("tiny"), readings) > 0).sum() == (period > 24)


@pytest.mark.parametrize(("share", "within"), [(0.55, 30), (0.95, 300), (1.0, None)])
def test_a_feature_may_be_missing_as_often_as_in_training(share, within):
    readings = draw(gaussian([[0, 0], [8, 8]], 1), 200_000)[0]
    readings[np.random.default_rng(1).random(len(readings)) < share, 1] = np.nan
    start = gaussian([[0, 0], [8, 8]], 1).to_dict()
    baseline = {"surprise": [None, None], "missing": [0, 1]}
    model = fit([readings[:5000]], start=start).model if within else None
    model = model or HMM.from_dict(start | {"baseline": baseline})
    assert (verdicts(Watch(model), model, readings) > USUAL).sum() < len(readings) / 100_000
    readings[1000:, 1] = np.nan
    found = verdicts(Watch(model), model, readings[: 1000 + (within or 10_000)])
    assert found[found > 0].tolist() == [MISSING + 1] * bool(within)


@pytest.mark.parametrize(
    ("emission", "stuck"),
    [
        ({"type": "categorical", "probabilities": [[0.9, 0.08, 0.02], [0.1, 0.89, 0.01]]}, 2),
        ({"type": "categorical", "probabilities": [[0.9, 0.1, 0], [0.1, 0.9, 0]]}, 2),
        ({"type": "bernoulli", "probabilities": [0.001, 0.03]}, 1),
        ({"type": "poisson", "rates": [25, 60]}, 0),
        ({"type": "gamma", "shapes": [40, 90], "scales": [1e5] * 2, "zeros": [1e-3] * 2}, 0),
        ({"type": "von_mises", "means": [-1, 3], "concentrations": [25, 25]}, 1),
    ],
)
def test_a_sensor_stuck_at_a_rare_value_is_flagged(emission, stuck):
    model = model_of(emission)
    readings = draw(model, DEVICES * STEPS)[0]
    readings[TROUBLE] = stuck
    check_episodes(verdicts(Watch(model), model, readings, None, DEVICES), UNFIT, 1.0)


def test_states_in_an_order_that_the_model_rules_out_are_flagged_unless_each_begins_anew():
    model, readings = gaussian([0, 10], 1, stay=0.999), np.resize([0.0, 10.0], (30, 1))
    assert UNFIT in verdicts(Watch(model), model, readings)
    gaps = Timeline(None, None, [], np.full(30, ANEW, np.int32), None)
    assert not verdicts(Watch(model), model, readings, gaps).any()


@pytest.mark.parametrize("name", ["plain", "many states", "one way", "timed", "independent"])
def test_verdicts_do_not_depend_on_calls_or_on_the_process(name):
    (watch, model), random = watched(name), np.random.default_rng(2)
    readings, _, timeline = draw(model, 1500)
    readings[np.arange(1500) % 150 < 20, 0] += 1000
    readings[np.arange(1500) % 500 > 460, 0] = np.nan
    expected, scores = verdicts(watch, model, readings, timeline, 3), model.emission.score(readings)
    assert {USUAL, UNFIT, MISSING} <= set(expected.ravel())
    again = Watch(model, json.loads(json.dumps(watch.baseline(), allow_nan=False)))
    memory, found = np.zeros((3, watch.width + 4)), np.zeros(1500, np.int32)
    firsts = np.array([0, 500, 1000])
    while (firsts < [500, 1000, 1500]).any():
        ends = np.minimum(firsts + random.integers(0, 9, 3), [500, 1000, 1500])
        found += again.follow(memory, 2, firsts, ends, readings, scores, timeline)
        firsts = ends
    assert found.tolist() == expected.ravel().tolist()
    assert not memory[:, [0, 1, -2, -1]].any()


def test_a_device_that_keeps_only_its_flag_stays_unusual_until_readings_fit():
    watch, model = watched("plain")
    for value, expected in (5.0, []), (np.nan, []), (0.0, [USUAL]):
        memory, readings = np.eye(1, watch.width), np.full((100, 1), value)
        rows = np.array([0]), np.array([100])
        found = watch.follow(memory, 0, *rows, readings, model.emission.score(readings), None)
        assert found[found > 0].tolist() == expected
        assert not found[:20].any()


def test_a_fit_records_its_own_surprise_and_what_was_missing():
    readings = draw(gaussian([[0, 0], [20, 20]], [1, 3]), 5000)[0]
    readings[::4, 1] = np.nan
    model = fit([readings], states=2, emission="gaussian").model
    scores = model.emission.score(readings[~np.isnan(readings[:, 1])])
    for state, recorded in enumerate(model.baseline.surprise):
        own = -scores[scores.argmax(axis=1) == state, state]
        assert recorded == pytest.approx(
            np.quantile(own, [0.875, 0.999], method="higher"), abs=0.01
        )
    assert model.baseline.missing == (0, 0.25)
    document = json.loads(json.dumps(model.to_dict()))
    assert HMM.from_dict(document) == model == pickle.loads(pickle.dumps(model))
    assert HMM.from_dict(document | {"baseline": None}) != model


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"surprise": [None]}, "an item for each state"),
        ({"surprise": [None, [1]]}, r"surprise\[1\]"),
        ({"missing": [0, 0]}, "baseline.missing"),
        ({"missing": [2]}, "between 0 and 1"),
        ({"other": 1}, "other"),
    ],
)
def test_a_baseline_that_does_not_suit_its_model_is_refused(fault, words):
    baseline = {"surprise": [None, [1, 2]], "missing": [0]} | fault
    with pytest.raises(InvalidRequest, match=f"{words}.*drop it"):
        gaussian([0, 1], 1, baseline=baseline)
