"""Each feature at a usual size and at ten times that, along one axis at a time.

`python -m benchmarks.growth WORD ...` runs only the rows that mention one of the words.
"""

import json
import logging
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import polars as pl
import psutil

import trellisd
from benchmarks.measure import Row, duration
from tests.emissions.families import EXAMPLES, example
from tests.servers import running_server
from trellisd import HMM, Fleet
from trellisd.client import Client

# The most that ten times the size may cost, by what the job needs. Larger data leaves the caches.
FLAT, LINEAR, SQUARE, CUBE = 3, 20, 150, 1500
_SECONDS = 0.05  # of CPU, in each of three turns
_FEW_CYCLES = {"restarts": 1, "max_iterations": 5, "tolerance": 0, "seed": 0}
_ROLES = {"by": "device", "time": "time"}


class Case(NamedTuple):
    work: str
    axis: str  # the keyword of `prepare` that grows
    usual: int
    prepare: Callable[..., Callable[[], object]]
    ceiling: float = LINEAR
    elsewhere: bool = False  # other processes do the work


@cache
def model_of(states: int = 4, columns: int = 1, moves: str = "fixed") -> HMM:
    means = 3.0 * np.arange(states)[:, None] + np.zeros(columns)
    features = [f"x{at}" for at in range(columns)]
    emission = {"type": "gaussian", "features": features, "means": means, "variances": means**0}
    chain = {"transitions": 0.95 * np.eye(states) + 0.05 / states}
    if moves == "timed":
        chain = {"transition_rates": np.full((states, states), 0.002 / states)}
    if moves == "covariate":
        chain |= {"covariates": ["load"], "effects": 0.1 * (1 - np.eye(states))[..., None]}
    return HMM.from_dict(
        chain | {"states": [f"s{at}" for at in range(states)], "emission": emission}
    )


def log_of(rows=20_000, devices=10, states=4, columns=1, categories=0) -> pl.DataFrame:
    """The devices take turns, at uneven times."""
    random, shape = np.random.default_rng(0), (rows // devices, devices)
    moves = (random.random(shape) < 0.05) * random.integers(states, size=shape)
    truth = ((np.cumsum(moves, axis=0) + np.arange(devices)) % states).ravel()
    millis = 1_700_000_000_000 + np.cumsum(random.integers(1, 60_000, shape), axis=0).ravel()
    log = {
        "device": "d" + pl.Series(np.arange(len(truth)) % devices).cast(pl.String),
        "time": pl.Series(millis.astype("M8[ms]")).dt.to_string("%FT%T%.3fZ"),
        "truth": "s" + pl.Series(truth).cast(pl.String),
        "load": random.random(len(truth)).round(3),
    }
    log |= {f"x{at}": random.normal(3 * truth).round(3) for at in range(columns)}
    if categories:
        kinds = (truth + random.integers(categories // 2, size=len(truth)) * 2) % categories
        log["x0"] = "k" + pl.Series(kinds).cast(pl.String)
    return pl.DataFrame(log)


def families() -> Iterator[Case]:
    def fitted(family, rows):
        model = example(family)
        readings = model.sample(rows, seed=0).observations

        def run():
            found = trellisd.fit([readings], start=model, **_FEW_CYCLES).model
            return trellisd.decode_path(readings, model=found, explain=False)

        return run

    for family in [*EXAMPLES, "gamma+zeros"]:
        yield Case(
            f"`{family}`: five EM cycles and a decode", "rows", 3000, partial(fitted, family)
        )


def tables() -> Iterator[Case]:
    def decoded(moves="fixed", states=4, columns=1, rows=50_000, devices=10, **settings):
        log, model = log_of(rows, devices, states, columns), model_of(states, columns, moves)
        return lambda: trellisd.decode_table(log, model=model, **_ROLES, **settings)

    def learnt(call, options, rows=20_000, **sizes):
        log = log_of(rows, **sizes)
        named = {"columns": [name for name in log.columns if name.startswith("x")], **_ROLES}
        return lambda: call(log, **named, **options)

    rows, devices = ("rows", 50_000, LINEAR), ("devices", 1000, LINEAR)
    columns, states, lag = ("columns", 4, SQUARE), ("states", 8, SQUARE), ("lag", 100, FLAT)
    for name, settings, axes in (
        ("plain", {}, [rows, devices, columns, states, lag]),
        ("segments", {"segments": True}, [rows, devices]),
        ("surprise", {"surprise": True}, [rows, devices, states]),
        ("confidence", {"confidence": True}, [rows]),
        ("timed", {"moves": "timed"}, [rows, devices, ("states", 2, CUBE), lag]),
        ("covariate", {"moves": "covariate"}, [rows, devices, ("states", 3, SQUARE)]),
    ):
        for axis, usual, ceiling in axes:
            yield Case(
                f"`decode_table`, {name}", axis, usual, partial(decoded, **settings), ceiling
            )

    fit, evaluate = trellisd.fit_table, trellisd.evaluate
    rows, devices, categories = (
        ("rows", 20_000, LINEAR),
        ("devices", 400, LINEAR),
        ("categories", 400, LINEAR),
    )
    sampled = {"states": 4, "timed": False, "method": "bayes", "chains": 2, "draws": 100, "seed": 0}
    known = {"labels": "truth", "timed": False}
    normal, cycles = {"emission": "gaussian"}, {"states": 4, "timed": False, **_FEW_CYCLES}
    for name, call, options, axes in (
        (
            "`fit_table`, labels",
            fit,
            known | normal,
            [rows, devices, ("columns", 4, SQUARE), states],
        ),
        ("`fit_table`, labels, symbols", fit, known | {"emission": "categorical"}, [categories]),
        (
            "`fit_table`, labels, `auto`",
            fit,
            known,
            [rows, devices, ("columns", 1, SQUARE), ("states", 2, SQUARE)],
        ),
        ("`fit_table`, labels, timed", fit, normal | {"labels": "truth"}, [rows, devices]),
        ("`fit_table`, labels, covariate", fit, known | normal | {"covariates": "load"}, [rows]),
        ("`fit_table`, five EM cycles", fit, cycles | normal, [rows, devices]),
        ("`fit_table`, five EM cycles, timed", fit, cycles | normal | {"timed": True}, [rows]),
        ("`fit_table`, 100 Gibbs draws", fit, sampled | normal, [("rows", 2000, LINEAR)]),
        ("`fit_table`, `auto`", fit, {"states": 4, "timed": False}, [("rows", 1000, LINEAR)]),
        (
            "`evaluate`, a model",
            evaluate,
            {"labels": "truth", "model": model_of()},
            [rows, devices],
        ),
        ("`evaluate`, held out", evaluate, known | normal, [rows, devices, states]),
    ):
        for axis, usual, ceiling in axes:
            yield Case(name, axis, usual, partial(learnt, call, options), ceiling)

    def tuned(rows=5000, states=4):
        log = log_of(rows, 1, states)
        readings, labels = log["x0"].to_numpy(), log["truth"].to_list()
        return lambda: trellisd.tune(readings, model=model_of(states), labels=labels)

    def smoothed(rows=10_000, states=4):
        model = model_of(states)
        return lambda: trellisd.posterior(model.sample(rows, seed=0).observations, model=model)

    yield Case("`sample` and `posterior`", "rows", 10_000, smoothed)
    yield Case("`sample` and `posterior`", "states", 4, smoothed, SQUARE)
    yield Case("`tune`", "rows", 5000, tuned)
    yield Case("`tune`", "states", 4, tuned, SQUARE)


def fleets() -> Iterator[Case]:
    def filled(devices=1000, lag=8, states=4, columns=1, moves="fixed"):
        """A fleet whose devices are all past its lag."""
        fleet = Fleet(model_of(states, columns, moves), lag, offline_after=3600)
        fleet.take(log_of((lag + 2) * devices, devices, states, columns))
        return fleet

    def taking(rows=1000, spoil=lambda row: row, **sizes):
        fleet, seconds = filled(**sizes), count(1_750_000_000)
        shape = {name: sizes[name] for name in sizes.keys() & {"states", "columns"}}
        call = log_of(rows, min(rows, 1000), **shape).to_dicts()
        return lambda: fleet.take([spoil(row | {"time": next(seconds)}) for row in call])

    for axis, usual, ceiling in (
        ("rows", 2000, LINEAR),
        ("devices", 2000, FLAT),
        ("columns", 4, LINEAR),
        ("states", 4, SQUARE),
        ("lag", 10, LINEAR),
    ):
        yield Case("`Fleet.take`", axis, usual, taking, ceiling)
    yield Case("`Fleet.take`, timed", "lag", 10, partial(taking, moves="timed"))
    for fault, spoil in (
        ("no reading is a number", lambda row: row | {"x0": f"{row['time']} W"}),
        ("no time is one", lambda row: row | {"time": f"at {row['time']}"}),
        ("one row in 50 is bad", lambda row: row if row["time"] % 50 else row | {"x0": "on"}),
    ):
        yield Case(f"`Fleet.take`, {fault}", "rows", 1000, partial(taking, spoil=spoil))

    def asked(ask, devices):
        return partial(ask, filled(devices))

    for name, ask, ceiling in (
        ("`Fleet.device`", lambda fleet: fleet.device("d7"), FLAT),
        ("`Fleet.devices`, a page", lambda fleet: fleet.devices(after="d5"), FLAT),
        ("`Fleet.devices`, by state", lambda fleet: fleet.devices(state="s1"), LINEAR),
        ("`Fleet.devices`, a search", lambda fleet: fleet.devices(search="none"), LINEAR),
        ("`Fleet.counts`", Fleet.counts, LINEAR),
        ("`Fleet.tick`, none due", Fleet.tick, FLAT),
        ("`Fleet.snapshot` and `restore`", lambda fleet: Fleet.restore(fleet.snapshot()), LINEAR),
        ("The same and `flush`", lambda fleet: Fleet.restore(fleet.snapshot()).flush(), LINEAR),
    ):
        yield Case(name, "devices", 2000, partial(asked, ask), ceiling)


def commands(folder: Path) -> Iterator[Case]:
    def run(command, **sizes):
        log_of(**sizes).write_csv(folder / "log.csv")
        model = model_of(columns=sizes.get("columns", 1))
        (folder / "model.json").write_text(json.dumps(model.to_dict()))
        arguments = f"-m trellisd {command} log.csv --by device --time time".split()
        options = {"cwd": folder, "capture_output": True, "check": True}
        return lambda: subprocess.run([sys.executable, *arguments], **options)

    for command, axis, usual in (
        ("decode --model model.json --segments", "rows", 50_000),
        ("decode --model model.json", "columns", 20),
        ("fit --labels truth --columns x0", "rows", 20_000),
        ("evaluate --labels truth --model model.json", "devices", 500),
        ("tune --labels truth --model model.json", "devices", 200),
    ):
        work = f"`trellisd {command.partition(' ')[0]}`"
        yield Case(work, axis, usual, partial(run, command), elsewhere=True)


def calls(connect: Callable[[], tuple[Client, httpx.Client]]) -> Iterator[Case]:
    def by_client(ask, rows=5000, devices=5):
        parts = log_of(rows, devices).partition_by("device")
        readings, times, labels = ([p[c].to_list() for p in parts] for c in ("x0", "time", "truth"))
        return partial(ask, connect()[0], readings, times, labels)

    timed = model_of(moves="timed")
    for name, ask in (
        ("decode_batch", lambda c, x, t, _: c.decode_batch(x, model=timed, times=t, segments=True)),
        ("fit", lambda c, x, t, known: c.fit(x, labels=known, times=t, emission="gaussian")),
        ("evaluate", lambda c, x, _, known: c.evaluate(x, labels=known, emission="gaussian")),
    ):
        for axis, usual in ("rows", 3000), ("devices", 50):
            yield Case(f"`Client.{name}`", axis, usual, partial(by_client, ask), elsewhere=True)

    def posted(kind, rows):
        (client, http), log, name = connect(), log_of(rows, 100), f"{kind}{rows}"
        client.put_fleet(name, model_of(), lag=8)
        years = count(1971)

        def post():
            own = log.with_columns(pl.col("time").str.replace("2023", str(next(years))))
            body = own.write_csv() if kind == "csv" else own.write_json()
            http.post(f"/v1/fleets/{name}/readings", content=body).raise_for_status()

        return post

    for kind in "json", "csv":
        work = f"A fleet's readings over REST, as {kind.upper()}"
        yield Case(work, "rows", 5000, partial(posted, kind), elsewhere=True)

    def listed(query, devices):
        client, http = connect()
        client.put_fleet(name := f"listed{devices}", model_of(), lag=0)
        body = log_of(10 * devices, devices).write_json()
        http.post(f"/v1/fleets/{name}/readings", content=body).raise_for_status()
        return lambda: http.get(f"/v1/fleets/{name}/{query}").raise_for_status()

    for query in "events?limit=100", "events?device=d7", "devices/d7":
        yield Case(f"`GET {query}`", "devices", 1000, partial(listed, query), FLAT, True)


def _cpu_with_children() -> float:
    seconds = time.process_time() + sum(psutil.Process().cpu_times()[2:4])
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(child.cpu_times()[:4])
    return seconds


def cpu_seconds(call: Callable[[], object], elsewhere: bool) -> float:
    """The best of a few turns, after one that may compile."""
    clock = _cpu_with_children if elsewhere else time.process_time
    call()
    best, began = float("inf"), clock()
    for _ in range(3):
        started, until, runs = clock(), time.perf_counter() + _SECONDS * (1 + elsewhere), 0
        while not runs or time.perf_counter() < until:
            call()
            runs += 1
        best = min(best, (clock() - started) / runs)
        if clock() - began > 4 * _SECONDS:
            break
    return best


def rows(words: tuple[str, ...] = ("",)) -> Iterator[Row]:
    logging.getLogger("trellisd").setLevel(logging.ERROR)
    with ExitStack() as stack:

        @cache
        def connect():
            url = stack.enter_context(running_server()).url
            http = httpx.Client(base_url=url, trust_env=False, timeout=600)
            return stack.enter_context(Client(url)), stack.enter_context(http)

        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for case in *families(), *tables(), *fleets(), *commands(folder), *calls(connect):
            work = f"{case.work}; {case.usual:,} to {10 * case.usual:,} {case.axis}"
            if any(word in work for word in words):
                usual, larger = (
                    cpu_seconds(case.prepare(**{case.axis: size}), case.elsewhere)
                    for size in (case.usual, 10 * case.usual)
                )
                beside = f"a tenth of the size, {duration(usual)}"
                yield Row(work, duration(larger), beside, larger / usual, case.ceiling, True)


if __name__ == "__main__":
    for row in rows(tuple(sys.argv[1:]) or ("",)):
        print(f"{row.ratio:6.1f}x{' missed' * row.missed}: {row.work}: {row.ours}", flush=True)
