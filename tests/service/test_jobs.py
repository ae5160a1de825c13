"""Long calls: progress, cancelling, queueing, and what they leave running."""

import json
from contextlib import ExitStack, contextmanager

import numpy as np
import psutil
import pytest

from tests.servers import running_server
from tests.service.talk import PADDING, client, is_running, metric, post, raw, stream, wait_for
from trellisd.service.documents.examples import BODIES

EVENTS = {"accept": "text/event-stream"}
SMALL = {"scores": [[1, 2]]}
ENDLESS = {
    "sequences": [np.random.default_rng(0).normal(size=5000).tolist()],
    "emission": "gaussian",
    "states": 4,
    "restarts": 1,
    "tolerance": 0,
    "max_iterations": 1_000_000,
}
PATIENT = {"TRELLISD_MAX_WORK_SECONDS": "1e9"}


@pytest.fixture(scope="module")
def small():
    env = PATIENT | {"TRELLISD_MAX_JOBS": "2", "TRELLISD_MAX_QUEUED_JOBS": "0"}
    with running_server(env) as server, client(server) as server.http:
        yield server


def events(lines):
    for line in lines:
        if line.startswith("event: "):
            yield line.removeprefix("event: "), json.loads(next(lines).removeprefix("data: "))


@contextmanager
def endless_fit(http):
    with http.stream("POST", "/v1/fit", json=ENDLESS, headers=EVENTS) as response:
        received = events(response.iter_lines())
        assert next(received)[0] == "progress"
        yield received


@contextmanager
def unanswered_fit(server):
    """A fit whose client has not heard anything yet."""
    body = json.dumps(ENDLESS)
    with raw(server) as connection:
        head = f"POST /v1/fit HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
        connection.sendall((head + body).encode())
        yield


def job_processes(server):
    children = psutil.Process(server.process.pid).children()
    return {job for template in children for job in template.children()}


@pytest.mark.parametrize("call", ["fit", "tune"])
def test_events_report_progress_and_then_the_usual_reply(http, call):
    body = next(iter(BODIES[call].values()))
    with http.stream("POST", f"/v1/{call}", json=body, headers=EVENTS) as response:
        assert response.headers["content-type"] == "text/event-stream"
        *progress, last = events(response.iter_lines())
    assert {name for name, _ in progress} == {"progress"}
    assert all(0 <= data["done"] <= data["total"] for _, data in progress)
    assert last == ("result", post(http, f"/v1/{call}", body))


def test_an_early_refusal_keeps_its_status(http):
    assert http.post("/v1/fit", json={}, headers=EVENTS).status_code == 422


def test_a_fit_stops_when_its_client_leaves(small):
    with endless_fit(small.http):
        before = job_processes(small)
    wait_for(lambda: len(job_processes(small)) == len(before) - 1)
    with unanswered_fit(small):
        wait_for(lambda: metric(small.http, "jobs_open") == 1)
    wait_for(lambda: metric(small.http, "jobs_open") == 0)


def test_a_fit_holds_up_nothing_else_and_a_full_queue_is_busy(small):
    with ExitStack() as stack:
        stack.enter_context(endless_fit(small.http))
        post(small.http, "/v1/decode", SMALL, padding=PADDING)
        stack.enter_context(unanswered_fit(small))
        wait_for(lambda: metric(small.http, "jobs_open") == 2)
        refused = small.http.post("/v1/decode", content=json.dumps(SMALL) + PADDING)
        assert (refused.json()["code"], refused.headers["retry-after"]) == ("busy", "1")
        post(small.http, "/v1/decode", SMALL)
        with stream(small, lag=0) as opened:
            assert opened.ask("step", scores=[1, 2])["state_ids"] == ["1"]
    wait_for(lambda: metric(small.http, "jobs_open") == 0)


def test_a_killed_job_fails_only_its_own_call(small):
    with endless_fit(small.http) as received:
        for job in job_processes(small):
            job.kill()
        name, problem = list(received)[-1]
    assert (name, problem["code"]) == ("error", "busy")
    wait_for(lambda: not job_processes(small))
    post(small.http, "/v1/decode", SMALL, padding=PADDING)


def test_a_job_is_stopped_at_its_time_limit():
    with (
        running_server(PATIENT | {"TRELLISD_JOB_SECONDS": "0.5"}) as server,
        client(server) as http,
    ):
        assert "TRELLISD_JOB_SECONDS" in post(http, "/v1/fit", ENDLESS, 413)["detail"]


def test_shutdown_is_bounded_closes_streams_with_1012_and_leaves_nothing(tmp_path):
    env = PATIENT | {"TRELLISD_SHUTDOWN_SECONDS": "1", "TMPDIR": str(tmp_path)}
    with running_server(env) as server, client(server) as http, stream(server, lag=1) as opened:
        with endless_fit(http) as received:
            family = psutil.Process(server.process.pid).children(recursive=True)
            server.process.terminate()
            assert opened.close_code() == 1012
            assert list(received)[-1][1]["code"] == "busy"
            assert server.process.wait(60) == 0
        wait_for(lambda: not any(map(is_running, family)))
        lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert {"listening", "ready", "stopped"} <= {line["event"] for line in lines}
    assert not [line for line in lines if "exception" in line]
    assert not list(tmp_path.iterdir())
