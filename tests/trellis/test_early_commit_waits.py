"""Early commits on the public data sets. `pytest -s` shows how long steps wait."""

import itertools

import numpy as np
import pandas as pd
import pytest

from examples import track_snapping
from tests.public_data import CASINO, PHAGE, read_casino, read_phage
from tests.test_examples import read_gps
from trellisd import HMM, FixedLagDecoder, GivenCost, decode_path, fit


def casino(folder):
    return read_casino(folder)[0], {"model": HMM.from_dict(CASINO)}


def phage(folder):
    return read_phage(folder), {"model": HMM.from_dict(PHAGE)}


def fitted(readings, emission):
    return readings, {"model": fit([readings], emission=emission, states=3, seed=0).model}


def earthquakes(folder):
    return fitted(pd.read_csv(folder / "earthquakes.csv")["count"].tolist(), "poisson")


def geyser(folder):
    return fitted(pd.read_csv(folder / "geyser.csv")["waiting"].tolist(), "gaussian")


def occupancy(folder):
    training, *tests = (
        pd.read_csv(folder / "occupancy" / f"data{name}.txt").drop(columns="date").to_numpy()
        for name in ("training", "test", "test2")
    )
    labels = [training[:, -1].astype(int).tolist()]
    model = fit([training[:, :-1]], labels=labels, emission="gaussian").model
    return np.concatenate([training, *tests])[:, :-1], {"model": model}


def gps(folder):
    roads, track, _ = read_gps(folder)
    steps = list(track_snapping.candidate_steps(roads, track))
    return steps, {"transition": GivenCost(), "on_break": "restart"}


@pytest.mark.parametrize("load", [casino, phage, earthquakes, geyser, occupancy, gps])
def test_early_commits_are_the_full_path(load, data_dir):
    steps, settings = load(data_dir)
    full = decode_path(steps, **settings)
    decoder = FixedLagDecoder(len(steps), early_commit=True, **settings)
    replies = [*map(decoder.push, steps), decoder.finish()]
    assert [record for reply in replies for record in reply.steps] == full.steps

    waits = [reply.next_index - 1 - record.index for reply in replies for record in reply.steps]
    exact = next(
        lag
        for lag in itertools.count()
        if np.array_equal(decode_path(steps, lag=lag, **settings).indices, full.indices)
    )
    print(f"\n{load.__name__}: mean wait {np.mean(waits):.1f}, smallest exact lag {exact}")
    assert exact <= max(waits)
