"""Readings that are symbols."""

import math
from typing import Any

import numpy as np

from trellisd.compiled import Floats, Ints, Matrix, OutMatrix, kernel
from trellisd.compiled.simd import LANES, load, splat, store
from trellisd.hmm.chain import choose
from trellisd.hmm.emission import Emission
from trellisd.hmm.parameters import normalised, read_array, read_names
from trellisd.hmm.readings import read_symbols


class Categorical(Emission):
    """`probabilities[state][symbol]`. Symbols are "0", "1", ... by default."""

    type = "categorical"
    required = ("probabilities",)
    optional = ("symbols",)

    def __init__(self, probabilities: Any, symbols: Any = None, features: Any = None) -> None:
        what = "emission.probabilities"
        rows = read_array(probabilities, what, "states x symbols", {})
        super().__init__(len(rows), 1, features, work=2 + len(rows) / 4)
        self.probabilities = normalised(rows, what)
        self.symbols = read_names(symbols, "emission.symbols", rows.shape[1])
        self._index = {symbol: at for at, symbol in enumerate(self.symbols)}
        self._table = categorical_table(self.probabilities)

    def read(self, observations: Any, first_step: int = 0) -> Matrix:
        return read_symbols(observations, self._index, first_step, self.features)

    def _score(self, readings: Matrix, scores: OutMatrix) -> None:
        score_categorical(self._table, readings, scores)

    def draw(self, path: Ints, random: np.random.Generator) -> Any:
        return np.array(self.symbols, object).take(choose(self.probabilities, path, random))

    def forecast(self, ahead: Matrix, now: Floats, transitions: Matrix, readings: Matrix) -> Matrix:
        return ahead @ self.probabilities


@kernel(allocates=True)
def categorical_table(probabilities: Matrix) -> OutMatrix:
    """A row of scores for each symbol, and a last one for a missing reading."""
    states, symbols = probabilities.shape
    table = np.zeros((symbols + 1, states))
    for state in range(states):
        for symbol in range(symbols):
            table[symbol, state] = math.log(probabilities[state, symbol])
    return table


@kernel
def score_categorical(table: Matrix, readings: Matrix, scores: OutMatrix) -> None:
    missing, states = len(table) - 1, table.shape[1]
    for step in range(len(scores)):
        code = readings[step, 0]
        row = int(code) if 0 <= code < missing else missing
        # What spills into the next row is then overwritten. Few states skip the loop's set-up.
        store(scores, step * states, load(table, row * states, splat(0.0)))
        for k in range(LANES, states, LANES):
            store(scores, step * states + k, load(table, row * states + k, splat(0.0)))
