from itertools import pairwise

import numpy as np
import pytest

from tests.hmm.timed_models import random_model
from tests.public_data import CASINO, PHAGE, read_casino, read_phage
from trellisd import InvalidRequest, SwitchCost, decode_path, tune
from trellisd.errors import TooLarge
from trellisd.hmm import HMM
from trellisd.tuning import grid_size, tune_sequences

SWITCH = SwitchCost(1)


def noisy_scores(seed=0, steps=400):
    truth = np.arange(steps) // 40 % 3
    return np.eye(3)[truth] + np.random.default_rng(seed).normal(0, 0.8, (steps, 3)), truth


def differences(tuning, steps):
    return {row.lag: round((1 - row.agreement) * steps) for row in tuning.rows}


@pytest.mark.parametrize("more", [{}, {"pin_commits": True}, {"min_duration": 4}])
@pytest.mark.parametrize("form", ["scores", "steps"])
def test_rows_are_what_decoding_with_each_pair_gives(form, more):
    data, truth = noisy_scores(steps=150)
    if form == "steps":  # in a new order at each step, so that positions are not ids
        orders = np.random.default_rng(1).permuted(np.tile([0, 1, 2], (150, 1)), axis=1).tolist()
        data = [[{"id": k, "score": data[t, k]} for k in order] for t, order in enumerate(orders)]
    labels = [None] * 50 + truth[50:].tolist()
    rows = tune(data, lags=[4, 0], weights=[0, 3], labels=labels, transition=SWITCH, **more).rows
    assert [(row.transition_weight, row.lag) for row in rows] == [(0, 0), (0, 4), (3, 0), (3, 4)]
    for row in rows:
        settings = {"transition": SWITCH, "transition_weight": row.transition_weight, **more}
        ids = decode_path(data, lag=row.lag, **settings).state_ids
        full = decode_path(data, **settings | {"pin_commits": False}).state_ids
        assert row.agreement == np.mean(np.equal(ids, full))
        assert row.accuracy == np.mean(np.equal(ids[50:], truth[50:].astype(str)))
        assert row.switches == sum(a != b for a, b in pairwise(ids))


@pytest.mark.parametrize("seed", range(3))
def test_it_recommends_the_most_accurate_weight_and_the_smallest_lag_near_its_full_path(seed):
    scores, truth = noisy_scores(seed)
    tuning = tune(scores, labels=truth, transition=SWITCH)
    best = tuning.recommended
    accuracy = {
        w: np.mean(decode_path(scores, transition=SWITCH, transition_weight=w).indices == truth)
        for w in {row.transition_weight for row in tuning.rows}
    }
    assert accuracy[best.transition_weight] == max(accuracy.values()) > accuracy[1]
    rows = [row for row in tuning.rows if row.transition_weight == best.transition_weight]
    assert best == min((row for row in rows if row.agreement >= 0.995), key=lambda row: row.lag)
    assert rows[-1].agreement == 1


@pytest.mark.parametrize(("weights", "expected"), [(None, 3), ([0, 1, 4, 50], 4)])
def test_without_labels_the_weight_is_the_nearest_to_the_one_given(weights, expected):
    tuning = tune(noisy_scores()[0], weights=weights, transition=SWITCH, transition_weight=3)
    assert (tuning.recommended.transition_weight, tuning.recommended.accuracy) == (expected, None)


def test_the_full_path_is_recommended_if_no_lag_is_close():
    tuning = tune(noisy_scores()[0], lag=0, weights=[4], transition=SWITCH)
    assert [row.lag for row in tuning.rows] == [0]
    assert (tuning.recommended.lag, tuning.recommended.agreement) == (None, 1)


def test_a_step_that_no_path_reaches_restarts_the_full_path_too():
    tuning = tune([[0, None], [None, 0]], weights=[1], transition=SwitchCost(None))
    assert (tuning.recommended.lag, tuning.recommended.switches) == (0, 1)


def test_a_callable_transition_and_a_single_step():
    tuning = tune([[0, 1]], labels=["b"], states=["a", "b"], transition=lambda a, b, t: 1)
    assert (tuning.recommended.lag, tuning.recommended.accuracy) == (0, 1)


def test_progress_rises_to_the_size_of_the_grid():
    calls = []
    tune(noisy_scores()[0], transition=SWITCH, progress=lambda *call: calls.append(call))
    assert calls == sorted(set(calls))
    assert calls[-1] == (grid_size(400), grid_size(400))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lags": []}, "at least one"),
        ({"lags": [1, -1]}, r"lags\[1\]"),
        ({"lags": [1], "lag": 2}, "both"),
        ({"weights": [True]}, r"weights\[0\]"),
        ({"weights": 2}, "a list"),
        ({"labels": ["0"]}, "2 ids"),
        ({"labels": ["0", 1.5]}, r"labels\[1\]"),
        ({"labels": ["on", "off"]}, "No label names a state"),
        ({"labels": [None, None]}, "No label names a state"),
        ({"n_best": 2}, "n_best"),
        ({"weight": 2}, "no field 'weight'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InvalidRequest, match=message):
        tune([[1, 0], [0, 1]], **options)


def test_a_huge_grid_is_refused():
    with pytest.raises(TooLarge):
        tune([[1, 0]], lags=range(10**9))


def test_the_dishonest_casino(data_dir):
    (rolls, dice, _), model = read_casino(data_dir), HMM.from_dict(CASINO)
    tuning = tune(rolls, model=model, weights=[1], labels=dice)
    assert differences(tuning, 300).items() >= {0: 58, 5: 25, 10: 13, 20: 0}.items()
    assert tuning.recommended.lag == 20
    assert tuning.recommended.accuracy == pytest.approx(0.907, abs=5e-4)


def test_the_lambda_phage(data_dir):
    bases, model = read_phage(data_dir), HMM.from_dict(PHAGE)
    tuning = tune(bases, model=model, lags=[100, 1000], weights=[1])
    assert differences(tuning, len(bases)) == {100: 729, 1000: 0}
    assert (tuning.recommended.lag, tuning.recommended.switches) == (1000, 6)


@pytest.mark.parametrize("moves", ["switch", "fixed", "timed"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"max_gap": 2.5}, {"min_duration": 3}, {"early_commit": True}, {"pin_commits": True}],
)
def test_many_short_sequences_are_tuned_as_each_is_decoded(moves, settings):
    random = np.random.default_rng(0)
    model = random_model(random, 3, timed=moves == "timed")
    settings = settings | ({"transition": SWITCH} if moves == "switch" else {"model": model})
    width = 3 if moves == "switch" else 1
    scores = [random.normal(2, 2, (steps, width)) for steps in random.integers(1, 90, 30)]
    times = [np.cumsum(random.integers(4, size=len(each))) for each in scores]
    names = list("012") if moves == "switch" else model.states
    labels = [random.choice(names, len(each)).tolist() for each in scores]
    grid = {"lags": [0, 2, 7], "weights": [1, 3]}
    for row in tune_sequences(scores, labels=labels, times=times, **grid, **settings).rows:
        chosen = settings | {"lag": row.lag, "transition_weight": row.transition_weight}
        paths = [
            decode_path(each, times=own, **chosen).state_ids
            for each, own in zip(scores, times, strict=True)
        ]
        assert row.accuracy == np.mean(np.concatenate(paths) == np.concatenate(labels))
        assert row.switches == sum(a != b for path in paths for a, b in pairwise(path))
