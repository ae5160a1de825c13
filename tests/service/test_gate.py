import os
import subprocess
import sys

import pytest
from websockets.exceptions import InvalidStatus

from tests.servers import running_server
from tests.service.talk import client, raw, socket
from trellisd.errors import TrellisError
from trellisd.service.config import read_config

BODY = {"scores": [[1, 2]]}
APP = "https://app.example"


@pytest.fixture(scope="module")
def locked():
    env = {
        "TRELLISD_API_KEYS": "first-secret, second-secret",
        "TRELLISD_CORS_ORIGINS": APP,
        "TRELLISD_LOG_LEVEL": "debug",
    }
    with running_server(env) as server:
        yield server


@pytest.mark.parametrize(
    ("header", "status"),
    [
        ("Bearer first-secret", 200),
        ("bearer second-secret", 200),
        ("Bearer first-secre", 401),
        ("Bearer first-secret, second-secret", 401),
        ("Basic first-secret", 401),
        ("Bearer", 401),
        ("Bearer é".encode(), 401),
    ],
)
def test_http_needs_a_key(locked, header, status):
    with client(locked, headers={"authorization": header}) as http:
        assert http.post("/v1/decode", json=BODY).status_code == status
        assert http.get("/v1/models").status_code == status
        assert http.get("/metrics").status_code == status


def test_probes_and_documents_need_none(locked):
    with client(locked) as http:
        for path in ("/healthz", "/readyz", "/openapi.json", "/asyncapi.json", "/docs/"):
            assert http.get(path, follow_redirects=True).status_code == 200


def test_the_key_is_checked_before_the_body_is_read(locked):
    with raw(locked) as connection:
        connection.sendall(
            b"POST /v1/decode HTTP/1.1\r\nhost: localhost\r\ncontent-length: 999\r\n\r\n"
        )
        head = connection.recv(4096)
    assert head.startswith(b"HTTP/1.1 401")
    assert b"www-authenticate: Bearer" in head


def test_the_socket_takes_a_key_in_start_or_in_a_header(locked):
    with socket(locked) as opened:
        assert opened.ask("start", lag=1, api_key="second-secret")["type"] == "ready"
    with socket(locked, additional_headers={"authorization": "Bearer first-secret"}) as opened:
        assert opened.ask("start", lag=1)["type"] == "ready"


@pytest.mark.parametrize("key", [{}, {"api_key": "wrong"}, {"api_key": ""}, {"api_key": 1}])
def test_the_socket_refuses_other_keys(locked, key):
    with socket(locked) as opened:
        assert opened.ask("start", lag=1, model="absent", **key)["code"] == "unauthorized"
        assert opened.close_code() == 1008


def test_keys_stay_out_of_urls_and_logs(locked):
    with client(locked) as http:
        assert http.post("/v1/decode?api_key=first-secret", json=BODY).status_code == 401
        http.post("/v1/decode", json={}, headers={"authorization": "Bearer first-secret"})
    with socket(locked) as opened:
        assert "secret" not in str(opened.ask("start", api_key="first-secret"))
    assert '"code": "unauthorized"' in locked.log.read_text()
    assert "secret" not in locked.log.read_text()


@pytest.mark.parametrize(("origin", "allowed"), [(APP, APP), ("https://other.example", None)])
def test_cors_admits_only_the_listed_origins(locked, origin, allowed):
    asks = {
        "access-control-request-method": "PUT",
        "access-control-request-headers": "authorization",
    }
    with client(locked, headers={"origin": origin}) as http:
        for response in (http.options("/v1/models/a", headers=asks), http.get("/v1/models")):
            assert response.headers.get("access-control-allow-origin") == allowed


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:9"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "localhost:9", "origin": "http://localhost:9"}, 200),
        ({"host": "localhost:9", "origin": "http://localhost:3000"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "other.example"}, 403),
        ({"host": "localhost.other.example"}, 403),
        ({"host": "127.0.0.1.other.example", "origin": "http://127.0.0.1.other.example"}, 403),
    ],
)
def test_without_keys_foreign_pages_and_names_are_refused(http, headers, status):
    assert http.post("/v1/decode", json=BODY, headers=headers).status_code == status
    assert http.get("/healthz", headers=headers).status_code == 200


def test_without_keys_a_foreign_page_gets_no_socket(server):
    with pytest.raises(InvalidStatus, match="403"), socket(server, origin="https://other.example"):
        pass
    with socket(server, origin=server.url) as opened:
        assert opened.ask("ping") == {"type": "pong"}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "server.example"])
def test_an_open_address_needs_keys_or_an_opt_out(host):
    with pytest.raises(TrellisError, match=r"TRELLISD_API_KEYS.*TRELLISD_ALLOW_ANONYMOUS"):
        read_config(host=host, api_keys=" , ")
    assert read_config(host=host, api_keys="key").host == host
    assert read_config(host=host, allow_anonymous=True).host == host


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"TRELLISD_MAX_STREAMS": "many"}, "TRELLISD_MAX_STREAMS"),
        ({"TRELLISD_DATABASE_URL": "nonsense"}, "database URL"),
        ({}, "Cannot listen"),
    ],
)
def test_a_refusal_to_start_says_why(server, env, words):
    port = "0" if env else server.url.rpartition(":")[2]
    command = [sys.executable, "-m", "trellisd", "serve", "--port", port]
    ended = subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True, timeout=60
    )
    assert ended.returncode != 0
    assert words in ended.stderr
    assert "Traceback" not in ended.stderr
