"""Fits whose moves depend on time or on covariates, beside R's msm and depmixS4.

Those rows need `TRELLISD_TEST_DATA`, and an `Rscript` with both packages.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import Row, best_times, duration, one_core
from tests.public_data import CAV, CAV_MISREAD, SPEED, read_cav
from trellisd.hmm import HMM, Gaussian
from trellisd.learning import fit


def rows() -> Iterator[Row]:
    folder = os.environ.get("TRELLISD_TEST_DATA")
    if folder and shutil.which("Rscript"):
        yield from _rows_beside_r(Path(folder))
    else:
        print("The fits beside R need TRELLISD_TEST_DATA and Rscript.", file=sys.stderr)
    yield _default_fit_row()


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
    random = np.random.default_rng(0)
    emission = Gaussian(2.0 * np.arange(4), np.ones(4))
    truth = HMM(None, emission=emission, transition_rates=random.uniform(0.01, 0.05, (4, 4)))
    times = random.exponential(size=100_000).cumsum()
    readings = truth.sample(times=times, seed=1).observations
    (seconds,) = best_times(lambda: fit([readings], times=[times], emission="gaussian", states=4))
    work = "Default timed fit, all starts, 4 Gaussian states, 100,000 different gaps"
    return Row(work, duration(seconds))
