"""The manual's commands and snippets run as written, and its links lead somewhere."""

import doctest
import os
import re
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RESULTS = sorted((ROOT / "benchmarks" / "results").glob("*.md"))
RUN = ["tutorial", "decoding", "command-line", "tuning", "map-matching", "smoothing", "time"]
RUN += ["client", "tables", "fleets", "concepts"]
RUN_PAGES = [ROOT / "README.md", *(ROOT / "docs" / f"{name}.md" for name in RUN)]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# These make the environment, the image or the server that this test already has, or run the tests.
SET_UP = re.compile(r"\b(venv|pip|pytest|docker|kubectl|benchmarks|trellisd serve)\b|\.ci/run")


def snippets(page):
    """Each sh or python block, and the output that a block right below it promises."""
    text = page.read_text(encoding="utf-8")
    blocks = list(FENCED.finditer(text))
    for block, below in pairwise([*blocks, None]):
        if block[1] in ("sh", "python"):
            adjoins = below and not text[block.end() : below.start()].strip()
            yield block[1], block[2], below[2] if adjoins and below[1] in ("text", "json") else None


def script(commands):
    lines = commands.replace("\\\n", " ").replace(".venv/bin/trellisd", "trellisd").splitlines()
    alias = f'trellisd() {{ {shlex.quote(sys.executable)} -m trellisd "$@"; }}'
    python = f'python() {{ {shlex.quote(sys.executable)} "$@"; }}'
    return "\n".join([alias, python, *(line for line in lines if not SET_UP.search(line))])


@pytest.mark.skipif(not (shutil.which("sh") and shutil.which("curl")), reason="needs sh and curl")
@pytest.mark.parametrize("page", RUN_PAGES, ids=lambda page: page.name)
def test_snippets_run_and_print_what_the_page_shows(page, server, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    env = os.environ | {"TRELLISD_URL": server.url, "no_proxy": "127.0.0.1"}
    address = server.url.removeprefix("http://")
    found = list(snippets(page))
    assert found
    for language, code, promised in found:
        code = re.sub(r"(127\.0\.0\.1|localhost):8000", address, code)
        command = ["sh", "-ec", script(code)] if language == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(
            command, cwd=tmp_path, env=env, input="", capture_output=True, text=True
        )
        printed = done.stdout + done.stderr
        assert done.returncode == 0, f"{code}\n{printed}"
        # A pipeline or curl can succeed although a part of it was refused.
        assert not re.search(r'^(Error|Traceback)|"detail":', printed, re.MULTILINE), printed
        if promised:
            shown, got = ("".join(text.split()) for text in (promised, printed))
            assert doctest.OutputChecker().check_output(shown, got, doctest.ELLIPSIS), printed


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", *RESULTS], ids=lambda page: page.name
)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", re.sub(r"`[^`]*`", "", prose(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken
