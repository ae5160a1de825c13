"""Readings that are symbols: p(x | k) = probabilities[k][x]. The prior on a row is Dirichlet."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from trellisd.compiled import Cube, Floats, Ints, Matrix, OutFloats, OutMatrix, Random, kernel
from trellisd.compiled.simd import LANES, load, splat, store
from trellisd.compiled.struct import Struct
from trellisd.emissions.draws import choose, update_rows
from trellisd.emissions.emission import Emission
from trellisd.emissions.learner import Kernels, Learner, Parameters, Request
from trellisd.emissions.parameters import Option, Parameter, normalised, read_flag
from trellisd.emissions.support import SYMBOLS

_IGNORE_UNKNOWN = Option("ignore_unknown", bool, "Take any other symbol as missing, and no error.")


class _Learner(Learner):
    options = (
        Option("symbols", list[str | int], "By default those in the data, sorted."),
        _IGNORE_UNKNOWN,
    )

    def __init__(self, request: Request, states: int) -> None:
        super().__init__(request, states)
        self.symbols = request.series.columns.symbols[0] or ()
        self.shapes = {"probabilities": (states, len(self.symbols))}
        self.freedom = {"probabilities": self.size - states}
        self.work = 2 * states * self.steps + 30 * self.size

    @classmethod
    def options_of(cls, start: Any) -> dict[str, Any]:
        return {"symbols": start.symbols, "ignore_unknown": start.ignore_unknown}

    def kernels(self) -> Kernels:
        data = _Data(states=self.states, codes=self.readings.ravel(), prior=self.priors[0])
        return Kernels(data, _score_fit, _update)

    def gamma_priors(self) -> dict[str, tuple[Floats, Floats | float]]:
        request, shape = self.request, self.shapes["probabilities"]
        return {"probabilities": (request.pseudo_counts(request.prior, "", shape), 0)}

    @cached_property
    def _shares(self) -> Floats:
        codes = self.readings[self.request.seen].astype(np.int64)
        return np.bincount(codes, minlength=len(self.symbols)) / len(codes)

    def neutral(self) -> Parameters:
        return {"probabilities": self._shares}

    def summaries(self, draws: Parameters) -> Cube:
        rows = draws["probabilities"]
        return np.dstack([rows @ np.arange(len(self.symbols)), np.sqrt(rows)])

    def emission(self, fields: Parameters, **options: Any) -> Any:
        ignore = self.request.options.get("ignore_unknown")
        return super().emission(fields, symbols=self.symbols, ignore_unknown=ignore)


class Categorical(Emission):
    """`probabilities[state][symbol]`."""

    type = "categorical"
    summary = "Symbols"
    parameters = (Parameter("probabilities", "states x symbols", normalised),)
    options = (
        Option("symbols", list[str | int], 'By default "0", "1" and so on.'),
        _IGNORE_UNKNOWN,
    )
    support = SYMBOLS
    learner = _Learner
    probabilities: Matrix

    def __init__(
        self,
        probabilities: Any,
        symbols: Any = None,
        features: Any = None,
        ignore_unknown: Any = None,
    ) -> None:
        self.ignore_unknown = read_flag(ignore_unknown, "emission.ignore_unknown") or None
        super().__init__(features, symbols, probabilities=probabilities)
        self.symbols = self.columns.symbols[0]
        self.work = 2 + self.state_count / 4
        self._table = _tabulate(self.probabilities)

    def _lenient(self) -> frozenset[int]:
        return frozenset([0] if self.ignore_unknown else [])

    def _score(self, readings: Matrix, scores: OutMatrix) -> None:
        _score(self._table, readings, scores)

    def _draw(self, path: Ints, random: np.random.Generator) -> Any:
        return np.array(self.symbols, object).take(choose(self.probabilities, path, random))


@kernel(allocates=True)
def _tabulate(probabilities: Matrix) -> OutMatrix:
    """A row of scores for each symbol, and a last one for a missing reading."""
    states, symbols = probabilities.shape
    table = np.zeros((symbols + 1, states))
    for state in range(states):
        for symbol in range(symbols):
            table[symbol, state] = math.log(probabilities[state, symbol])
    return table


@kernel
def _score(table: Matrix, readings: Matrix, scores: OutMatrix) -> None:
    missing, states = len(table) - 1, table.shape[1]
    for step in range(len(scores)):
        code = readings[step, 0]
        row = int(code) if 0 <= code < missing else missing
        # What spills into the next row is then overwritten. Few states skip the loop's set-up.
        store(scores, step * states, load(table, row * states, splat(0.0)))
        for k in range(LANES, states, LANES):
            store(scores, step * states + k, load(table, row * states + k, splat(0.0)))


class _Data(Struct):
    states: int
    codes: Floats  # T
    prior: Floats  # K x symbols


@kernel(allocates=True)
def _score_fit(data: _Data, values: OutFloats, scores: OutMatrix) -> None:
    table = _tabulate(values.reshape((data.states, len(values) // data.states)))
    _score(table, data.codes.reshape((len(scores), 1)), scores)


@kernel(allocates=True)
def _update(
    data: _Data, values: OutFloats, responsibilities: Floats, path: Ints, random: Random, draw: bool
) -> None:
    states, codes, counts = data.states, data.codes, np.zeros(len(values))
    symbols = len(values) // states
    for t in range(len(codes)):
        if math.isnan(codes[t]):
            continue
        if len(responsibilities):
            for state in range(states):
                counts[state * symbols + int(codes[t])] += responsibilities[t * states + state]
        elif path[t] >= 0:
            counts[path[t] * symbols + int(codes[t])] += 1
    update_rows(values, counts, data.prior, states, random, draw)
