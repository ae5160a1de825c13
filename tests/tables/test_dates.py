import io
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from trellisd import InvalidRequest
from trellisd.tables import Hints, read_file
from trellisd.tables.sequences import Roles, find_sequences

MOMENTS = [datetime(2026, 12, 31, 0, 5, tzinfo=UTC) + timedelta(hours=12 * n) for n in range(4)]
SECONDS = [moment.timestamp() for moment in MOMENTS]


def arrange(cells, header="time;v", notes=None, **roles):
    text = "\n".join([header, *(f"{cell};1" for cell in cells)])
    table = read_file(io.BytesIO(text.encode()), Hints(separator=";", header_line=1))
    tell = ([] if notes is None else notes).append
    return find_sequences(table, Roles.read(**{"time": "time"} | roles), tell)


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M",
        "%Y-%m-%d %H:%M:%S.%f+00",
        "%Y-%m-%d %H:%M:%S,000",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y-%m-%d %I:%M %p",
        "%Y%m%dT%H%M%S",
        "%Y%m%d%H%M%S",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M",
        "%d/%m/%Y, %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%m/%d/%y %H:%M",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %I:%M%p",
        "%a, %d %b %Y %H:%M:%S GMT",
        " %d.%m.%Y %H:%M +0000 ",
    ],
)
def test_each_spelling_gives_the_same_seconds(spelling):
    times = arrange(moment.strftime(spelling) for moment in MOMENTS).times
    assert (times.values.tolist(), times.in_seconds) == (SECONDS, True)


def test_cells_may_differ_in_form():
    cells = ["2026-12-31T01:05+01:00", "2026-12-31 12:05", "1.1.2027 0:05", "2027-01-01T12:05Z"]
    assert arrange(cells, date_order="dmy").times.values.tolist() == SECONDS
    local = arrange([cells[0], "2026-12-31 21:05"], timezone="Asia/Tokyo")
    assert local.times.values.tolist() == SECONDS[:2]
    assert arrange(["30.12.2026 23:00", "31.12.2026"]).times.gaps()[1] == 3600


def test_unix_times_need_their_unit_unless_it_is_seconds():
    assert arrange(SECONDS).times.in_seconds
    milliseconds = [int(1000 * second) for second in SECONDS]
    with pytest.raises(InvalidRequest, match="--time-unit ms"):
        arrange(milliseconds)
    assert arrange(milliseconds, time_unit="ms").times.values.tolist() == SECONDS


def test_a_date_that_could_be_either_way_round_is_settled_by_the_user():
    cells = ["01/01/2026 08:00", "01/02/2026 08:00"]
    with pytest.raises(InvalidRequest, match=r"Line 3.*2026-02-01 or 2026-01-02.*--date-order dmy"):
        arrange(cells)
    assert arrange(cells, date_order="dmy").times.gaps()[1] == 31 * 86400
    assert arrange(cells, date_order="mdy").times.gaps()[1] == 86400
    with pytest.raises(InvalidRequest, match=r"Line 2.*another order"):
        arrange(["13/01/2026", "01/13/2026"])
    with pytest.raises(InvalidRequest, match="--date-order ymd"):
        arrange(["26-12-30", "26-12-31"])


@pytest.mark.parametrize("bad", ["", "31.02.2026 08:00", "2026-12-31 25:00", "8 h", "1e999"])
@pytest.mark.parametrize("good", ["2026-12-31 08:00", "31.12.2026 08:00", "5"])
def test_a_bad_time_names_its_line(good, bad):
    with pytest.raises(InvalidRequest, match="Line 4, column 'time'"):
        arrange([good, good, bad, good])


def test_dates_and_times_of_day_in_two_columns():
    cells = ["30.12.2026;23:59:30", "31.12.2026;0:00:10"]
    assert arrange(cells, "day;time;v", time=["day", "time"]).times.gaps()[1] == 40
    with pytest.raises(InvalidRequest, match=r"Line 3.*has no date"):
        arrange(cells, "day;time;v")
    assert arrange(["11:59 AM", "12:01 PM"]).times.gaps()[1] == 120


def autumn():
    moments = pd.date_range("2026-10-24 23:00", periods=12, freq="20min", tz="UTC")
    return moments.tz_convert("Europe/Berlin").strftime("%d.%m.%Y %H:%M").tolist()


def test_a_repeated_hour_is_sorted_with_a_note_or_told_apart_by_its_zone():
    notes = []
    assert 0 in arrange(autumn(), notes=notes).times.gaps()[1:]
    assert "Line 8" in notes[0]
    assert "--timezone" in notes[0]
    both = [f"{device};{cell}" for cell in autumn() for device in "ab"]
    for cells in both, both[::-1]:
        found = arrange(cells, "id;time;v", by="id", timezone="Europe/Berlin")
        assert set(found.times.gaps()[1:][found.inside()]) == {1200}


def test_a_zone_refuses_what_it_cannot_place():
    with pytest.raises(InvalidRequest, match="out of order there"):
        arrange(np.random.default_rng(0).permutation(autumn()), timezone="Europe/Berlin")
    with pytest.raises(InvalidRequest, match=r"Line 3.*skip"):
        arrange(["2026-03-29 01:30", "2026-03-29 02:30"], timezone="Europe/Berlin")


def test_equal_times_keep_their_order_in_whichever_direction_the_file_runs():
    assert arrange([1, 3, 2, 2, 4]).order.tolist() == [0, 2, 3, 1, 4]
    assert arrange([4, 3, 2, 2, 1]).order.tolist() == [4, 3, 2, 1, 0]


@pytest.mark.parametrize("fraction", ["", ".250", ".000125", ".250000000"])
@pytest.mark.parametrize(
    "offsets", [["", ""], ["Z", "Z"], ["-03:30", "-03:30"], ["+02:00", "+01:00", "+02:00"]]
)
def test_times_of_one_width_keep_their_fractions_and_each_its_offset(fraction, offsets):
    cells = [f"2026-10-2{day} 08:00:00{fraction}{zone}" for day, zone in enumerate(offsets)]
    expected = [pd.Timestamp(cell).timestamp() for cell in cells]
    assert arrange(cells).times.values.tolist() == pytest.approx(expected, abs=1e-6, rel=0)


@pytest.mark.parametrize("damaged", ["+026-01-02", "-026-01-02"])
def test_a_damaged_date_of_the_usual_width_is_refused(damaged):
    with pytest.raises(InvalidRequest, match="Line 3"):
        arrange([f"{day} 08:00:00" for day in ("2026-01-01", damaged, "2026-01-03")])
