"""Servers that stop, hang, compile, want keys or stand behind a proxy."""

import re
import shutil
import signal
import subprocess
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from playwright.sync_api import expect

from tests.servers import Server, free_port, running_server, wait_until_ready
from tests.service.console.using import (
    decoded,
    enter_key,
    fit,
    load,
    needs_curl,
    pause,
    room_log,
    run_copied,
    saved_states,
    slide,
    upload,
)
from tests.service.fleets.using import create, rows, send

KEY, READ_KEY = "key-of-the-tests", "read-key-of-the-tests"
PROXY = """
defaults
    mode http
    timeout connect 5s
    timeout client 1m
    timeout server 1m
listen proxy
    bind 127.0.0.1:{port}
    http-request deny unless {{ path_beg /tools/trellisd/ }}
    http-request replace-path /tools/trellisd/(.*) /\\1
    server trellisd {behind}
"""


def client_of(server, **headers):
    return httpx.Client(base_url=server.url, headers=headers, timeout=120, trust_env=False)


def test_each_view_tells_of_an_outage_and_recovers(visit, tmp_path):
    port, env = free_port(), {"TRELLISD_DATABASE_URL": f"sqlite:///{tmp_path}/kept.db"}
    with ExitStack() as first:
        server = first.enter_context(running_server(env, port=port))
        with client_of(server) as http:
            send(http, fleet := create(http), rows("ab"))
        file, fleets = (visit(f"{server.url}/#{view}") for view in ("file", "fleets"))
        load(file, room_log())
        fit(file, labels="room")
        demo = visit(server.url)
        statuses = [demo.locator("#status"), fleets.locator("#fleet-status")]
        expect(demo.locator("#chart")).to_have_attribute("aria-valuemin", re.compile("[1-9]"))

        server.process.send_signal(signal.SIGSTOP)
        first.callback(server.process.send_signal, signal.SIGCONT)
        for status in statuses:
            expect(status).to_have_text("No connection")
        server.process.send_signal(signal.SIGCONT)
        for status in statuses:
            expect(status).to_have_text("Live")
        pause(demo)
        before = demo.locator("#figures").text_content(), demo.locator("#chart").screenshot()

    slide(file, "Weight", "Home")
    for name in "Resume", "Pause":
        demo.get_by_role("button", name=name).click()
        expect(demo.locator("#status")).to_have_text("No connection")
    for page, figures in (demo, "#figures"), (file, "#figures"), (fleets, "#tiles"):
        expect(page.locator("#notice")).to_contain_text("may be out of date")
        expect(page.locator(figures)).to_have_css("opacity", "0.45")
    stale = file.locator("#figures").text_content()

    with running_server(env, port=port) as server, client_of(server) as http:
        send(http, fleet, rows("c"))
        expect(fleets.locator("#fleet-figures")).to_have_text("devices3")
        expect(demo.locator("#status")).to_have_text("Paused")
        expect(demo.locator("#figures")).to_have_css("opacity", "1")
        assert (
            demo.locator("#figures").text_content(),
            demo.locator("#chart").screenshot(),
        ) == before
        decoded(file)
        assert file.locator("#figures").text_content() != stale
        for page in demo, file, fleets:
            expect(page.locator("#notice")).to_be_hidden()
            expect(page.locator(".error:visible")).to_have_count(0)


def test_a_first_start_says_that_it_compiles(visit, tmp_path):
    with running_server({"NUMBA_CACHE_DIR": str(tmp_path)}, wait=False) as server:
        with httpx.Client(transport=httpx.HTTPTransport(retries=8), trust_env=False) as http:
            http.get(f"{server.url}/healthz", timeout=120)
        page = visit(server.url)
        expect(page.locator("#status")).to_have_text("Compiling")
        expect(page.get_by_role("progressbar", name="Compiling")).to_have_attribute(
            "value", re.compile(r"^0\.\d")
        )
        server.process.kill()


@pytest.fixture(scope="module")
def locked():
    with running_server({"TRELLISD_API_KEYS": KEY, "TRELLISD_READ_KEYS": READ_KEY}) as server:
        with client_of(server, authorization=f"Bearer {KEY}") as http:
            send(http, create(http), rows("ab"))
        yield server


@needs_curl
def test_a_key_is_asked_for_once_and_kept_nowhere(visit, locked, tmp_path):
    page = visit(locked.url)
    urls = []
    page.on("request", lambda call: urls.append(call.url))
    page.on("websocket", lambda socket: urls.append(socket.url))

    page.get_by_role("button", name="Not now").click()
    for name in "Pause", "Resume":
        page.get_by_role("button", name=name).click()
        expect(page.locator("#status")).to_have_text("Locked")
    with page.expect_response("**/v1/fleets"):
        page.get_by_role("link", name="Fleets").click()
    page.get_by_role("link", name="Live demo").click()
    page.wait_for_timeout(500)
    expect(page.locator("#key-dialog")).to_be_hidden()

    page.get_by_role("button", name="Enter a key").click()
    enter_key(page, "wrong")
    expect(page.locator("#key-error")).to_have_text("The server refused that key.")
    enter_key(page, KEY)
    expect(page.locator("#status")).to_have_text("Live")
    expect(page.locator("#call-note")).to_contain_text("Set TRELLISD_API_KEY")
    pause(page)
    states = run_copied(page, "curl", tmp_path, TRELLISD_API_KEY=KEY)["state_ids"]
    printed = run_copied(page, "Python", tmp_path, TRELLISD_API_KEY=KEY)
    assert printed.splitlines() == [f"{step} {state}" for step, state in enumerate(states)]

    assert page.context.storage_state() == {"cookies": [], "origins": []}
    assert page.evaluate("sessionStorage.length") == 0
    assert "of-the-tests" not in " ".join([*urls, page.url, page.content()])

    # After a reload an upload waits for the key, and then goes on.
    page.reload()
    page.get_by_role("button", name="Not now").click()
    upload(page, "level\n" + "1\n2\n" * 150_000)
    page.get_by_role("button", name="Enter a key").click()
    enter_key(page, KEY)
    expect(page.locator("#file-facts")).to_have_text("300,000 rows, 1 column")


def test_a_read_key_sees_no_control_that_it_cannot_use(visit, locked):
    page = visit(locked.url)
    enter_key(page, READ_KEY)
    expect(page.locator("#fleet-status")).to_have_text("Live")
    refused = []
    page.on("response", lambda response: response.ok or refused.append(response.url))
    expect(page.locator("nav a:visible")).to_have_text(["Fleets"])
    buttons = page.locator("main button:visible")
    assert {re.sub(r"\d", "", text) for text in buttons.all_text_contents()} == {
        *("a", "b", "idle", "running", "online", "offline", "unusual")
    }
    page.locator("#devices button").first.click()
    expect(page.locator("#timeline i")).to_have_count(1)
    expect(page.locator("dialog button:visible")).to_have_text(["Close"])
    assert refused == []


@contextmanager
def proxied(server, folder):
    port = free_port()
    (config := folder / "haproxy.cfg").write_text(
        PROXY.format(port=port, behind=server.url.removeprefix("http://"))
    )
    with subprocess.Popen(["haproxy", "-db", "-f", config]) as process:
        try:
            url = f"http://127.0.0.1:{port}/tools/trellisd"
            wait_until_ready(Server(url, "", process, config))
            yield url
        finally:
            process.terminate()


@needs_curl
@pytest.mark.skipif(not shutil.which("haproxy"), reason="HAProxy is not installed")
def test_every_view_works_under_a_proxys_path(visit, server, tmp_path):
    with proxied(server, tmp_path) as url:
        page = visit(f"{url}/")
        expect(page.locator("#status")).to_have_text("Live")
        page.get_by_role("link", name="Your data").click()
        load(page, room_log())
        fit(page, labels="room")
        assert run_copied(page, "curl", tmp_path)["state_ids"] == saved_states(page)
        expect(page.locator("#confusion")).to_be_visible()
        page.get_by_role("button", name="Make a fleet from it").click()
        page.get_by_label("Name of the fleet").fill("proxied")
        page.keyboard.press("Enter")
        expect(page.locator("#sending")).to_contain_text(f"{url}/v1/fleets/proxied/readings")
        page.get_by_role("link", name="API reference").click()
        page.get_by_role("link", name="Back to the console").click()
        expect(page.locator("#status")).to_have_text("Live")
    httpx.delete(f"{server.url}/v1/fleets/proxied", trust_env=False)
