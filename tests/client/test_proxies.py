"""Calls and streams take the same way out, through a proxy of the test's own."""

import gc
import os
import traceback

import pytest

from tests.client.relay import Proxy
from tests.servers import free_port
from trellisd.client import Client, Unreachable
from trellisd.errors import InvalidRequest

PASSWORD = "hunter2"


@pytest.fixture(autouse=True)
def no_proxies(server, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def call(client):
    return client.decode([[0, 1]]).state_ids[0]


def stream(client):
    (record,) = client.stream([[0, 1]], lag=0, connect_seconds=0)
    return record.state_id


@pytest.mark.parametrize(
    ("variables", "logins"),
    [
        ({"HTTP_PROXY": "http://{}"}, [None]),
        ({"HTTP_PROXY": "me:secret@{}"}, ["me:secret"]),
        ({"http_proxy": "http://me:s%40%2Fp@{}/"}, ["me:s@/p"]),
        ({"HTTP_PROXY": "http://token@{}"}, ["token:"]),
        ({"ALL_PROXY": "http://{}"}, [None]),
        ({"ALL_PROXY": "socks5://me:secret@{}"}, ["me:secret"]),
        ({"HTTP_PROXY": "socks5h://me:secret@{}"}, ["me:secret"]),
        ({"HTTPS_PROXY": "http://{}"}, []),
        ({"WS_PROXY": "http://{}", "SOCKS_PROXY": "http://{}"}, []),
        ({"HTTP_PROXY": "http://{}", "NO_PROXY": "localhost, 127.0.0.1"}, []),
        ({"ALL_PROXY": "socks4://{}", "NO_PROXY": "*"}, []),
    ],
)
def test_calls_and_streams_follow_one_rule(server, monkeypatch, variables, logins):
    with Proxy(server.url) as proxy:
        for name, value in variables.items():
            monkeypatch.setenv(name, value.format(proxy.address))
        with Client(server.url) as client:
            assert (call(client), proxy.logins) == ("1", logins)
            assert (stream(client), proxy.logins) == ("1", 2 * logins)


@pytest.mark.parametrize("use", [call, stream])
@pytest.mark.parametrize(
    ("proxy", "error"),
    [
        ("me:{}@127.0.0.1:{}", Unreachable),
        ("https://me:{}@127.0.0.1:{}", Unreachable),
        ("socks5://me:{}@127.0.0.1:{}", Unreachable),
        ("ftp://me:{}@127.0.0.1:{}", InvalidRequest),
        ("http://me:{}@127.0.0.1:{}x", InvalidRequest),
        ("http://127.0.0.1:{1}/{0}@127.0.0.1", InvalidRequest),
    ],
)
def test_a_proxy_that_fails_is_explained_without_its_password(
    server, monkeypatch, use, proxy, error
):
    monkeypatch.setenv("HTTP_PROXY", proxy.format(PASSWORD, free_port()))
    with pytest.raises(error, match=r"(?i)proxy") as raised, Client(server.url) as client:
        use(client)
    assert PASSWORD not in "".join(traceback.format_exception(raised.value))


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # httpx leaves that socket open
@pytest.mark.parametrize("use", [call, stream])
def test_a_socks_proxy_that_is_none(server, monkeypatch, use):
    monkeypatch.setenv("ALL_PROXY", server.url.replace("http", "socks5"))
    with Client(server.url) as client, pytest.raises(Unreachable):
        use(client)
    gc.collect()
