"""Every entry point reads a frame's columns by name, whatever their order."""

import asyncio

import numpy as np
import pandas
import polars
import pyarrow
import pytest
from numpy.testing import assert_allclose

import trellisd
from trellisd import HMM, FixedLagDecoder, InvalidRequest, SwitchCost
from trellisd.client import AsyncClient, Client
from trellisd.hmm import Gaussian

MOVES = [[0.9, 0.1], [0.1, 0.9]]
MEANS, VARIANCES = [[400, 900], [900, 400]], np.full((2, 2), 900)
ROOM = HMM(["a", "b"], MOVES, None, Gaussian(MEANS, VARIANCES, features=["co2", "light"]))
SAMPLE = ROOM.sample(120, seed=1)
TRUTH, (CO2, LIGHT) = SAMPLE.state_ids, SAMPLE.observations.T
TIMES = np.datetime64("2026-03-02T08:00:00.000") + np.arange(120) * np.timedelta64(1, "m")
EXTRAS = {"note": ["x", None, "y"] * 40, "time": TIMES, "on": [True, False] * 60}


@pytest.fixture(params=[pandas.DataFrame, polars.DataFrame, pyarrow.table])
def make(request):
    return request.param


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url) as client:
        client.put_model("room-by-name", ROOM)
        yield client


def likeliest(posterior):
    return [posterior.states[k] for k in posterior.smoothed.argmax(axis=1)]


def tuned(tuning):
    return TRUTH if tuning.recommended.accuracy == 1 else None


def pushed(frame, settings):
    decoder = FixedLagDecoder(2, **settings)
    return decoder.extend(frame).state_ids + decoder.finish().state_ids


LOCAL = {
    "decode": lambda x, s: trellisd.decode_path(x, **s).state_ids,
    "fixed lag": lambda x, s: trellisd.decode_path_fixed_lag(x, 2, **s).state_ids,
    "batch": lambda x, s: trellisd.decode_batch([x, x], **s)[1].state_ids,
    "stream": pushed,
    "posterior": lambda x, s: likeliest(trellisd.posterior(x, **s)),
    "tune": lambda x, s: tuned(trellisd.tune(x, labels=TRUTH, **s)),
}
REMOTE = {
    "decode": lambda c, x, s: c.decode(x, **s).state_ids,
    "batch": lambda c, x, s: c.decode_batch([x, x], **s)[1].state_ids,
    "stream": lambda c, x, s: [r.state_id for r in c.stream(x, lag=2, buffer=16, **s)],
    "posterior": lambda c, x, s: likeliest(c.posterior(x, **s)),
    "tune": lambda c, x, s: tuned(c.tune(x, labels=TRUTH, **s)),
}


@pytest.fixture(params=["readings", "scores"])
def case(request, make):
    """A frame in the wrong order, with columns to spare, and the settings to decode it with."""
    if request.param == "readings":
        return make({"light": LIGHT, "co2": CO2} | EXTRAS), {"model": ROOM}
    scores = {"b": CO2 / 10, "a": LIGHT / 10} | EXTRAS
    return make(scores), {"states": ["a", "b"], "transition": SwitchCost(1)}


@pytest.mark.parametrize("call", LOCAL)
def test_in_process(call, case):
    assert LOCAL[call](*case) == TRUTH


@pytest.mark.parametrize("call", REMOTE)
def test_through_the_client(call, case, client):
    assert REMOTE[call](client, *case) == TRUTH


@pytest.mark.parametrize("call", REMOTE)
def test_under_a_stored_model(call, client):
    frame = pandas.DataFrame({"light": LIGHT, "co2": CO2})
    assert REMOTE[call](client, frame, {"model": "room-by-name"}) == TRUTH
    with pytest.raises(InvalidRequest, match="no column named 'co2'"):
        REMOTE[call](client, frame.rename(columns={"co2": "CO2"}), {"model": "room-by-name"})


def test_through_the_async_client(server):
    async def decode():
        async with AsyncClient(server.url) as client:
            frame = polars.DataFrame({"light": LIGHT, "co2": CO2})
            return [record.state_id async for record in client.stream(frame, lag=2, model=ROOM)]

    assert asyncio.run(decode()) == TRUTH


def test_rows_of_a_frame_keep_their_names(client):
    rows = [row for _, row in pandas.DataFrame({"light": LIGHT, "co2": CO2} | EXTRAS).iterrows()]
    assert [record.state_id for record in client.stream(iter(rows), lag=2, model=ROOM)] == TRUTH
    assert client.decode(rows, model=ROOM).state_ids == TRUTH
    assert trellisd.decode_path(rows, model=ROOM).state_ids == TRUTH


def test_without_names_to_match_a_frame_is_read_in_order(make, client):
    unnamed = {"model": HMM(["a", "b"], MOVES, None, Gaussian(MEANS, VARIANCES))}
    for frame, settings in (
        (make({"y": CO2, "x": LIGHT}), unnamed),
        (make({"y": LIGHT, "x": CO2}), {"states": ["a", "b"]}),
    ):
        assert trellisd.decode_path(frame, **settings).state_ids == TRUTH
        assert client.decode(frame, **settings).state_ids == TRUTH


def test_scores_of_which_only_some_name_their_state_are_refused():
    with pytest.raises(InvalidRequest, match="no column named 'a'"):
        trellisd.decode_path(pandas.DataFrame({"b": CO2, "A": LIGHT}), states=["a", "b"])


@pytest.mark.parametrize("remote", [False, True])
def test_a_fit_records_the_names_and_reads_each_frame_by_them(make, client, remote):
    fit = client.fit if remote else trellisd.fit
    frames = [make({"co2": CO2, "light": LIGHT}), make({"light": LIGHT, "co2": CO2} | EXTRAS)]
    labels = [make({"state": TRUTH})["state"]] * 2
    model = HMM.from_dict(fit(frames, labels=labels, emission="gaussian").to_dict()["model"])
    assert model.features == ("co2", "light")
    assert_allclose(model.emission.means, MEANS, atol=15)
    assert trellisd.decode_path(frames[1], model=model).state_ids == TRUTH
    again = fit(frames[1:], start=model).to_dict()["model"]
    assert_allclose(again["emission"]["means"], MEANS, atol=15)


def test_a_column_of_text_reaches_the_server(make, client):
    frame = make({"co2": CO2, "door": [{"a": "shut", "b": "open"}[s] for s in TRUTH[1:]] + [None]})
    parts = [
        {"type": "categorical", "features": ["door"]},
        {"type": "gaussian", "features": ["co2"]},
    ]
    options = {"emission": {"type": "independent", "parts": parts}, "states": 2}
    local = trellisd.fit([frame], **options).model
    assert client.fit([frame], **options).model == local.to_dict()
    streamed = list(client.stream(frame, lag=1, buffer=4, model=local))
    assert streamed == trellisd.decode_path_fixed_lag(frame, 1, model=local).steps


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"columns": ["co2"]}, "list of 2"),
        ({"columns": ["co2", "co2"]}, "twice"),
        ({"symbols": [None, []]}, "at least one"),
        ({"symbols": [None, ["x"]]}, "must hold 0 to 0"),
    ],
)
def test_bad_names_of_a_packed_array_are_refused(http, more, message):
    packed = {"dtype": "float32", "shape": [1, 2], "base64": "AACAPwAAgD8="} | more
    reply = http.post("/v1/decode", json={"model": ROOM.to_dict(), "observations": packed})
    assert (reply.status_code, message in reply.json()["detail"]) == (422, True)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: list(frame.itertuples(index=False)),
        lambda frame: frame.to_records(index=False),
        pyarrow.RecordBatch.from_pandas,
    ],
    ids=["named tuples", "structured array", "record batch"],
)
def test_other_holders_of_names_are_read_by_name(convert):
    readings = convert(pandas.DataFrame({"light": LIGHT, "co2": CO2}))
    assert trellisd.decode_path(readings, model=ROOM).state_ids == TRUTH


def test_long_whole_numbers_in_a_frame_stay_distinct_symbols(make):
    frame = make({"tag": [2**60, 2**60 + 1] * 5})
    model = trellisd.fit([frame], emission="categorical", states=1).model
    assert model.emission.symbols == (str(2**60), str(2**60 + 1))
