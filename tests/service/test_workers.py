"""Several workers under one supervisor."""

import json
import os
import shutil
import signal
import socket
import sys
import time

import httpx
import psutil
import pytest

from tests.servers import running_server
from tests.service.talk import PADDING, WEATHER, client, is_running, metric, post, stream, wait_for


def ready_workers(server, count):
    """The workers that have been ready so far, once there are `count`."""
    wait_for(lambda: server.log.read_text().count('"event": "ready"') == count)
    lines = map(json.loads, server.log.read_text().splitlines())
    return [line["pid"] for line in lines if line["event"] == "ready"]


def test_a_killed_supervisor_leaves_no_process_and_frees_the_port():
    with running_server(workers=2) as server, stream(server, lag=1) as opened:
        family = psutil.Process(server.process.pid).children(recursive=True)
        server.process.kill()
        assert opened.close_code() == 1012
        wait_for(lambda: not any(map(is_running, family)))
        socket.create_server(("127.0.0.1", httpx.URL(server.url).port)).close()


@pytest.mark.parametrize(
    ("workers", "module", "code"),
    [
        (2, "numba", "a_broken_install"),
        (2, "sitecustomize", "import gc; gc.freeze = lambda: a_broken_install"),
        (1, "sitecustomize", "import gc; gc.freeze = lambda: a_broken_install"),
    ],
    ids=["importing", "warming", "warming alone"],
)
@pytest.mark.usefixtures("server")  # which has compiled the kernels
def test_a_failed_start_exits_with_an_error_and_logs_why(tmp_path, workers, module, code):
    (tmp_path / f"{module}.py").write_text(code)
    with running_server({"PYTHONPATH": str(tmp_path)}, workers, wait=False) as broken:
        assert broken.process.wait(60) != 0
        lines = [json.loads(line) for line in broken.log.read_text().splitlines()]
    assert any("a_broken_install" in line.get("exception", "") for line in lines)


def test_a_server_may_be_started_with_its_standard_streams_closed(tmp_path, monkeypatch):
    (python := tmp_path / "python").write_text(
        f'#!/bin/sh\nexec "{sys.executable}" "$@" <&- >&- 2>&-'
    )
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    with running_server(workers=2) as server, client(server) as http:
        assert post(http, "/v1/decode", {"scores": [[1]]}, padding=PADDING)["state_ids"] == ["0"]


def test_a_worker_is_replaced_whenever_it_dies_and_none_holds_up_the_end(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    env = {
        "TMPDIR": str(temporary),
        "TRELLISD_DATABASE_URL": "sqlite://",
        "TRELLISD_SHUTDOWN_SECONDS": "1",
    }
    with running_server(env, 2) as server, client(server, headers={"connection": "close"}) as http:
        first, second = ready_workers(server, 2)
        shutil.rmtree(temporary)
        temporary.mkdir()
        os.kill(first, signal.SIGSTOP)
        time.sleep(1)  # so that it dies while a sign of life is awaited
        os.kill(first, signal.SIGKILL)
        began = time.monotonic()
        ready_workers(server, 3)
        assert time.monotonic() - began < 45

        post(http, "/v1/decode", {"scores": [[1]]}, padding=PADDING)
        wait_for(lambda: metric(http, "steps_total") == 1)
        assert http.put("/v1/models/weather", json=WEATHER).status_code == 200

        family = psutil.Process(server.process.pid).children(recursive=True)
        os.kill(second, signal.SIGSTOP)
        os.killpg(server.process.pid, signal.SIGTERM)
        assert server.process.wait(30) == 0
        wait_for(lambda: not any(map(is_running, family)))
    assert not list(temporary.iterdir())
