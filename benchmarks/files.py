"""The commands as whole processes, start-up included, on small and large files."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import Row, duration
from tests.servers import running_server

ROWS = 1_000_000
# What a user would write instead of `trellisd decode`.
PEER = """
import json, sys, numpy as np, pandas as pd
from hmmlearn.hmm import GaussianHMM
model, table = json.load(open("model.json")), pd.read_csv(sys.argv[1])
emission = model["emission"]
peer = GaussianHMM(len(model["states"]), "full")
peer.startprob_, peer.transmat_ = np.array(model["initial"]), np.array(model["transitions"])
peer.means_, peer.covars_ = np.array(emission["means"]), np.array(emission["covariances"])
table["state_id"] = np.array(model["states"])[peer.predict(table[emission["features"]].to_numpy())]
table.to_csv(sys.stdout, index=False)
"""


def write_logs(folder: Path) -> None:
    random = np.random.default_rng(0)
    states = np.cumsum(random.random(ROWS) < 0.01) % 4
    readings = (random.normal(size=(ROWS, 4)) + states[:, None] * [1, -1, 2, 0.5]).round(3)
    log = pd.DataFrame(readings, columns=list("abcd"))
    log.insert(0, "time", np.datetime_as_string(np.arange(ROWS).astype("datetime64[s]")))
    log["truth"] = np.array(["off", "idle", "low", "high"])[states]
    log.to_csv(folder / "large.csv", index=False)
    log.to_csv(folder / "european.csv", index=False, sep=";", decimal=",")
    log.to_json(folder / "large.jsonl", orient="records", lines=True)
    log.to_parquet(folder / "large.parquet")
    log[: ROWS // 10].to_csv(folder / "tenth.csv", index=False)
    log[:1000].to_csv(folder / "small.csv", index=False)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_logs(folder)

        def python(*arguments: str, runs: int = 1, piped: bytes | None = None) -> float:
            def once() -> float:
                with (folder / "out").open("wb") as out:
                    started = time.perf_counter()
                    subprocess.run(
                        [sys.executable, *arguments],
                        cwd=folder,
                        input=piped,
                        stdout=out,
                        stderr=subprocess.DEVNULL,
                        check=True,
                    )
                    return time.perf_counter() - started

            return min(once() for _ in range(runs))

        def trellisd(command: str, runs: int = 1, piped: bytes | None = None) -> float:
            return python("-m", "trellisd", *command.split(), runs=runs, piped=piped)

        def states() -> list[str]:
            return list(pd.read_csv(folder / "out", usecols=["state_id"]).state_id)

        seconds = trellisd("--help", runs=5)
        yield Row("`--help`", duration(seconds), "0.3 s", seconds / 0.3, 1, at_most=True)
        trellisd("fit small.csv --labels truth")  # compiles, if nothing has yet
        seconds = trellisd("fit large.csv --labels truth")
        yield Row(f"`fit --labels`, {ROWS:,} rows of 6 columns", duration(seconds))
        seconds = trellisd("fit large.csv --labels truth --emission gaussian -o model.json")
        assert json.loads((folder / "model.json").read_text())["emission"]["features"] == [*"abcd"]
        yield Row("The same with `--emission gaussian`", duration(seconds))

        for file, count, runs in (("small", 1000, 3), ("tenth", ROWS // 10, 2), ("large", ROWS, 1)):
            theirs, expected = python("-c", PEER, f"{file}.csv", runs=runs), states()
            seconds = trellisd(f"decode {file}.csv --model model.json", runs)
            assert states() == expected
            beside = f"pandas and hmmlearn, {duration(theirs)}"
            yield Row(f"`decode`, {count:,} rows", duration(seconds), beside, theirs / seconds)
        for work, arguments in (
            ("with semicolons and decimal commas", "european.csv"),
            ("as JSON Lines", "large.jsonl"),
            ("as Parquet", "large.parquet"),
            ("with `--explain`", "large.csv --explain"),
        ):
            seconds = trellisd(f"decode {arguments} --model model.json")
            assert states() == expected
            yield Row(f"The same {work}", duration(seconds))
        for work, command in (
            ("`tune`, default grid", "tune large.csv --labels truth"),
            ("`sample`", f"sample --length {ROWS}"),
        ):
            yield Row(f"{work}, {ROWS:,} rows", duration(trellisd(f"{command} --model model.json")))

        trellisd("decode large.csv --model model.json --lag 20")
        expected = states()
        with running_server() as server:
            command = f"stream --model model.json --lag 20 --url {server.url}"
            for work, file, piped in (
                ("a file", "large.csv", None),
                ("a pipe", "-", (folder / "large.csv").read_bytes()),
            ):
                seconds = trellisd(f"{command} {file}", piped=piped)
                assert states() == expected
                yield Row(f"`stream` from {work}, {ROWS:,} rows", duration(seconds))
