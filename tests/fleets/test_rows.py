"""What a fleet makes of rows as they really come."""

import re
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.emissions.families import example
from tests.fleets.plain_fleet import LEVELS, changes, row, run_of, simulated_rows
from tests.hmm.timed_models import random_model
from trellisd import HMM, Fleet, InvalidRequest
from trellisd.fleets.merging import MOST_AT_ONE_TIME

NOW = 1_800_000_000


def refusals(answer):
    return {each["row"]: each["detail"] for each in answer["refused"]}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (7, "Use an object"),
        (InvalidRequest("The line is cut off."), "cut off"),
        ({"time": 1, "x": 1}, "no 'device'"),
        (row(1, 1, ""), "no 'device'"),
        (row(1, 1, ["a"]), "text or a whole number"),
        (row(1, 1, True), "text or a whole number"),
        (row(1, 1, 1.5), "text or a whole number"),
        (row(1, 1, "\ud800"), "text or a whole number"),
        (row(1, 1, "x" * 257), "at most 256"),
        ({"device": "z", "x": 1}, "no 'time'"),
        (row("yesterday", 1, "z"), "ISO 8601"),
        (row([1], 1, "z"), "ISO 8601"),
        (row({"a": 1}, 1, "z"), "ISO 8601"),
        (row(True, 1, "z"), "ISO 8601"),
        (row(float("nan"), 1, "z"), "not finite"),
        (row(10**400, 1, "z"), "ISO 8601"),
        (row("2027-01-01\ud80000:00", 1, "z"), "ISO 8601"),
        (row("2027-01-01T00:00:00." + "0" * 40, 1, "z"), "Shorten"),
        (row(NOW * 1000, 1, "z"), "time_unit and timezone"),
        (row(NOW + 301, 1, "z"), "max_ahead"),
        (row(1, "hot", "z"), "'x'.* not a number"),
        (row(1, [1], "z"), "not a number"),
        (row(1, "\ud800", "z"), "not a number"),
        (row(1, float("inf"), "z"), "infinite"),
        ({"device": "z", "time": 1, "X": 1}, "spelt 'x'"),
        ({"device": "z", "time": 1, "volts": 1}, "none of the features"),
    ],
)
@pytest.mark.parametrize("places", [[0], [30], [3, 4, 17]])
def test_a_bad_row_costs_only_itself(bad, cause, places):
    rows, fleet, clean = simulated_rows(0, 3, 10), Fleet(LEVELS, 2), Fleet(LEVELS, 2)
    expected = clean.take(rows, NOW)
    for place in places:
        rows.insert(place, bad)
    answer = fleet.take(rows, NOW)
    assert list(refusals(answer)) == places
    for detail in refusals(answer).values():
        assert re.search(cause, detail)
        assert "step" not in detail
    assert answer | {"refused": []} == expected
    assert fleet.devices() == clean.devices()


def test_rows_that_no_path_can_take_are_refused_with_their_repeats():
    one_way = HMM.from_dict(
        {
            "states": ["new", "worn"],
            "initial": [1, 0],
            "transitions": [[0.5, 0.5], [0, 1]],
            "emission": {
                "type": "categorical",
                "features": ["x"],
                "symbols": ["n", "w", "never"],
                "probabilities": [[1, 0, 0], [0, 1, 0]],
            },
        }
    )
    fleet = Fleet(one_way, 3, on_break="error")
    rows = [*run_of(["n", "never", "w", "n", "n", "w"]), row(3, "n"), row(0, "w", "b")]
    answer = fleet.take(rows)
    assert list(refusals(answer)) == [1, 3, 4, 6, 7]
    assert changes(fleet.flush()) == {"a": [(0, "new", None), (2, "worn", "new")]}
    assert fleet.counts()["devices"] == 1
    # An earlier row may not make one impossible that was taken already.
    fleet.take([row(0, "n", "c"), row(2, "n", "c")])
    assert list(refusals(fleet.take([row(1, "w", "c"), row(3, "w", "c")]))) == [0]
    assert changes(fleet.flush()) == {"c": [(0, "new", None), (3, "worn", "new")]}


def test_a_known_device_may_lose_every_feature_but_keep_other_fields():
    fleet = Fleet(LEVELS, 0)
    fleet.take(run_of([4] * 5))
    answer = fleet.take([{"device": "a", "time": t, "volts": 3} for t in range(5, 35)])
    assert answer["taken"] == 30
    assert [e["missing"] for e in answer["events"] if e["type"] == "unusual"] == ["x"]
    assert fleet.device("a")["status"] == "unusual"
    assert fleet.counts()["by_status"] == {"online": 0, "offline": 0, "unusual": 1}


def test_a_covariate_must_come_before_it_can_be_left_out():
    fleet = Fleet(random_model(np.random.default_rng(0), 2, covariates=1), 1)
    answer = fleet.take([row(0, 1), row(1, 1) | {"z0": 2}, row(2, 1), row(3, 1)])
    assert list(refusals(answer)) == [0]
    assert fleet.take(row(4, 1))["taken"] == 1


def test_a_model_with_no_names_reads_value_or_the_one_other_field():
    fleet, key = Fleet(example("poisson"), 0), {"device": "a"}
    rows = [{"value": [1, 20], "note": ""}, {"counts": [6, 12]}, {}, {"m": 1, "n": 2}, {"value": 1}]
    answer = fleet.take([key | {"time": t} | each for t, each in enumerate(rows)])
    assert answer["taken"] == 3
    assert "Call it" in refusals(answer)[3]
    assert "the model takes 2" in refusals(answer)[4]


def test_times_come_back_as_they_were_given():
    times = [17, 17.5, 1.7e12, "2026-01-01 00:00", "2026-01-01T01:00:00,5+01:00", 1_799_999_999_123]
    fleet = Fleet(LEVELS, 0, time_unit="ms", transition_weight=0)
    events = []
    for t, time in enumerate(times):
        events += fleet.take(row(time, t % 2 * 2), NOW)["events"]
        found = fleet.device("a")
        assert repr(found["last_time"]) == repr(found["since"]) == repr(time)
    assert repr([event["time"] for event in events]) == repr(times)


def test_local_times_go_through_the_hour_that_clocks_repeat():
    minutes = ["01:50", "02:10", "02:30", "02:50", "02:10", "02:30", "02:50", "03:10"]
    rows = [row(f"2026-10-25 {each}", 1) for each in minutes]
    for size in 1, 3, 8:
        fleet = Fleet(LEVELS, 1, timezone="Europe/Berlin")
        calls = [rows[at : at + size] for at in range(0, 8, size)]
        assert sum(fleet.take(call, NOW)["taken"] for call in calls) == 8
        assert fleet.take(row("2026-10-25T02:10Z", 1), NOW)["repeats"] == 1
    assert "skip that hour" in refusals(fleet.take(row("2026-03-29 02:30", 1), NOW))[0]


def test_rows_without_times_are_stamped_and_count_every_time():
    fleet = Fleet(LEVELS, 1, time=None)
    for now in NOW, NOW, NOW - 60:
        assert fleet.take([{"device": 7, "x": 4}] * 2, now)["taken"] == 2
    assert fleet.device(7)["since"] == "2027-01-15T08:00:00.000Z"
    assert fleet.device("7")["readings"] == 6


def test_a_stuck_clock_cannot_fill_memory_or_count_a_row_twice():
    fleet, rows = Fleet(LEVELS, 2), [row(5, n / 1e4) for n in range(MOST_AT_ONE_TIME + 1)]
    assert "Check its clock" in refusals(fleet.take(rows))[MOST_AT_ONE_TIME]
    assert fleet.take(rows[:50])["repeats"] == 50
    fleet.take(run_of([0, 0, 0], first=6))
    assert len(fleet.snapshot()) < 2000


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_frames_give_what_their_rows_give(frame):
    rows = simulated_rows(3, 3, 20)
    for at, each in enumerate(rows):
        each["time"] = datetime.fromtimestamp(1.7e9 + each["time"], UTC)
        each["x"] = each["x"] if at % 7 else None
    answer = Fleet(LEVELS, 2).take(frame(rows))
    assert answer == Fleet(LEVELS, 2).take(rows)
    assert answer["events"][0]["time"] == "2023-11-14T22:13:20+00:00"


def test_numpy_numbers_are_numbers():
    answer = Fleet(LEVELS, 0).take(row(np.int64(3), np.float32(4), np.int64(12)))
    assert changes(answer["events"]) == {"12": [(3, "high", None)]}


def test_rates_of_an_unknown_unit_never_meet_seconds():
    model = random_model(np.random.default_rng(0), 2).to_dict() | {"per_second": False}
    assert list(refusals(Fleet(model, 0).take([row(1, 0), row("2026-01-01", 0)]))) == [1]
    with pytest.raises(InvalidRequest, match="no known unit"):
        Fleet(model, 0, time=None)


@pytest.mark.parametrize("share", [0.02, 0.5, 1])
def test_each_of_many_bad_rows_is_refused_as_it_is_alone(share):
    spoilers = [{"x": "hot"}, {"x": float("inf")}, {"time": "soon"}, {"time": [], "x": []}]
    spoilers += [{"device": ""}, {"time": "2027-01-01T00:00:00." + "0" * 40}]
    random = np.random.default_rng(0)
    rows = [
        row(t, 1) | (random.choice(spoilers) if random.random() < share else {}) for t in range(300)
    ]
    alone = [refusals(Fleet(LEVELS, 0).take([each], NOW)) for each in rows]
    answer = Fleet(LEVELS, 0).take(rows, NOW)
    assert refusals(answer) == {at: found[0] for at, found in enumerate(alone) if found}
    assert answer["taken"] == alone.count({})


@pytest.mark.parametrize("role", ["by", "time"])
def test_a_field_needs_a_name(role):
    with pytest.raises(InvalidRequest, match=f"{role} is ''"):
        Fleet(LEVELS, 0, **{role: ""})


def test_a_stored_fleet_whose_field_has_no_name_still_opens():
    fleet = Fleet(LEVELS, 0)
    vars(fleet.definition)["by"] = ""
    assert Fleet.restore(fleet.snapshot()).take([{"": "a", "time": 1, "x": 1}], NOW)["taken"] == 1
