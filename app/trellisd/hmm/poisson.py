"""Readings that are counts."""

import math
from typing import Any

import numpy as np

from trellisd.compiled import Cube, Floats, Ints, Matrix, OutCube, OutMatrix, kernel
from trellisd.compiled.simd import LANES, load_padded, splat, store
from trellisd.compiled.simd_math import where_above
from trellisd.hmm.emission import Emission
from trellisd.hmm.parameters import read_array, require
from trellisd.hmm.readings import read_counts
from trellisd.hmm.tables import new_table, set_entry

_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(1024)])


class Poisson(Emission):
    """Independent counts with the means `rates[state][feature]`."""

    type = "poisson"
    required = ("rates",)

    def __init__(self, rates: Any, features: Any = None) -> None:
        what = "emission.rates"
        self.rates = means = read_array(rates, what, "states x features", {})
        require((means >= 0) & (means <= 1e15), means, what, "a rate lies between 0 and 1e15")
        states, width = means.shape
        super().__init__(states, width, features, work=5 * width + means.size / 3)
        self._table = poisson_table(means)

    def read(self, observations: Any, first_step: int = 0) -> Matrix:
        return read_counts(observations, self.width, self.features, first_step)

    def _score(self, readings: Matrix, scores: OutMatrix) -> None:
        score_poisson(self._table, readings, scores)

    def draw(self, path: Ints, random: np.random.Generator) -> Any:
        return random.poisson(self.rates.take(path, axis=0))

    def forecast(self, ahead: Matrix, now: Floats, transitions: Matrix, readings: Matrix) -> Matrix:
        return ahead @ self.rates


@kernel(allocates=True)
def poisson_table(rates: Matrix) -> OutCube:
    table = new_table(len(rates), 2 * rates.shape[1])
    for state in range(len(rates)):
        for feature in range(rates.shape[1]):
            set_entry(table, state, 2 * feature, rates[state, feature])
            set_entry(table, state, 2 * feature + 1, math.log(rates[state, feature]))
    return table


@kernel
def score_poisson(table: Cube, readings: Matrix, scores: OutMatrix) -> None:
    states, width, zero = scores.shape[1], readings.shape[1], splat(0.0)
    for step in range(len(scores)):
        shared = 0.0
        for feature in range(width):
            count = readings[step, feature]
            if count >= len(_LOG_FACTORIALS):
                shared -= math.lgamma(min(count, 1e280) + 1)
            elif count >= 0:
                shared -= _LOG_FACTORIALS[int(count)]
        for k in range(0, states, LANES):  # what spills into the next row is then overwritten
            score = splat(shared)
            for feature in range(width):
                count = readings[step, feature]
                if count >= 0:
                    at = 2 * (k * width + feature * LANES)
                    gain = load_padded(table, at + LANES, zero) * min(count, 1e280)
                    score = score + where_above(count, 0.0, gain, 0.0)  # 0 * log(0) is 0 here
                    score = score - load_padded(table, at, zero)
            store(scores, step * states + k, score)
