import json
import math
import re

import pytest
from playwright.sync_api import expect
from scipy.stats import norm

from tests.service.console.using import (
    PHONE,
    explained,
    fits_the_screen,
    needs_curl,
    pause,
    run_copied,
    slide,
    tab_order,
)

LEVELS = {"idle": 10, "low": 20, "medium": 30, "high": 40}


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
    assert len(readings) > 200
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
            assert options[state][:2] == pytest.approx([score, cost], abs=0.051)
            assert options[state][2] == pytest.approx(options[state][0] - options[state][1])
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
    assert tab_order(still, 12) == [
        *("demo-link", "file-link", "fleets-link", "API reference", "lag", "weight", "pause"),
        *("chart", "use-lag", "as-curl", "copy", "call"),
    ]
    still.locator("#pause").press("Enter")
    expect(still.locator("#status")).to_have_text("Live")
    still.locator("#file-link").press("Enter")
    expect(still.locator("#file-input")).to_be_visible()
    with still.expect_file_chooser():
        still.locator("#file-input").press("Space")


def test_a_tap_holds_the_demo_on_a_phone(visit, server):
    page = visit(server.url, **PHONE)
    page.locator("#chart").tap()
    expect(page.locator("#status")).to_have_text("Paused")
    assert len(explained(page, int(page.locator("#chart").get_attribute("aria-valuenow")))) == 4
    expect(page.locator("#use-lag")).to_be_visible()
    assert fits_the_screen(page)
    fit_their_cells = "cells => cells.every(cell => cell.scrollWidth <= cell.clientWidth)"
    assert page.locator("#why-rows td, #why .scroller").evaluate_all(fit_their_cells)
    page.get_by_role("button", name="Resume").tap()
    expect(page.locator("#status")).to_have_text("Live")


@pytest.mark.parametrize("touch", [False, True])
def test_a_chosen_step_stays_chosen(visit, server, touch):
    page = visit(server.url, has_touch=touch)
    chart, why = page.locator("#chart"), page.locator("#why")
    (chart.tap if touch else chart.click)(position={"x": 200, "y": 100})
    step = chart.get_attribute("aria-valuenow")
    if touch:
        why.locator("h2").tap()
    else:
        box = why.bounding_box()
        page.mouse.move(box["x"] + 400, box["y"] + 50, steps=20)
        page.mouse.click(box["x"] + 400, box["y"] + 50)
    page.wait_for_timeout(400)  # in which a running demo would take three steps
    expect(page.locator("#why-title")).to_contain_text(f"Why step {step} ")
    expect(page.locator("#status")).to_have_text("Paused")
    page.get_by_role("button", name="Let go").click()
    expect(page.locator("#status")).to_have_text("Live")


def on_screen(page):
    """The first step's number, and each step's state, as the keyboard reads them off the chart."""
    return page.evaluate(
        """() => {
            const chart = document.getElementById("chart");
            const press = (key) => {
                chart.dispatchEvent(new KeyboardEvent("keydown", { key }));
                return chart.ariaValueText.split(": ")[1];
            };
            const states = [press("Home")];
            while (chart.ariaValueNow !== chart.ariaValueMax) states.push(press("ArrowRight"));
            return [Number(chart.ariaValueMin), states];
        }"""
    )


@needs_curl
def test_after_a_run_the_calls_and_a_new_stream_give_the_states_on_screen(visit, server, tmp_path):
    page = visit(server.url)
    slide(page, "Weight", "End")  # at which a path depends most on its past
    expect(page.locator("#chart")).to_have_attribute("aria-valuemin", re.compile(r"[2-9]\d|\d{3}"))
    pause(page)
    shown = first, states = on_screen(page)
    figures = page.locator("#figures").text_content()

    assert run_copied(page, "curl", tmp_path)["state_ids"][first:] == states
    printed = run_copied(page, "Python", tmp_path).splitlines()
    assert printed[first:] == [f"{step} {state}" for step, state in enumerate(states, first)]

    for key in "ArrowLeft", "ArrowRight":
        restart(page, lambda key=key: slide(page, "Lag", key))
        expect(page.locator("#bench")).to_have_class("has-result")
    assert (on_screen(page), page.locator("#figures").text_content()) == (shown, figures)


def test_the_legend_follows_a_switch_to_dark(still):
    mark = still.locator("#states .mark").first
    expect(mark).to_have_css("background-color", "rgb(59, 111, 212)")
    still.emulate_media(color_scheme="dark")
    expect(mark).to_have_css("background-color", "rgb(111, 156, 242)")


def test_the_api_reference_works_offline(visit, server):
    page = visit(f"{server.url}/docs")
    page.locator(".opblock-summary-path[data-path='/v1/decode']").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"total_score"')
    page.get_by_role("link", name="Back to the console").click()
    expect(page.locator("#status")).to_have_text("Live")
