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
import polars as pl

from benchmarks.measure import Row, duration
from tests.servers import running_server

ROWS = 1_000_000
# What a user would write instead of `trellisd decode`.
PEER = """
import json, sys, numpy as np, pandas as pd
from hmmlearn.hmm import GaussianHMM
source, model, output = sys.argv[1], json.load(open(sys.argv[2])), sys.argv[3]
table = pd.read_parquet(source) if source.endswith("parquet") else pd.read_csv(source)
emission = model["emission"]
peer = GaussianHMM(len(model["states"]), "full")
peer.startprob_, peer.transmat_ = np.array(model["initial"]), np.array(model["transitions"])
peer.means_, peer.covars_ = np.array(emission["means"]), np.array(emission["covariances"])
steps, lengths = table, None
if "device" in table:
    steps = table.assign(time=pd.to_datetime(table.time)).sort_values(["device", "time"])
    lengths = steps.groupby("device").size().to_numpy()
path = peer.predict(steps[emission["features"]].to_numpy(), lengths)
table["state_id"] = pd.Series(np.array(model["states"])[path], steps.index)
table.to_parquet(output) if output.endswith("parquet") else table.to_csv(output, index=False)
"""


def write_others(folder: Path) -> None:
    """One column with every digit, twelve columns, and a thousand devices that take turns."""
    random = np.random.default_rng(1)
    states = np.cumsum(random.random(ROWS) < 0.02) % 5
    wide = pl.DataFrame({f"x{at}": random.normal(states).round(4) for at in range(12)})
    wide.write_csv(folder / "wide.csv")
    pl.DataFrame({"x0": random.normal(states)}).write_csv(folder / "one.csv")
    minutes, devices = np.divmod(np.arange(ROWS), 1000)
    times = pl.Series((1_800_000_000_000 + 60_000 * minutes).astype("datetime64[ms]"))
    log = {"device": "pump-" + pl.Series(devices).cast(pl.String)}
    log["time"] = times.dt.to_string("%F %T+01:00")
    log["x0"] = wide["x0"][devices * 1000 + minutes]
    pl.DataFrame(log).write_csv(folder / "devices.csv")
    for name, features in ("one", ["x0"]), ("wide", wide.columns):
        emission = {
            "type": "gaussian",
            "features": features,
            "means": [[state] * len(features) for state in range(5)],
            "covariances": [np.eye(len(features)).tolist()] * 5,
        }
        chain = {"initial": [0.2] * 5, "transitions": (0.95 * np.eye(5) + 0.01).tolist()}
        model = {"states": list("vwxyz"), **chain, "emission": emission}
        (folder / f"{name}.json").write_text(json.dumps(model))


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
        write_others(folder)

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

        def race(work, file, model, output="out.csv", roles="", target=None, runs=2) -> Row:
            read = pl.read_csv if output == "out.csv" else pl.read_parquet
            theirs = python("-c", PEER, file, model, output, runs=runs)
            expected = read(folder / output)["state_id"]
            seconds = trellisd(f"decode {file} --model {model} -o {output} {roles}", runs + 1)
            assert read(folder / output)["state_id"].equals(expected)
            beside = f"pandas and hmmlearn, {duration(theirs)}"
            return Row(f"`decode`, {work}", duration(seconds), beside, theirs / seconds, target)

        million, by = f"{ROWS:,} rows", "--by device --time time"
        yield race("1,000 rows", "small.csv", "model.json")
        yield race(f"{ROWS // 10:,} rows", "tenth.csv", "model.json")
        yield race(f"{million} of one column", "one.csv", "one.json", target=4)
        yield race(f"{million} of 12 columns", "wide.csv", "wide.json", target=4, runs=1)
        yield race(f"{million} of 1,000 devices", "devices.csv", "one.json", roles=by, target=4)
        yield race(f"{million}, Parquet in and out", "large.parquet", "model.json", "out.parquet")
        yield race(f"{million} of 6 columns", "large.csv", "model.json", target=4)
        expected = pl.read_csv(folder / "out.csv")["state_id"].to_list()
        for work, arguments in (
            ("with semicolons and decimal commas", "european.csv"),
            ("as JSON Lines", "large.jsonl"),
            ("from Parquet", "large.parquet"),
            ("with `--explain`", "large.csv --explain"),
        ):
            seconds = trellisd(f"decode {arguments} --model model.json")
            assert states() == expected
            yield Row(f"The same {work}", duration(seconds))
        for work, command in (
            ("`decode --segments`", "decode large.csv --time time --segments"),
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
