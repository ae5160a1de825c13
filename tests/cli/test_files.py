"""Exports as the commands and the server read them."""

import json
from datetime import datetime
from pathlib import Path

import httpx
import msgspec
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from trellisd.wire import replies

SAMPLES = Path(__file__).parents[1] / "tables" / "samples"
STATES = (["empty"] * 10 + ["busy"] * 10) * 2
NOTED_LINES = {
    "title_over_two_columns": 2,
    "title_as_wide_as_table": 2,
    "units_row": 2,
    "error_cell": 14,
    "totals_row": 42,
}


@pytest.mark.usefixtures("served")
@pytest.mark.parametrize("name", NOTED_LINES)
def test_an_export_gives_the_clean_files_states(run, name):
    file = SAMPLES / f"{name}.csv"
    assert run("fit --columns sound --labels room -o sound.json", SAMPLES / "clean.csv").code == 0
    decoded = run("decode --model sound.json", file)
    assert decoded.column() == STATES
    if name in ("units_row", "error_cell", "totals_row"):
        assert f"Line {NOTED_LINES[name]}" in decoded.err
    streamed = run("stream --model sound.json --lag 40", file)
    assert (streamed.out, streamed.err) == (decoded.out, decoded.err)
    assert run("fit --states 2 --seed 1 -o own.json", file).code == 0
    found = run("decode --model own.json", file).column()
    assert [state == found[0] for state in found] == [state == "empty" for state in STATES]


@pytest.mark.parametrize("name", NOTED_LINES)
def test_the_server_reads_an_export_alike(server, name):
    reply = httpx.post(f"{server.url}/v1/table", content=(SAMPLES / f"{name}.csv").read_bytes())
    sound = pyarrow.csv.read_csv(SAMPLES / "clean.csv")["sound"].to_pylist()
    if name == "error_cell":
        sound[12] = None
    time, column, *_ = reply.json()["columns"]
    assert (time["name"], column["name"], column["values"]) == ("time", "sound", sound)
    assert reply.json()["notes"][0].startswith(f"Line {NOTED_LINES[name]}")


def test_a_blank_row_in_a_lone_column_is_a_step(run):
    assert run("fit office.csv --columns sound --labels room -o sound.json").code == 0
    Path("a.csv").write_text("sound\n38\n\n\n55\n\n")
    assert run("decode a.csv --model sound.json").column("sound") == ["38", "", "", "55"]


@pytest.mark.usefixtures("model", "served")
def test_parquet_gives_what_csv_does(run, server):
    office = pyarrow.csv.read_csv("office.csv")
    pq.write_table(office, "office.data")
    assert json.loads(run("fit office.data --labels room").out) == json.loads(
        Path("model.json").read_text()
    )
    for command in ("decode", "stream --lag 3"):
        outcomes = [run(f"{command} office.{end} --model model.json") for end in ("data", "csv")]
        assert outcomes[0].column() == outcomes[1].column()
    tune = "tune --model model.json --labels room --lags 0,5"
    assert run(tune, "office.data").column("accuracy") == run(tune, "office.csv").column("accuracy")
    reply = httpx.post(f"{server.url}/v1/table", content=Path("office.data").read_bytes()).json()
    assert [column["values"] for column in reply["columns"][1:]] == [
        office[name].to_pylist() for name in ("sound", "light", "room")
    ]


def test_parquet_output_has_numbers_and_times_where_nothing_is_lost(run):
    Path("a.csv").write_text(
        "at;day;id;a;b;=note;\n"
        "2026-03-02 08:00;01/02/2026;007;1,5;0;=1;\n2026-03-02T08:00:30;02/02/2026;8;0;3;;\n"
    )
    assert run("decode a.csv --scores --columns a,b -o out.PARQUET").code == 0
    assert pq.read_table("out.PARQUET").to_pydict() == {
        "at": [datetime(2026, 3, 2, 8), datetime(2026, 3, 2, 8, 0, 30)],
        "day": ["01/02/2026", "02/02/2026"],
        "id": ["007", "8"],
        "a": [1.5, 0],
        "b": [0, 3],
        "=note": ["=1", None],
        "column7": [None, None],
        "state_id": ["a", "b"],
    }


def test_parquet_columns_keep_their_types(run):
    table = pa.table(
        {
            "a": pa.array([1, 0], pa.float32()),
            "b": pa.array([0, 1], pa.int8()),
            "at": pa.array([0, None], pa.timestamp("ms", "Europe/Oslo")),
            "took": pa.array([1, 2], pa.duration("ms")),
            "tags": [["x", "y"], None],
            "raw": [b"\xff", None],
            "kind": pa.array(["=1", None]).dictionary_encode(),
        }
    )
    pq.write_table(table, "a.parquet")
    assert run("decode a.parquet --scores --columns a,b -o out.parquet").code == 0
    written = pq.read_table("out.parquet")
    assert written.to_pydict() == table.to_pydict() | {"state_id": ["a", "b"]}
    assert written.schema.types[:4] == table.schema.types[:4]
    assert run("decode a.parquet --scores --columns a,b").column("kind") == ["'=1", ""]


@pytest.mark.usefixtures("model")
def test_samples_and_tunings_are_written_as_parquet(run):
    for command, name in (
        ("sample --seed 1", "sound"),
        ("tune office.csv --lags 0,5", "agreement"),
    ):
        assert run(f"{command} --model model.json -o out.parquet").code == 0
        expected = list(map(float, run(f"{command} --model model.json").column(name)))
        assert pq.read_table("out.parquet")[name].to_pylist() == expected


def test_added_cells_stay_with_their_rows_in_a_long_file(run):
    rows = [f"{row},{row % 3 // 2},0.5" for row in range(330_000)]
    Path("a.csv").write_text("\n".join(["n,a,b", *rows]))
    assert run("decode a.csv --scores --columns a,b").out.splitlines()[1:] == [
        f"{row},{'bba'[at % 3]}" for at, row in enumerate(rows)
    ]


def write_lines(*records):
    Path("a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


ROWS = [{"sound": 40 + i % 7, "light": 300 + i * i % 11, "room": "ab"[i % 2]} for i in range(9)]
MISSPELT = {"sound": 47, "ligth": 450, "room": "a"}


@pytest.mark.usefixtures("model", "served")
@pytest.mark.parametrize(
    "command",
    [
        "decode --model model.json",
        "tune --model model.json",
        "stream --model model.json --lag 0",
        "fit --states 2 --columns sound,light",
        "fit --labels room",
    ],
)
def test_a_misspelt_key_is_refused_with_its_line(run, command):
    write_lines(*ROWS, MISSPELT, *ROWS)
    outcome = run(command, "a.jsonl")
    assert outcome.code == 2
    assert "Line 10, column 'ligth' looks like a misspelling of 'light'" in outcome.err
    assert len(outcome.out.splitlines()) == (10 if "stream" in command else 0)


@pytest.mark.usefixtures("model")
def test_only_a_slip_of_an_absent_key_is_refused(run):
    write_lines(MISSPELT)
    assert "Line 1, column 'ligth'" in run("decode a.jsonl --model model.json").err
    write_lines(*ROWS, {"sound": 47, "light": 450, "rooom": "a"})
    assert "Line 10, column 'rooom'" in run("fit a.jsonl --labels room").err
    write_lines(*ROWS, {"sound": 47}, {"sound": 47, "light2": 1}, MISSPELT | {"light": None})
    assert len(run("decode a.jsonl --model model.json").column()) == 12


def test_the_server_names_a_misspelt_key_and_sends_only_declared_fields(server):
    lines = "\n".join(map(json.dumps, [*ROWS, MISSPELT]))
    reply = httpx.post(f"{server.url}/v1/table", content=lines).json()
    assert [column["numeric"] for column in reply["columns"][:2]] == [True, False]
    assert reply["columns"][1]["problem"].startswith("Line 10, column 'ligth'")
    assert msgspec.convert(reply, replies.Table).to_dict() == reply
