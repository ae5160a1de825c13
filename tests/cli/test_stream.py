import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.servers import running_server

pytestmark = pytest.mark.usefixtures("model", "served")


def start(command, **streams):
    streams = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE} | streams
    return subprocess.Popen(
        [sys.executable, "-m", "trellisd", *command.split()], text=True, **streams
    )


def send(process, text):
    process.stdin.write(text)
    process.stdin.flush()


@pytest.mark.parametrize(
    "options",
    [
        "--model model.json --lag 3",
        "--model model.json --lag 50 --early-commit --min-duration 5 --explain --confidence",
        "--columns light --states dark --scores --lag 1000",
    ],
)
def test_a_stream_writes_what_decode_does(run, options):
    streamed = run(f"stream office.csv {options}")
    assert len(streamed.column()) == 600
    assert streamed.out == run(f"decode office.csv {options}").out


def test_a_piped_file_gives_the_same(run):
    with start("stream --model model.json --lag 3") as process:
        out, err = process.communicate("Office log\n\n" + Path("office.csv").read_text())
    assert (out, err) == (run("decode office.csv --model model.json --lag 3").out, "")


@pytest.mark.parametrize(
    ("header", "row"), [("sound,light\n", "{},{}\n"), ("", '{{"sound": {}, "light": {}}}\n')]
)
def test_commits_come_while_the_input_is_open(header, row):
    with start("stream --model model.json --lag 1 --preview") as process:
        send(process, header + row.format(50, 450) * 2)
        assert process.stdout.readline() == "sound,light,state_id\n"
        assert process.stdout.readline() == "50,450,busy\n"
        assert "busy" in process.stderr.readline()
        assert process.communicate()[0] == "50,450,busy\n"
    assert process.returncode == 0


def test_a_step_that_waits_too_long_is_committed():
    with start("stream --model model.json --lag 50 --max-wait 0.1 --surprise") as process:
        send(process, "sound,light\n50,450\n")
        assert [process.stdout.readline() for _ in range(2)][1].startswith("50,450,busy,")
        assert process.communicate("51,450\n")[0].startswith("51,450,busy,")
    assert process.returncode == 0


@pytest.mark.parametrize("cell", ["inf", "1,2", '"1,234"'])
def test_a_bad_row_ends_the_stream_after_the_commits_before_it(run, cell):
    assert run("fit office.csv --labels room --emission gaussian -o bare.json").code == 0
    with start("stream --model bare.json --lag 1") as process:
        send(process, f"sound,light\n50,450\n50,450\n{cell},450\n")
        assert process.wait(60) == 2  # though the input is still open
        assert process.stdout.read() == "sound,light,state_id\n50,450,busy\n"
        assert "line 4" in process.stderr.read().lower()


@pytest.mark.parametrize("cell", ["unavailable", "E42"])
def test_text_on_a_live_feed_is_a_missing_reading(cell):
    with start("stream --model model.json --lag 0") as process:
        send(process, f"sound,light\n{cell},300\n")
        assert [process.stdout.readline() for _ in range(2)][1] == f"{cell},300,empty\n"
        assert f"Line 2, column 'sound': '{cell}'" in process.stderr.readline()
        assert process.communicate("60,450\n")[0] == "60,450,busy\n"
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("options", "feed"),
    [
        ("--model words.json", "word\nx\nunavailable\nx\n"),
        ("--states a,b --transition switch:1", "a,b\n5,0\nunavailable,90\n5,0\n"),
    ],
)
def test_text_among_live_symbols_or_scores_is_no_evidence(run, options, feed):
    Path("words.csv").write_text("word,s\nx,a\nx,a\ny,b\ny,b\n")
    assert run("fit words.csv --emission categorical --labels s -o words.json").code == 0
    with start(f"stream --lag 3 {options}") as process:
        out, err = process.communicate(feed)
    assert [line[-1] for line in out.splitlines()[1:]] == ["a"] * 3
    assert "Line 3" in err


def test_a_break_is_reported_as_decode_reports_it(run):
    Path("scores.csv").write_text("a,b\n0,-inf\n0,-inf\n-inf,0\n")
    options = "scores.csv --transition switch:inf --on-break restart --lag 1"
    streamed = run(f"stream {options}")
    assert "line 4" in streamed.err
    assert streamed == run(f"decode {options}")


@pytest.fixture
def interruptible():
    """A shell ignores SIGINT in what it starts in the background, and children inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.usefixtures("interruptible")
def test_an_interrupt_ends_a_wait_for_a_file():
    with start("decode - --model model.json") as process:
        send(process, "sound,light\n" + "50,450\n" * 200_000)  # more than a pipe holds
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.usefixtures("interruptible")
def test_an_interrupt_ends_it_quietly():
    with start("stream --model model.json --lag 0") as process:
        send(process, "sound,light\n50,450\n")
        assert [process.stdout.readline() for _ in range(2)][1] == "50,450,busy\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        assert process.stderr.read().strip() == ""


@pytest.mark.parametrize("command", ["decode", "stream"])
def test_a_reader_that_leaves_causes_no_message(command):
    with start(f"{command} office.csv --model model.json --lag 1 --explain") as process:
        process.stdout.close()
        assert process.stderr.read() == ""


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar_and_a_table():
    screen, terminal = os.openpty()
    command = "tune office.csv --model model.json --lags 0,50 --weights 1"
    drawn = b""
    with start(command, stdout=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        while b"Recommended" not in drawn:
            drawn += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"Tuning" in drawn
    assert b"100.00%" in drawn


def test_models_are_pushed_listed_used_and_deleted(run):
    reference = run("models push cli-office model.json").out.strip()
    assert reference.replace("@", ",") in run("models list").out.splitlines()
    assert json.loads(run("models get cli-office").out) == json.loads(
        Path("model.json").read_text()
    )
    expected = run("decode office.csv --model model.json --lag 2").column()
    assert run("stream office.csv --model cli-office --lag 2").column() == expected
    assert run("decode office.csv --lag 2 --model", reference).column() == expected
    assert run("models delete cli-office").code == 0
    assert run("stream office.csv --model cli-office --lag 2").code == 4


def test_a_key_is_sent(run, monkeypatch):
    key = "a-key-for-this-test-only"
    with running_server({"TRELLISD_API_KEYS": key}) as server:
        command = f"stream office.csv --model model.json --lag 2 --url {server.url}"
        assert run(command).code == run("models list --url", server.url).code == 5
        monkeypatch.setenv("TRELLISD_API_KEY", key)
        assert len(run(command).column()) == 600


def test_a_new_user_gets_from_the_published_occupancy_files_to_a_stream(run, data_dir):
    training, test = (data_dir / "occupancy" / n for n in ("datatraining.txt", "datatest2.txt"))
    assert run("fit --labels Occupancy -o room.json", training).code == 0
    tuned = run("tune --model room.json --labels Occupancy", training)
    recommended = tuned.err.split("Recommended: ")[1].split(" (")[0]
    assert run("models push cli-room room.json").code == 0
    streamed = run(f"stream --model cli-room {recommended}", test)
    pairs = list(zip(streamed.column(), streamed.column("Occupancy"), strict=True))
    assert len(pairs) == 9752
    assert sum(state == truth for state, truth in pairs) / len(pairs) >= 0.985
