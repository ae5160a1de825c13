"""Reading a model, explaining its steps, renaming it and storing it."""

import json
import math
import re
from itertools import groupby
from pathlib import Path
from statistics import median

import numpy as np
import pytest
from playwright.sync_api import expect

import trellisd
from tests.service.console.using import (
    cells_of,
    choose,
    decoded,
    download,
    explained,
    fit,
    load,
    room_log,
    saved_states,
    tab_order,
)
from trellisd.emissions import FAMILIES

ROOM = {
    "states": ["empty", "busy"],
    "initial": [1, 0],
    "transitions": [[0.9, 0.1], [0, 1]],
    "emission": {"type": "gaussian", "means": [[8, 30], [18, 36]], "variances": [[9, 9], [9, 9]]},
    "features": ["PEOPLE", "noise"],
}


@pytest.fixture
def store(http):
    """Stores a model until the test ends."""
    yield lambda model: http.put("/v1/models/console", json=model).raise_for_status()
    http.delete("/v1/models/console")


def records_of(http, model, observations):
    body = {"model": model, "observations": observations}
    return http.post("/v1/decode", json=body).raise_for_status().json()["steps"]


def test_states_are_matched_to_labels_that_the_fit_never_saw(page, run):
    # Labels from 1 share two names with states from 0, and mean other states by them.
    random, level = np.random.default_rng(1), np.repeat([0, 2, 1, 0, 1, 2], 20)
    load(page, {"count": random.poisson(5 * 4**level), "truth": np.array([2, 3, 1])[level]})
    fit(page, states=3)
    choose(page, labels="truth")
    expect(page.locator("#figures")).to_contain_text("right100.0%")
    expect(page.locator(".about p")).to_have_text([f"Matched to the label {n}" for n in (2, 3, 1)])
    expect(page.locator("#confusion tbody td")).to_have_text(["40", "0", "0", "0"] * 2 + ["40"])
    expect(page.locator("#curve polyline")).to_have_count(2)
    page.get_by_role("button", name="Name the states after their labels").click()
    expect(page.locator("#states li")).to_have_text(["2", "3", "1"])
    assert saved_states(page) == [str([2, 3, 1][each]) for each in level]


def test_the_published_path_of_earthquakes_is_all_right(page, data_dir):
    load(page, (data_dir / "earthquakes.csv").read_bytes())
    fit(page, states=3)
    choose(page, labels="viterbi_3state")
    expect(page.locator("#figures")).to_contain_text("right100.0%")


def test_a_fit_is_read_renamed_and_stored_by_keyboard(page, http, run, store):
    log = room_log()
    load(page, {"sound": log["sound"], "people": log["people"]})
    model = fit(page, states=2)
    states = saved_states(page)
    runs = [(state, len(list(steps))) for state, steps in groupby(states)]
    for state, figures in zip("01", page.locator(".about .figures").all(), strict=True):
        share = math.floor(1000 * states.count(state) / len(states) + 1e-9) / 10
        usual = median(length for own, length in runs if own == state)
        expect(figures.locator("dd")).to_have_text([f"{share:.1f}%", f"{usual:g} steps"])
    moves = [[float(cell[:-1]) for cell in row[1:]] for row in cells_of(page, "#moves tbody tr")]
    assert moves == pytest.approx(100 * np.array(model["transitions"]), abs=0.051)
    expect(page.locator(".histogram .found[d^=M]")).to_have_count(4)

    page.get_by_label("Name of state 1").fill("1")
    assert tab_order(page, 1) == ["Name of state 2"]
    expect(page.locator("#rename-error")).to_contain_text("cannot both be named")
    page.get_by_label("Name of state 1").fill(long := "nobody is in the meeting room at all")
    page.keyboard.press("Tab")
    page.keyboard.type("=busy\n")
    expect(page.locator("#states li")).to_have_text([long, "=busy"])
    assert page.locator("#states .name").first.evaluate("n => n.scrollWidth <= n.clientWidth")
    Path("model.json").write_bytes(download(page, "Model"))
    assert (
        download(page, "Rows with states").decode() == run("decode log.csv --model model.json").out
    )

    store(ROOM)  # by someone else, since this page listed the names
    name = page.get_by_label("Name for the model")
    name.fill("console")
    name.press("Enter")
    expect(page.locator("#ask-text")).to_have_text(
        "A model is already stored as console. Replace it?"
    )
    page.keyboard.press("Enter")  # on Cancel
    expect(name).to_be_focused()
    assert http.get("/v1/models/console").json()["model"]["states"] == ROOM["states"]
    name.press("Enter")
    page.get_by_role("button", name="Replace").press("Enter")
    expect(page.locator("#store-status")).to_have_text("Stored as console.")
    stored = http.get("/v1/models/console").json()
    assert stored["model"] == model | {"states": [long, "=busy"]}
    expect(page.locator("#call")).to_contain_text(f"console@{stored['version']}")


def test_a_stored_model_is_read_with_no_file(visit, server, store):
    timed = {"transition_rates": [[0, 1 / 600], [1 / 1800, 0]], "per_second": True}
    store(ROOM | timed | {"transitions": None})
    page = visit(f"{server.url}/#file")
    page.locator("#model").select_option("console")
    expect(page.locator(".about dd")).to_have_text(["25.0%", "10 minutes", "75.0%", "30 minutes"])
    expect(page.locator("#moves tbody td")).to_have_text(["–", "6", "2", "–"])  # noqa: RUF001
    expect(page.locator("#moves-note")).to_contain_text("per hour")
    expect(page.locator(".histogram figcaption").last).to_contain_text(
        re.compile(r"32\.\d to 39\.\d")
    )
    page.get_by_label("Name of state 2").fill("full")
    page.keyboard.press("Enter")
    assert json.loads(download(page, "Model"))["states"] == ["empty", "full"]


def test_a_stored_model_finds_its_columns_or_asks(page, store):
    store(ROOM)
    load(page, room_log(50))
    page.locator("#model").select_option("console")
    expect(page.get_by_label("Column for PEOPLE").locator(":checked")).to_have_text("people")
    expect(page.locator("#trace-error")).to_contain_text("no column named “noise”")
    page.get_by_label("Column for noise").select_option(label="door")
    expect(page.locator("#trace-error")).to_contain_text("is not a number")
    page.get_by_label("Column for noise").select_option(label="sound")
    expect(page.locator("#figures")).to_have_text("switch1")
    page.locator("#chart").press("End")
    assert explained(page, 49)["empty"][1] == math.inf


def test_every_state_is_explained_also_one_that_is_costly_to_reach(page, store):
    chances = np.full((20, 20), 1.0) + 100 * np.eye(20)
    chances[:, 19] = 1e-30
    emission = {"type": "gaussian", "means": list(range(20)), "variances": [1] * 20}
    moves = (chances / chances.sum(axis=1, keepdims=True)).tolist()
    store({"initial": [0.05] * 20, "transitions": moves, "emission": emission})
    load(page, {"level": [18, 18, 22, 18]})
    page.locator("#model").select_option("console")
    decoded(page)
    page.locator("#chart").press("End")
    page.locator("#chart").press("ArrowLeft")
    assert len(explained(page, 2)) == 20
    expect(page.locator("#why-text")).to_contain_text("The reading fits 19 better by 3.5")


def test_mixed_columns_and_covariates_are_explained(page, http, store):
    log = room_log()
    parts = [
        {"type": "gaussian", "features": ["sound"]},
        {"type": "categorical", "features": ["door"]},
    ]
    rows = [dict(zip(log, row, strict=True)) for row in zip(*log.values(), strict=True)]
    rows = [{name: row[name] for name in ("sound", "door", "people")} for row in rows]
    emission = {"type": "independent", "parts": parts}
    model = trellisd.fit([rows], labels=[log["room"]], emission=emission, covariates=["people"])
    store(model.model.to_dict())
    load(page, log)
    page.locator("#model").select_option("console")
    decoded(page)
    page.locator("#chart").press("Home")
    page.locator("#chart").press("PageDown")
    step = int(page.get_attribute("#chart", "aria-valuenow"))
    record = records_of(http, "console", rows)[step]
    shown = explained(page, step)[record["state_id"]]
    assert shown[:2] == pytest.approx([record["score"], record["transition_cost"]], abs=0.051)
    expect(page.locator("#moves-note")).to_contain_text("With people at 0.")


def test_each_family_is_explained_as_the_server_scored_it(page, http):
    for name, family in FAMILIES.items():
        if not family.parameters:
            continue
        support, log = family.support, room_log(100)
        readings = log["door" if support.symbolic else "people" if support.whole else "sound"]
        readings = [int(count > 12) for count in readings] if support.boolean else readings
        readings[1] = None
        load(page, {"reading": readings, "room": log["room"]}, f"{name}.csv")
        page.get_by_label("Readings are").select_option(name)
        records = records_of(http, fit(page, labels="room"), readings)
        for step, key in enumerate(["Home", "ArrowRight", "ArrowRight"]):
            page.locator("#chart").press(key)
            record = records[step]
            shown = explained(page, step)[record["state_id"]]
            expected = [record["score"], record["transition_cost"]]
            assert shown[:2] == pytest.approx(expected, abs=0.051), name
            assert ("missing" in page.locator("#why-text").inner_text()) == (step == 1)
        expect(page.locator(".histogram .fitted[d^=M]")).to_have_count(2)
