"""First use, with an empty kernel cache, and a server's start with a full one.

`python -m benchmarks.startup PORT COMMAND...` times any command that serves on that loopback port,
such as one that runs the image.
"""

import io
import os
import resource
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory, mkdtemp
from time import perf_counter

import polars as pl

from benchmarks.measure import Row, duration
from tests.servers import Server, compile_kernels, running_server, wait_until_ready
from trellisd.client import Client
from trellisd.compiled.levels import usable_levels

_ROOT = Path(__file__).parents[1]
_SCORES = [[5, 0, 0], [3, 0, 6], [8, 0, 0]]
_EXAMPLE = f"""
from trellisd import DistanceCost, decode_path
path = decode_path({_SCORES}, transition=DistanceCost("absolute"))
print(path.state_ids, path.total_score)
"""
_PUMPS = ("examples/pumps.csv", "--by=device", "--time=time")


def _row(work: str, seconds: float, budget: float) -> Row:
    return Row(work, duration(seconds), f"a budget of {budget} s", seconds / budget, 1, True)


def _python(*arguments: str, **env: str) -> tuple[str, float, float]:
    """What it prints, the time that it takes, and its CPU time."""

    def clocks() -> tuple[float, float]:
        return perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    command, (began, used) = [sys.executable, *arguments], clocks()
    done = subprocess.run(command, cwd=_ROOT, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, clocks()[0] - began, clocks()[1] - used


def _example(**env: str) -> tuple[float, float]:
    printed, seconds, cpu = _python("-c", _EXAMPLE, **env)
    assert printed == "['0', '0', '0'] 16.0\n"
    return seconds, cpu


def _commands(folder: str, work: str, *options: str) -> Iterator[Row]:
    """A fit and a decode of the README's pumps, each with an empty cache."""
    model = f"{mkdtemp(dir=folder)}/pump.json"
    fit = "fit", *_PUMPS, "--states=3", *options, "-o", model
    _, fitting, _ = _python("-m", "trellisd", *fit, NUMBA_CACHE_DIR=mkdtemp(dir=folder))
    decode = "decode", *_PUMPS, "--model", model, "--lag=8"
    printed, decoding, _ = _python("-m", "trellisd", *decode, NUMBA_CACHE_DIR=mkdtemp(dir=folder))
    pairs = pl.read_csv(io.StringIO(printed)).group_by("state_id", "status").len()
    assert pairs.group_by("state_id").max()["len"].sum() > 0.9 * pairs["len"].sum()
    yield _row(f"First `trellisd fit`, {work}", fitting, 12)
    yield _row("First `trellisd decode --lag` with that model", decoding, 12)


def _check_it_decodes(url: str) -> None:
    transition = {"type": "distance", "metric": "absolute"}
    with Client(url) as client:
        assert client.decode(_SCORES, transition=transition).state_ids == ["0", "0", "0"]
        records = client.stream(_SCORES, lag=1, transition=transition)
        assert [each.state_id for each in records] == ["0", "0", "0"]


def _start(**env: str) -> tuple[float, float]:
    """The time until a server is ready, and until it has decoded and streamed."""
    began = perf_counter()
    with running_server(env, wait=False) as server:
        wait_until_ready(server)
        ready = perf_counter() - began
        _check_it_decodes(server.url)
        return ready, perf_counter() - began


def _from_wheel(folder: str) -> float:
    """The wheel is built for one level of CPU, to save time."""
    build = "wheel", "--no-deps", "--build-constraint=constraints.txt", "-w", folder, "."
    _python("-m", "pip", *build, HATCH_BUILD_HOOKS_ENABLE="1", NUMBA_CPU_NAME=usable_levels()[0])
    (wheel,), site, cache = Path(folder).glob("*.whl"), f"{folder}/site", mkdtemp(dir=folder)
    _python("-m", "pip", "install", "--no-deps", "--target", site, str(wheel))
    seconds, _ = _example(PYTHONPATH=site, NUMBA_CACHE_DIR=cache)
    assert not os.listdir(cache), "it compiled"
    return seconds


def rows() -> Iterator[Row]:
    compile_kernels()
    with TemporaryDirectory() as folder:
        cpu = min(_example(NUMBA_CACHE_DIR=mkdtemp(dir=folder))[1] for _ in range(3))
        yield _row("First run of the README's Python example, CPU time", cpu, 8)
        yield _row("The same from a wheel with kernels, elapsed", _from_wheel(folder), 2)
        yield from _commands(folder, "Gaussian", "--emission=gaussian", "--untimed")
        yield from _commands(folder, "as in the README: `auto`, and timed")
        _, seconds = _start(NUMBA_CACHE_DIR=mkdtemp(dir=folder))
        yield _row("First start, until it has decoded and streamed", seconds, 20)
    yield _row("Start to `/readyz`, warm cache", min(_start()[0] for _ in range(5)), 2)


def time_command(port: int, command: list[str]) -> float:
    url, began = f"http://127.0.0.1:{port}", perf_counter()
    with NamedTemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            wait_until_ready(Server(url, "", process, Path(log.name)))
            seconds = perf_counter() - began
            _check_it_decodes(url)
        finally:
            process.terminate()
    return seconds


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    print(f"Ready after {duration(time_command(int(sys.argv[1]), sys.argv[2:]))}")
