"""A fleet's timers, questions, changes of model and snapshots."""

import math
import pickle

import pytest

from tests.fleets.plain_fleet import LEVELS, changes, row, run_of, simulated_rows
from trellisd import Fleet, InvalidRequest
from trellisd.errors import NotFound


def kinds(events):
    return [(event["type"], event["state_id"]) for event in events]


def levels_with(**emission):
    document = LEVELS.to_dict()
    return document | {"emission": document["emission"] | emission}


def reordered(order):
    return {
        "states": [LEVELS.states[k] for k in order],
        "initial": LEVELS.initial[order],
        "transitions": LEVELS.transitions[order][:, order],
        "emission": levels_with(means=LEVELS.emission.means[order])["emission"],
    }


def test_max_wait_flushes_only_what_has_waited():
    fleet = Fleet(LEVELS, 10, max_wait=60)
    assert fleet.next_due() == math.inf
    fleet.take(run_of([0, 0]), now=1000)
    fleet.take(run_of([2, 2, 2], first=2), now=1030)
    assert (fleet.next_due(), fleet.tick(1059.9)) == (1060, [])
    assert kinds(fleet.tick(1060)) == [("change", "off")]
    assert (fleet.device("a")["state_id"], fleet.device("a")["guess"]) == ("off", "low")
    assert kinds(fleet.tick(1090)) == [("change", "low")]


@pytest.mark.parametrize("waking", [row(9, 4), row(0, 4), row(1, 4), row(9, "?")])
def test_silence_sends_a_device_offline_once_and_any_row_ends_it(waking):
    fleet = Fleet(LEVELS, 10, offline_after=600)
    fleet.take(run_of([4, 4]) + run_of([0], "b"), now=0)
    fleet.take(run_of([0], "b"), now=500)
    fleet.pause(100)
    assert fleet.tick(699) == []
    events = fleet.tick(700)
    assert kinds(events) == [("change", "high"), ("offline", "high")]
    assert events[1]["time"] == "1970-01-01T00:11:40.000Z"
    assert fleet.tick(1100) == []
    assert [each["device"] for each in fleet.devices(status="offline")["devices"]] == ["a"]
    assert kinds(fleet.take(waking, now=1100)["events"]) == [("online", "high")]
    assert fleet.counts()["by_status"]["offline"] == 0


def test_devices_are_paged_by_id_whatever_comes_and_goes():
    fleet = Fleet(LEVELS, 0)
    fleet.take([row(0, n % 2 * 4, f"Pump-{n * 7 % 20:02}") for n in range(20)])
    first = fleet.devices(limit=6)
    assert kinds(fleet.forget("Pump-05") + fleet.forget("Pump-06")) == [
        ("deleted", "high"),
        ("deleted", "off"),
    ]
    fleet.take(row(0, 2, "Pump-99"))
    rest = fleet.devices(after=first["next"])
    numbers = [int(each["device"][-2:]) for each in first["devices"] + rest["devices"]]
    assert (numbers, rest["next"]) == ([*range(6), *range(7, 20), 99], None)
    assert fleet.counts() == {
        "devices": 19,
        "by_state": {"off": 9, "low": 1, "high": 9},
        "by_status": {"online": 19, "offline": 0, "unusual": 0},
    }
    found = fleet.devices(state="high", search="pump-1", limit=2)
    assert [each["device"] for each in found["devices"]] == ["Pump-11", found["next"]]
    with pytest.raises(NotFound):
        fleet.device("Pump-05")
    with pytest.raises(InvalidRequest, match="Use one of"):
        fleet.devices(state="hihg")
    assert changes(fleet.take(row(-5, 0, "Pump-05"))["events"]) == {"Pump-05": [(-5, "off", None)]}


@pytest.mark.parametrize("settings", [{}, {"min_duration": 3, "confidence": True}])
def test_the_same_states_in_another_order_change_nothing(settings):
    rows = simulated_rows(4, 8, 60)
    fleet, unchanged = Fleet(LEVELS, 5, **settings), Fleet(LEVELS, 5, **settings)
    assert fleet.take(rows[:250]) == unchanged.take(rows[:250])
    assert fleet.change(model=reordered([2, 0, 1]), max_wait=5) == []
    assert fleet.devices() == unchanged.devices()
    events, expected = fleet.take(rows)["events"], unchanged.take(rows)["events"]
    assert events == [pytest.approx(event) for event in expected]


def test_waiting_rows_are_scored_again_under_a_new_model():
    fleet = Fleet(LEVELS, 5)
    fleet.take(run_of([2] * 8))
    assert fleet.change(model=levels_with(means=[2, 12, 14])) == []
    assert (fleet.device("a")["state_id"], fleet.device("a")["guess"]) == ("low", "off")
    assert changes(fleet.flush()) == {"a": [(3, "off", "low")]}


def test_waiting_rows_that_a_new_model_cannot_take_count_as_missing():
    counts = {"type": "poisson", "features": ["x"], "rates": [0.1, 2, 9]}
    fleet = Fleet(LEVELS, 3)
    fleet.take(run_of([0, 0, -1, 0.5, 0]))
    fleet.change(model=LEVELS.to_dict() | {"emission": counts})
    assert fleet.flush() == []
    assert fleet.device("a")["readings"] == 5


@pytest.mark.parametrize(
    "fields",
    [{"lag": 4}, {"min_duration": 2, "confidence": True}, {"model": levels_with(features=["y"])}],
)
def test_other_features_or_settings_flush_first_and_go_on(fields):
    fleet = Fleet(LEVELS, 3, min_duration=3)
    fleet.take(run_of([2, 2, 2, 4, 4, 4]))
    assert changes(fleet.change(**fields)) == {"a": [(3, "high", "low")]}
    answer = fleet.take([row(t, 4) | {"y": 4} for t in range(12)])
    assert (answer["taken"], answer["events"] + fleet.flush()) == (6, [])


def test_other_states_flush_and_start_afresh_from_the_last_time():
    fleet = Fleet(LEVELS, 3)
    fleet.take(run_of([4, 4]))
    assert kinds(fleet.change(model=LEVELS.to_dict() | {"states": list("xyz")})) == [
        ("change", "high")
    ]
    found = fleet.device("a")
    assert [found[name] for name in ("state_id", "since", "last_time")] == [None, None, 1]
    assert fleet.take(run_of([4, 4, 0]))["taken"] == 1
    assert changes(fleet.flush()) == {"a": [(2, "x", None)]}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"lag": None}, "needs a lag"),
        ({"model": "pump"}, "Use an HMM"),
        ({"model": {"transitions": [[1]]}}, "needs an emission"),
        ({"segments": True}, "whole sequence"),
        ({"n_best": 2}, "full path"),
        ({"by": None}, "by is None"),
        ({"time": "device"}, "time is 'device'"),
        ({"time": "at"}, "cannot become"),
        ({"offline_after": 0}, "above 0"),
        ({"max_wait": -1}, "0 or more"),
        ({"time_unit": "h"}, "Use s, ms"),
        ({"timezone": "Mars"}, "timezone"),
        ({"lagg": 1}, "no field"),
    ],
)
def test_a_bad_definition_is_refused_and_changes_nothing(fields, cause):
    fleet = Fleet(LEVELS, 3)
    fleet.take(run_of([4, 4]))
    before = fleet.snapshot()
    with pytest.raises(InvalidRequest, match=cause):
        fleet.change(**fields)
    assert fleet.snapshot() == before


def test_a_snapshot_keeps_timers_and_ids_and_is_checked():
    fleet = Fleet(LEVELS, 3, max_wait=10, offline_after=20)
    fleet.take(simulated_rows(5, 6, 9), now=100)
    fleet.pause(5)
    copy = pickle.loads(pickle.dumps(fleet))
    for now in 110, 124, 125:
        assert copy.tick(now) == fleet.tick(now)
    snapshot = fleet.snapshot()
    for damaged in b"", snapshot[:-1], snapshot[:99] + b"\xff" + snapshot[100:], "text":
        with pytest.raises(InvalidRequest, match="damaged"):
            Fleet.restore(damaged)
