import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.tables.logs import PLAIN, RATES, TIMED, each_pump, pump_log, states_of
from trellisd import HMM, InvalidRequest, NoPath, decode_table, evaluate, fit, fit_table
from trellisd.tables import sequences

LOG = pump_log()
SHUFFLED = LOG.sample(frac=1, random_state=0)
ROLES = {"by": "pump", "time": "time"}
KINDS = {"pandas": pd.DataFrame, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}


def rows_of(frame):
    return pl.DataFrame(frame).to_dicts()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "settings", [{"model": TIMED}, {"model": PLAIN}, {"model": TIMED, "lag": 1, "min_duration": 3}]
)
def test_each_sequence_is_decoded_in_order_of_time_and_rows_stay_in_place(
    kind, settings, monkeypatch
):
    monkeypatch.setattr(sequences, "_BATCH_ROWS", 256)
    frame = KINDS[kind](SHUFFLED)
    decoded = decode_table(frame, **ROLES, **settings)
    assert type(decoded) is type(frame)
    expected = states_of(SHUFFLED, **settings)
    assert rows_of(decoded) == [
        r | {"state_id": s} for r, s in zip(rows_of(frame), expected, strict=True)
    ]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("max_gap", [None, 17])
def test_segments_are_those_of_each_sequence(kind, max_gap):
    settings = {"model": TIMED, "segments": True, "max_gap": max_gap}
    frame = KINDS[kind](SHUFFLED)
    runs = decode_table(frame, **ROLES, **settings)
    assert type(runs) is type(frame)
    fields = ["state_id", "start", "end", "first_index", "steps"]
    assert rows_of(runs) == [
        {"pump": rows.pump.iloc[0], **{name: getattr(run, name) for name in fields}}
        for rows, path in each_pump(LOG, **settings)
        for run in path.segments
    ]


def test_records_become_columns():
    more = {"explain": True, "confidence": True, "surprise": True, "n_best": 2}
    decoded = decode_table(SHUFFLED, model=TIMED, **ROLES, **more)
    for rows, path in each_pump(LOG, TIMED, **more):
        own = decoded.loc[rows.index]
        assert own.confidence.tolist() == [record.confidence for record in path.steps]
        assert own.cumulative_score.iloc[-1] == pytest.approx(path.total_score)
        assert own.surprise.tolist() == path.surprise
        assert own.state_id_2.tolist() == path.alternatives[0].state_ids


def test_a_pandas_frame_keeps_its_index_whose_levels_are_columns_too():
    odd = {"state_id": 1, "note": [{"a": 1}, 5, None] * 200, 7: 0.5}
    frame = pd.concat([SHUFFLED, pd.DataFrame(odd, SHUFFLED.index)], axis=1)
    frame = frame.astype({"pump": "category"}).set_index("time").tz_localize("Asia/Tokyo")
    before = frame.copy()
    decoded = decode_table(frame, model=RATES, **ROLES)
    assert decoded.state_id.tolist() == states_of(SHUFFLED, TIMED)
    assert list(decoded) == ["pump", "flow", "truth", "input_state_id", "note", 7, "state_id"]
    assert decoded.index.equals(frame.index)
    assert frame.equals(before)
    assert decode_table(frame, model=TIMED, **ROLES, segments=True).start[0] in frame.index


def test_several_columns_can_tell_sequences_apart():
    frame = SHUFFLED.assign(site=SHUFFLED.pump < "p2", slot=SHUFFLED.pump.str[1].astype(int) % 2)
    decoded = decode_table(frame, model=TIMED, by=["site", "slot"], time="time")
    assert decoded.state_id.tolist() == states_of(SHUFFLED, TIMED)


def test_a_file_gives_a_polars_frame(tmp_path):
    SHUFFLED.to_csv(path := tmp_path / "log.csv", index=False)
    expected = decode_table(SHUFFLED, model=TIMED, **ROLES)
    assert decode_table(path, model=TIMED, **ROLES).to_dicts() == rows_of(expected)


def test_columns_of_scores_need_no_model():
    frame = pl.DataFrame({"id": [1, 2, 1, 1], "low": [3, 0, 0, 3], "high": [0, 1, 1, 0]})
    for transition in {"type": "switch", "cost": 2}, lambda a, b, step: 2 * (a.id != b.id):
        decoded = decode_table(frame, by="id", transition=transition)
        assert decoded["state_id"].to_list() == ["low", "high", "low", "low"]


@pytest.mark.parametrize("known", [{"labels": "truth"}, {"states": 2, "seed": 1}])
def test_a_fit_is_that_of_the_sequences(known, caplog):
    groups = [rows for _, rows in LOG.groupby("pump")]
    options = known | {"labels": [rows.truth for rows in groups] if "labels" in known else None}
    times = [rows.time for rows in groups]
    expected = fit([rows[["flow"]] for rows in groups], times=times, emission="gaussian", **options)
    result = fit_table(SHUFFLED, **ROLES, emission="gaussian", **known)
    assert result.model == expected.model
    assert result.model.timed
    assert "goes back in time" in result.notes[0]
    assert caplog.messages == result.notes


def test_covariates_and_words_are_found_by_name():
    random = np.random.default_rng(0)
    valve = np.where(random.random(600) < np.where(LOG.truth == "run", 0.9, 0.1), "open", "shut")
    log = LOG.assign(load=random.normal(size=600), valve=valve)
    parts = [
        {"type": "categorical", "features": ["VALVE"]},
        {"type": "gaussian", "features": ["flow"]},
    ]
    emission = {"type": "independent", "parts": parts}
    model = fit_table(log, **ROLES, labels="truth", covariates="load", emission=emission).model
    assert (model.features, model.covariates) == (("valve", "flow"), ("load",))
    assert (decode_table(log, model=model, **ROLES).state_id == log.truth).mean() > 0.95
    assert fit_table(log, **ROLES, start=model, max_iterations=2).model.covariates == ("load",)
    log.loc[77, "valve"] = "stuck"
    with pytest.raises(InvalidRequest, match=r"'stuck'.* is row 77 of the frame"):
        decode_table(log, model=model, **ROLES)


def test_labels_alone_fit_a_chain():
    model = fit_table(LOG.drop(columns="flow"), **ROLES, labels="truth").model
    assert (model.emission, model.timed, model.states) == (None, True, ("idle", "run"))


def with_cell(column, cell):
    return LOG.assign(**{column: LOG[column].mask(LOG.index == 9, cell)})


PER_SECOND = HMM.from_dict(RATES | {"per_second": True})


@pytest.mark.parametrize(
    ("table", "changes", "message"),
    [
        (with_cell("pump", None), {}, "Row 9, column 'pump' is empty"),
        (with_cell("time", pd.NaT), {}, "Row 9, column 'time' has no time"),
        (with_cell("flow", np.inf), {}, "Row 9, column 'flow' is infinite"),
        (LOG, {"time": None}, "time='COLUMN'"),
        (LOG, {"by": "device"}, "No column is named 'device'. The frame has 'pump'"),
        (LOG, {"by": "time"}, "two roles"),
        (LOG, {"by": 1.5}, "by is 1.5"),
        (LOG, {"model": None}, "Give a model"),
        (LOG, {"model": "pump"}, "Use an HMM"),
        (LOG, {"lagg": 1}, "no field 'lagg'"),
        (LOG, {"segments": True, "confidence": True}, "A segment has no"),
        (LOG.assign(time=LOG.index), {"model": PER_SECOND}, "time_unit='s'"),
        (LOG[:0], {}, "no rows"),
        (pl.from_pandas(LOG).lazy(), {}, "in memory"),
    ],
)
def test_refusals(table, changes, message):
    with pytest.raises(InvalidRequest, match=message):
        decode_table(table, **{"model": TIMED} | ROLES | changes)


def test_a_refused_step_names_its_sequence_and_row():
    frame = pl.DataFrame({"id": ["a", "b", "b"], "x": [0.0, 0, -np.inf], "y": [0.0, 0, -np.inf]})
    with pytest.raises(NoPath, match="Step 1 of 'b' is row 2 of the frame"):
        decode_table(frame, by="id", transition={"type": "switch", "cost": 1})
    counts = with_cell("flow", 0.5).assign(flow=lambda log: log.flow.where(log.index == 9, 1))
    for call in fit_table, evaluate:
        with pytest.raises(InvalidRequest, match=r"whole number.* is row 9 of the frame"):
            call(counts, **ROLES, labels="truth", emission="poisson")


@pytest.mark.parametrize("frequency", ["D", "M"])
def test_pandas_periods_are_times(frequency):
    periods = pd.period_range("2026-01-01", periods=len(LOG), freq=frequency)
    by_period, by_date = (
        decode_table(LOG[["flow"]].assign(time=times), model=TIMED, time="time", surprise=True)
        for times in (periods, periods.to_timestamp())
    )
    assert by_period["surprise"].tolist() == by_date["surprise"].tolist()
