"""Long calls: progress, cancelling, queueing, and what they leave running."""

import asyncio
import json
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import psutil
import pytest
from filelock import FileLock

from tests.servers import compile_kernels, running_server
from tests.service.talk import (
    PADDING,
    WEATHER,
    client,
    forks,
    is_running,
    metric,
    post,
    raw,
    stream,
    wait_for,
)
from trellisd.errors import Busy, TooLarge
from trellisd.learning.kernels.cycle import cycle
from trellisd.service.config import Config
from trellisd.service.documents.examples import BODIES
from trellisd.service.http.responses import Events
from trellisd.service.jobs import memory, pool
from trellisd.service.jobs.answering import Order
from trellisd.service.jobs.process import Template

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
# It never reports, so it cannot notice by itself that no one listens. And it needs little memory.
SILENT = {
    "states": [{"id": i, "value": [i % 71, i // 71]} for i in range(5000)],
    "scores": [None] * 2000,
    "transition": {"type": "distance", "metric": "euclidean"},
    "confidence": True,
}
KILL_AT_FIRST_FORK = """
import os, pathlib, sys

def kill(mark=pathlib.Path(__file__).with_name("killed")):
    if "template" in " ".join(sys.argv) and not mark.exists():
        mark.touch()
        os.kill(os.getpid(), 9)

os.register_at_fork(after_in_{victim}=kill)
"""


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    temporary = tmp_path_factory.mktemp("tmp") / ("longer-than-a-socket-may-be-named" * 4)
    temporary.mkdir()
    env = PATIENT | {
        "TRELLISD_MAX_JOBS": "2",
        "TRELLISD_MAX_QUEUED_JOBS": "0",
        "TMPDIR": str(temporary),
    }
    with running_server(env) as server, client(server) as server.http:
        server.temporary = temporary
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
def unanswered(server, call, document):
    """A call whose client has not heard anything yet."""
    body = json.dumps(document)
    head = f"POST /v1/{call} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
    with raw(server) as connection:
        connection.sendall((head + body).encode())
        yield


def job_processes(server):
    return forks(server, jobs=True)


def busy_job(server):
    before = {job: job.cpu_times().user for job in job_processes(server)}

    def busy():
        return [j for j in job_processes(server) if j.cpu_times().user > before.get(j, 0) + 0.3]

    wait_for(busy)
    return busy()[0]


def ends_soon(process):
    """In CPU time, which a busy machine does not stretch."""
    with suppress(psutil.NoSuchProcess):
        most = process.cpu_times().user + 2
        wait_for(lambda: not is_running(process) or process.cpu_times().user > most)
    return not is_running(process)


@pytest.mark.parametrize("call", ["fit", "tune"])
def test_events_report_progress_and_then_the_usual_reply(http, call):
    body = next(iter(BODIES[call].values()))
    with http.stream("POST", f"/v1/{call}", json=body, headers=EVENTS) as response:
        assert response.headers["content-type"] == "text/event-stream"
        *progress, last = events(response.iter_lines())
    assert {name for name, _ in progress} == {"progress"}
    assert all(0 <= data["done"] <= data["total"] for _, data in progress)
    assert last == ("result", post(http, f"/v1/{call}", body))


@pytest.mark.parametrize("rounds", range(1, 5))
def test_an_error_never_lands_inside_a_progress_event(rounds):
    """A shutdown or the time limit cancels a job wherever it is, and then sends an error."""
    sent = []

    async def send(message):
        sent.append(message.get("body", b""))

    async def interrupt():
        reply = Events(send)
        reporting = asyncio.create_task(reply.progress({"done": 1}))
        for _ in range(rounds):
            await asyncio.sleep(0)
        reporting.cancel()
        await reply.error(Busy("Retry."))

    asyncio.run(interrupt())
    received = events(iter(b"".join(sent).decode().splitlines()))
    assert [name for name, _ in received] == ["progress", "error"]


def test_an_early_refusal_keeps_its_status(http):
    assert http.post("/v1/fit", json={}, headers=EVENTS).status_code == 422


def test_a_fit_stops_when_its_client_leaves(small):
    with endless_fit(small.http):
        before = job_processes(small)
    wait_for(lambda: len(job_processes(small)) == len(before) - 1)
    with unanswered(small, "fit", ENDLESS):
        wait_for(lambda: metric(small.http, "jobs_open") == 1)
    wait_for(lambda: metric(small.http, "jobs_open") == 0)


def test_a_fit_holds_up_nothing_else_and_a_full_queue_is_busy(small):
    with ExitStack() as stack:
        stack.enter_context(endless_fit(small.http))
        post(small.http, "/v1/decode", SMALL, padding=PADDING)
        stack.enter_context(unanswered(small, "fit", ENDLESS))
        wait_for(lambda: metric(small.http, "jobs_open") == 2)
        refused = small.http.post("/v1/decode", content=json.dumps(SMALL) + PADDING)
        assert (refused.json()["code"], refused.headers["retry-after"]) == ("busy", "1")
        post(small.http, "/v1/decode", SMALL)
        with stream(small, lag=0) as opened:
            assert opened.ask("step", scores=[1, 2])["state_ids"] == ["1"]
    wait_for(lambda: metric(small.http, "jobs_open") == 0)


@pytest.mark.parametrize(("cause", "code"), [("SIGKILL", "busy"), ("SIGUSR1", "internal")])
def test_a_job_that_dies_fails_only_its_own_call(small, cause, code):
    with endless_fit(small.http) as received:
        for job in job_processes(small):
            job.send_signal(signal.Signals[cause])
        name, problem = list(received)[-1]
    assert (name, problem["code"]) == ("error", code)
    wait_for(lambda: not job_processes(small))
    post(small.http, "/v1/decode", SMALL, padding=PADDING)
    (template,) = psutil.Process(small.process.pid).children()
    wait_for(lambda: all(map(is_running, template.children())))  # the dead are reaped


def test_jobs_need_no_temporary_folder(small):
    shutil.rmtree(small.temporary)
    with endless_fit(small.http):
        post(small.http, "/v1/decode", SMALL, padding=PADDING)
    wait_for(lambda: metric(small.http, "jobs_open") == 0)


def test_a_killed_template_is_replaced_and_its_jobs_can_still_be_cancelled(small):
    with unanswered(small, "decode", SILENT):
        job = busy_job(small)
        idle = job_processes(small) - {job}
        for process in [job.parent(), *idle]:
            process.kill()
            wait_for(lambda process=process: not is_running(process))
        post(small.http, "/v1/decode", SMALL, padding=PADDING)
        assert is_running(job)
    assert ends_soon(job)


@pytest.mark.parametrize("victim", ["parent", "child"])
def test_a_kill_in_the_midst_of_a_fork_holds_up_no_call(tmp_path, victim):
    (tmp_path / "sitecustomize.py").write_text(KILL_AT_FIRST_FORK.format(victim=victim))
    with running_server({"PYTHONPATH": str(tmp_path)}) as server, client(server) as http:
        post(http, "/v1/decode", SMALL, padding=PADDING)
    assert (tmp_path / "killed").exists()


def test_a_job_ends_with_a_killed_server():
    with running_server(PATIENT) as server, unanswered(server, "decode", SILENT):
        job = busy_job(server)
        template = job.parent()
        server.process.kill()
        assert ends_soon(job)
        assert ends_soon(template)


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")
def test_a_job_is_stopped_for_the_memory_that_it_really_takes(monkeypatch):
    """The template has the default limits, so the estimate admits what the pool then stops."""
    template = Template(Config())

    async def sample(**limits):
        jobs = pool.Jobs(Config(**limits), template)
        body = json.dumps({"model": WEATHER, "length": 4_900_000}).encode()
        await jobs.run(Order("sample", "", len(body)), [body], None)

    try:
        with pytest.raises(TooLarge, match=r"stopped.*TRELLISD_MAX_JOB_BYTES"):
            asyncio.run(sample(max_job_bytes=1))
        monkeypatch.setattr(pool, "container_lacks", lambda spare: True)
        with pytest.raises(Busy, match="for want of memory"):
            asyncio.run(sample())
    finally:
        template.stop()


@pytest.mark.parametrize(
    ("limit", "cached", "lacks"),
    [("max", 0, False), ("2000", 0, False), ("1050", 0, True), ("1050", 30, False)],
)
def test_a_container_is_full_only_of_what_cannot_be_dropped(
    tmp_path, monkeypatch, limit, cached, lacks
):
    stat = f"anon {1000 - 2 * cached}\ninactive_file {cached}\nactive_file {cached}"
    for name, text in {"max": limit, "current": "1000", "stat": stat}.items():
        (tmp_path / f"memory.{name}").write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_cgroup", lambda: tmp_path)
    assert memory.container_lacks(100) is lacks


def test_a_job_is_stopped_at_its_time_limit():
    with (
        running_server(PATIENT | {"TRELLISD_JOB_SECONDS": "0.5"}) as server,
        client(server) as http,
    ):
        assert "TRELLISD_JOB_SECONDS" in post(http, "/v1/fit", ENDLESS, 413)["detail"]


def test_a_server_serves_before_all_is_compiled_and_jobs_are_not_charged_for_it(tmp_path):
    compile_kernels()
    missing = tmp_path / cycle.cache.file.name
    for file in cycle.cache.file.parent.glob("trellisd.*[0-9a-f]"):
        if file.name != missing.name:
            (tmp_path / file.name).symlink_to(file)
    env = {"NUMBA_CACHE_DIR": str(tmp_path), "TRELLISD_JOB_SECONDS": "4"}
    brief = ENDLESS | {"max_iterations": 2}
    with (
        FileLock(f"{missing}.lock") as compiling,  # as if by another process
        running_server(env) as server,
        client(server) as http,
        ThreadPoolExecutor() as threads,
    ):
        assert post(http, "/v1/decode", SMALL)["state_ids"] == ["1"]
        fit = threads.submit(post, http, "/v1/fit", brief)
        fleet = threads.submit(http.get, "/v1/fleets")  # whose transactions could not wait
        assert not wait([fit, fleet], 5).done
        shutil.copy(cycle.cache.file, missing)
        compiling.release()
        assert len(fit.result()["model"]["states"]) == 4
        assert fleet.result().status_code == 200


@pytest.mark.parametrize(("kill", "cause"), [(os.killpg, "SIGTERM"), (os.kill, "SIGINT")])
def test_shutdown_is_bounded_closes_streams_with_1012_and_leaves_nothing(tmp_path, kill, cause):
    env = PATIENT | {"TRELLISD_SHUTDOWN_SECONDS": "1", "TMPDIR": str(tmp_path)}
    with running_server(env) as server, client(server) as http, stream(server, lag=1) as opened:
        with endless_fit(http) as received:
            family = psutil.Process(server.process.pid).children(recursive=True)
            kill(server.process.pid, signal.Signals[cause])
            assert opened.close_code() == 1012
            assert "shutting down" in list(received)[-1][1]["detail"]  # the job had all its time
            assert server.process.wait(60) == 0
        wait_for(lambda: not any(map(is_running, family)))
        lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert {"listening", "ready", "stopped"} <= {line["event"] for line in lines}
    assert not [line for line in lines if "exception" in line]
    assert not list(tmp_path.iterdir())
