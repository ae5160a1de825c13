"""Files as users save them give what the command line gives."""

import io
import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from tests.service.console.using import (
    HOSTILE,
    PHONE,
    choose,
    csv_text,
    decoded,
    download,
    explained,
    fit,
    fits_the_screen,
    load,
    needs_curl,
    room_log,
    run_copied,
    saved_states,
    slide,
    ticked,
    upload,
)

SAMPLES = Path(__file__).parents[2] / "tables" / "samples"
CLEAN = (SAMPLES / "clean.csv").read_text()


def test_exports_give_the_clean_files_states_and_a_note(page, run):
    notes = {
        "units_row": "Line 2 holds no readings",
        "error_cell": "Line 14, column 'sound': '#DIV/0!'",
        "totals_row": "Line 42 is left out",
        "title_over_two_columns": "Line 2 is taken for the header",
        "title_as_wide_as_table": "Line 2 is taken for the header",
    }
    for name, note in notes.items():
        load(page, (SAMPLES / f"{name}.csv").read_bytes(), f"{name}.csv")
        expect(page.locator("#file-notes li")).to_contain_text([note])
        assert fit(page, states=2) == json.loads(run(f"fit {name}.csv --time time --states 2").out)
        assert saved_states(page) == (["0"] * 10 + ["1"] * 10) * 2


def test_what_the_command_line_refuses_is_refused_in_its_words(page, run):
    for text in CLEAN.replace("busy", "Busy", 1), CLEAN.replace("light", "sound"):
        load(page, text, f"{len(set(text))}.csv")
        choose(page, labels="room")
        refusal = run(f"fit {len(set(text))}.csv --time time --labels room").err.splitlines()[-1]
        assert re.search("look like one state|2 columns are named", refusal)
        expect(page.locator("#fit-problem")).to_have_text(refusal.removeprefix("Error: "))
        with page.expect_response("**/console/fit"):
            page.get_by_role("button", name="Fit").click()
        expect(page.locator("#fit-problem")).to_have_text(refusal.removeprefix("Error: "))
        expect(page.locator("#chart")).to_be_hidden()

    load(page, CLEAN.replace("busy", "1.0", 3).replace("busy", "1").replace("empty", "07"))
    assert (
        fit(page)["states"]
        == json.loads(run("fit log.csv --time time --labels room").out)["states"]
    )
    expect(page.locator("#states li")).to_have_count(2)


def test_a_refusal_names_the_line_and_loses_nothing(page):
    log = room_log()
    log["people"][20] = -2
    load(page, log)
    fit(page, labels="room")
    upload(page, "", "empty.csv")
    expect(page.locator("#file-error")).to_have_text("empty.csv: The file is empty.")
    page.get_by_role("checkbox", name="sound").uncheck()
    page.get_by_role("checkbox", name="door").uncheck()
    page.get_by_label("Readings are").select_option("poisson")
    page.get_by_role("button", name="Fit").click()
    expect(page.locator("#fit-problem")).to_contain_text("line 22 of the file")
    expect(page.locator("#fit-problem")).not_to_contain_text("sequences[")
    expect(page.locator("#file-name")).to_have_text("log.csv")
    expect(page.locator("#chart")).to_be_visible()


def test_advice_is_a_control_that_settles_it(page, run, tmp_path):
    error = page.locator("#file-error")
    upload(page, CLEAN.replace("sound", "bruit °").encode("cp1252"), "western.csv")
    error.get_by_role("button", name="cp1252").click()
    expect(page.locator("#file-name")).to_have_text("western.csv")
    model = fit(page, states=2)
    command = "western.csv --time time --encoding cp1252"
    assert model == json.loads(run(f"fit {command} --states 2").out)
    assert run_copied(page, "Python", tmp_path) == f"{saved_states(page)}\n"

    levels = [line.split(",")[1] for line in CLEAN.splitlines()]
    for name, lines, advice in ("named.csv", levels, error), ("bare.csv", levels[1:], page):
        upload(page, "\n".join(lines).replace(".", ","), name)
        advice.get_by_role("button", name=";").click()
        expect(page.locator("#file-facts")).to_have_text("40 rows, 1 column")
        assert "--" not in page.locator("#file-panel").inner_text()
        assert fit(page) == json.loads(run(f"fit {name} --separator ; --states 2").out)

    load(page, {"day": [f"{day:02}/01/2026" for day in range(1, 13)], "level": [1, 9, 9] * 4})
    page.locator("#fit-problem").get_by_role("button", name="Date order: dmy").click()
    expect(page.locator("#fit-problem")).to_be_empty()
    expect(page.get_by_label("Date order")).to_have_value("dmy")


def test_devices_are_never_mixed_in_silence(page, http):
    http.put("/v1/models/two", content=(SAMPLES / "two_devices.json").read_bytes())
    load(page, (SAMPLES / "two_devices.csv").read_bytes())
    page.locator("#model").select_option("two")
    decoded(page)
    assert saved_states(page) == ["idle", "run"] * 4
    choose(page, by="None")
    expect(page.locator("#chart")).to_be_hidden()
    page.locator("#trace-error").get_by_role("button", name="Device column: device").click()
    expect(page.locator("#overall")).to_have_text("All 2 devices: 0 switches")
    http.delete("/v1/models/two")


def pump_log():
    """Three devices at uneven times, in no order."""
    random, parts = np.random.default_rng(2), []
    for device in "p-1", "p-2", "p-3":
        running = np.arange(120) // 20 % 2
        seconds = 1_798_761_600 + random.integers(30, 600, 120).cumsum()
        part = {
            "device": device,
            "at": seconds.astype("datetime64[s]").astype("datetime64[us]"),
            "amps": (2 + 3 * running + random.normal(0, 1.2, 120)).round(2),
            "state": np.array(["idle", "running"])[running],
        }
        parts.append(pl.DataFrame(part))
    return pl.concat(parts).sample(fraction=1, shuffle=True, seed=1)


@needs_curl
def test_a_parquet_file_of_devices_and_times_from_the_fit_to_the_downloads(page, run, tmp_path):
    pump_log().write_parquet(data := io.BytesIO())
    load(page, data.getvalue(), "pumps.parquet")
    expect(page.locator("#by :checked, #time :checked")).to_have_text(["device", "at"])
    fit(page, labels="state")
    roles = "pumps.parquet --by device --time at"
    fitted = run(f"fit {roles} --labels state -o model.json")
    assert download(page, "Model") == Path("model.json").read_bytes()
    assert page.locator("#families").inner_text() in fitted.err

    for lag, key in ("", None), ("--lag 0", "Home"):  # the full path is the default of both
        if key:
            slide(page, "Lag", key)
            decoded(page)
        command = f"decode {roles} --model model.json {lag}"
        assert download(page, "Rows with states").decode() == run(command).out
        assert download(page, "Segments").decode() == run(f"{command} --segments").out
    assert run_copied(page, "Command", tmp_path) == run(command).out
    page.get_by_label("Format of the rows").select_option("parquet")
    run(f"{command} -o out.parquet")
    rows = pl.read_parquet("out.parquet")
    assert pl.read_parquet(download(page, "Rows with states")).equals(rows)

    report = json.loads(run(f"evaluate {roles} --labels state --lag 0").out)
    expect(page.locator("#report")).to_have_attribute("aria-busy", "false")
    expect(page.locator("#report-text")).to_contain_text("the devices were dealt into 3 folds")
    expect(page.locator("#confusion tbody td")).to_have_text(
        list(map(str, np.ravel(report["confusion"])))
    )
    expect(page.locator("#report-rows tr").first).to_contain_text(f"{report['macro_f1']:.3f}")

    # One device at a time, each step at its own time and with the cost of its own gap.
    page.get_by_role("button", name="Next device").click()
    expect(page.get_by_label("Device on the chart")).to_have_value("p-2")
    decoded(page)
    run(f"{command} --explain -o out.parquet")
    own = pl.read_parquet("out.parquet").filter(device="p-2").sort("at")
    assert run_copied(page, "curl", tmp_path)["state_ids"] == own["state_id"].to_list()
    chart = page.locator("#chart")
    chart.press("Home")
    chart.press("PageDown")
    record = own.row(step := int(chart.get_attribute("aria-valuenow")), named=True)
    shown = explained(page, step)[record["state_id"]]
    assert shown[:2] == pytest.approx([record["score"], record["transition_cost"]], abs=0.051)
    expect(page.locator("#why-time")).to_contain_text(f"{record['at']:%b %Y, %H:%M:%S}")


def test_the_axis_is_one_of_time(page):
    load(page, {"time": [*range(30), *range(1000, 1010)], "level": [0, 1, 8, 9] * 10})
    fit(page, states=2)
    chart = page.locator("#chart")
    for share, step in (0.3, "29"), (0.7, "30"):
        chart.click(position={"x": share * chart.bounding_box()["width"], "y": 50})
        expect(chart).to_have_attribute("aria-valuenow", step)


def test_a_fit_and_the_forms_choices_outlast_a_file(page):
    log = room_log()
    load(page, log)
    page.get_by_role("checkbox", name="people").uncheck()
    page.get_by_label("Readings are").select_option("student_t")
    model = fit(page, labels="room")

    load(page, {name: log[name] for name in ("minute", "people")}, "lacking.csv")
    expect(page.locator("#trace-error")).to_contain_text("no column named “sound”")
    assert json.loads(download(page, "Model")) == model

    load(page, dict(reversed(room_log(50).items())), "next.csv")
    decoded(page)
    expect(page.locator("#chart")).to_have_attribute("aria-valuemax", "49")
    expect(page.locator("#figures")).to_contain_text(re.compile(r"right(9\d|100)"))
    expect(page.locator("#report-text")).to_contain_text("tested as it is")
    assert (ticked(page), page.get_by_label("Readings are").input_value()) == (
        ["sound"],
        "student_t",
    )


def test_auto_takes_a_dropped_column_of_symbols(page, run):
    random = np.random.default_rng(3)
    chances = np.repeat([0.1, 0.9] * 3, 60)
    text = csv_text({"base": ["AG"[int(random.random() < chance)] for chance in chances]})
    Path("bases.csv").write_text(text)
    page.evaluate(
        """text => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([text], "bases.csv"));
            document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }""",
        text,
    )
    expect(page.get_by_label("Readings are").locator(":checked")).to_contain_text("auto")
    assert fit(page, states=2) == json.loads(run("fit bases.csv --states 2").out)
    expect(page.locator("#families")).to_contain_text("categorical")


def test_exact_zeros_give_their_labels_back(page):
    watts = ([0] * 10 + [60] * 4 + [2000] * 2 + [60] * 2) * 2
    load(page, {"watts": watts, "label": ["on" if each else "off" for each in watts]})
    fit(page, labels="label")
    expect(page.locator("#figures")).to_contain_text("right100")


@needs_curl
def test_hostile_ids_stay_text_on_a_phone_and_in_the_calls(visit, server, run, tmp_path):
    page = visit(f"{server.url}/#file", **PHONE)
    log = room_log(states=HOSTILE)
    name = '-it\'s "$(touch run)" <b>.csv'
    by = 'a, "b" $(touch run)'
    load(page, {HOSTILE[0]: log["sound"], by: ["one"] * 300, "room": log["room"]}, name)
    choose(page, by=by)
    fit(page, labels="room")

    assert page.locator("#states li").all_text_contents() == sorted(HOSTILE)
    step = int(page.get_attribute("#chart", "aria-valuenow"))
    assert sorted(explained(page, step)) == sorted(HOSTILE)
    expect(page.locator("#confusion tbody th")).to_have_text(sorted(HOSTILE))
    assert page.locator("main img, main b").count() == 0
    assert page.title() == "trellisd console"
    assert fits_the_screen(page)
    assert page.locator("#call").text_content().replace("\n", "").isprintable()

    Path("model.json").write_bytes(download(page, "Model"))
    assert set(states := saved_states(page)) == set(HOSTILE)
    assert run_copied(page, "curl", tmp_path)["state_ids"] == states
    assert run_copied(page, "Python", tmp_path) == f"{states}\n"
    assert run_copied(page, "Command", tmp_path) == download(page, "Rows with states").decode()
    assert not Path("run").exists()


WATCH_BARS = """() => {
    window.bars = { reading: [], "fit-progress": [] };
    for (const [id, values] of Object.entries(bars)) {
        const bar = document.getElementById(id);
        const note = () => bar.hidden || values.push(bar.value);
        new MutationObserver(note).observe(bar, { attributes: true });
    }
}"""


@needs_curl
def test_a_large_file_has_one_bar_for_reading_and_one_for_the_fit(page, tmp_path):
    log = room_log(100_000)
    page.evaluate(WATCH_BARS)
    load(page, log)
    page.get_by_role("button", name="Fit").click()
    expect(page.locator("#fit-status")).to_contain_text(re.compile("Fitting [3-5] states"))
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#fit-status")).to_have_text("Cancelled.")
    for values in page.evaluate("bars").values():
        assert values == sorted(values)
        assert 0 == values[0] < values[-1] < 1

    page.get_by_label("Readings are").select_option("gaussian")
    fit(page, labels="room")
    page.locator("#chart").press("End")
    assert len(explained(page, 99_999)) == 2
    page.get_by_role("button", name="Zoom in").click()
    expect(page.locator("#scroll")).to_have_value("66667")
    assert page.locator("*").count() < 1000

    (tmp_path / "request.json").write_bytes(download(page, "Save request.json"))
    assert run_copied(page, "curl", tmp_path)["state_ids"] == saved_states(page)
