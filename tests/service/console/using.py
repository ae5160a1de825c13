"""What a user does on the console."""

import csv
import io
import json
import os
import subprocess
import sys

from playwright.sync_api import expect


def csv_text(columns):
    text = io.StringIO()
    csv.writer(text).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue()


def upload(page, text, name="log.csv"):
    file = {"name": name, "mimeType": "text/csv", "buffer": text.encode()}
    page.set_input_files("#file-input", file)


def load(page, columns, name="log.csv"):
    upload(page, csv_text(columns), name)
    expect(page.locator("#file-name")).to_have_text(name)


def fit(page, labels=None):
    """The fitted model, once its result is on the page."""
    if labels:
        page.get_by_label("True states").select_option(label=labels)
    decodes = []
    page.on("request", lambda call: call.url.endswith("/v1/decode") and decodes.append(call))
    page.get_by_role("button", name="Fit").click()
    expect(page.locator("#fit-status")).to_contain_text("Fitted")
    expect(page.locator("#why-title")).to_contain_text("Why step")
    return decodes[-1].post_data_json["model"]


def slide(page, name, key):
    page.get_by_role("slider", name=name, exact=True).press(key)


def explained(page, step):
    """Each listed state's score, cost and net, once the page explains `step`."""
    expect(page.locator("#why-title")).to_contain_text(f"Why step {step:,} ")
    rows = page.locator("#why-rows tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )
    plain = str.maketrans({"\N{MINUS SIGN}": "-", "\N{INFINITY}": "inf", ",": ""})
    return {state: [float(cell.translate(plain)) for cell in cells] for state, _, *cells in rows}


def run_copied(page, language, folder, **env):
    """What the copied call prints when it is pasted into a shell or Python in `folder`."""
    page.get_by_text(language, exact=True).click()
    page.get_by_role("button", name="Copy").click()
    expect(page.locator("#copy")).to_have_text("Copied")
    done = subprocess.run(
        ["sh"] if language == "curl" else [sys.executable, "-X", "utf8"],
        input=page.evaluate("navigator.clipboard.readText()"),
        cwd=folder,
        env=os.environ | {"no_proxy": "*"} | env,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) if language == "curl" else done.stdout


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
