"""The calls that only the console makes, with no browser."""

import json

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import linear_sum_assignment

from tests.service.console.using import csv_text, room_log
from trellisd import HMM
from trellisd.service.console.matching import assign, match_states
from trellisd.service.console.portrait import Decoding, portray

MODEL = {
    "transitions": [[0.9, 0.1], [0.2, 0.8]],
    "emission": {"type": "gaussian", "means": [30, 36], "variances": [9, 4], "features": ["sound"]},
}
LOG = csv_text(room_log(60))


def call(http, name, text=LOG, **choices):
    return http.post(f"/console/{name}", content=f"{json.dumps(choices)}\n{text}")


def test_the_assignment_gains_as_much_as_scipys():
    random = np.random.default_rng(0)
    for _ in range(200):
        rows = random.integers(0, 8)
        gains = random.integers(0, 6, (rows, rows + random.integers(0, 4))).astype(float)
        pairs = assign(gains)
        assert len({row for row, _ in pairs}) == len({column for _, column in pairs}) == rows
        best = gains[linear_sum_assignment(gains, maximize=True)].sum()
        assert sum(gains[pair] for pair in pairs) == best


@pytest.mark.parametrize(
    ("states", "labels", "matched"),
    [
        (["0", "1", "2"], ["0", "1"], {0: 1, 1: 0}),
        (["off", "on", "x"], ["off", "on"], {0: 0, 1: 1}),  # a name holds, however wrong
        (["low", "1", "on"], ["off", "on"], {1: 0, 2: 1}),
    ],
)
def test_only_states_with_no_labels_name_are_paired_off(states, labels, matched):
    assert match_states(states, labels, np.array([[1, 9], [8, 2], [3, 3]])) == matched


def test_a_portrait_has_the_laws_bins_and_weighs_steps_by_their_gaps():
    readings, states = np.array([[25.0], [31], [33], [40], [np.nan]]), np.array([0, 0, 1, 1, 0])
    seen = Decoding(readings, states, np.array([0, 4, 5]), np.array([0.0, 1, 3, 10, 500]))
    portrait = portray(HMM.from_dict(MODEL), seen)
    assert (portrait["shares"].tolist(), portrait["durations"]) == ([0.3, 0.7], [1.5, 7])
    (feature,) = portrait["features"]
    edges = feature["low"] + feature["width"] * np.arange(len(feature["fitted"][0]) + 1)
    for state, law in enumerate([stats.norm(30, 3), stats.norm(36, 2)]):
        assert feature["fitted"][state] == pytest.approx(np.diff(law.cdf(edges)), abs=0.01)
        assert feature["found"][state].sum() == 1


@pytest.mark.parametrize(
    ("header", "cells", "by", "time"),
    [
        ("day,hour,v", "2026-01-01,08:{n:02},{v}", [], ["day", "hour"]),
        ("machine,v", "m{half},{v}", ["machine"], []),
        ("where,stamp,v", "{turn},{tick},{v}", ["where"], ["stamp"]),
        ("v", "{n}", [], []),
    ],
)
def test_the_roles_of_columns_are_guessed(http, header, cells, by, time):
    lines = [
        cells.format(n=n, v=n * 7 % 11 + 0.5, half=n // 30, turn="ab"[n % 2], tick=n // 2)
        for n in range(60)
    ]
    found = call(http, "read", "\n".join([header, *lines]), guess=["by", "time"]).json()
    assert (found["by"], found["time"], found["readings"]) == (by, time, ["v"])


@pytest.mark.parametrize("name", ["read", "fit", "decode", "evaluate", "tune", "export"])
def test_bad_input_is_refused(http, name):
    assert http.post(f"/console/{name}", content=b"\xff\n").status_code == 422
    for text, choices in ("", {}), (LOG, {"encoding": "rot13"}), ("PAR1\x15", {}):
        assert call(http, name, text, model=MODEL, **choices).status_code == 422
    assert call(http, name, "a,b\n" * 3_000_000, model=MODEL).status_code == 413


def test_a_row_for_each_device_is_too_few_to_fit(http):
    assert "Check --by" in call(http, "fit", by=["minute"], states=2).json()["detail"]


@pytest.mark.parametrize(
    "fields",
    [{"observations": []}, {"previous": 2}, {"observations": ["a"]}, {"gap": -1}, {"model": 1}],
)
def test_a_bad_step_is_not_explained(http, fields):
    body = {"model": MODEL, "observations": [30]} | fields
    assert http.post("/console/explain", json=body).status_code == 422
