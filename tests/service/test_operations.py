"""Metrics, outages, slow readers and starting up."""

import json
import socket as sockets
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest

from tests.servers import running_server
from tests.service.talk import (
    PADDING,
    WEATHER,
    client,
    is_running,
    metric,
    packed,
    post,
    socket,
    stream,
    wait_for,
)

BREAKING = [[{"id": name, "score": 0}] for name in "aabb"]
NO_CHANGE = {"type": "switch", "cost": None}


def test_metrics_add_up_over_workers_and_survive_one():
    with running_server(workers=2) as server, ExitStack() as stack:
        http = stack.enter_context(client(server, headers={"connection": "close"}))
        wait_for(lambda: server.log.read_text().count('"event": "ready"') == 2)
        lines = map(json.loads, server.log.read_text().splitlines())
        first, second = (psutil.Process(line["pid"]) for line in lines if line["event"] == "ready")
        for resting, count in ((first, 2), (second, 3)):
            resting.suspend()  # so that the other worker takes these
            for _ in range(count):
                opened = stack.enter_context(stream(server, lag=1, transition=NO_CHANGE))
                opened.ask("steps", steps=BREAKING)
                opened.ask("step")
                post(http, "/v1/decode", {"scores": [[1]] * 7})
                post(http, "/v1/decode", {"scores": [[1]] * 3}, padding=PADDING)
                post(http, "/v1/decode", {"scores": [[None]]}, 422)
            http.get("/metrics")
            resting.resume()
        assert metric(http, "streams_open") == metric(http, "streams_total") == 5
        assert metric(http, "steps_total", interface="stream") == 20
        assert metric(http, "commits_total", interface="stream") == 15
        assert metric(http, "breaks_total", interface="stream") == 5
        assert metric(http, "steps_total", interface="http") == 50
        assert metric(http, "errors_total", interface="stream", code="invalid_request") == 5
        assert metric(http, "errors_total", interface="http", code="no_path") == 5
        assert metric(http, "request_seconds_count", call="decode") == 15
        assert metric(http, "message_seconds_count") > 0
        first.kill()
        first.wait(60)
        wait_for(lambda: metric(http, "streams_open") == 2)
        assert metric(http, "steps_total", interface="stream") == 20


def test_a_database_outage_fails_only_the_calls_that_need_it():
    pytest.importorskip("psycopg")
    with sockets.socket() as closed:  # bound but not listening, so connections are refused
        closed.bind(("127.0.0.1", 0))
        url = f"postgresql://user:hunter2@127.0.0.1:{closed.getsockname()[1]}/models"
        with running_server({"TRELLISD_DATABASE_URL": url}) as server, client(server) as http:
            body = {"model": "weather", "observations": ["happy"]}
            for padding in ("", PADDING):
                assert post(http, "/v1/decode", body, 503, padding)["code"] == "busy"
                post(http, "/v1/decode", body | {"model": WEATHER}, 200, padding)
            assert http.put("/v1/models/weather", json=WEATHER).status_code == 503
            assert http.get("/v1/models").status_code == 503
            assert http.get("/readyz").status_code == 200
            with socket(server) as opened:
                assert opened.ask("start", lag=1, model="weather")["code"] == "busy"
                assert opened.close_code() == 1013
            with stream(server, lag=0, model=WEATHER) as opened:
                assert opened.ask("step", observation="happy")["state_ids"] == ["sunny"]
            assert "hunter2" not in server.log.read_text()


def test_a_client_that_never_reads_is_dropped_while_others_go_on():
    env = {"TRELLISD_TRANSFER_SECONDS": "1", "TRELLISD_DATABASE_URL": "sqlite://"}
    message = json.dumps({"type": "steps", "scores": packed([[0]] * 100_000)})
    with running_server(env) as server, client(server) as http, stream(server, lag=0) as other:
        with stream(server, lag=0, connect={"max_queue": 0, "close_timeout": 0}) as deaf:
            for _ in range(3):  # the replies, of 9 MB each, fill every buffer on the way
                deaf.connection.send(message)
            wait_for(lambda: metric(http, "streams_open") == 1)
        assert other.ask("step", scores=[1])["state_ids"] == ["0"]
        # A database in memory is one database, whichever process takes the call.
        http.put("/v1/models/weather", content=json.dumps(WEATHER) + PADDING)
        assert http.get("/v1/models/weather").status_code == 200


def test_a_first_start_is_alive_but_not_ready(tmp_path):
    env = {"NUMBA_CACHE_DIR": str(tmp_path)}
    with running_server(env, wait=False) as server, client(server) as http:
        wait_for(lambda: "listening" in server.log.read_text())
        assert http.get("/healthz").status_code == 200
        assert http.get("/readyz").json()["code"] == "busy"
        family = psutil.Process(server.process.pid).children()
        server.process.terminate()
        assert server.process.wait(60) == 0
        wait_for(lambda: not any(map(is_running, family)))


NO_COMPILE = """
import json
from numba.core import compiler, dispatcher
{load}
from trellisd.compiled import warm
from trellisd.service.socket.stream import Host, Stream
from trellisd.service.http.routes import CALLS, Place
from trellisd.service.config import Config
from trellisd.service.http.call import CallContext
from trellisd.service.documents.examples import BODIES, CONVERSATION

warm()
compiler.compile_extra = dispatcher.Dispatcher.compile = None
context = CallContext(Config(database_url="sqlite://"))
for name, bodies in BODIES.items():
    call = CALLS[name]
    for body in bodies.values() if {in_job} or call.place is not Place.JOB else []:
        text = body if isinstance(body, str) else json.dumps(body)
        call.admit(call.read("name", text.encode()), context).run()
stream = Stream(Host(context.limits, context.find_model))
for message, reply in CONVERSATION:
    assert json.loads(stream.answer(json.dumps(message).encode(), 0))["type"] == reply["type"]
if {in_job}:
    import trellisd.service.fleets.answering  # forked from the same template

from trellisd.compiled.kernel import _kernels
assert all(kernel.overloads for kernel in _kernels), "a request imported a cold kernel"
"""


@pytest.mark.parametrize(
    ("load", "in_job"),
    [
        ("import trellisd.service.app", False),
        ("from trellisd.service.jobs.template import load; load()", True),
    ],
)
def test_no_request_compiles_or_loads_a_kernel(server, load, in_job):
    script = NO_COMPILE.format(load=load, in_job=in_job)
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


def test_a_fleeting_database_without_a_temporary_folder_is_refused_in_words(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        f"import tempfile; tempfile.tempdir = {str(tmp_path / 'absent')!r}"
    )
    env = {"PYTHONPATH": str(tmp_path), "TRELLISD_DATABASE_URL": "sqlite://"}
    with running_server(env, wait=False) as server:
        assert server.process.wait(60) != 0
        assert "Set TMPDIR" in server.log.read_text()
