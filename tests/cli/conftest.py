import csv
import io
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from trellisd.cli import main

OFFICE = Path(__file__).parents[2] / "examples" / "office.csv"


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    def column(self, name="state_id"):
        assert self.code == 0, self.err
        return [row[name] for row in csv.DictReader(io.StringIO(self.out))]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in a folder that holds office.csv."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("TRELLISD_")]:
        monkeypatch.delenv(name)
    Path("office.csv").write_bytes(OFFICE.read_bytes())

    def run(command, *more):
        monkeypatch.setattr(sys, "argv", ["trellisd", *command.split(), *map(str, more)])
        with pytest.raises(SystemExit) as ending:
            main()
        return Outcome(ending.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def model(run):
    """Fits model.json to office.csv."""
    assert run("fit office.csv --labels room -o model.json").code == 0


@pytest.fixture
def served(run, server, monkeypatch):
    monkeypatch.setenv("TRELLISD_URL", server.url)
