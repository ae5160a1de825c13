"""Speaking to a server as its clients do."""

import base64
import json
import time
from contextlib import contextmanager, suppress
from socket import create_connection

import httpx
import numpy as np
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from trellisd.service.documents.examples import WEATHER as WEATHER

SWITCH = {"type": "switch", "cost": 1.5}
PADDING = " " * 40_000  # makes any body large enough to go to a job process


def client(server, **options):
    return httpx.Client(base_url=server.url, timeout=120, trust_env=False, **options)


def raw(server):
    return create_connection(("127.0.0.1", httpx.URL(server.url).port), 60)


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"The reply holds {word}."))


def post(http, path, body, status=200, padding=""):
    """POST a document, which may hold NaN or an infinity, or else raw text."""
    text = body if isinstance(body, str) else json.dumps(body)
    response = http.post(path, content=text + padding)
    assert response.status_code == status, response.text
    kind = "application/json" if status == 200 else "application/problem+json"
    assert response.headers["content-type"] == kind
    return strict_json(response.text)


def packed(array, dtype="float64"):
    array = np.asarray(array, dtype)
    return {"dtype": dtype, "shape": array.shape, "base64": base64.b64encode(array).decode()}


class Socket:
    def __init__(self, connection):
        self.connection = connection

    def ask(self, kind, **fields):
        return self.send(json.dumps({"type": kind, **fields}))

    def send(self, frame):
        self.connection.send(frame)
        return self.read()

    def read(self):
        return strict_json(self.connection.recv(60))

    def close_code(self):
        with pytest.raises(ConnectionClosed) as closed:
            self.connection.recv(60)
        return closed.value.rcvd.code


@contextmanager
def socket(server, path="/v1/stream", **options):
    with connect(
        server.ws_url.replace("/v1/stream", path), proxy=None, max_size=None, **options
    ) as connection:
        yield Socket(connection)


@contextmanager
def stream(server, connect=None, **settings):
    with socket(server, **connect or {}) as opened:
        opened.ready = opened.ask("start", **settings)
        assert opened.ready["type"] == "ready", opened.ready
        yield opened


def joined(replies, field="state_ids"):
    return [item for reply in replies for item in reply[field]]


def metric(http, name, **labels):
    return sum(
        sample.value
        for family in text_string_to_metric_families(http.get("/metrics").text)
        for sample in family.samples
        if sample.name == f"trellisd_{name}" and labels.items() <= sample.labels.items()
    )


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.05)


def cap(server, memory, seconds):
    """From now on, each of the server's processes gets only this much more memory and CPU time."""
    parent = psutil.Process(server.process.pid)
    for process in [parent, *parent.children(recursive=True)]:
        most_bytes = process.memory_info().data + memory
        most_seconds = round(sum(process.cpu_times()[:2])) + seconds
        process.rlimit(psutil.RLIMIT_DATA, (most_bytes, most_bytes))
        process.rlimit(psutil.RLIMIT_CPU, (most_seconds, most_seconds))


def forks(server, jobs):
    """A worker's job processes, which run at the lowest priority, or else its fleet process."""
    worker, found = psutil.Process(server.process.pid), set()
    for fork in (fork for template in worker.children() for fork in template.children()):
        with suppress(psutil.NoSuchProcess):
            if is_running(fork) and (fork.nice() > worker.nice() + 5) == jobs:
                found.add(fork)
    return found


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
