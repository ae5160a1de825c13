"""How much surprise each state may put down to chance, found by drawing readings from it.

A state's `bar` is set as high as it can be while readings that have moved 5 deviations still pass
it. It stays between the 85% and 99.9% quantiles of the state's own surprise: the lower one keeps
false alarms rare, and past the upper one there is nothing more to gain. The training data's
quantiles count too, since real readings stray further than drawn ones.

A missing feature takes its part of the surprise with it, so it lowers the bar.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from trellisd.compiled import Floats, Matrix
from trellisd.emissions import Emission
from trellisd.emissions.emission import read_emission
from trellisd.hmm import HMM
from trellisd.hmm.baseline import QUANTILES

DEVIATIONS = 5
RARE = 1 / (1 + DEVIATIONS**2)  # at most this much of any law lies so far to one side (Cantelli)
_OVERLOOKED = 0.05  # of shifted readings may stay under the bar
_CLEARANCE = 0.25  # nats, so that they pass it even where all score alike, as counts or outliers do
_LEAST_ABSENCE = 24  # readings in a row without a feature
_FALSE_ABSENCES = 3e-6  # for each reading, over all features
_WORK = 3e8  # nanoseconds, past which fewer readings are drawn


def calibrate(model: HMM) -> dict[str, Any]:
    """As JSON. `bars` and `shared` are K, `alone` and `added` K x D, and `absences` D.

    `alone` is a feature's mean surprise by itself, and `added` what it adds to the others'.
    `shared` is the sum of `alone` less the mean surprise of a whole reading.
    """
    emission, baseline = model.emission, model.baseline
    assert emission
    draws = int(np.clip(_WORK / (4 * emission.width * emission.work), 512, 4096))
    random = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        states = [
            _calibrate_state(emission, k, baseline and baseline.surprise[k], draws, random)
            for k in range(emission.state_count)
        ]
    names = "bars", "shared", "alone", "added"
    tables = {
        name: np.nan_to_num(np.array(table)).tolist()
        for name, table in zip(names, zip(*states, strict=True), strict=True)
    }
    return tables | {
        "absences": _absences(baseline.missing if baseline else [0.0] * emission.width)
    }


def _absences(shares: Any) -> list[int]:
    """For each feature, how many readings in a row without it are too many for chance."""
    budget = _FALSE_ABSENCES / max(sum(share > 0.5 for share in shares), 1)
    runs = (math.log(budget) / math.log(min(max(share, 0.5), 1 - 1e-12)) for share in shares)
    return [max(math.ceil(run), _LEAST_ABSENCE) for run in runs]


def _calibrate_state(
    emission: Emission, state: int, trained: Any, draws: int, random: np.random.Generator
) -> tuple[float, float, Floats, Floats]:
    alone, added = np.zeros((2, emission.width))
    surprise, rises = np.zeros(draws), list[Floats]()
    for factor in emission.factors:
        law, readings = _draw(factor, state, draws, random)
        surprise += (own := _surprise(law, readings))
        for feature, place in enumerate(emission.columns.find(factor.features)):
            only = np.arange(law.width) == feature
            alone[place] = _surprise(law, np.where(only, readings, math.nan)).mean()
            added[place] = (own - _surprise(law, np.where(only, math.nan, readings))).mean()
            for moved in _shifted(law, readings, feature, factor.lasting(state)[feature]):
                rises.append(_surprise(law, moved) - own)
    bar = _choose_bar(surprise, [surprise + rise for rise in rises], trained)
    return bar, alone.sum() - surprise.mean(), alone, added


def _draw(
    factor: Emission, state: int, draws: int, random: np.random.Generator
) -> tuple[Emission, Matrix]:
    """The state's law, and readings from it. None is an atom, which the watch judges apart."""
    law = source = factor.alone(state)
    if law.takes.atom:
        source = read_emission(law.fields() | {"zeros": None})
        law = read_emission(law.fields() | {"zeros": np.minimum(law.fields()["zeros"], 1 - 1e-9)})
    drawn = source.draw(np.zeros(draws, np.int32), random)
    return law, law.read(drawn).values if law.support.symbolic else drawn.astype(np.float64)


def _surprise(law: Emission, readings: Matrix) -> Floats:
    return -law.score(readings)[:, 0]


def _shifted(law: Emission, readings: Matrix, feature: int, lasting: float) -> Iterator[Matrix]:
    """The readings with one feature moved up, and down, as far as its family can take that."""
    if law.support.symbolic:
        return
    values = readings[:, feature]
    ordered, cut = np.sort(values), len(values) // 1000
    deviation = ordered[cut : len(values) - cut].std()  # trimmed, or heavy tails would make it jump
    for shift in {DEVIATIONS * deviation * share for share in (1, -1, lasting, -lasting)}:
        whole = math.copysign(max(np.rint(abs(shift)), 1), shift)
        moved = values + (whole if law.support.whole else shift)
        if (valid := law.support.holds(moved)).mean() > 0.5:
            (shifted := readings.copy())[:, feature] = np.where(valid, moved, moved[valid][0])
            yield shifted


def _choose_bar(surprise: Floats, shifted: list[Floats], trained: Any) -> float:
    least, most, rare = _quantiles(surprise, *QUANTILES, 1 - RARE)
    # A shift that mostly stays under the lowest bar cannot be found, so it has no say.
    found = [_quantiles(each, _OVERLOOKED, 0.5) for each in shifted]
    found = [each for each in found if each[1] > least]
    bar, middle = np.min(found, axis=0) - _CLEARANCE if found else (rare, math.inf)
    if trained:
        least, most = max(least, min(trained[0], middle)), max(most, trained[1])
    bar = max(least, min(bar, most))
    return float(bar + 1e-4)  # a baseline is rounded, and what equals the bar is under it


def _quantiles(values: Floats, *shares: float) -> list[float]:
    ordered = np.sort(values)
    return [ordered.item(int(share * len(values))) for share in shares]
