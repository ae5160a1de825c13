import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.cli.conftest import run  # noqa: F401  the command line, to compare with

PATIENCE = 60_000  # milliseconds


# Playwright keeps an event loop running, which must not outlive these tests.
@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, tmp_path, monkeypatch):
    """Opens a URL. A script error, a breach of the page's policy or a foreign request fails."""
    monkeypatch.chdir(tmp_path)
    contexts, faults = [], []

    def open_page(url, **options):
        origin = "/".join(url.split("/")[:3])
        allowed = (f"{origin}/", "data:", "blob:")
        context = browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options)
        contexts.append(context)
        context.set_default_timeout(PATIENCE)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda call: call.url.startswith(allowed) or faults.append(call.url))
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def page(visit, server):
    return visit(f"{server.url}/#file")
