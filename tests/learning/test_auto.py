"""What the default emission promises."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.learning.awkward import SENSORS, agreement, held_out_accuracy, sticky_path
from trellisd import HMM, InvalidRequest, decode_path, decode_path_fixed_lag, fit, posterior
from trellisd.errors import TooLarge

both_ways = pytest.mark.parametrize("labelled", [True, False])
PATH, OTHER = sticky_path(8000, 1, stay=0.985).reshape(2, -1)


def fridge(path, seed=0):
    """Off, it is steady. On, it varies a great deal."""
    return np.random.default_rng(seed).normal(2 + 88 * path, 0.5 + 9.5 * path)


def learn(readings, labelled, path=PATH, **options):
    return fit([readings], labels=[path] if labelled else None, states=path.max() + 1, **options)


def states(readings, result, **settings):
    return decode_path(readings, model=result.model, **settings).indices


def inside_runs(path, count):
    steady = np.flatnonzero(np.convolve(np.abs(np.diff(path)), np.ones(9), "same") == 0)
    return steady[10 :: len(steady) // count][:count]


@both_ways
@pytest.mark.parametrize("glitch", [-999, 65535, -60, 260, 1e300, np.inf])
def test_lone_wild_readings_change_no_state_and_no_parameter(labelled, glitch):
    clean, at = fridge(PATH), inside_runs(PATH, 20)
    dirty = clean.copy()
    dirty[at] = glitch
    before, after = learn(clean, labelled), learn(dirty, labelled)
    assert after.choices == ["Column 0 is gaussian (a normal law); 20 wild readings were left out."]
    assert not after.warnings
    for field in ("means", "variances"):
        found, expected = (getattr(each.model.emission, field) for each in (after, before))
        assert_allclose(found, expected, rtol=0.02)
    for result in before, after:
        for weight in 0.5, 1, 5:
            expected = states(clean, before, transition_weight=weight)
            assert_array_equal(states(dirty, result, transition_weight=weight), expected)
    assert_array_equal(decode_path_fixed_lag(dirty, 0, model=after.model).indices, PATH)


@both_ways
def test_an_error_code_that_lasts_takes_no_state(labelled):
    readings = fridge(PATH)
    readings[100:160] = 65535
    assert np.mean(states(fridge(OTHER), learn(readings, labelled)) == OTHER) > 0.999


@both_ways
def test_a_sensor_that_saturates_when_on_is_no_error_code(labelled):
    path = (sticky_path(4000, 2, states=4) == 0).astype(int)
    readings = np.where(path, 65535, fridge(0 * path))
    assert_array_equal(states(readings, learn(readings, labelled, path)), path)


def test_one_error_code_among_a_few_readings_is_no_level():
    result = fit([[1.2, 0.9, 1.1, 65535, 1.0, 0.8, 1.3, 1.0, 0.7, 1.4, 1.1, 0.9]], states=1)
    assert result.model.emission.outliers.high == [1.4]


@both_ways
def test_a_failed_sensor_leaves_the_other_columns_their_say(labelled):
    result = learn(np.column_stack([fridge(PATH), fridge(PATH, 1)]), labelled)
    readings = np.column_stack([np.full(len(OTHER), -999), fridge(OTHER)])
    assert np.mean(states(readings, result) == OTHER) > 0.999


@both_ways
@pytest.mark.parametrize(("level", "state"), [(215, 2), (400, 2), (1e9, 2), (-80, 0)])
def test_a_long_run_past_the_outermost_level_goes_to_that_state(labelled, level, state):
    path = sticky_path(6000, 2, states=3, stay=0.985)
    readings = np.random.default_rng(0).normal(100 * path, np.array([1, 20, 1])[path])
    found = states([100] * 30 + [level] * 40 + [100] * 30, learn(readings, labelled, path))
    assert found.tolist() == [1] * 30 + [state] * 40 + [1] * 30


@both_ways
def test_a_long_run_between_levels_goes_to_the_state_that_explains_it_best(labelled):
    assert states([2] * 30 + [30] * 40, learn(fridge(PATH), labelled))[30:].all()


@both_ways
@pytest.mark.parametrize("stay", [0.97, 0.9995])
def test_a_one_step_event_is_found(labelled, stay):
    path = sticky_path(20_000, 3, stay=stay)
    result = learn(fridge(path), labelled, path)
    assert states([2] * 50 + [75] + [2] * 50, result).nonzero()[0].tolist() == [50]
    assert (1 - states([90] * 50 + [2.5] + [90] * 50, result)).nonzero()[0].tolist() == [50]


@both_ways
@pytest.mark.parametrize("spread", [1, 25])
def test_events_that_never_last_get_a_state(labelled, spread):
    random, path = np.random.default_rng(0), np.zeros(3000, int)
    path[50::60] = 1
    readings = np.where(path, random.normal(100, spread, 3000), random.normal(0, 1, 3000))
    assert_array_equal(states(readings, learn(readings, labelled, path)), path)


@pytest.mark.parametrize(
    ("levels", "spreads"),
    [
        ([0, 10, 100], [1, 1, 0]),
        ([0, 10, 100], [1, 1, 15]),
        ([0, 10, 100], [0, 0.5, 5]),
        ([0, 1, 2], [0, 0, 0]),
    ],
)
def test_brief_events_get_the_state_that_is_asked_for_and_keep_it(levels, spreads):
    path = PATH[:2000].copy()
    path[50::70] = 2
    readings = np.random.default_rng(0).normal(np.take(levels, path), np.take(spreads, path))
    result = learn(readings, False, path)
    assert_array_equal(states(readings, result), path)
    assert_array_equal(states(readings, fit([readings], start=result.model)), path)


def test_a_lasting_level_that_looks_like_a_code_gets_a_spare_state():
    path = sticky_path(2000, 1, states=3)
    readings = np.where(path == 2, 999, np.random.default_rng(0).normal(10 * path, 1))
    assert_array_equal(states(readings, learn(readings, False, path)), path)


def test_labels_tell_spikes_that_mark_a_state_from_glitches():
    random = np.random.default_rng(0)
    drift = np.sin(np.arange(len(PATH)) / 9) + random.normal(0, 0.2, len(PATH))
    spiky = drift + (random.random(len(PATH)) < 0.3 * PATH) * random.uniform(20, 60, len(PATH))
    assert np.mean(states(spiky, learn(spiky, True)) == PATH) > 0.9
    dirty = fridge(PATH)
    dirty[inside_runs(PATH, 40)] = random.uniform(900, 1100, 40)
    assert_array_equal(states(dirty, learn(dirty, True)), PATH)


@both_ways
@pytest.mark.parametrize(
    "sensor",
    [
        lambda random, path: random.normal(4 + 14 * path, 2 + 2 * path).clip(0),
        lambda random, path: random.uniform(20 + 4 * path, 25 + 4 * path),
        lambda random, path: random.normal(path, 0.02),
    ],
)
def test_a_rounded_measure_stays_a_measure(labelled, sensor):
    random = np.random.default_rng(0)
    rounded = sensor(random, PATH).round()
    result = learn(rounded, labelled)
    assert np.mean(states(sensor(random, OTHER), result) == OTHER) > 0.98
    assert states([rounded.min()] * 50 + [rounded.max() + 2] * 50, result)[-1] == 1


@both_ways
@pytest.mark.parametrize("values", [(0, 0.2), (-1, 1)])
def test_two_values_in_any_unit_do_as_well_as_0_and_1(labelled, values):
    flags = (np.random.default_rng(0).random(len(PATH)) < 0.02 + 0.3 * PATH).astype(int)
    readings = np.take(values, flags)
    expected = states(flags, learn(flags, labelled))
    assert agreement(states(readings, learn(readings, labelled)), expected) > 0.99


def test_a_heavily_loaded_die_is_still_symbols():
    random = np.random.default_rng(0)
    rolls = np.where(random.random(len(PATH)) < 0.8 * PATH, 6, random.integers(1, 7, len(PATH)))
    assert learn(rolls, False).model.emission.type == "categorical"


def test_only_the_usual_ranges_of_angles_are_angles():
    angles = np.random.default_rng(0).vonmises(np.pi * PATH, 2)
    assert learn(angles, True).model.emission.type == "von_mises"
    assert learn(angles + 1, True).model.emission.type != "von_mises"


def test_a_tank_that_fills_and_drains_is_no_counter():
    level = np.tile(np.r_[np.arange(300.0), 225, 150, 75], 5)
    path = (np.diff(level, prepend=0) < 0).astype(int)
    assert learn(level, True, path).choices


def mixed(path, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "level": random.normal(2.0 * path, 1),
            "mode": np.where(random.random(len(path)) < 0.2 + 0.5 * path, "eco", "full"),
            "flow": (random.random(len(path)) < 0.5) * random.gamma(0.8, 1 + 3 * path),
            "door": random.random(len(path)) < 0.1 + 0.3 * path,
            "noise": random.normal(50, 3, len(path)),
        }
    )


@both_ways
def test_mixed_columns_each_get_their_family_and_no_reading_is_an_error(labelled):
    frame = mixed(PATH)
    result = learn(frame, labelled)
    model = HMM.from_dict(result.model.to_dict())
    assert {part.type: part.features for part in model.emission.parts} == {
        "gaussian": ("level", "noise"),
        "categorical": ("mode",),
        "gamma": ("flow",),
        "bernoulli": ("door",),
    }
    assert [sentence.split("'")[1] for sentence in result.choices] == list(frame)
    assert_allclose(posterior(frame, model=model).log_likelihood, result.log_likelihood, rtol=0.05)
    expected = decode_path(frame, model=model).indices
    assert np.mean(expected == PATH) > 0.99
    for form in frame.to_numpy().tolist(), frame.to_dict("records"):
        assert_array_equal(decode_path(form, model=model).indices, expected)
        assert_allclose(learn(form, labelled).log_likelihood, result.log_likelihood)
    odd = posterior([{"mode": "boost"}, {"flow": -1}, {"door": 2}], model=model)
    assert_allclose(odd.filtered, posterior([None] * 3, model=model).filtered)


@both_ways
def test_units_and_the_order_of_columns_and_sequences_change_nothing(labelled):
    frames = [mixed(path, seed) for seed, path in enumerate(PATH.reshape(8, -1))]
    labels, test = list(PATH.reshape(8, -1)), mixed(OTHER, 9)

    def changed(frame):
        return frame.assign(level=frame.level * 1e6 - 5e6, flow=frame.flow / 1e4).iloc[:, ::-1]

    first = fit(frames, labels=labels if labelled else None, states=2)
    second = fit([*map(changed, frames[::-1])], labels=labels[::-1] if labelled else None, states=2)
    assert first.choices == second.choices[::-1]
    assert agreement(states(test, first), states(changed(test), second)) == 1


def test_bursty_counts_from_two_states_get_two():
    readings = SENSORS["bursty counts"](PATH[:3500], np.random.default_rng(0))
    result = fit([readings], states={"min": 1, "max": 6}, restarts=4)
    assert (len(result.model.states), result.model.emission.type) == (2, "negative_binomial")
    assert [row["states"] for row in result.selection] == [1, 2, 3, 4, 5, 6]


def test_four_plain_levels_get_four_normal_states():
    path = sticky_path(4000, 4, states=4)
    result = fit([np.random.default_rng(0).normal(10 + 5 * path, 1)], states={"min": 2, "max": 5})
    assert (len(result.model.states), result.model.emission.type) == (4, "gaussian")


@both_ways
def test_a_failed_machine_is_surprising(labelled):
    readings = fridge(PATH) + 300
    model = learn(readings, labelled).model
    usual = np.quantile(decode_path(readings, model=model, surprise=True).surprise, 0.999)
    failed = decode_path([302] * 9 + [250, 0] * 20, model=model, surprise=True).surprise
    assert min(failed[9:]) > usual


BEST_BY_HAND = {
    "rounded": {"type": "categorical", "ignore_unknown": True},
    "clipped above": {"type": "student_t"},
    "stuck": {"type": "gaussian"},
    "zero-heavy": {"type": "gamma", "zeros": True},
    "zero-heavy counts": {"type": "poisson", "zeros": True},
    "wide-ranging": {"type": "lognormal"},
    "heavy tails": {"type": "student_t"},
    "two levels each": {"type": "gaussian_mixture"},
    "angles": {"type": "von_mises"},
    "glitchy": {"type": "student_t"},
    "beside a coin": {"type": "gaussian"},
    "beside two clusters": {"type": "gaussian"},
    "correlated": {"type": "gaussian"},
}


@pytest.mark.parametrize("name", BEST_BY_HAND)
def test_without_labels_it_nears_the_right_family_with_them(name):
    expert = held_out_accuracy(name, BEST_BY_HAND[name], labelled=True, seed=5)
    assert held_out_accuracy(name, None, labelled=False, seed=5) > expert - 0.01


RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("cells", "what"),
    [
        (np.arange(400), "running counter"),
        (-np.arange(400), "running counter"),
        (1.7e9 + np.cumsum(RANDOM.random(400)), "running counter"),
        (np.cumsum(RANDOM.poisson(3, 400)) % 1000, "running counter"),
        (RANDOM.permutation(400), "holds ids"),
        (RANDOM.integers(10**9, size=400), "holds ids"),
        ([f"note {n} on the pump" for n in range(400)], "free text"),
        (["a"] * 200 + ["b"] * 200, "an id for each sequence"),
        ([17] * 200 + [4] * 200, "an id for each sequence"),
    ],
)
def test_what_is_no_reading_is_refused_by_name(cells, what):
    frame = pd.DataFrame({"power": fridge(PATH[:400]), "other": cells})
    with pytest.raises(InvalidRequest, match=f"'other' .*{what}.*columns"):
        fit([frame[:200], frame[200:]], states=2)
    chosen = fit([frame], states=2, emission={"type": "auto", "features": ["power"]})
    assert chosen.model.features == ("power",)


def test_a_word_among_numbers_is_named():
    with pytest.raises(InvalidRequest, match=r"step 2 .*'ERR', which is not a number"):
        fit([[1.5, 2.5, "ERR", 1.0, 3.5]], states=2)


@pytest.mark.parametrize(
    ("options", "family"),
    [
        ({"emission": "gaussian"}, "gaussian"),
        ({"emission": {"covariance": "tied"}}, "gaussian"),
        ({"emission": {"type": "auto", "components": 2}}, "gaussian_mixture"),
        ({"emission": {"order": 1}}, "autoregressive"),
        ({"method": "bayes", "draws": 20, "priors": {"emission": {"mean": 3}}}, "gaussian"),
    ],
)
def test_a_family_or_its_option_or_prior_gives_exactly_that_family(options, family):
    result = learn(SENSORS["skewed"](PATH[:300], RANDOM), True, PATH[:300], **options)
    emission = result.model.emission
    assert (emission.type, emission.outliers, result.choices) == (family, None, None)


def test_a_start_keeps_its_families_and_gets_new_bounds():
    first = learn(mixed(PATH), True).model
    again = fit([mixed(OTHER, 1).to_numpy().tolist()], start=first).model
    assert [part.type for part in again.emission.parts] == [p.type for p in first.emission.parts]
    assert again.emission.parts[0].outliers.high[0] == mixed(OTHER, 1).level.max()


def test_a_bayesian_fit_and_a_few_labels_work_too():
    readings, labels = fridge(PATH[:1500]), np.where(np.arange(1500) % 50, None, PATH[:1500])
    readings[7] = 65535
    names = [None if label is None else ("z", "a")[label] for label in labels]
    result = fit([readings], labels=[names], method="bayes")
    assert result.converged
    assert_allclose(result.model.emission.means[:, 0], [90, 2], rtol=0.02)


@pytest.mark.parametrize(
    "readings",
    [
        [1.0, 1.2, 5.0, 5.3],
        [0] * 30,
        [7.5] * 30,
        ["a", "b", "a", "a"],
        [0, 0, 0, 9] * 4,
        [0, 0, 0, 0, 50.5, 70, 0, 61] * 5,
    ],
)
def test_very_little_data_gives_a_model(readings):
    assert np.isfinite(fit([[], readings, []], states=2).log_likelihood)


def test_progress_never_falls_and_limits_hold():
    seen = []
    learn(mixed(PATH), False, progress=seen.append)
    assert {"exploring", "choosing", "converging"} <= {each.stage for each in seen}
    overall = [each.overall for each in seen]
    assert overall == sorted(overall)
    assert 0 == overall[0] < 0.5 < overall[-1] <= 1
    with pytest.raises(TooLarge, match="Name a family"):
        learn(mixed(PATH), False, max_work=1e8)
