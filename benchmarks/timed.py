"""Moves that depend on time or on covariates: decodes, and fits beside R's msm and depmixS4.

The rows beside R need `TRELLISD_TEST_DATA`, and an `Rscript` with both packages.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from scipy.linalg import expm

from benchmarks.measure import Row, best_times, duration, one_core
from tests.public_data import CAV, CAV_MISREAD, SPEED, read_cav
from trellisd import FixedLagDecoder, decode_path
from trellisd.hmm import HMM, Gaussian
from trellisd.learning import fit


def rows() -> Iterator[Row]:
    yield from _decode_rows()
    folder = os.environ.get("TRELLISD_TEST_DATA")
    if folder and shutil.which("Rscript"):
        yield from _rows_beside_r(Path(folder))
    else:
        print("The fits beside R need TRELLISD_TEST_DATA and Rscript.", file=sys.stderr)
    yield _default_fit_row()


def _problem(steps: int = 100_000) -> tuple[HMM, np.ndarray, np.ndarray]:
    """A model of 4 states, its readings, and times with every gap different."""
    random = np.random.default_rng(0)
    emission = Gaussian(2.0 * np.arange(4), np.ones(4))
    model = HMM(None, emission=emission, transition_rates=random.uniform(0.01, 0.05, (4, 4)))
    times = random.exponential(size=steps).cumsum()
    return model, model.sample(times=times, seed=1).observations, times


def _scipy_path(model: HMM, readings: np.ndarray, times: np.ndarray) -> list[int]:
    """Viterbi's algorithm as one would write it by hand, with `expm` for each gap."""
    scores = -0.5 * (readings - model.emission.means.T) ** 2
    row, back = np.log(model.initial) + scores[0], []
    for gap, own in zip(np.diff(times), scores[1:], strict=True):
        offers = row[:, None] + np.log(expm(model.transition_rates * gap))
        back.append(offers.argmax(axis=0))
        row = offers.max(axis=0) + own
    path = [row.argmax()]
    for sources in reversed(back):
        path.append(sources[path[-1]])
    return path[::-1]


def _push_all(model: HMM, readings: list[float], times: list[float | None]) -> None:
    decoder = FixedLagDecoder(8, model=model)
    for reading, time in zip(readings, times, strict=True):
        decoder.push(reading, time=time)


def _decode_rows() -> Iterator[Row]:
    model, readings, times = _problem()
    few = 2_000
    by_hand = partial(_scipy_path, model, readings[:few], times[:few])
    assert decode_path(readings[:few], model=model, times=times[:few]).indices.tolist() == by_hand()
    untimed = HMM(None, expm(model.transition_rates), emission=model.emission)
    values = readings[:few, 0].tolist()
    with one_core():
        whole, loop, pushed, plain = best_times(
            partial(decode_path, readings, model=model, times=times),
            by_hand,
            partial(_push_all, model, values, times[:few].tolist()),
            partial(_push_all, untimed, values, [None] * few),
        )
    step, work = whole / len(times), "4 states, every gap different, per step"
    beside = f"a SciPy and NumPy loop, {duration(loop / few)}"
    yield Row(f"Timed decode, {work}", duration(step), beside, loop / few / step, 50)
    yield Row("The same", duration(step), "a budget of 250 ns", step / 250e-9, 1, at_most=True)
    beside = f"untimed, {duration(plain / few)}"
    yield Row(
        f"Timed stream, lag 8, {work} pushed alone", duration(pushed / few), beside, pushed / plain
    )


def _rows_beside_r(folder: Path) -> Iterator[Row]:
    """The whole call, from the same start to the same optimum."""
    (states, years), speed = read_cav(folder), pl.read_csv(folder / "speed.csv")
    fits = {
        "cav": ("Rates from known states", {"labels": states, "times": years, "start": CAV}),
        "misread": (
            "Rates from misread states",
            {"sequences": states, "times": years, "start": CAV_MISREAD},
        ),
        "speed": (
            "Moves by a covariate",
            {"sequences": [speed], "covariates": ["pay_before"], "start": SPEED},
        ),
    }
    with one_core():
        command = ["Rscript", str(Path(__file__).with_name("peers.R")), str(folder)]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        for name, seconds, optimum in map(str.split, printed.splitlines()):
            what, request = fits[name]
            assert abs(fit(**request, smoothing=0).log_likelihood - float(optimum)) < 0.001
            (ours,) = best_times(lambda request=request: fit(**request, smoothing=0))
            peer, data = ("depmixS4", "speed") if name == "speed" else ("msm", "cav")
            beside = f"{peer}, {duration(float(seconds))}"
            yield Row(f"{what}, `{data}`", duration(ours), beside, float(seconds) / ours, 20)


def _default_fit_row() -> Row:
    _, readings, times = _problem()
    (seconds,) = best_times(lambda: fit([readings], times=[times], emission="gaussian", states=4))
    work = "Default timed fit, all starts, 4 Gaussian states, 100,000 different gaps"
    return Row(work, duration(seconds))
