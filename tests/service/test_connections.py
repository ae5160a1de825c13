"""HTTP connections: clients that offer another protocol, and clients that stall."""

import json
import shutil
import subprocess
import time
from contextlib import ExitStack, suppress
from http.client import HTTPResponse
from pathlib import Path
from socket import IPPROTO_TCP, TCP_NODELAY

import pytest

from tests.servers import running_server
from tests.service.talk import PADDING, WEATHER, raw, stream

BODY = json.dumps({"scores": [[1, 2], [4, 3]], "explain": False})
OFFER = "POST /v1/decode HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade\r\nupgrade: h2c\r\n"
SIZED = f"{OFFER}content-length: {len(BODY)}\r\n\r\n{BODY}".encode()
CHUNKED = f"{OFFER}transfer-encoding: chunked\r\n\r\n{len(BODY):x}\r\n{BODY}\r\n0\r\n\r\n".encode()
PROBE = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n"


def run(program, *arguments, stdin=""):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    done = subprocess.run([program, *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def reply(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.read()


def test_javas_default_client_can_post_and_put(server, http):
    program = Path(__file__).with_name("Calls.java")
    calls = [
        f"POST /v1/decode {BODY}",
        f"POST /v1/decode {BODY}{PADDING * 20}",
        f"PUT /v1/models/from-java {json.dumps(WEATHER)}",
    ]
    small, large, stored = run("java", program, server.url, stdin="\n".join(calls))
    assert small["state_ids"] == large["state_ids"] == ["1", "0"]
    assert stored == http.get("/v1/models/from-java").json()
    http.delete("/v1/models/from-java")


@pytest.mark.parametrize("padding", [0, 2_000_000])  # curl then waits for "100 Continue"
def test_curl_can_post_while_it_offers_http2(server, padding):
    options = ["-s", "--http2", "--noproxy", "*", "--data-binary", "@-"]
    (result,) = run("curl", *options, f"{server.url}/v1/decode", stdin=BODY + " " * padding)
    assert result["state_ids"] == ["1", "0"]


def test_an_offer_is_declined_wherever_the_request_is_cut(server):
    with raw(server) as connection:
        connection.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)
        for request in (SIZED, CHUNKED):
            for cut in range(len(OFFER) - 3, len(request), 2):
                connection.sendall(request[:cut])
                time.sleep(0.001)
                connection.sendall(request[cut:])
                assert json.loads(reply(connection)[1])["state_ids"] == ["1", "0"]


def test_pipelined_offers_are_each_answered(server):
    last = PROBE.replace(b"\r\n\r\n", b"\r\nconnection: close\r\n\r\n")
    with raw(server) as connection, connection.makefile("rb") as replies:
        connection.sendall((SIZED + CHUNKED) * 20 + last)
        text = replies.read()
    assert (text.count(b"HTTP/1.1 200"), text.count(b'"state_ids":["1","0"]')) == (41, 40)


def test_a_head_cannot_grow_without_end(server):
    def send_a_long_header():
        connection.sendall(PROBE[:-2] + b"cookie: ")
        for _ in range(1000):
            connection.sendall(b"x" * 50_000)

    with raw(server) as connection, pytest.raises(ConnectionError):
        send_a_long_header()


def test_connections_that_stall_are_closed_and_those_in_use_are_not():
    with running_server({"TRELLISD_START_SECONDS": "0.5"}) as server, ExitStack() as stack:
        kept, uploading = (stack.enter_context(raw(server)) for _ in range(2))
        kept.sendall(PROBE)
        uploading.sendall(SIZED[:-5])
        assert reply(kept)[0] == 200
        opened = stack.enter_context(stream(server, lag=0))

        silent, half, reused, dripping = (stack.enter_context(raw(server)) for _ in range(4))
        half.sendall(PROBE[:20])
        reused.sendall(PROBE)
        assert reply(reused)[0] == 200
        reused.sendall(PROBE[:20])
        dripping.sendall(PROBE[:-2] + b"cookie: ")
        drops = 0
        with suppress(ConnectionError):
            while drops < 200:
                drops += dripping.send(b"x")
                time.sleep(0.05)
        assert drops < 200
        assert [each.recv(1) for each in (silent, half, reused)] == [b""] * 3

        kept.sendall(PROBE)
        uploading.sendall(SIZED[-5:])
        assert (reply(kept)[0], reply(uploading)[0]) == (200, 200)
        assert opened.ask("step", scores=[1])["state_ids"] == ["0"]
