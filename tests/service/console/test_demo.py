import json
import math
import re
import shutil

import pytest
from playwright.sync_api import expect
from scipy.stats import norm

from tests.servers import running_server
from tests.service.console.using import explained, fits_the_screen, load, run_copied, slide

LEVELS = {"idle": 10, "low": 20, "medium": 30, "high": 40}
KEY = "key-of-the-tests"
needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")


@pytest.fixture
def still(visit, server):
    """The demo, which starts paused for those who ask for less motion."""
    page = visit(server.url, reduced_motion="reduce")
    expect(page.locator("#status")).to_have_text("Paused")
    return page


def restart(page, act):
    """The start message, the readings and the commit of the stream that `act` opens."""
    frames = []

    def listen(socket):
        socket.on("framesent", lambda text: frames.append(json.loads(text)))
        socket.on("framereceived", lambda text: frames.append(json.loads(text)))

    page.once("websocket", listen)
    act()
    while len(frames) < 4:
        page.wait_for_timeout(20)
    return frames[0], frames[2]["observations"], frames[3]


def test_the_demo_streams_and_reconnects(visit, server):
    page = visit(server.url)
    chart = page.locator("#chart")
    expect(page.locator("#status")).to_have_text("Live")
    expect(chart).to_have_attribute("aria-valuemin", re.compile(r"^([5-9]|\d\d+)$"))
    expect(page.locator("#states li")).to_have_text(list(LEVELS))
    expect(page.locator("#figures")).to_contain_text(re.compile(r"right(9\d|100)\.\d%"))

    cut_once = """() => {
        const { send } = WebSocket.prototype;
        WebSocket.prototype.send = function () {
            WebSocket.prototype.send = send;
            this.close();
        };
    }"""
    _, readings, _ = restart(page, lambda: page.evaluate(cut_once))
    assert len(readings) == 200
    expect(chart).not_to_have_attribute("aria-valuemax", chart.get_attribute("aria-valuemax"))


def test_the_sliders_restart_the_stream_on_the_same_readings(still):
    start, readings, commit = restart(still, lambda: slide(still, "Lag", "End"))
    assert (start["lag"], len(commit["preview"])) == (50, 50)
    expect(still.locator("#lag-text")).to_have_text("50 steps")

    start, again, commit = restart(still, lambda: slide(still, "Weight", "Home"))
    assert (start["transition_weight"], again) == (0, readings)
    nearest = [min(LEVELS, key=lambda state: abs(LEVELS[state] - value)) for value in readings]
    assert commit["state_ids"] + commit["preview"] == nearest
    switches = sum(nearest[step] != nearest[step - 1] for step in range(1, len(nearest) - 50))
    expect(still.locator("#figures")).to_contain_text(f"switches{switches}")

    # With free moves, waiting buys nothing.
    still.get_by_role("button", name="Use lag 0").click()
    expect(still.locator("#lag-text")).to_have_text("0 steps")
    expect(still.locator("#curve polyline")).to_have_count(2)


def test_pointing_and_keys_explain_a_step(still):
    _, readings, commit = restart(still, lambda: slide(still, "Weight", "ArrowRight"))
    path = commit["state_ids"] + commit["preview"]
    chart = still.locator("#chart")

    def check(step):
        options = explained(still, step)
        for state, level in LEVELS.items():
            chance = 0.25 if step == 0 else 0.97 if state == path[step - 1] else 0.01
            score, cost = norm.logpdf(readings[step], level, 5.5), -1.5 * math.log(chance)
            assert options[state] == pytest.approx([score, cost, score - cost], abs=0.051)
        expect(still.locator(".chosen th")).to_have_text(path[step])

    chart.hover()
    middle = int(chart.get_attribute("aria-valuenow"))
    assert 90 < middle < 100
    check(middle)
    switch = next(step for step in range(2, len(path)) if path[step] != path[step - 1])
    for key, step in [("Home", 0), ("ArrowRight", 1), ("PageDown", switch), ("End", 199)]:
        chart.press(key)
        check(step)
    expect(still.locator("#why-title")).to_contain_text("may be")


def test_the_keyboard_reaches_every_control(still):
    expect(still.locator("#use-lag")).to_be_visible()
    order = ["demo-link", "file-link", "", "lag", "weight", "pause", "chart", "use-lag"]
    for control in [*order, "as-curl", "copy", "call"]:
        still.keyboard.press("Tab")
        assert still.evaluate("document.activeElement.id") == control
    still.locator("#pause").press("Enter")
    expect(still.locator("#status")).to_have_text("Live")
    still.locator("#file-link").press("Enter")
    expect(still.locator("#file-input")).to_be_visible()
    with still.expect_file_chooser():
        still.locator("#file-input").press("Space")


def test_a_tap_holds_the_demo_on_a_phone(visit, server):
    page = visit(server.url, viewport={"width": 340, "height": 700}, has_touch=True, is_mobile=True)
    page.locator("#chart").tap()
    expect(page.locator("#status")).to_have_text("Paused")
    assert len(explained(page, int(page.locator("#chart").get_attribute("aria-valuenow")))) == 4
    expect(page.locator("#use-lag")).to_be_visible()
    assert fits_the_screen(page)
    page.get_by_role("button", name="Resume").tap()
    expect(page.locator("#status")).to_have_text("Live")


@needs_curl
def test_a_key_is_asked_for_and_kept_nowhere(visit, tmp_path):
    with running_server({"TRELLISD_API_KEYS": KEY}) as server:
        page = visit(server.url)
        urls = []
        page.on("request", lambda call: urls.append(call.url))
        page.on("websocket", lambda socket: urls.append(socket.url))
        field = page.get_by_role("textbox", name="API key")

        page.get_by_role("button", name="Not now").click()
        expect(page.locator("#empty")).to_contain_text("needs an API key")
        page.get_by_role("button", name="API key").click()
        field.fill("wrong")
        field.press("Enter")
        expect(page.locator("#key-error")).to_have_text("The server refused that key.")
        field.fill(KEY)
        field.press("Enter")
        expect(page.locator("#status")).to_have_text("Live")
        expect(page.locator("#use-lag")).to_be_visible()

        states = run_copied(page, "curl", tmp_path, TRELLISD_API_KEY=KEY)["state_ids"]
        printed = run_copied(page, "Python", tmp_path, TRELLISD_API_KEY=KEY)
        assert printed.splitlines() == [f"{step} {state}" for step, state in enumerate(states)]
        assert len(set(states)) > 1

        assert page.context.storage_state() == {"cookies": [], "origins": []}
        assert page.evaluate("sessionStorage.length") == 0
        assert "of-the-tests" not in " ".join([*urls, page.url, page.content()])

        # After a reload an upload asks again, and goes on once it has the key.
        page.get_by_role("link", name="Your data").click()
        page.reload()
        page.add_locator_handler(field, lambda: (field.fill(KEY), field.press("Enter")))
        load(page, {"level": range(300_000)})


def test_the_api_reference_works_offline(visit, server):
    page = visit(f"{server.url}/docs")
    page.locator(".opblock-summary-path[data-path='/v1/decode']").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"total_score"')
