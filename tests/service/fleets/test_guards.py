"""Kinds of key, limits, and a fleet process that is killed or shut down."""

import json
import signal
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.servers import running_server
from tests.service.fleets.using import FOLLOW, PUMP, all_events, create, following, rows, send
from tests.service.talk import client, forks, is_running, metric, socket, wait_for
from tests.service.test_documents import OPENAPI
from trellisd.service.config import read_config

APP = "https://app.example"


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def strict():
    env = {
        "TRELLISD_API_KEYS": "full",
        "TRELLISD_INGEST_KEYS": "ingest,both",
        "TRELLISD_READ_KEYS": "read,both",
        "TRELLISD_CORS_ORIGINS": APP,
        "TRELLISD_MAX_FLEETS": "1",
        "TRELLISD_MAX_DEVICES": "50",
        "TRELLISD_MAX_ROWS": "100",
        "TRELLISD_MAX_WATCHERS": "2",
        "TRELLISD_MAX_QUEUED_BYTES": "10000",
        "TRELLISD_MAX_WINDOW_CELLS": "1000",
    }
    with running_server(env) as server, client(server, headers=bearer("full")) as server.http:
        server.fleet = create(server.http)
        yield server
        assert "Traceback" not in server.log.read_text()


@pytest.mark.parametrize(
    ("path", "method"),
    [
        (path, method.upper())
        for path, calls in OPENAPI["paths"].items()
        for method, call in calls.items()
        if "security" not in call
    ],
)
def test_each_call_admits_only_its_kinds_of_key(strict, path, method):
    url = path.format(name="absent", id="a", cursor="c")
    may = {
        "ingest": path.endswith(("/readings", "/access")),
        "read": method == "GET" or "/cursors/" in path,
        "full": True,
    }
    for key, allowed in may.items():
        status = strict.http.request(method, url, headers=bearer(key)).status_code
        assert (status != 403, status != 401) == (allowed, True)
    assert strict.http.request(method, url, headers=bearer("other")).status_code == 401


def test_an_escaped_slash_does_not_change_what_a_call_needs(strict):
    put = strict.http.put("/v1/fleets/a%2Fcursors%2Fb", headers=bearer("read"))
    assert put.status_code == 403
    assert "may only read" in put.json()["detail"]


@pytest.mark.parametrize(
    ("key", "rights"),
    [("full", "read send write"), ("ingest", "send"), ("read", "read"), ("both", "read send")],
)
def test_a_key_can_ask_what_it_may_do(strict, key, rights):
    access = strict.http.get("/v1/access", headers=bearer(key)).json()
    assert access == {right: right in rights for right in ("read", "send", "write")}


@pytest.mark.parametrize("keys", ["ingest_keys", "read_keys"])
def test_any_list_of_keys_may_guard_an_open_address(keys):
    assert read_config(host="0.0.0.0", **{keys: "key"}).host == "0.0.0.0"


def test_a_stream_needs_a_key_that_may_send(strict):
    for key, kind in {"ingest": "ready", "read": "error"}.items():
        with socket(strict) as opened:
            assert opened.ask("start", lag=1, api_key=key)["type"] == kind
        with socket(strict, additional_headers=bearer(key)) as opened:
            assert opened.ask("start", lag=1)["type"] == kind


def test_a_fleets_socket_gives_each_key_its_part(strict):
    path = f"{strict.fleet}/stream"
    with (
        socket(strict, path, additional_headers=bearer("ingest")) as sender,
        socket(strict, path) as reader,
    ):
        assert reader.ask("start", api_key="read") == {"type": "ready"}
        assert reader.send(json.dumps(rows("r")))["code"] == "forbidden"
        assert sender.send(json.dumps(rows("s")))["taken"] == 1
        assert reader.read()["device"] == "s"
        assert sender.ask("ping") == {"type": "pong"}  # and no event before it
    for first in {"type": "start", "api_key": "other"}, {"type": "start"}, rows("x"):
        with socket(strict, path) as stranger:
            assert stranger.send(json.dumps(first))["code"] == "unauthorized"
            assert stranger.close_code() == 1008


def test_a_page_of_another_origin_may_resume_its_events(strict):
    asks = {
        "origin": APP,
        "access-control-request-method": "GET",
        "access-control-request-headers": "authorization,last-event-id,content-type",
    }
    assert strict.http.options(f"{strict.fleet}/events", headers=asks).status_code == 200


@pytest.mark.parametrize(
    ("method", "rest", "body", "setting"),
    [
        ("PUT", "-second", json.dumps({"model": PUMP, "lag": 1}), "FLEETS"),
        ("PUT", "", json.dumps({"model": PUMP, "lag": 501}), "WINDOW_CELLS"),
        ("POST", "/readings", json.dumps(rows("a" * 101)), "ROWS"),
        ("POST", "/readings", '{"device": "a"}\n' * 101, "ROWS"),
        ("POST", "/readings", "device,time,amps\n" + "a,1,1\n" * 101, "ROWS"),
        ("POST", "/readings", json.dumps({"extra": [[]] * 500_000}), "ROWS"),
    ],
    ids=lambda value: value[:20],
)
def test_a_call_past_a_limit_names_its_setting(strict, method, rest, body, setting):
    response = strict.http.request(method, strict.fleet + rest, content=body)
    assert response.status_code == 413
    assert f"TRELLISD_MAX_{setting}" in response.json()["detail"]


def test_a_full_fleet_takes_no_new_device(strict):
    response = strict.http.post(f"{strict.fleet}/readings", json=rows(range(60)))
    assert "TRELLISD_MAX_DEVICES" in response.text
    assert strict.http.get(strict.fleet).json()["devices"] <= 50
    for device in range(60):
        strict.http.delete(f"{strict.fleet}/devices/{device}")


def test_watchers_past_the_limit_are_refused(strict):
    http, fleet, options = strict.http, strict.fleet, {"additional_headers": bearer("read")}
    wait_for(lambda: metric(http, "watchers_open") == 0)
    with following(http, fleet), socket(strict, f"{fleet}/stream", **options):
        assert "MAX_WATCHERS" in http.get(f"{fleet}/events", headers=FOLLOW).json()["detail"]
        with socket(strict, f"{fleet}/stream", **options) as third:
            assert (third.read()["code"], third.close_code()) == ("busy", 1013)
        assert http.get(f"{fleet}/events").status_code == 200
    wait_for(lambda: metric(http, "watchers_open") == 0)


def test_a_stalled_fleet_process_queues_few_rows_and_a_killed_one_loses_none(strict):
    http, fleet = strict.http, strict.fleet
    send(http, fleet, rows(["kept"]))
    (process,) = forks(strict, jobs=False)
    path, options = f"{fleet}/stream?events=false", {"additional_headers": bearer("ingest")}
    with following(http, fleet, after="now") as events, socket(strict, path, **options) as sender:
        process.suspend()
        sender.connection.send(json.dumps(rows(["queued"])) + " " * 9000)
        wait_for(lambda: _is_refused(http, fleet))
        assert http.post("/v1/decode", json={"scores": [[1]]}).status_code == 200
        process.kill()
        assert sender.read()["code"] == "busy"
        wait_for(lambda: sender.send(json.dumps(rows(["after"]))).get("taken"))
        assert next(events)["device"] == "after"
    assert http.get(f"{fleet}/devices/kept").json()["readings"] == 1


def _is_refused(http, fleet):
    with suppress(httpx.TimeoutException):  # if it came first, and was queued itself
        return "MAX_QUEUED_BYTES" in http.post(f"{fleet}/readings", json=[], timeout=1).text


def test_a_shutdown_ends_watchers_at_once_and_timers_fire_after_a_restart(tmp_path):
    database = tmp_path / "fleets.db"
    env = {"TRELLISD_DATABASE_URL": f"sqlite:///{database}", "TRELLISD_SHUTDOWN_SECONDS": "600"}
    with running_server(env) as server, client(server) as http:
        assert http.get("/v1/fleets").json() == {"fleets": []}
        assert not database.exists()
        fleet, path = create(http), create(http, offline_after=3)
        family = psutil.Process(server.process.pid).children(recursive=True)
        with (
            following(http, fleet),  # it never reads
            socket(server, f"{fleet}/stream", max_queue=0, close_timeout=0),  # nor does this
            following(http, path, device="none") as quiet,
            socket(server, f"{path}/stream?events=false") as sender,
        ):
            send(http, fleet, rows(f"{at:0250}" for at in range(30_000)))
            assert sender.send(json.dumps(rows("a")))["taken"] == 1
            server.process.send_signal(signal.SIGTERM)
            assert list(quiet) == []
            assert sender.close_code() == 1012
            assert server.process.wait(60) == 0
        wait_for(lambda: not any(map(is_running, family)))
        assert "Traceback" not in server.log.read_text()
    with running_server(env, workers=2) as server, client(server) as http:
        name = path.rpartition("/")[2]
        wait_for(lambda: metric(http, "fleet_devices", fleet=name, status="offline") == 1)
        assert [event["type"] for event in all_events(http, path)] == ["change", "offline"]
