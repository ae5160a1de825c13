"""Several series in one table are noticed, and one series is left alone."""

import numpy as np
import pandas as pd
import pytest

from tests.tables.logs import PLAIN, TIMED, pump_log
from trellisd import InvalidRequest, decode_table, fit_table

LOG = pump_log()
IN_BLOCKS = LOG.sort_values(["pump", "time"])
NUMBERED = IN_BLOCKS.assign(pump=IN_BLOCKS.pump.str[1].astype(int))
SECONDS = (LOG.time - LOG.time[0]).dt.total_seconds()
STEPS = np.arange(600)
SEVERAL = {
    "by time": LOG,
    "in blocks": IN_BLOCKS,
    "shuffled": LOG.sample(frac=1, random_state=0),
    "numbered": NUMBERED,
    "numbered, in turns": LOG.assign(pump=STEPS % 3, time=STEPS // 3),
    "written": IN_BLOCKS.assign(time=IN_BLOCKS.time.dt.strftime("%d/%m/%Y %H:%M:%S")),
    "a short second": IN_BLOCKS[:153],
    "in years": NUMBERED.assign(time=SECONDS).rename(columns={"time": "years"}),
    "a clock of any name": NUMBERED.assign(time=SECONDS).rename(columns={"time": "Laufzeit"}),
}
ONE = LOG.assign(flow=(10 * LOG.flow).round(), time=STEPS).drop(columns="pump")
SINGLE = {
    "plain": ONE,
    "a rounded clock": ONE.assign(
        time=STEPS // 3, volts=np.random.default_rng(0).integers(0, 99, 600)
    ),
    "a clock that steps back": ONE.assign(time=STEPS - 5 * (STEPS > 300)),
    "rows sent twice": pd.concat([ONE, ONE[:50]]).sort_values("time"),
    "shuffled": ONE.sample(frac=1, random_state=0),
    "newest first": ONE[::-1],
    "shifts": ONE.assign(operator=np.array(["ann", "bo"])[STEPS // 50 % 2]),
    "months": ONE.drop(columns="time").assign(year=STEPS // 12, month=STEPS % 12),
    "a tank that fills": ONE.drop(columns="time").assign(
        level=STEPS % 50, mode=np.array(["a", "b"])[STEPS // 130 % 2], row=STEPS
    ),
    "one device": ONE.assign(time=STEPS // 2, device="a"),
    "days": ONE.assign(
        date=[f"2026-01-{1 + n // 24:02}" for n in STEPS], time=[f"{n % 24}:00" for n in STEPS]
    ),
}


@pytest.mark.parametrize("name", SEVERAL)
def test_several_series_are_refused_by_name(name):
    for call in (
        lambda: decode_table(SEVERAL[name], model=PLAIN),
        lambda: fit_table(SEVERAL[name], states=2),
    ):
        with pytest.raises(InvalidRequest, match="by='pump', time="):
            call()
    assert len(decode_table(SEVERAL[name], model=PLAIN, one_sequence=True)) == len(SEVERAL[name])


@pytest.mark.parametrize("name", SINGLE)
def test_one_series_is_left_alone(name):
    assert len(decode_table(SINGLE[name], model=PLAIN)) == len(SINGLE[name])


def test_devices_that_take_turns_are_known_by_their_name():
    with pytest.raises(InvalidRequest, match="by='deviceId'"):
        decode_table(ONE.assign(deviceId=STEPS % 2), model=PLAIN, time="time")


def test_two_columns_may_name_a_series_together():
    site, unit = np.array(["a", "b"])[STEPS % 2], np.array(["x", "y"])[STEPS // 2 % 2]
    log = ONE.assign(site=site, unit=unit, time=STEPS // 4)
    for by in None, "site":
        with pytest.raises(InvalidRequest, match=r"by=\['site', 'unit'\], time='time'"):
            decode_table(log, model=PLAIN, by=by, time="time")
        assert len(decode_table(log, model=PLAIN, by=by, time="time", one_sequence=True)) == 600
    assert len(decode_table(log, model=PLAIN, by=["site", "unit"], time="time")) == 600


def test_a_rounded_clock_within_each_sequence_is_left_alone():
    mode = np.random.default_rng(0).choice(list("abc"), 600)
    log = ONE.assign(device=STEPS % 2, time=STEPS // 6, mode=mode)
    assert len(decode_table(log, model=PLAIN, by="device", time="time")) == 600


def test_a_timed_model_names_the_devices_before_it_asks_for_times():
    with pytest.raises(InvalidRequest, match="by='pump', time='time'"):
        decode_table(LOG, model=TIMED)


def test_sequences_out_of_order_ask_for_their_times():
    with pytest.raises(InvalidRequest, match="time='time'"):
        decode_table(SEVERAL["shuffled"], model=PLAIN, by="pump")


def test_no_id_or_time_is_taken_for_a_reading():
    log = NUMBERED.assign(
        time=SECONDS, row=STEPS, site=NUMBERED.pump // 2, msg_id=STEPS * 7 % 601, state_id=STEPS % 2
    )
    result = fit_table(log, by="pump", time="time", states=2, emission="gaussian")
    assert (result.columns, result.model.features) == (["flow"], ("flow",))
    assert list(result.left_out) == ["truth", "row", "site", "msg_id", "state_id"]
    with pytest.raises(InvalidRequest, match="time='time'"):
        fit_table(log, by="pump", states=2)
    whole = fit_table(
        NUMBERED.assign(time=SECONDS), one_sequence=True, states=2, emission="gaussian"
    )
    assert whole.columns == ["flow"]
