"""Readings from one of M normal laws in each state: p(x | k) = sum_m weights[k][m] N(x; k, m).

A fit shares each state's responsibility out among its components, and then treats the K x M
components as the states of a Gaussian model.
"""

import math
from typing import Any

import numpy as np

from trellisd.checks import read_count
from trellisd.compiled import (
    Cube,
    Floats,
    Ints,
    Matrix,
    OutFloats,
    OutInts,
    OutMatrix,
    Random,
    Sizes,
    kernel,
    routine,
)
from trellisd.compiled.addresses import address_of
from trellisd.compiled.padding import padded
from trellisd.compiled.simd import LANES, load_padded, maximum, splat
from trellisd.compiled.simd_math import exp, log, store_first
from trellisd.compiled.struct import Struct
from trellisd.emissions.by_state import by_state
from trellisd.emissions.draws import choose, update_rows
from trellisd.emissions.gaussian import Gaussian, normal_parameters
from trellisd.emissions.learner import Kernels, Parameters, Request, score_at, update_at
from trellisd.emissions.normal.learner import NormalLearner
from trellisd.emissions.parameters import POSITIVE, Option, Parameter, logs_of, normalised

_BLOCK = 1 << 15  # component scores held at a time
_CELLS = 128  # scores mixed at a time


class _Learner(NormalLearner):
    options = (
        *NormalLearner.options,
        Option("components", POSITIVE, "In each state; 2 by default."),
    )
    prior_fields = (*NormalLearner.prior_fields, "weights")

    def __init__(self, request: Request, states: int) -> None:
        self.components = read_count(request.options.get("components", 2), "components", 1)
        self.component_axis, count = (self.components,), states * self.components
        super().__init__(request, states)
        self.shapes = {"weights": (states, self.components)} | self.shapes
        self.freedom["weights"] = count - states
        self.countable &= self.components == 1
        self.work += 8 * self.steps * count
        self.room += self.steps * (count + states + 1)

    @classmethod
    def options_of(cls, start: Any) -> dict[str, Any]:
        return {"components": start.weights.shape[1]}

    def kernels(self) -> Kernels:
        return self._around(super().kernels(), self.steps, slice(None))

    def kernels_along(self, path: Ints) -> Kernels:
        if self.kind == "tied" or self.components == 1:
            return self.kernels()

        def for_one(state: int, steps: Sizes) -> Kernels:
            return self._around(self.kernels_for(steps), len(steps), slice(state, state + 1))

        return by_state(self, path, for_one)

    def _around(self, normal: Kernels, steps: int, states: slice) -> Kernels:
        prior = self.split(self.priors[0])["weights"][states]
        data = _Data(
            normal=address_of(normal.data),
            score=address_of(normal.score),
            update=address_of(normal.update),
            states=len(prior),
            prior=prior.ravel(),
            shares=np.empty(steps * prior.size),
            mixed=np.empty(steps * len(prior)),
            picks=np.empty(steps, np.int32),
        )
        return Kernels(data, _score_fit, _update, normal)

    def count(self, kernels: Kernels, values: OutFloats, path: Ints) -> None:
        parameters, prior = self.split(values), self.split(self.priors[0])["weights"]
        super().count(super().kernels(), values[prior.size :], path)
        counts = parameters["usage"] + prior
        totals = counts.sum(axis=1, keepdims=True)
        np.divide(counts, totals, out=parameters["weights"], where=totals > 0)

    def gamma_priors(self) -> dict[str, tuple[Floats, Floats | float]]:
        default = 1.0 if self.request.smoothing is None else self.request.smoothing
        return {"weights": (self.read_prior("weights", default), 0)}

    def neutral(self) -> Parameters:
        return super().neutral() | {"weights": np.array(1 / self.components)}

    def summaries(self, draws: Parameters) -> Cube:
        averaged: Cube = (self.component_summaries(draws) * draws["weights"][..., None]).sum(axis=2)
        return averaged

    def component_summaries(self, draws: Parameters) -> Floats:
        return super().summaries(draws)

    def from_fields(self, emission: Any) -> Parameters:
        return super().from_fields(emission) | {"weights": emission.weights}

    def to_fields(self, parameters: Parameters) -> Parameters:
        return {"weights": parameters["weights"]} | super().to_fields(parameters)


class GaussianMixture(Gaussian):
    """The fields of a Gaussian emission, for each component of each state."""

    type = "gaussian_mixture"
    summary = "Clusters"
    parameters = (
        Parameter("weights", "states x components", normalised),
        *normal_parameters("states x components"),
    )
    learner = _Learner
    weights: Matrix

    def __init__(self, weights: Any, *normals: Any, **named: Any) -> None:
        super().__init__(*normals, **named, weights=weights)
        self._log_weights = logs_of(self.weights)

    def _score(self, readings: Matrix, scores: OutMatrix) -> None:
        rows = _BLOCK // self.weights.size + 1
        for at in range(0, len(readings), rows):
            block = readings[at : at + rows]
            densities = np.empty((len(block), self.weights.size))
            super()._score(block, densities)
            _mix(self._log_weights, densities, scores[at : at + rows])

    def _draw(self, path: Ints, random: np.random.Generator) -> Any:
        components = choose(self.weights, path, random)
        return super()._draw(path * self.weights.shape[1] + components, random)

    @staticmethod
    def mean(*parameters: Any) -> Floats:
        means: Floats = np.einsum("km,kmd->kd", *parameters)
        return means


@kernel(allocates=True)
def _mix(log_weights: Matrix, components: Matrix, scores: OutMatrix) -> None:
    """Sum each state's components, whose log-densities are in column `state * M + component`."""
    states, parts = log_weights.shape
    rows, zero = _CELLS // states + 1, splat(0.0)
    # Turned, so that a vector spans many scores.
    terms = np.zeros((parts, padded(rows * states)))
    for first in range(0, len(scores), rows):
        cells = min(rows, len(scores) - first) * states
        for part in range(parts):
            for row in range(cells // states):
                for k in range(states):
                    density = components[first + row, k * parts + part]
                    terms[part, row * states + k] = log_weights[k, part] + density
        for cell in range(0, cells, LANES):
            top, sums = splat(-math.inf), zero
            for at in range(cell, terms.size, terms.shape[1]):
                top = maximum(top, load_padded(terms, at, zero))
            for at in range(cell, terms.size, terms.shape[1]):
                sums = sums + exp(load_padded(terms, at, zero) - top)
            store_first(scores, first * states + cell, cells - cell, top + log(sums))


class _Data(Struct):
    normal: int  # the addresses of the normal learner's data and kernels
    score: int
    update: int
    states: int
    prior: Floats  # K x M
    shares: OutFloats  # T x K x M: the components' scores, and then their responsibilities
    mixed: OutFloats  # T x K: the states' scores
    picks: OutInts  # T: the components that were drawn


@kernel(allocates=True)
def _score_fit(data: _Data, values: OutFloats, scores: OutMatrix) -> None:
    count, mixed, flat = len(data.prior), data.mixed, scores.reshape(-1)
    densities, log_weights = data.shares.reshape((len(scores), count)), np.empty(count)
    score_at(data.score, data.normal, values[count:], densities)
    for at in range(count):
        log_weights[at] = math.log(values[at])
    _mix(log_weights.reshape((data.states, count // data.states)), densities, scores)
    for at in range(len(mixed)):
        mixed[at] = flat[at]


@kernel
def _update(
    data: _Data, values: OutFloats, responsibilities: Floats, path: Ints, random: Random, draw: bool
) -> None:
    count, shares = len(data.prior), data.shares[:0] if draw else data.shares
    if count == data.states:
        update_at(data.update, data.normal, values[count:], responsibilities, path, random, draw)
    else:
        _share_out(data, values, responsibilities, path, random, draw)
        update_at(data.update, data.normal, values[count:], shares, data.picks, random, draw)
    update_rows(values[:count], values[-count:], data.prior, data.states, random, draw)


@routine
def _share_out(
    data: _Data, weights: Floats, responsibilities: Floats, path: Ints, random: Random, draw: bool
) -> None:
    """Draw each step's component, or turn the components' scores into responsibilities."""
    states, shares, mixed = data.states, data.shares, data.mixed
    size = len(data.prior) // states
    for t in range(len(path)):
        first, last = (path[t], path[t] + 1) if draw else (0, states)
        for state in range(first, last):
            at = t * states + state
            whole = 1.0 if draw else responsibilities[at]
            left = random.random() if draw else 0.0
            for m in range(size):
                share = whole * weights[state * size + m]
                if share > 0:
                    share *= math.exp(min(shares[at * size + m] - mixed[at], 700.0))
                    if draw and left >= 0:
                        data.picks[t] = state * size + m
                    left -= share
                shares[at * size + m] = share
