import re
from collections import Counter

import pytest
from playwright.sync_api import expect

from tests.service.console.using import (
    HOSTILE,
    PHONE,
    cells_of,
    fit,
    fits_the_screen,
    load,
    needs_curl,
    room_log,
    run_pasted,
    saved_states,
    tab_order,
)
from tests.service.fleets.using import create, rows, send


@pytest.fixture(autouse=True)
def no_fleets(http):
    for fleet in http.get("/v1/fleets").json()["fleets"]:
        http.delete(f"/v1/fleets/{fleet['name']}")


def tiles(page):
    return page.locator("#tiles strong")


def listed(page):
    return page.locator("#devices td:first-child")


def test_a_simulated_fleet_runs_and_is_deleted_after_a_question(visit, server, http):
    page = visit(f"{server.url}/#fleets")
    page.get_by_role("button", name="Simulate a fleet").click()
    expect(page.locator("#fleet-figures")).to_have_text("devices120")
    expect(page.locator("#fleet-status")).to_have_text("Live")
    expect(page.locator("#devices tr").first.locator("td").nth(4)).to_have_text(
        re.compile("15[2-9]|1[6-9].")
    )
    page.get_by_role("button", name="Stop the simulation").click()

    page.get_by_role("button", name="Delete this fleet").click()
    expect(page.locator("#ask-text")).to_contain_text("simulated-pumps? Its 120 devices")
    page.keyboard.press("Escape")
    assert http.get("/v1/fleets/simulated-pumps").status_code == 200
    page.get_by_role("button", name="Delete this fleet").click()
    page.get_by_role("button", name="Delete", exact=True).click()
    expect(page.get_by_role("heading", name="No fleets yet")).to_be_visible()
    assert http.get("/v1/fleets").json() == {"fleets": []}


@needs_curl
def test_a_fleet_is_made_from_a_fit_and_agrees_with_the_file(page, http, run, server, tmp_path):
    log = room_log(200) | {"unit": ["a"] * 110 + ["b"] * 90}
    load(page, log)
    page.locator("#by").select_option(label="unit")
    fit(page, labels="room")
    states = saved_states(page)
    page.get_by_role("button", name="Make a fleet from it").click()
    page.get_by_label("Name of the fleet").fill("rooms")
    page.get_by_label("Lag, in readings").fill("200")
    page.keyboard.press("Enter")
    expect(page.locator("#no-devices")).to_have_text("No device has sent a row yet.")

    assert run("fleets send rooms log.csv --url", server.url).code == 0
    http.post("/v1/fleets/rooms/flush")
    expect(page.locator("#devices td:nth-child(2)")).to_have_text([states[109], states[-1]])
    page.locator("#devices").get_by_role("button", name="a", exact=True).click()
    starts = [step for step in range(110) if not step or states[step] != states[step - 1]]
    expect(page.locator("#device-events td:first-child")).to_have_text(list(map(str, starts[::-1])))
    widths = page.locator("#timeline i").evaluate_all("bars => bars.map(bar => bar.offsetWidth)")
    lengths = [end - start for start, end in zip(starts, [*starts[1:], 109], strict=True)]
    assert [109 * width / sum(widths) for width in widths] == pytest.approx(lengths, abs=0.5)
    page.keyboard.press("Escape")

    expect(page.locator("#sending")).to_contain_text("curl")
    page.locator("#sending-copy").click()
    expect(page.locator("#sending-copy")).to_have_text("Copied")
    assert run_pasted(page, "curl", tmp_path)["taken"] == 1
    expect(listed(page)).to_have_text(["a", "b", "example-1"])


def test_a_table_of_100_000_devices_by_keyboard(visit, server, http):
    fleet = create(http)
    ids = [f"d{number:05}" for number in range(100_000)]
    send(http, fleet, rows(ids))
    page = visit(f"{server.url}/#fleets")
    expect(tiles(page)).to_have_text(["100,000", "0", "100,000", "0", "0"])
    expect(listed(page)).to_have_text(ids[:20])
    assert page.locator("*").count() < 1200

    page.get_by_role("button", name="Next", exact=True).press("Enter")
    expect(listed(page)).to_have_text(ids[20:40])
    page.get_by_label("Search by id").press_sequentially("9999")
    expect(listed(page)).to_have_text([each for each in ids if "9999" in each])
    assert tab_order(page, 3) == ["state-filter", "status-filter", "d09999"]

    # An update leaves the focus where it is.
    send(http, fleet, rows(["d09999", "d59999", "d00001"], time=1, amps=10))
    send(http, fleet, rows(["d09999"], time=0.5))
    expect(tiles(page).nth(1)).to_have_text("3")
    expect(page.locator("#devices tr").first).to_have_text("d09999running1121online")
    page.keyboard.press("Enter")
    expect(page.locator("#late-note")).to_contain_text("1 row came after")
    assert cells_of(page, "#device-events tr") == [["1", "idle → running"], ["0", "idle"]]
    page.keyboard.press("Escape")
    expect(page.locator("#devices button").first).to_be_focused()

    page.locator("#tiles").get_by_role("button", name="running").press("Enter")
    expect(listed(page)).to_have_text(["d09999", "d59999"])
    page.get_by_label("Filter by status").select_option("offline")
    expect(page.locator("#no-devices")).to_have_text("No device matches.")
    http.delete(fleet)


def test_any_id_opens_on_a_phone_and_stays_text(visit, server, http):
    fleet = create(http, timezone="Europe/Berlin")
    ids = sorted([*HOSTILE, "..", "plant/7?a=1&b#c %2F+"])
    send(http, fleet, rows(ids, time="2026-07-01 12:00:00"))
    send(http, fleet, rows(ids, time="2026-07-01T11:00:00Z", amps=10))
    page = visit(f"{server.url}/#fleets/{fleet.rpartition('/')[2]}", **PHONE)
    expect(listed(page)).to_have_count(len(ids))
    assert Counter(listed(page).all_text_contents()) == Counter(ids)
    assert fits_the_screen(page)
    for button in page.locator("#devices button").all():
        button.tap()
        times = page.locator("#device-events td:first-child")
        expect(times).to_have_text(["1 Jul 2026, 13:00:00", "1 Jul 2026, 12:00:00"])
        assert page.locator("#device-dialog").evaluate("d => d.scrollWidth <= d.clientWidth")
        page.get_by_role("button", name="Close").tap()
    assert (page.locator("main img, dialog img").count(), page.title()) == (0, "trellisd console")

    page.locator("#devices").get_by_role("button", name="..", exact=True).tap()
    page.get_by_role("button", name="Forget this device").tap()
    page.get_by_role("button", name="Forget", exact=True).tap()
    expect(listed(page)).to_have_count(len(ids) - 1)
    assert ".." not in [each["device"] for each in http.get(f"{fleet}/devices").json()["devices"]]
