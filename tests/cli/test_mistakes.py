import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers import free_port

FILES = {
    "typo.csv": "sound,light\n40,300\n\n4o,310\n",
    "bare.json": '{"transitions": [[1]], "emission": {"type": "poisson", "rates": [[1, 1]]}}',
    "infinite.csv": "sound,light\n40,300\n\ninf,310\n",
    "years.csv": "year,count\n2001,5\n2002,3\n2003,8\n",
    "cases.csv": "v,room\n1,busy\n2,Busy\n",
    "stuck.csv": "a,b\n0,-inf\n-inf,0\n",
    "holes.csv": "a,b\n0.5,0.5\n,2\n",
    "broken.json": "{",
    "odd.json": '{"emission": {"features": 3}, "states": {}}',
    "moods.txt": "happy\ngrumpy\nhappy\n",
    "moods.json": '{"transitions": [[1]], "emission": {"type": "categorical", '
    '"symbols": ["happy", "grumpy"], "probabilities": [[0.5, 0.5]]}}',
}


@pytest.mark.usefixtures("model")
@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("decode absent.csv --model model.json", 2, "does not exist"),
        ("decode office.csv", 2, "Give a --model"),
        ("decode office.csv --model absent.json", 2, "Cannot read the model from absent.json"),
        ("decode office.csv --model broken.json", 2, "not JSON"),
        ("decode office.csv --model odd.json", 2, "emission must be"),
        ("decode office.csv --model model.json --lag -1", 2, "lag is -1"),
        ("decode office.csv --model model.json --pin-commits", 2, "lag"),
        ("decode office.csv --model model.json --transition switch:1", 2, "transition"),
        ("decode office.csv --model model.json --columns light", 2, "takes 2"),
        ("decode office.csv --model model.json --columns light,LIGHT", 2, "named twice"),
        ("decode office.csv --model model.json --plot plot.txt", 2, ".png"),
        ("decode office.csv --model model.json --encoding hex", 2, "text encoding"),
        ("decode office.csv --model model.json -o office.csv", 2, "another file"),
        ("decode office.csv --transition switch", 2, "switch:2"),
        ("decode years.csv --model model.json", 2, "No column is named 'sound'"),
        ("decode typo.csv --model model.json", 2, "Line 4, column 'sound': '4o'"),
        ("decode infinite.csv --model bare.json", 2, "Line 4"),
        ("decode stuck.csv --transition switch:inf", 3, "line 3"),
        ("decode holes.csv --scores", 2, "Line 3, column 'a' is empty"),
        ("decode stuck.csv --probabilities", 2, "not a probability"),
        ("decode moods.txt --model moods.json", 2, "--header-line 0"),
        ("fit office.csv", 2, "--labels"),
        ("fit office.csv --labels room -o absent/model.json", 2, "no folder"),
        ("fit office.csv --states 2 --emission categorical", 2, "--columns"),
        ("fit office.csv typo.csv --states 2", 2, "typo.csv: Line 4"),
        ("fit office.csv infinite.csv --states 2 --emission gaussian", 2, "infinite.csv: Line 4"),
        ("fit moods.txt --emission categorical --states 2", 2, "--header-line 0"),
        (
            "fit office.csv --emission poisson --states 2",
            2,
            "but a count is a whole number",
        ),
        ("fit typo.csv --states 2", 2, "'4o'"),
        ("fit years.csv --states 2", 2, "--columns count"),
        ("fit cases.csv --labels room", 2, "'Busy' (line 3) and 'busy' (line 2)"),
        ("tune office.csv --model model.json --lags 1,x", 2, "--lags"),
        ("tune office.csv --model model.json --labels time", 2, "label"),
        ("models list --url http://127.0.0.1:{port}", 6, "No answer"),
    ],
)
def test_a_mistake_gets_its_message_and_code(run, command, code, message):
    for name, text in FILES.items():
        Path(name).write_text(text)
    before = Path("office.csv").read_bytes()
    outcome = run(command.format(port=free_port()))
    assert (outcome.code, outcome.out) == (code, "")
    assert message in outcome.err
    assert Path("office.csv").read_bytes() == before


def test_names_in_a_file_cannot_steer_the_terminal(run):
    Path("a.csv").write_text("v,s\n1,\x1b[2Ja\n2,\x1b[2Ja\n")
    assert "\\x1b[2Ja" in run("fit a.csv --labels s").err


@pytest.mark.parametrize("name", [[], ["decode"]])
def test_help_loads_no_heavy_library(name):
    command = [sys.executable, "-X", "importtime", "-m", "trellisd", *name, "--help"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.split("|")[-1].strip() for line in report.splitlines()}
    assert "click" in loaded
    assert not loaded & {"numpy", "numba", "rich", "httpx", "pydantic", "polars"}


def test_an_empty_column_of_labels_is_named(run):
    Path("a.csv").write_text("heat,room\n20,\n25,\n21,\n")
    assert "'room' is empty" in run("fit a.csv --labels room").err


def test_a_column_takes_one_family(run):
    outcome = run("fit office.csv --states 2 --emission", "light=poisson, light = gaussian")
    assert (outcome.code, "named twice" in outcome.err) == (2, True)


@pytest.mark.parametrize("negative", ["(2.5)", "2.5-"])
def test_a_column_with_a_ledgers_negatives_is_not_passed_over(run, negative):
    Path("a.csv").write_text(f"heat,drift\n20,1.5\n25,{negative}\n21,{negative}\n")
    outcome = run("fit a.csv --states 2")
    assert (outcome.code, "Line 3, column 'drift'" in outcome.err) == (2, True)
