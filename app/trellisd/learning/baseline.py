"""Measuring a model's `baseline` on its training data."""

import math

import numpy as np

from trellisd.compiled import Matrix, OutFloats, OutSizes, Sizes, kernel
from trellisd.data import Series
from trellisd.emissions import Emission
from trellisd.hmm.baseline import QUANTILES, Baseline

_ROWS = 8192  # about as many are judged, evenly spread; more would barely move a quantile


def measure_baseline(emission: Emission, series: Series, scores: Matrix) -> Baseline:
    found, owners, missing = np.empty(_ROWS), np.empty(_ROWS, np.int64), np.zeros(emission.width)
    atoms = emission.atoms.nonzero()[0]
    count = _measure(
        series.values, series.bounds, scores, emission.lags, atoms, found, owners, missing
    )
    pairs = []
    for state in range(emission.state_count):
        (own := found[:count][owners[:count] == state]).sort()
        pairs.append(
            _rounded([own.item(int(q * len(own))) for q in QUANTILES]) if len(own) else None
        )
    return Baseline(tuple(pairs), _rounded(missing.tolist()))


def _rounded(numbers: list[float]) -> tuple[float, ...]:
    return tuple(round(number, 4) + 0.0 for number in numbers)


@kernel
def _measure(
    readings: Matrix,
    bounds: Sizes,
    scores: Matrix,
    lags: int,
    atoms: Sizes,
    found: OutFloats,
    owners: OutSizes,
    missing: OutFloats,
) -> int:
    """List the best state of some readings, and their surprise in it. Gives how many.

    Only readings on one scale count: complete, after `lags` complete ones, and with no atom.
    """
    steps, states = scores.shape
    stride, skip, count = steps // len(found) + 1, 0, 0
    for sequence in range(len(bounds) - 1):
        complete = 0
        for t in range(bounds[sequence], bounds[sequence + 1]):
            complete += 1
            for feature in range(len(missing)):
                if math.isnan(readings[t, feature]):
                    missing[feature] += 1
                    complete = 0
            skip -= 1
            if skip > 0 or complete <= lags:
                continue
            best, plain = 0, True
            for feature in atoms:
                plain &= readings[t, feature] != 0
            for state in range(1, states):
                best = state if scores[t, state] > scores[t, best] else best
            if plain and math.isfinite(scores[t, best]):
                found[count], owners[count], skip = -scores[t, best], best, stride
                count += 1
    for feature in range(len(missing)):
        missing[feature] /= steps
    return count
