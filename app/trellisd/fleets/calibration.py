"""How much surprise each state may put down to chance, found by drawing readings from it.

A state's `bar` is set as high as it can be while readings that have moved 5 deviations still pass
it. It stays between the two `QUANTILES` of the state's own surprise: the lower one keeps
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
_DRIFT = 3.8  # deviations; readings that drift stay beyond this too rarely to raise false alarms
_LEAST_ABSENCE = 24  # readings in a row without a feature
_FALSE_ABSENCES = 3e-6  # for each reading, over all features
_WORK = 3e8  # nanoseconds, past which fewer readings are drawn


def calibrate(model: HMM) -> dict[str, Any]:
    """As JSON. `bars` and `shared` are K, `alone` and `added` K x D, and the other lists D.

    `alone` is a feature's mean surprise by itself, and `added` what it adds to the others'.
    `shared` is the sum of `alone` less the mean surprise of a whole reading. `absences` are the
    readings in a row without a feature, and `limit` the count of misfits, that are too many.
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
    names = "bars", "shared", "alone", "added", "overlooked"
    tables: dict[str, Any] = dict(zip(names, zip(*states, strict=True), strict=True))
    # Where nearly every shifted reading is a misfit, 30 of them leave time to wait longer.
    plain = max(tables.pop("overlooked")) < 1.5 * _OVERLOOKED and not emission.lags
    tables["limit"] = max(15 if plain else 12, emission.lags + 3)  # a glitch spoils its `lags` too
    tables["absences"] = _absences(baseline.missing if baseline else [0.0] * emission.width)
    tables["lows"], tables["highs"] = reach = np.empty((2, emission.width))
    for factor in emission.factors:
        reach[:, emission.columns.find(factor.features)] = factor.reach(_DRIFT)
    return {name: np.nan_to_num(table).tolist() for name, table in tables.items()}


def _absences(shares: Any) -> list[int]:
    """For each feature, how many readings in a row without it are too many for chance."""
    budget = _FALSE_ABSENCES / max(sum(share > 0.5 for share in shares), 1)
    runs = (math.log(budget) / math.log(min(max(share, 0.5), 1 - 1e-12)) for share in shares)
    return [max(math.ceil(run), _LEAST_ABSENCE) for run in runs]


def _calibrate_state(
    emission: Emission, state: int, trained: Any, draws: int, random: np.random.Generator
) -> tuple[float, float, Floats, Floats, float]:
    alone, added = np.zeros((2, emission.width))
    surprise, rises = np.zeros(draws), list[Floats]()
    for factor in emission.factors:
        law, readings = _draw(factor, state, draws, random)
        surprise += (own := _surprise(law, readings))
        for feature, place in enumerate(emission.columns.find(factor.features)):
            only = np.arange(law.width) == feature
            alone[place] = _surprise(law, np.where(only, readings, math.nan)).mean()
            added[place] = (own - _surprise(law, np.where(only, math.nan, readings))).mean()
            for moved in _shifted(law, readings, feature):
                rises.append(_surprise(law, moved) - own)
    bar, overlooked = _choose_bar(surprise, [surprise + rise for rise in rises], trained)
    return bar, alone.sum() - surprise.mean(), alone, added, overlooked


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


def _shifted(law: Emission, readings: Matrix, feature: int) -> Iterator[Matrix]:
    """The readings with one feature moved up, and down, as far as its family can take that."""
    if law.support.symbolic:
        return
    values = readings[:, feature]
    ordered, cut = np.sort(values), len(values) // 1000
    deviation = ordered[cut : len(values) - cut].std()  # trimmed, or heavy tails would make it jump
    columns = []
    for shift in DEVIATIONS * deviation, -DEVIATIONS * deviation:
        whole = math.copysign(max(np.rint(abs(shift)), 1), shift)
        moved = values + (whole if law.support.whole else shift)
        if (valid := law.support.holds(moved)).mean() > 0.5:
            columns.append(np.where(valid, moved, moved[valid][0]))
    if bounds := law.outliers:  # a value that is wild for certain can be less of a surprise
        low, high = bounds.low[feature], bounds.high[feature]
        columns.append(max(low - 1.01 * (high - low), law.support.least - 0.01 * (high - low)))
    for column in columns:
        (shifted := readings.copy())[:, feature] = column
        yield shifted


def _choose_bar(surprise: Floats, shifted: list[Floats], trained: Any) -> tuple[float, float]:
    """And the most of a shift's readings that stay under it."""
    least, most, rare = _quantiles(surprise, *QUANTILES, 1 - RARE)
    # A shift that mostly stays under the lowest bar cannot be found, so it has no say.
    shifted = [each for each in shifted if (each > least).mean() > 0.5]
    ends = [_quantiles(each, _OVERLOOKED, 0.5) for each in shifted]
    bar, middle = np.min(ends, axis=0) - _CLEARANCE if ends else (rare, math.inf)
    if trained:
        least, most = max(least, min(trained[0], middle)), max(most, trained[1])
    bar = max(least, min(bar, most)) + 1e-4  # a baseline is rounded, and what equals a bar is under
    return bar, max(((each <= bar).mean() for each in shifted), default=0.0)


def _quantiles(values: Floats, *shares: float) -> list[float]:
    ordered = np.sort(values)
    return [ordered.item(int(share * len(values))) for share in shares]
