from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from trellisd import InvalidRequest
from trellisd.data import (
    Clock,
    Columns,
    Series,
    read_sequences,
    read_series,
    read_times,
    read_times_of,
)
from trellisd.data.times import parse_times

START = datetime(2026, 12, 31, 8, tzinfo=UTC)
GAPS = [0, 0.1, 0, 0.000001, 315_360_000]
MOMENTS = [START + timedelta(seconds=s) for s in np.cumsum(GAPS)]
NAIVE = [moment.replace(tzinfo=None) for moment in MOMENTS]
TOKYO = [moment.astimezone(ZoneInfo("Asia/Tokyo")) for moment in MOMENTS]
BERLIN = Clock("Europe/Berlin")
FORMS = {
    "offsets": [moment.isoformat() for moment in TOKYO],
    "spaces": list(map(str, NAIVE)),
    "mixed": [f"{NAIVE[0]} UTC", f" {NAIVE[1]}z", str(TOKYO[2]), NAIVE[3], MOMENTS[4]],
    "basic": [moment.strftime("%Y%m%dT%H%M%S.%fZ") for moment in MOMENTS],
    "datetimes": TOKYO,
    "numpy": np.array(NAIVE, "M8[ns]"),
    "numpy scalars": list(np.array(NAIVE, "M8[us]")),
    "numpy text": np.array(list(map(str, NAIVE))),
    "pandas": pd.Series(TOKYO, index=[9, 7, 5, 3, 1]),
    "pandas text": pd.Series(list(map(str, NAIVE))),
    "pandas index": pd.DatetimeIndex(NAIVE),
    "polars": pl.Series(TOKYO),
    "arrow": pa.array(TOKYO),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_date_gives_the_same_seconds_and_exact_gaps(form):
    times = read_times(FORMS[form], 5)
    assert times.values == pytest.approx([m.timestamp() for m in MOMENTS], abs=3e-7, rel=0)
    assert times.in_seconds
    assert times.gaps().tolist() == GAPS
    assert times[1:].gaps(times.values[0]).tolist() == GAPS[1:]
    assert read_times(times.to_json()).gaps().tolist() == GAPS
    assert times[np.array([3, 1])].tolist() == [times.tolist()[3], times.tolist()[1]]


@pytest.mark.parametrize(
    "given", [[1, 2.5], ["2026-01-01", "2026-01-01 01:00+00:00"], TOKYO, [date(2026, 1, 1)], []]
)
def test_times_are_echoed_as_given(given):
    assert list(map(repr, read_times(given).tolist())) == list(map(repr, given))


def test_numbers_keep_their_unit_unless_it_is_named():
    plain = read_times(np.array([0, 1500]))
    assert (plain.values.tolist(), plain.in_seconds) == ([0, 1500], False)
    named = read_times([0, 1500], clock=Clock(time_unit="ms"))
    assert (named.values.tolist(), named.in_seconds, named.tolist()) == ([0, 1.5], True, [0, 1500])
    assert read_times([1_800_000_000]).in_seconds
    for durations in pd.to_timedelta([1, 2], "m"), [np.timedelta64(m, "m") for m in (1, 2)]:
        assert read_times(durations).to_json() == [60, 120]


@pytest.mark.parametrize(
    "bad",
    [
        None,
        np.nan,
        np.inf,
        10**400,
        True,
        "",
        "soon",
        "1701011012345",
        "2026-13-01",
        [1],
        {},
        pd.NaT,
    ],
)
@pytest.mark.parametrize("good", [5, "2026-01-01"])
def test_a_bad_time_names_its_step(good, bad):
    with pytest.raises(InvalidRequest, match="time at step 11 is") as caught:
        read_times([good, bad], first_step=10)
    assert caught.value.step == 11
    with pytest.raises(InvalidRequest, match="time at step 0 is"):
        read_times([bad])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([1, 3, 2], "step 2 is 2, which is before"),
        ([-1, 3, 4], "step 0 is -1, which is before"),
        ([1, 2], "2 times for 3 steps"),
        ([1, 2, "2026-01-01"], "not both"),
        (pl.Series([START, None, START]), "step 1 is missing"),
        (pd.Series([1, None, 2], dtype="Int64"), "step 1 is missing"),
        ("2026-01-01", "Use a list"),
        (np.zeros((3, 1)), "Use a list"),
        (pd.DataFrame({"t": [1, 2, 3]}), "Use a list"),
    ],
)
def test_refusals(given, message):
    with pytest.raises(InvalidRequest, match=message):
        read_times(given, 3, after=0)


@pytest.mark.parametrize(
    ("zone", "minutes"),
    [("Europe/Berlin", 10), ("America/Havana", 60), ("Australia/Lord_Howe", 30)],
)
def test_a_year_of_wall_clock_times_is_evenly_spaced(zone, minutes):
    moments = pd.date_range("2026-01-01", "2027-01-01", freq=f"{minutes}min", tz="UTC")
    times = read_times(moments.tz_convert(zone).tz_localize(None), clock=Clock(zone))
    assert set(times.gaps()[1:]) == {60 * minutes}
    assert times.values[0] == moments[0].timestamp()


def test_a_zone_applies_only_where_there_is_no_offset():
    times = read_times(["2026-07-01 12:00", "2026-07-01 12:00Z"], clock=BERLIN)
    assert times.gaps()[1] == 7200
    assert read_times(["1970-01-01 05:30"], clock=Clock("+05:30")).values[0] == 0
    before = read_times(["2026-10-25 02:50"], clock=BERLIN).values[0]
    assert read_times(["2026-10-25 02:00"], clock=BERLIN, after=before).gaps(before)[0] == 600
    with pytest.raises(InvalidRequest, match="does not exist in Europe/Berlin"):
        read_times(["2026-03-29 02:30"], clock=BERLIN)
    for zone in "Berlin", "", "../x", "Europe", 1, {}:
        with pytest.raises(InvalidRequest, match="timezone is"):
            Clock(zone)


def test_units_never_meet_in_silence():
    milliseconds = [1_800_000_000_000]
    with pytest.raises(InvalidRequest, match=r"times\[0\].*time_unit='ms'"):
        read_times_of([milliseconds], [1])
    assert read_times_of([milliseconds], [1], Clock(time_unit="ms")).values[0] == 1.8e9
    with pytest.raises(InvalidRequest, match="per second"):
        read_times(milliseconds).check_unit(True)
    with pytest.raises(InvalidRequest, match="no known unit"):
        read_times(NAIVE).check_unit(False)
    with pytest.raises(InvalidRequest, match="others numbers"):
        read_times_of([[1], NAIVE], [1, 5])


def test_a_series_keeps_its_times():
    series = Series(np.eye(2), Columns.of_numbers(2, ("a", "b")), times=read_times([3, 4]))
    wanted = Columns.of_numbers(1, ("b",))
    assert read_series(series, wanted)[1:].times.tolist() == [4]
    assert read_sequences([series, series], wanted).times.values.tolist() == [3, 4, 3, 4]


@pytest.mark.parametrize("ending", ["", "Z", ".125", ".000001-03:30", ".123456789+01:00"])
@pytest.mark.parametrize(
    "odd",
    [
        "2024-02-29T23:59:59",
        "2024-02-29 23:59:59",
        "2023-02-29T00:00:00",
        "0000-01-01T00:00:00",
        "-024-01-01T00:00:00",
        "2024-01-01T 1:00:00",
        "2024-01-01T00:00:60",
        "2024-01-01T00:00:0\u0661",
    ],
)
def test_a_time_among_many_is_read_as_it_is_alone(odd, ending):
    usual = f"2026-12-31T08:00:00{ending}"
    for cell in odd + ending, odd + ending.replace("0", "1"):
        try:
            expected = parse_times([usual, cell]).values
        except InvalidRequest:
            with pytest.raises(InvalidRequest, match="step 2000"):
                parse_times([usual] * 2000 + [cell])
        else:
            assert parse_times([usual] * 200 + [cell]).values[-2:].tolist() == expected.tolist()
