"""Each limit at its edge and just past it, on servers whose memory and time are capped."""

import json
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from websockets.frames import Frame, Opcode

from tests.servers import running_server
from tests.service.talk import (
    PADDING,
    SWITCH,
    WEATHER,
    cap,
    client,
    metric,
    packed,
    post,
    raw,
    socket,
    stream,
    wait_for,
)
from trellisd.service.admission.limits import MIB

LIMITS = {
    "max_body_bytes": 200_000,
    "max_buffered_bytes": 300_000,
    "max_states": 50,
    "max_cells": 1000,
    "max_generated_values": 100,
    "max_message_bytes": 5000,
    "max_message_steps": 10,
    "max_window_cells": 100,
    "max_streams": 3,
    "max_models": 1,
    "start_seconds": 3,
    "idle_seconds": 4,
    "transfer_seconds": 4,
}


@pytest.fixture(scope="module")
def tight():
    env = {f"TRELLISD_{name.upper()}": str(value) for name, value in LIMITS.items()}
    with running_server(env) as server, client(server) as server.http:
        cap(server, 256 * MIB, 60)
        yield server


@pytest.fixture(scope="module")
def capped():
    """A client of a server with the default limits, and far less to spend than they allow."""
    with running_server() as server, client(server) as http:
        cap(server, 256 * MIB, 60)
        yield http


@contextmanager
def upload(server, declared, sent):
    """A request whose body stops short."""
    with raw(server) as connection:
        head = f"POST /v1/decode HTTP/1.1\r\nhost: localhost\r\ncontent-length: {declared}\r\n\r\n"
        connection.sendall(head.encode() + b" " * sent)
        yield connection


@pytest.mark.parametrize(
    ("limit", "call", "edge", "body"),
    [
        ("MAX_BODY_BYTES", "decode", 200_000, lambda n: '{"scores": [[1]]}'.ljust(n)),
        ("MAX_STATES", "decode", 50, lambda n: {"scores": [[0] * n]}),
        ("MAX_CELLS", "decode", 500, lambda n: {"scores": [[0, 0]] * n}),
        ("MAX_CELLS", "decode", 500, lambda n: {"states": [1, 2], "scores": [None] * n}),
        ("MAX_CELLS", "decode/batch", 500, lambda n: {"sequences": [{"scores": [[0, 0]]}] * n}),
        ("MAX_CELLS", "posterior", 500, lambda n: {"scores": [[0, 0]] * n}),
        ("MAX_CELLS", "tune", 500, lambda n: {"scores": [[0, 0]] * n, "transition": SWITCH}),
        ("MAX_GENERATED_VALUES", "sample", 50, lambda n: {"model": WEATHER, "length": n}),
        (
            "MAX_GENERATED_VALUES",
            "posterior",
            25,
            lambda n: {"model": WEATHER, "observations": [None], "forecast": n},
        ),
    ],
)
def test_a_call_at_and_past_a_limit(tight, limit, call, edge, body):
    post(tight.http, f"/v1/{call}", body(edge))
    problem = post(tight.http, f"/v1/{call}", body(edge + 1), 413)
    assert problem["code"] == "too_large"
    assert f"TRELLISD_{limit}" in problem["detail"]


def test_a_large_body_is_refused_unread_or_as_it_arrives(tight):
    with upload(tight, 10**12, 0) as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")
    assert tight.http.post("/v1/decode", content=iter([b" " * 70_000] * 3)).status_code == 413


def test_bodies_share_one_budget_and_must_arrive_in_time(tight):
    def status():
        return tight.http.post("/v1/decode", content='{"scores": [[1]]}' + PADDING).status_code

    with upload(tight, 200_000, 150_000) as first, upload(tight, 200_000, 149_000):
        wait_for(lambda: metric(tight.http, "buffered_bytes") == 299_000)
        assert status() == 503
        post(tight.http, "/v1/decode", {"scores": [[1]]})
        assert first.recv(4096).startswith(b"HTTP/1.1 422")
    wait_for(lambda: status() == 200)


@contextmanager
def half_a_message(server, sent):
    with stream(server, lag=1) as opened:
        message = Frame(Opcode.TEXT, b" " * 70_000).serialize(mask=True)
        opened.connection.socket.sendall(message[:sent])
        yield opened


def test_messages_share_that_budget_and_must_arrive_in_time(tight):
    wait_for(lambda: metric(tight.http, "streams_open") == 0)
    with upload(tight, 200_000, 199_000), half_a_message(tight, 60_000) as first:
        wait_for(lambda: metric(tight.http, "buffered_bytes") == 259_000)
        with half_a_message(tight, 41_001) as refused:
            assert refused.close_code() == 1013
        with half_a_message(tight, 41_000) as last:
            wait_for(lambda: metric(tight.http, "buffered_bytes") == 300_000)
            assert (first.close_code(), last.close_code()) == (1001, 1001)
    wait_for(lambda: metric(tight.http, "buffered_bytes") == 0)


def test_stored_models(tight):
    assert tight.http.put("/v1/models/one", json=WEATHER).status_code == 200
    assert tight.http.put("/v1/models/two", json=WEATHER).json()["code"] == "too_large"


def test_messages_at_and_past_a_limit(tight):
    with stream(tight, lag=2) as opened:
        stated = opened.ready["limits"]
        assert all(stated[name] == LIMITS[name] for name in stated.keys() & LIMITS.keys())
        assert opened.send('{"type": "ping"}'.ljust(5000)) == {"type": "pong"}
        assert opened.send('{"type": "ping"}'.ljust(5001))["code"] == "too_large"
        assert opened.send('{"type": "' + "é" * 2500 + '"}')["code"] == "too_large"
        assert opened.ask("step", scores=[0] * 51)["code"] == "too_large"
        assert opened.ask("steps", scores=[[0] * 50] * 11)["code"] == "too_large"
        assert opened.ask("steps", scores=[[0] * 50] * 10)["next_index"] == 10
        opened.connection.send(" " * 100_000)
        assert opened.close_code() == 1009


def test_lag_times_states(tight):
    with stream(tight, lag=50, states=["a", "b"]), socket(tight) as opened:
        assert opened.ask("start", lag=51, states=["a", "b"])["code"] == "too_large"
        assert opened.close_code() == 1008
    with stream(tight, lag=50) as opened:
        candidates = [{"id": i, "score": 0} for i in range(3)]
        assert opened.ask("step", candidates=candidates[:2])["type"] == "commit"
        assert opened.ask("step", candidates=candidates)["code"] == "too_large"


def test_the_window_of_a_timed_model_holds_a_table_for_each_step(tight):
    model = {"transition_rates": [[0, 1], [1, 0]]}
    with stream(tight, lag=25, model=model), socket(tight) as opened:
        assert "MAX_WINDOW_CELLS" in opened.ask("start", lag=26, model=model)["detail"]


def test_open_streams(tight):
    wait_for(lambda: metric(tight.http, "streams_open") == 0)
    with ExitStack() as stack:
        streams = [stack.enter_context(stream(tight, lag=1)) for _ in range(3)]
        with socket(tight) as opened:
            assert opened.ask("start", lag=1)["code"] == "busy"
            assert opened.close_code() == 1013
        streams[0].ask("end")
        assert streams[0].close_code() == 1000
        stack.enter_context(stream(tight, lag=1))


def test_time_to_start_and_idle_time(tight):
    with socket(tight) as silent, stream(tight, lag=1) as idle:
        assert silent.ask("ping") == {"type": "pong"}
        assert (silent.close_code(), idle.close_code()) == (1008, 1001)


MANY = list(range(20_000))
PLANE = {"type": "distance", "metric": "euclidean"}
LEVELS = {"sequences": [list(range(50))], "emission": "gaussian", "states": 2}


@pytest.mark.parametrize(
    ("call", "body"),
    [
        ("decode", {"states": MANY, "scores": [None] * 20_000}),
        (
            "decode",
            {
                "states": [{"id": i, "value": [i, i]} for i in MANY],
                "scores": [None] * 5000,
                "transition": PLANE,
            },
        ),
        ("decode", {"scores": [[0, 0]] * 100, "n_best": 10**9}),
        ("decode", {"states": MANY[:1000], "scores": [None] * 5000, "min_duration": 4000}),
        ("decode", {"states": ["x" * 100_000], "scores": [None] * 100_000}),
        ("sample", {"model": {"states": ["x" * 10_000], "transitions": [[1]]}, "length": 10**6}),
        ("posterior", {"states": MANY[:4000], "scores": [None] * 10_000}),
        ("posterior", {"model": WEATHER, "observations": [None], "forecast": 10**400}),
        ("sample", {"model": WEATHER, "length": 10**400}),
        ("tune", {"scores": [[0, 0]] * 100, "lags": MANY, "weights": MANY}),
        ("fit", LEVELS | {"restarts": 10**12}),
        ("fit", LEVELS | {"method": "bayes", "draws": 10**12}),
    ],
    ids=range(12),
)
def test_by_default_a_small_request_cannot_buy_much(capped, call, body):
    problem = post(capped, f"/v1/{call}", body, 413)
    assert problem["code"] == "too_large"
    assert "more memory than" not in problem["detail"]  # which is what meeting the cap says


@pytest.mark.parametrize(("method", "path"), [("POST", "/v1/decode"), ("PUT", "/v1/models/a")])
def test_a_body_of_brackets_is_refused_before_it_is_parsed(capped, method, path):
    body = b'{"scores":[null' + b",[0]" * (76 * MIB // 4) + b"]}"
    assert "TRELLISD_MAX_JOB_BYTES" in capped.request(method, path, content=body).json()["detail"]


def test_the_defaults_admit_a_64_mib_body(http):
    scores = np.zeros((64 * 2**20 * 3 // 4 // 800, 100))
    body = json.dumps({"scores": packed(scores), "explain": False}).ljust(64 * 2**20)
    assert len(post(http, "/v1/decode", body)["state_ids"]) == len(scores)


def test_the_defaults_admit_100_000_candidates(server, http):
    step = [{"id": f"road-{i}", "score": -abs(i - 7) / 3} for i in range(100_000)]
    result = post(http, "/v1/decode", {"steps": [step, step], "transition": SWITCH})
    assert result["state_ids"] == ["road-7"] * 2
    with stream(server, lag=1, transition=SWITCH) as opened:
        replies = [opened.ask("step", candidates=step) for _ in range(2)]
        assert replies[-1]["state_ids"] == ["road-7"]
