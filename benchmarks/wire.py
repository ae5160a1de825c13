"""REST and the socket, beside plain FastAPI routes on the same uvicorn."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import psutil
from websockets.sync.client import ClientConnection, connect

from benchmarks.lists import PEERS, TRANSITIONS, candidate_lists
from benchmarks.measure import Row, best_times, duration
from tests.servers import Server, free_port, running_server, wait_until_ready
from tests.service.talk import packed
from trellisd import decode_path, decode_path_fixed_lag
from trellisd.wire.codec import read_request, write_json

STATES = 8
RANDOM = np.random.default_rng(0)
MOVES = 0.9 * np.eye(STATES) + 0.1 * RANDOM.dirichlet(np.ones(STATES), STATES)
TRANSITION = {"type": "matrix", "costs": (-np.log(MOVES)).tolist()}
LEVELS = np.repeat(RANDOM.integers(STATES, size=10_000), 10)
SCORES = -0.5 * (RANDOM.normal(LEVELS)[:, None] - np.arange(STATES)) ** 2
LAG = 32


def rows() -> Iterator[Row]:
    with running_server() as ours, plain_server() as plain:
        yield from rest_rows(ours, plain)
        yield from socket_rows(ours, plain)
        for kind in TRANSITIONS:
            yield from candidate_rows(ours, kind)


@contextmanager
def plain_server() -> Iterator[Server]:
    port = free_port()
    options = ["--no-access-log", "--log-level=warning", "--ws-per-message-deflate=false"]
    command = [sys.executable, "-m", "uvicorn", "benchmarks.plain_app:app", f"--port={port}"]
    with subprocess.Popen([*command, *options]) as process:
        try:
            server = Server(
                f"http://127.0.0.1:{port}", f"ws://127.0.0.1:{port}/echo", process, None
            )
            wait_until_ready(server)
            yield server
        finally:
            process.terminate()


def poster(server: Server, path: str, document: object) -> Callable[[], bytes]:
    """Uses the lightest client there is, so that the server's share of the time shows."""
    connection = HTTPConnection(urlsplit(server.url).netloc)
    body = json.dumps(document).encode()

    def post() -> bytes:
        connection.request("POST", path, body, {"content-type": "application/json"})
        response = connection.getresponse()
        assert response.status == 200, response.read()
        return response.read()

    return post


def rest_rows(ours: Server, plain: Server) -> Iterator[Row]:
    request = {"scores": SCORES.tolist(), "transition": TRANSITION, "explain": False}
    peer = poster(plain, "/decode", {"scores": request["scores"], "transitions": MOVES.tolist()})
    as_json = poster(ours, "/v1/decode", request)
    as_packed = poster(ours, "/v1/decode", request | {"scores": packed(SCORES)})
    with_records = poster(ours, "/v1/decode", request | {"scores": packed(SCORES), "explain": True})
    expected = list(map(str, json.loads(peer())["states"]))
    for post in (as_json, as_packed, with_records):
        assert json.loads(post())["state_ids"] == expected
    theirs, *mine = best_times(peer, as_json, as_packed, with_records, seconds=6)
    beside = f"FastAPI over hmmlearn, {duration(theirs)}"
    forms = ("JSON", 4), ("packed", 15), ("packed, with records", None)
    for (form, target), time in zip(forms, mine, strict=True):
        yield Row(
            f"REST, 100,000 x 8 scores, {form}", duration(time), beside, theirs / time, target
        )

    small = {"scores": [[5, 0, 0], [3, 0, 6], [8, 0, 0]]}
    small["transition"] = {"type": "distance", "metric": "absolute"}
    three_steps, empty = poster(ours, "/v1/decode", small), poster(plain, "/empty", small)
    assert json.loads(three_steps())["total_score"] == 16
    time, theirs = best_times(repeated(three_steps), repeated(empty), seconds=3)
    beside = f"an empty FastAPI route, {duration(theirs / 100)}"
    yield Row("REST, 3 steps", duration(time / 100), beside, time / theirs, 1.5, at_most=True)


def repeated(post: Callable[[], bytes]) -> Callable[[], object]:
    return lambda: [post() for _ in range(100)]


def socket_rows(ours: Server, plain: Server) -> Iterator[Row]:
    singles = [json.dumps({"type": "step", "scores": row}) for row in SCORES[:20_000].tolist()]
    batches = [json.dumps({"type": "steps", "scores": packed(s)}) for s in np.split(SCORES, 200)]
    runs = [
        (
            server_seconds(plain, singles, None),
            server_seconds(ours, singles, {"explain": True}),
            server_seconds(ours, batches * 10, {"explain": False}) / 500,
            server_seconds(ours, batches * 3, {"explain": True}) / 500,
        )
        for _ in range(3)
    ]
    echo, single, batched, explained = map(min, zip(*runs, strict=True))
    beside = f"an empty echo, {duration(echo)} a message"
    work = "Socket, server CPU a step, "
    yield Row(work + "one a message", duration(single), beside, single / echo, 1.5, at_most=True)
    yield Row(work + "500 packed a message", duration(batched), beside, echo / batched, 40)
    yield Row(work + "the same with records", duration(explained), beside, echo / explained)


def candidate_rows(ours: Server, kind: str, steps: int = 2_000, width: int = 8) -> Iterator[Row]:
    """From sending a request to having its reply, beside only parsing that request."""
    lists, settings = candidate_lists(kind, steps, width), {"transition": TRANSITIONS[kind]}
    request = {"steps": lists, **settings}
    post, body = poster(ours, "/v1/decode", request), json.dumps(request).encode()
    assert json.loads(post())["state_ids"] == PEERS[kind](lists)
    start = json.dumps({"type": "start", "lag": LAG, **settings})
    messages = [
        json.dumps({"type": "steps", "steps": lists[at : at + 100]}) for at in range(0, steps, 100)
    ]

    def in_process() -> bytes:
        return write_json(decode_path(**read_request(body)).to_dict())

    def stream() -> list[str]:
        with connect(ours.ws_url, proxy=None, compression=None) as socket:
            return [ask(socket, message) for message in [start, *messages]][1:]

    committed = [state for reply in stream() for state in json.loads(reply)["state_ids"]]
    assert committed == decode_path_fixed_lag(lists, LAG, **settings).state_ids[:-LAG]
    ways = {"in process": in_process, "REST": post, "socket, 100 a message": stream}
    parsing, *times = best_times(lambda: json.loads(body), *ways.values(), seconds=1.5)
    beside = f"`json.loads`, {duration(parsing / steps)}"
    for way, time in zip(ways, times, strict=True):
        work = f"{steps:,} lists of {width} candidates, `{kind}`, {way}, per step"
        yield Row(work, duration(time / steps), beside, time / parsing, 1.5, at_most=True)


def server_seconds(server: Server, messages: list[str], settings: dict | None) -> float:
    """The server's CPU time for each message, sent when the last has been answered."""
    process = psutil.Process(server.process.pid)
    with connect(server.ws_url, proxy=None, compression=None) as socket:
        if settings is not None:
            ask(
                socket,
                json.dumps({"type": "start", "lag": LAG, "transition": TRANSITION} | settings),
            )
        before = sum(process.cpu_times()[:2])
        replies = [ask(socket, message) for message in messages]
        seconds = sum(process.cpu_times()[:2]) - before
    if settings is not None:
        committed = [state for reply in replies for state in json.loads(reply)["state_ids"]][:9000]
        expected = decode_path_fixed_lag(SCORES[:10_000], LAG, transition=TRANSITION).state_ids
        assert committed == list(expected[:9000])
    return seconds / len(messages)


def ask(socket: ClientConnection, message: str) -> str:
    socket.send(message)
    return socket.recv()
