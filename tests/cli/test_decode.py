import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest

from trellisd import decode_path
from trellisd.hmm import HMM

SCORES = "0,1,2\n5,1,1\n1,2,6\n8,1,1\n"


def office_readings():
    return np.genfromtxt("office.csv", delimiter=",", skip_header=1, usecols=(1, 2))


@pytest.mark.usefixtures("model")
@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ("", {}),
        ("--lag 1", {"lag": 1}),
        ("--lag 0 --pin-commits", {"lag": 0, "pin_commits": True}),
        ("--lag 9 --early-commit --on-break error", {"lag": 9}),
        ("--transition-weight 0.1", {"transition_weight": 0.1}),
        ("--min-duration 40", {"min_duration": 40}),
    ],
)
def test_settings_mean_what_they_do_in_python(run, options, settings):
    model = HMM.from_dict(json.loads(Path("model.json").read_text()))
    path = decode_path(office_readings(), model=model, confidence=True, **settings)
    outcome = run(f"decode office.csv --model model.json --explain --confidence {options}")
    assert outcome.column() == list(path.state_ids)
    assert float(outcome.column("cumulative_score")[-1]) == path.total_score
    if "early" not in options:
        assert outcome.column("confidence") == [str(step.confidence) for step in path.steps]


@pytest.mark.usefixtures("model")
def test_output_is_the_users_rows_and_the_state(run):
    outcome = run("decode office.csv --model model.json")
    kept = [line.rpartition(",")[0] for line in outcome.out.splitlines()]
    assert (kept, outcome.err) == (Path("office.csv").read_text().splitlines(), "")


@pytest.mark.usefixtures("model")
@pytest.mark.parametrize("name", ["sound", "noise"])
def test_columns_keep_their_features_in_any_order(run, name):
    Path("other.csv").write_text(Path("office.csv").read_text().replace("sound", name))
    swapped = run(f"decode other.csv --model model.json --explain --columns Light,{name}")
    clean = run("decode office.csv --model model.json --explain")
    assert swapped.column("score") == clean.column("score")


def test_blank_rows_that_could_be_steps_are_mentioned(run):
    Path("scores.csv").write_text("a,b\n1,0\n,\nNA,NA\n0,1\n")
    outcome = run("decode scores.csv --scores")
    assert outcome.column() == ["a", "a", "b"]
    assert "skipped: 1" in outcome.err


@pytest.mark.usefixtures("model")
def test_a_european_export_gives_the_clean_files_model_and_path(run):
    header, *rows = list(csv.reader(io.StringIO(Path("office.csv").read_text())))
    lines = [";".join(reversed(row)).replace(".", ",") for row in rows]
    title = ["\ufeffOffice, March;;;", ";;;", ";".join(reversed(header)).upper()]
    Path("export.csv").write_bytes("\r\n".join([*title, *lines, "", ""]).encode())
    clean = run("decode office.csv --model model.json --explain")
    export = run("decode export.csv --model model.json --explain")
    assert export.column("cumulative_score") == clean.column("cumulative_score")
    fitted = run("fit export.csv --columns sound,light --labels room").out
    assert fitted.lower() == Path("model.json").read_text().lower()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--header-line 1 --transition distance:absolute", "020"),
        ("--columns 0,1,2 --transition switch:3", "000"),
        ("--columns 0,1,2 --transition switch:inf", "000"),
        ("--columns 2,0 --states b,a --scores", "aba"),
        ('--states 0,1,2 --transition {"type":"switch","cost":1}', "020"),
        ("--states 0,1,2 --transition graph.json", "010"),
        ("--model chain.json", "020"),
    ],
)
def test_columns_of_scores(run, options, expected):
    Path("scores.csv").write_text(SCORES)
    Path("graph.json").write_text('{"type": "graph", "edges": [[0, 1, 0], [1, 0, 0]]}')
    chain = {"states": ["2", "1", "0"], "transitions": [[1 / 3] * 3] * 3}
    Path("chain.json").write_text(json.dumps(chain))
    assert run(f"decode scores.csv {options}").column() == list(expected)


def test_probabilities_are_taken_as_logarithms(run):
    Path("p.csv").write_text("at,walk,run\na,0.9,0.1\nb,,\nc,0.4,0.6\nd,0,1\n")
    outcome = run("decode p.csv --probabilities --transition switch:1 --explain")
    assert outcome.column() == ["walk", "walk", "run", "run"]
    assert float(outcome.column("cumulative_score")[-1]) == pytest.approx(np.log(0.9 * 0.6) - 1)


def test_n_best_adds_a_column_for_each_path(run):
    Path("scores.csv").write_text("a,b\n3,0\n1,0\n")
    outcome = run("decode scores.csv --scores --n-best 3")
    paths = ["".join(outcome.column(name)) for name in ("state_id", "state_id_2", "state_id_3")]
    assert paths == ["aa", "ab", "ba"]


def test_a_break_is_reported(run):
    Path("scores.csv").write_text("a,b\n0,-inf\n-inf,0\n")
    outcome = run("decode scores.csv --transition switch:inf --on-break restart --explain")
    assert outcome.column("break") == ["0", "1"]
    assert "line 3" in outcome.err


def test_a_plot_shows_names_as_they_are_written(run):
    Path("scores.csv").write_text("$\\a$,_b\n3,0\n0,1\n")
    assert run("decode scores.csv --scores --plot states.svg").column() == ["$\\a$", "_b"]
    assert Path("states.svg").read_text().count("<!-- $\\a$ -->") == 2  # an axis and the legend


@pytest.mark.usefixtures("model")
def test_tune_recommends_what_decode_then_gives(run):
    tuned = run("tune office.csv --model model.json --labels room --plot curve.svg")
    at = tuned.column("recommended").index("1")
    options = f"--lag {tuned.column('lag')[at]} --transition-weight "
    options += f"{float(tuned.column('transition_weight')[at]):g}"
    assert options in tuned.err
    decoded = run(f"decode office.csv --model model.json {options}")
    accuracy = np.mean(np.equal(decoded.column(), decoded.column("room")))
    assert float(tuned.column("accuracy")[at]) == accuracy
    assert "recommended" in Path("curve.svg").read_text()
