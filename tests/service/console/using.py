"""What a user does on the console."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

PHONE = {"viewport": {"width": 320, "height": 700}, "has_touch": True}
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


def csv_text(columns):
    text = io.StringIO()
    csv.writer(text).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue()


def upload(page, content, name="log.csv"):
    """Also saves it in the working folder, for the commands that a test compares with."""
    content = content.encode() if isinstance(content, str) else content
    Path(name).write_bytes(content)
    page.set_input_files("#file-input", {"name": name, "mimeType": "text/csv", "buffer": content})


def load(page, content, name="log.csv"):
    upload(page, csv_text(content) if isinstance(content, dict) else content, name)
    expect(page.locator("#file-name")).to_have_text(name)
    expect(page.locator("#reading")).to_be_hidden()


def choose(page, **columns):
    """The column for each role."""
    for role, column in columns.items():
        page.locator(f"#{role}").select_option(label=column)
        expect(page.locator("#reading")).to_be_hidden()


def ticked(page):
    return page.locator("#columns :checked").evaluate_all("boxes => boxes.map(box => box.value)")


def fit(page, labels=None, states=None):
    """The fitted model, once its result is on the page."""
    if labels:
        choose(page, labels=labels)
    if states:
        page.get_by_label("Number of states").fill(str(states))
    with page.expect_request("**/console/describe") as asked:
        page.get_by_role("button", name="Fit", exact=True).click()
    decoded(page)
    return asked.value.post_data_json["model"]


def decoded(page):
    expect(page.locator("#bench")).to_have_class("has-result")
    expect(page.locator("#why-title")).to_contain_text("Why step")


def download(page, button):
    with page.expect_download() as saved:
        page.get_by_role("button", name=button, exact=True).click()
    return saved.value.path().read_bytes()


def saved_states(page):
    rows = csv.DictReader(io.StringIO(download(page, "Rows with states").decode()))
    return [row["state_id"] for row in rows]


def cells_of(page, rows):
    return page.locator(rows).evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )


def slide(page, name, key):
    page.get_by_role("slider", name=name, exact=True).press(key)


def explained(page, step):
    """Each listed state's score, cost and net, once the page explains `step`."""
    expect(page.locator("#why-title")).to_contain_text(f"Why step {step:,} ")
    rows = cells_of(page, "#why-rows tr")
    plain = str.maketrans({"\N{MINUS SIGN}": "-", "\N{INFINITY}": "inf", ",": ""})
    return {state: [float(cell.translate(plain)) for cell in cells] for state, _, *cells in rows}


def run_copied(page, language, folder, **env):
    """What the copied call prints when it is pasted into a shell or Python in `folder`."""
    page.get_by_text(language, exact=True).click()
    page.get_by_role("button", name="Copy").click()
    expect(page.locator("#copy")).to_have_text("Copied")
    return run_pasted(page, language, folder, **env)


def run_pasted(page, language, folder, **env):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, "-X", "utf8"] if language == "Python" else ["sh"],
        input=page.evaluate("navigator.clipboard.readText()"),
        cwd=folder,
        env=os.environ | {"no_proxy": "*", "PATH": path} | env,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) if language == "curl" else done.stdout


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def tab_order(page, count):
    """The ids, or else the texts, of the next controls that Tab reaches."""
    order = []
    for _ in range(count):
        page.keyboard.press("Tab")
        order.append(
            page.evaluate("(at => at.id || at.ariaLabel || at.textContent)(document.activeElement)")
        )
    return order


def enter_key(page, key):
    field = page.get_by_role("textbox", name="API key")
    field.fill(key)
    field.press("Enter")


def pause(page):
    """Until the chart has the last step that was sent, which the call's note names."""
    page.get_by_role("button", name="Pause").click()
    last = re.search(r"to (\d+)\.", page.locator("#call-note").text_content())[1]
    expect(page.locator("#chart")).to_have_attribute("aria-valuemax", last)
