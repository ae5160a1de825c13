import csv
import io
import json
import os
import pty
import random
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import polars as pl
import pytest

pytestmark = pytest.mark.usefixtures("served")
PUMPS = Path(__file__).parents[2] / "examples" / "pumps.csv"
MODEL = {
    "states": ["off", "on"],
    "transitions": [[0.9, 0.1], [0.1, 0.9]],
    "emission": {"type": "gaussian", "features": ["flow"], "means": [0, 30], "variances": [99, 99]},
}


@pytest.fixture
def create(run, served):
    def create(options="--lag 0", model=MODEL):
        Path("model.json").write_text(json.dumps(model))
        assert (made := run(f"fleets create f --model model.json {options}")).code == 0, made.err

    yield create
    assert run("fleets delete f").code == 0


def send(run, text, options=""):
    Path("rows").write_text(text)
    return run(f"fleets send f rows {options}")


def changes(run):
    events = map(json.loads, run("fleets events f").out.splitlines())
    return sorted((e["device"], e["time"], e["state_id"]) for e in events if "previous" in e)


def start(command, **streams):
    streams = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE} | streams
    command = [sys.executable, "-m", "trellisd", *command.split()]
    return subprocess.Popen(command, text=True, **streams)


def test_a_file_in_any_order_gives_what_decode_does(run, create, monkeypatch):
    monkeypatch.setattr("trellisd.cli.send.ROWS_IN_A_CALL", 200)
    create("--lag 5")
    header, *lines = PUMPS.read_text().splitlines(keepends=True)
    random.Random(0).shuffle(lines)
    sent = send(run, "".join([header, *lines]), "--flush")
    assert json.loads(sent.out) == {"taken": 1500, "repeats": 0, "late": 0, "refused": 0}
    runs = run("decode rows --model model.json --lag 5 --by device --time time --segments")
    assert changes(run) == sorted(
        zip(*map(runs.column, ["device", "start", "state_id"]), strict=True)
    )
    assert json.loads(run("fleets send f rows").out)["taken"] == 0
    assert json.loads(run("fleets show f").out)["devices"] == 5
    listed = run("fleets list")
    assert dict(zip(listed.column("name"), listed.column("online"), strict=True))["f"] == "5"


def test_bad_and_late_rows_are_named_by_their_lines(run, create):
    create()
    send(run, "device,time,flow\na,1700000010,0\n")
    lines = [
        "Pump log",
        "device,time,flow",
        "007,1700000001,30",
        "a,1700000001,30",
        ",1700000002,30",
        "007,soon,30",
        "007,1700000003,3o",
        "007,1700000004",
        "007,4100000000,30",
        "",
        "007,1700000005,unavailable",
        "b,1700000006,3o",
        "007,1700000007,0",
    ]
    sent = send(run, "\n".join(lines))
    assert (sent.code, json.loads(sent.out)["taken"], json.loads(sent.out)["refused"]) == (2, 3, 6)
    assert all(f"Line {line}" in sent.err for line in (5, 6, 7, 8, 9, 11, 12)), sent.err
    assert "last commit: line 4." in sent.err
    assert changes(run)[:2] == [("007", 1700000001, "on"), ("007", 1700000007, "off")]


@pytest.mark.parametrize(
    ("time", "flow", "option", "sent_as"),
    [
        ("01/02/2026 08:00", "30", "--date-order dmy", "2026-02-01T08:00:00Z"),
        ("1769932800500", "30", "--time-unit ms", "2026-02-01T08:00:00.500Z"),
        ("2026-02-01 08:00", '"1,234"', "--decimal .", "2026-02-01 08:00"),
    ],
)
def test_what_is_ambiguous_stops_before_any_row_is_sent(run, create, time, flow, option, sent_as):
    create()
    text = f"device,time,flow\na,{time},30.5\nb,{time},{flow}\n"
    assert option.split()[0] in send(run, text).err
    assert changes(run) == []
    assert send(run, text, option).code == 0
    assert changes(run) == [("a", sent_as, "on"), ("b", sent_as, "on")]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_list_is_read_as_the_server_would(run, create, indent):
    create()
    rows = [{"device": "007", "time": 2, "flow": 0}, 5, {"device": "007", "time": 1, "flow": 30}]
    assert "Line 2" in send(run, json.dumps(rows, indent=indent)).err
    assert changes(run) == [("007", 1, "on"), ("007", 2, "off")]


def test_options_say_how_a_file_differs_from_the_fleet(run, create):
    create("--lag 0 --by pump --time at --timezone Europe/Berlin")
    send(
        run, "Pump;At;Flow\na;2025-10-26 01:30;30,5\na;2025-10-26 02:30;0\na;2025-10-26 02:10;30\n"
    )
    options = "--by id --time day,hour --columns litres --timezone UTC"
    assert send(run, "id,day,hour,litres\nb,2026-01-31,08:00,30\n", options).code == 0
    assert changes(run) == [
        ("a", "2025-10-26 01:30", "on"),
        ("a", "2025-10-26T00:30:00Z", "off"),
        ("a", "2025-10-26T01:10:00Z", "on"),
        ("b", "2026-01-31T08:00:00Z", "on"),
    ]


@pytest.mark.parametrize(
    ("emission", "text"),
    [
        ({"type": "gaussian", "means": [0, 9], "variances": [1, 1]}, "device,level\na,9\n"),
        ({"type": "gaussian", "means": [0, 9], "variances": [1, 1]}, "device,x,value\na,0,9\n"),
        (
            {"type": "gaussian", "means": [[0, 9], [9, 0]], "variances": [[1, 1]] * 2},
            "x,device,y\n9,a,0\n",
        ),
        (
            {"type": "categorical", "symbols": ["1", "01"], "probabilities": [[1, 0], [0, 1]]},
            "device,code\na,01\n",
        ),
    ],
)
def test_a_model_with_no_names_and_a_fleet_with_no_times(run, create, emission, text):
    create("--lag 0 --no-time", MODEL | {"emission": emission})
    assert (sent := send(run, text)).code == 0, sent.err
    assert run("fleets devices f").column() == ["on"]


@pytest.mark.parametrize(
    ("header", "row", "broken"),
    [
        ("device,time,flow\n", "007,{},{}\n", "007,1\n"),
        ("", '{{"device": "007", "time": {}, "flow": {}}}\n', '{"device": \n'),
    ],
)
def test_a_feed_is_followed_while_it_is_open(create, header, row, broken):
    create()
    with start("fleets send f") as sender, start("fleets events f --follow") as watcher:
        try:
            for text, state in [
                (header + row.format(1, 30), "on"),
                (broken + row.format('"x"', 30) + row.format(2, 0), "off"),
            ]:
                sender.stdin.write(text)
                sender.stdin.flush()
                event = json.loads(watcher.stdout.readline())
                assert (event["device"], event["state_id"]) == ("007", state)
        finally:
            watcher.send_signal(signal.SIGINT)
        out, err = sender.communicate()
    assert json.loads(out) == {"taken": 2, "repeats": 0, "late": 0, "refused": 2}
    assert f"Line {2 + bool(header)}" in err
    assert (sender.returncode, watcher.returncode) == (2, 130)


def test_ids_stay_text(run, create):
    create()
    ids = ["007", "=1+1", 'a,"b"', "..", "NA", " x", "\x1b[2J\x9b\n"]
    pl.DataFrame({"device": ids, "time": 1.5, "flow": 30}).write_parquet("rows.parquet")
    assert run("fleets send f rows.parquet").code == 0
    expected = sorted(f"'{each}" if each[0] == "=" else each for each in ids)
    for command in "fleets devices f", "fleets events f --csv":
        rows = csv.DictReader(io.StringIO(run(command).out))
        assert sorted(row["device"] for row in rows) == expected
    run("fleets devices f -o out.parquet")
    assert pl.read_parquet("out.parquet")["device"].to_list() == sorted(ids)
    assert json.loads(run("fleets show f ..").out)["device"] == ".."
    assert (run("fleets forget f 007").code, run("fleets show f 007").code) == (0, 4)

    assert not {"\x1b", "\x9b"} & set(run("fleets events f").out)
    near, far = pty.openpty()
    with start("fleets devices f", stdout=far) as process:
        process.wait()
    os.close(far)
    assert rb"\x1b[2J\x9b\n" in os.read(near, 65_536)
    os.close(near)


@pytest.mark.parametrize(
    ("options", "text", "time"),
    [
        ("", "device;time;flow;note\n007;2;0,5;fine\n007;1;30,5;\n", 2),
        ("--no-time", "device,flow\n007,30\n007,0\n", None),
        (
            "--timezone Asia/Tokyo",
            "device,time,flow\n007,30/01/2026 08:00,30\n007,31/01/2026 08:00,0\n",
            "2026-01-31T08:00:00",
        ),
    ],
)
def test_a_key_that_only_sends(run, create, keyed_server, monkeypatch, options, text, time):
    monkeypatch.setenv("TRELLISD_URL", keyed_server.url)
    monkeypatch.setenv("TRELLISD_API_KEY", "API-secret")
    create(f"--lag 0 {options}")
    assert send(run, text, "--api-key wrong").code == 5
    assert (sent := send(run, text, "--api-key INGEST-secret")).code == 0, sent.err
    device = json.loads(run("fleets show f 007").out)
    assert (device["state_id"], device["readings"]) == ("off", 2)
    assert time in (None, device["since"])
