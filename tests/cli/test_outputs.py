"""No command loses an input or an earlier result."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.usefixtures("model")


@contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    "command",
    [
        "decode office.csv --model model.json -o old.csv",
        "decode office.csv --model model.json -o old.parquet",
        "decode office.csv --model model.json --plot old.svg",
        "fit office.csv --labels room -o old.json",
        "fit office.csv --labels room --report old.json",
        "tune office.csv --model model.json -o old.csv",
        "sample --model model.json -o old.csv",
    ],
)
def test_a_failed_write_leaves_the_old_file(run, command):
    assert run(command).code == 0
    before = contents()
    with full_disk():
        outcome = run(command)
    assert (outcome.code, contents()) == (1, before)
    assert f"Cannot write {command.split()[-1]}" in outcome.err


def test_an_interrupted_write_leaves_the_old_file(run, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    Path("old.csv").write_text("old")
    before = contents()
    monkeypatch.setattr(os, "fsync", interrupt)
    assert run("decode office.csv --model model.json -o old.csv").code == 130
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        "decode office.csv --model model.json -o hard.csv",
        "decode office.csv --model model.json -o soft.csv",
        "decode office.csv --transition move.json -o move.json",
        "tune office.csv --scores --states ids.json -o ids.json",
        "fit office.csv --start model.json -o model.json",
        "fit office.csv --states 2 --method bayes --priors priors.json --report priors.json",
        "fit office.csv --labels room -o new.json --report new.json",
    ],
)
def test_an_output_that_is_an_input_is_refused(run, command):
    os.link("office.csv", "hard.csv")
    os.symlink("office.csv", "soft.csv")
    Path("move.json").write_text('{"type": "switch", "cost": 1}')
    Path("ids.json").write_text('["sound", "light"]')
    Path("priors.json").write_text("{}")
    before = contents()
    outcome = run(command)
    assert (outcome.code, contents()) == (2, before)
    assert "another file" in outcome.err


@pytest.mark.parametrize(
    "command", ["decode - -o office.csv < office.csv", "stream --lag 1 office.csv >> office.csv"]
)
def test_redirections_count_as_inputs_and_outputs(command):
    before = contents()
    line = f"'{sys.executable}' -m trellisd {command} --model model.json"
    done = subprocess.run(line, shell=True, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, contents()) == (2, before)
    assert "another file" in done.stderr


def test_a_replaced_file_keeps_its_link_and_its_mode(run):
    Path("private.csv").touch(0o600)
    os.symlink("private.csv", "link.csv")
    assert run("sample --model model.json -o link.csv").code == 0
    assert Path("link.csv").is_symlink()
    assert Path("private.csv").read_text().startswith("sound,light,state_id\n")
    assert Path("private.csv").stat().st_mode & 0o777 == 0o600


def test_a_named_pipe_is_written_not_replaced(run):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        assert run("sample --model model.json --length 3 -o pipe").code == 0
        assert len(pipe.read().splitlines()) == 4
