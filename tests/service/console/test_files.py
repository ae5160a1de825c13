import ast
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import trellisd
from tests.service.console.using import (
    csv_text,
    explained,
    fit,
    fits_the_screen,
    load,
    run_copied,
    slide,
    upload,
)
from trellisd import HMM
from trellisd.emissions import FAMILIES

HOSTILE = [
    "<img src=x onerror=\"document.title='run'\">",
    'it\'s $(touch run) `touch run` \\ """ !! \x1b[2J \u202e \U0001f600 \U000e0041\nJSON\nx',
    "__proto__",
]
needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")


def room_log(rows=300, states=("empty", "busy")):
    random = np.random.default_rng(5)
    path = np.arange(rows) // 25 % len(states)
    return {
        "minute": list(range(rows)),
        "sound": (30 + 6 * path + random.normal(0, 3, rows)).round(2).tolist(),
        "people": random.poisson(8 + 10 * path).tolist(),
        "door": ["ab"[int(random.random() < 0.1 + 0.8 * min(state, 1))] for state in path],
        "room": [states[state] for state in path],
    }


def decoded(http, model, observations, **settings):
    body = {"model": model, "observations": observations, "lag": 10} | settings
    return http.post("/v1/decode", json=body).raise_for_status().json()


def rows_of(log, *names):
    return [list(row) for row in zip(*map(log.get, names), strict=True)]


@pytest.fixture
def page(visit, server):
    return visit(f"{server.url}/#file")


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("units_row", "Line 2 holds no readings"),
        ("error_cell", "Line 14, column 'sound': '#DIV/0!'"),
        ("totals_row", "Line 42 is left out"),
        ("title_over_two_columns", "Line 2 is taken for the header"),
        ("title_as_wide_as_table", "Line 2 is taken for the header"),
    ],
)
def test_an_export_gives_the_clean_files_states_and_a_note(page, name, note):
    page.set_input_files("#file-input", Path(__file__).parents[2] / f"tables/samples/{name}.csv")
    expect(page.locator("#file-notes li")).to_contain_text([note])
    page.locator("#count").fill("2")
    with page.expect_response("**/v1/decode") as reply:
        assert fit(page)["emission"]["features"][0] == "sound"
    states = reply.value.json()["state_ids"]
    assert [state == states[0] for state in states] == ([True] * 10 + [False] * 10) * 2


def test_a_dropped_file_is_fitted_stored_and_tuned(page, http):
    log = room_log()
    page.evaluate(
        """text => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([text], "room.csv"));
            document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }""",
        csv_text(log).replace(",", ";").replace(".", ","),
    )
    expect(page.locator("#file-facts")).to_have_text("300 rows, 5 columns")
    model = fit(page)
    assert (model["states"], HMM.from_dict(model).features) == (["0", "1"], ("sound", "people"))
    expect(page.locator("#fit-status")).to_contain_text("Column 'people' is poisson")

    model = fit(page, labels="room")
    slide(page, "Lag", "Home")
    states = decoded(http, model, rows_of(log, "sound", "people"), lag=0)["state_ids"]
    right = math.floor(1000 * np.mean(np.array(states) == log["room"]) + 1e-9) / 10
    expect(page.locator("#figures")).to_contain_text(f"right{right:.1f}%")
    expect(page.locator("#curve polyline")).to_have_count(2)

    page.get_by_label("Name for the model").fill("console-room")
    page.get_by_role("button", name="Store").click()
    expect(page.get_by_role("button", name="Replace")).to_be_visible()
    stored = http.get("/v1/models/console-room").json()
    expect(page.locator("#call")).to_contain_text(f"console-room@{stored['version']}")
    assert stored["model"]["states"] == ["busy", "empty"]
    http.delete("/v1/models/console-room")


def test_a_stored_model_of_mixed_columns_is_decoded_and_explained(page, http):
    log = room_log()
    parts = [
        {"type": "gaussian", "features": ["sound", "people"], "covariance": "tied"},
        {"type": "categorical", "features": ["door"]},
    ]
    rows = list(zip(log["sound"], log["people"], log["door"], strict=True))
    emission = {"type": "independent", "parts": parts}
    model = trellisd.fit([rows], labels=[log["room"]], emission=emission).model.to_dict()
    http.put("/v1/models/console-mixed", json=model)
    load(page, log)
    page.locator("#model").select_option("console-mixed")
    expect(page.locator("#call")).to_contain_text("console-mixed@")
    record = decoded(http, model, rows)["steps"][0]
    page.locator("#chart").press("Home")
    assert explained(page, 0)[record["state_id"]][0] == pytest.approx(record["score"], abs=0.051)
    http.delete("/v1/models/console-mixed")


@pytest.mark.parametrize("family", [name for name, each in FAMILIES.items() if each.parameters])
def test_each_family_is_explained_as_the_server_scored_it(page, http, family):
    support = FAMILIES[family].support
    column = "door" if support.symbolic else "people" if support.whole else "sound"
    log = room_log()
    if support.boolean:
        log[column] = [int(count > 12) for count in log[column]]
    log[column][24] = None
    load(page, {column: log[column], "room": log["room"]})
    page.get_by_label("Readings are").select_option(family)
    model = fit(page, labels="room")
    records = decoded(http, model, log[column])["steps"]
    chart = page.locator("#chart")
    chart.press("Home")
    for step in range(27):
        if step in (0, 1, 24, 25, 26):
            record = records[step]
            shown = explained(page, step)[record["state_id"]]
            assert shown[:2] == pytest.approx(
                [record["score"], record["transition_cost"]], abs=0.051
            )
            assert ("missing" in page.locator("#why-text").inner_text()) == (step == 24)
        chart.press("ArrowRight")


def test_a_stored_model_finds_its_columns_or_asks(page, http):
    emission = {"type": "gaussian", "means": [[8, 30], [18, 36]], "variances": [[9, 9], [9, 9]]}
    model = {
        "states": ["empty", "busy"],
        "initial": [1, 0],
        "transitions": [[0.9, 0.1], [0, 1]],
        "emission": emission | {"features": ["PEOPLE", "noise"]},
    }
    http.put("/v1/models/console-stored", json=model).raise_for_status()
    load(page, room_log(50))
    page.locator("#model").select_option("console-stored")
    expect(page.get_by_label("Column for PEOPLE").locator(":checked")).to_have_text("people")
    expect(page.locator("#chart")).to_be_hidden()
    page.get_by_label("Column for noise").select_option(label="door")
    expect(page.locator("#trace-error")).to_contain_text("is not a number")
    page.get_by_label("Column for noise").select_option(label="sound")
    slide(page, "Lag", "End")
    expect(page.locator("#call")).not_to_contain_text('"lag"')
    expect(page.locator("#figures")).to_have_text("switch1")
    page.locator("#chart").press("End")
    assert explained(page, 49)["empty"][1] == math.inf
    http.delete("/v1/models/console-stored")


def test_labels_keep_their_spelling_and_a_fit_carries_over_to_the_next_file(page):
    load(page, room_log(states=("07", "1.0")))
    assert fit(page, labels="room")["states"] == ["07", "1.0"]
    load(page, dict(reversed(room_log(50, states=("07", "1.0")).items())), "next.csv")
    expect(page.locator("#chart")).to_have_attribute("aria-valuemax", "49")
    expect(page.locator("#figures")).to_contain_text(re.compile(r"right(9\d|100)"))


def test_refusals_are_shown_and_lose_nothing(page):
    load(page, room_log())
    fit(page, labels="room")
    upload(page, "", "empty.csv")
    expect(page.locator("#file-error")).to_contain_text(re.compile("empty|no rows"))
    page.get_by_label("Readings are").select_option("poisson")
    page.get_by_role("button", name="Fit").click()
    expect(page.locator("#model-error")).to_contain_text("count")
    expect(page.locator("#file-name")).to_have_text("log.csv")
    expect(page.locator("#chart")).to_be_visible()


@needs_curl
def test_hostile_ids_stay_text_on_the_page_and_in_the_calls(visit, server, http, tmp_path):
    page = visit(f"{server.url}/#file", viewport={"width": 340, "height": 700})
    log = room_log(states=HOSTILE)
    column, name = HOSTILE[0], 'it\'s "$(touch run)" <b>.csv'
    columns = {column: log["sound"], "room": log["room"]}
    (tmp_path / name).write_bytes(csv_text(columns).encode())
    load(page, columns, name)
    model = fit(page, labels="room")

    assert page.locator("#states li").all_text_contents() == sorted(HOSTILE)
    assert sorted(explained(page, int(page.get_attribute("#chart", "aria-valuenow")))) == sorted(
        HOSTILE
    )
    assert page.locator("main img, main b").count() == 0
    assert page.title() == "trellisd console"
    assert fits_the_screen(page)
    assert page.locator("#call").text_content().replace("\n", "").isprintable()

    states = decoded(http, model, log["sound"])["state_ids"]
    assert set(states) == set(HOSTILE)
    assert run_copied(page, "curl", tmp_path)["state_ids"] == states
    assert ast.literal_eval(run_copied(page, "Python", tmp_path)) == states
    assert [path.name for path in tmp_path.iterdir()] == [name]


@needs_curl
def test_a_file_of_100_000_rows(page, http, tmp_path):
    log = room_log(100_000)
    load(page, log)
    page.get_by_label("States", exact=True).first.fill("12")
    page.get_by_role("button", name="Fit").click()
    expect(page.locator("#fit-status")).to_contain_text("Fitting 12 states")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#fit-status")).to_have_text("Cancelled.")

    model = fit(page, labels="room")
    result = decoded(http, model, rows_of(log, "sound", "people"))
    page.locator("#chart").press("End")
    record = result["steps"][-1]
    shown = explained(page, 99_999)[record["state_id"]]
    assert shown[0] == pytest.approx(record["score"], abs=0.051)
    page.get_by_role("button", name="Zoom in").click()
    expect(page.locator("#scroll")).to_have_value("66667")
    assert page.locator("*").count() < 500

    with page.expect_download() as saved:
        page.get_by_role("button", name="Save request.json").click()
    saved.value.save_as(tmp_path / saved.value.suggested_filename)
    assert run_copied(page, "curl", tmp_path)["state_ids"] == result["state_ids"]


def test_exact_zeros_give_their_labels_back(page):
    watts = ([0] * 10 + [60] * 4 + [2000] * 2 + [60] * 2) * 2
    load(page, {"watts": watts, "label": ["on" if each else "off" for each in watts]})
    fit(page, labels="label")
    expect(page.locator("#figures")).to_contain_text("right100")
