"""Readings that are counts: p(x | k) = r^x exp(-r) / x!, with r = rates[k][feature].

Features are independent. The prior on a rate is a gamma law, which is conjugate.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from trellisd.checks import read_fields
from trellisd.compiled import (
    Cube,
    Floats,
    Ints,
    Matrix,
    OutCube,
    OutFloats,
    OutMatrix,
    Random,
    kernel,
)
from trellisd.compiled.simd import LANES, load_padded, splat, store
from trellisd.compiled.simd_math import where_above
from trellisd.compiled.struct import Struct
from trellisd.emissions.draws import gamma
from trellisd.emissions.emission import Emission
from trellisd.emissions.learner import Kernels, Learner, Parameters, Request
from trellisd.emissions.outliers import OUTLIERS
from trellisd.emissions.parameters import Parameter, between, read_prior
from trellisd.emissions.special import log_factorial
from trellisd.emissions.support import COUNTS
from trellisd.emissions.tables import new_table, set_entry
from trellisd.emissions.zeros import ZEROS
from trellisd.errors import InvalidRequest

# Beyond this, rounding swamps the differences between log-densities that a fit depends on.
_LARGEST_COUNT = 1e12


class _Learner(Learner):
    def __init__(self, request: Request, states: int) -> None:
        super().__init__(request, states)
        if (self.readings > _LARGEST_COUNT).any():
            raise InvalidRequest(f"A count is over {_LARGEST_COUNT:g}. Use a gaussian emission.")
        self.shapes = {"rates": (states, self.width)}
        self.freedom = {"rates": self.size}
        self.work = self.size * (2 * self.steps + 30)

    def kernels(self) -> Kernels:
        events, exposures = self.priors
        readings = self.readings.ravel()
        data = _Data(width=self.width, readings=readings, events=events, exposures=exposures)
        return Kernels(data, _score_fit, _update)

    @cached_property
    def _means(self) -> Floats:
        """As if a feature that is always 0 had counted one event."""
        events = np.maximum(np.nansum(self.readings, axis=0), 1)
        means: Floats = events / self.request.seen.sum(axis=0)
        return means

    def gamma_priors(self) -> dict[str, tuple[Floats, Floats | float]]:
        request, size = self.request, self.shapes["rates"]
        prior, what = {} if request.prior is None else request.prior, request.prior_name
        read_fields(prior, what, (), ("shape", "rate"))
        shape = request.pseudo_counts(prior.get("shape"), ".shape", size)
        rate = read_prior(
            prior.get("rate"), f"{what}.rate", shape / self._means, size, (1e-13, 1e12)
        )
        if prior and (shape / rate > _LARGEST_COUNT).any():
            raise InvalidRequest(f"{what} expects rates over {_LARGEST_COUNT:g}. Raise its rate.")
        return {"rates": (shape, rate)}

    def neutral(self) -> Parameters:
        return {"rates": self._means}

    def points(self) -> Matrix:
        # The root of a Poisson count has much the same spread at every rate.
        return np.sqrt(np.where(self.request.seen, self.readings, self._means))

    def summaries(self, draws: Parameters) -> Cube:
        return np.sqrt(draws["rates"])


class Poisson(Emission):
    """Independent counts with the means `rates[state][feature]`."""

    type = "poisson"
    summary = "Counts"
    parameters = (
        Parameter("rates", check=between(0, 1e15, "a rate lies between 0 and 1e15")),
        ZEROS,
    )
    options = (OUTLIERS,)
    support = COUNTS
    learner = _Learner
    rates: Matrix

    def __init__(self, rates: Any, features: Any = None, **others: Any) -> None:
        super().__init__(features, rates=rates, **others)
        self.work = 5 * self.width + self.rates.size / 3
        self._table = _tabulate(self.rates)

    def _score(self, readings: Matrix, scores: OutMatrix) -> None:
        _score(self._table, readings, scores)

    def _draw(self, path: Ints, random: np.random.Generator) -> Any:
        return random.poisson(self.rates.take(path, axis=0))


@kernel(allocates=True)
def _tabulate(rates: Matrix) -> OutCube:
    table = new_table(len(rates), 2 * rates.shape[1])
    for state in range(len(rates)):
        for feature in range(rates.shape[1]):
            set_entry(table, state, 2 * feature, rates[state, feature])
            set_entry(table, state, 2 * feature + 1, math.log(rates[state, feature]))
    return table


@kernel
def _score(table: Cube, readings: Matrix, scores: OutMatrix) -> None:
    states, width, zero = scores.shape[1], readings.shape[1], splat(0.0)
    for step in range(len(scores)):
        shared = 0.0
        for feature in range(width):
            count = readings[step, feature]
            if count >= 0:
                shared -= log_factorial(count)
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


class _Data(Struct):
    width: int
    readings: Floats  # T x D
    events: Floats  # K x D: the prior is so many events...
    exposures: Floats  # ...in so many steps


@kernel(allocates=True)
def _score_fit(data: _Data, values: OutFloats, scores: OutMatrix) -> None:
    table = _tabulate(values.reshape((scores.shape[1], data.width)))
    _score(table, data.readings.reshape((len(scores), data.width)), scores)


@kernel(allocates=True)
def _update(
    data: _Data, values: OutFloats, responsibilities: Floats, path: Ints, random: Random, draw: bool
) -> None:
    width, readings, states = data.width, data.readings, len(values) // data.width
    events, exposures, soft = (
        np.zeros(len(values)),
        np.zeros(len(values)),
        len(responsibilities) > 0,
    )
    for t in range(len(path)):
        first, last = (0, states) if soft else (max(path[t], 0), path[t] + 1)
        for feature in range(width):
            count = readings[t * width + feature]
            if not math.isnan(count):
                for state in range(first, last):
                    weight = responsibilities[t * states + state] if soft else 1.0
                    events[state * width + feature] += weight * count
                    exposures[state * width + feature] += weight
    for at in range(len(values)):
        shape, rate = events[at] + data.events[at], exposures[at] + data.exposures[at]
        if rate > 1e-200:
            values[at] = (gamma(random, shape) if draw else shape) / rate
