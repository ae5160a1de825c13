"""`zeros`: with the probability z a reading is exactly 0, and otherwise it has the family's law f.

    p(0) = z + (1 - z) f(0)        p(x) = (1 - z) f(x)

f(0) is 0 unless f is a law of counts. The family sees each 0 as missing. To ask it for f(0), and in
a fit to hand it the zeros that are its own, it gets a `probe` for each feature: a reading with a 0
there and nothing else. See Lambert (Technometrics 34, 1992).
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from trellisd.compiled import Cube, Floats, Ints, Matrix, OutFloats, OutMatrix, Random, kernel
from trellisd.compiled.addresses import address_of
from trellisd.compiled.simd import raw
from trellisd.compiled.struct import Struct
from trellisd.data import Series
from trellisd.emissions import flags
from trellisd.emissions.collapse import Collapse
from trellisd.emissions.draws import update_rows
from trellisd.emissions.learner import Kernels, Learner, Parameters, Request, score_at, update_at
from trellisd.emissions.parameters import PROBABILITY, Parameter
from trellisd.errors import InvalidRequest, shown

ZEROS = Parameter("zeros", check=PROBABILITY, required=False)


@kernel(allocates=True)
def without_zeros(readings: Matrix) -> OutMatrix:
    """Several times quicker than `np.where`, which stalls on zeros that come at random."""
    others = np.empty(readings.shape)
    cells, kept = raw(readings), raw(others)
    for at in range(readings.size):
        kept[at] = cells[at] if cells[at] != 0 else math.nan
    return others


def probes(width: int, counts: bool) -> Matrix:
    return np.where(np.eye(width * counts, width), 0, np.nan)


@kernel(allocates=True)
def inflated(chances: Floats, probed: Matrix) -> OutFloats:
    """What `flags` adds to the family's scores. `probed` holds those of the probes."""
    added = chances.copy()
    for feature in range(len(probed)):
        for state in range(probed.shape[1]):
            at = 2 * (state * len(probed) + feature)
            added[at] += chances[at + 1] * math.exp(probed[feature, state])
    return added


class ZerosLearner(Learner):
    """Fits `zeros`, and leaves the rest to the family's own learner."""

    def __init__(self, request: Request, states: int) -> None:
        super().__init__(request, states)
        self._probes = probes(self.width, request.family.support.whole)
        others = np.vstack([without_zeros(self.readings), self._probes])
        if (empty := np.isnan(others).all(axis=0)).any():
            feature = request.series.columns.name(int(empty.argmax())) or int(empty.argmax())
            raise InvalidRequest(f"Feature {shown(feature)} is 0 at every step. Leave it out.")
        prior, self._prior = request.prior, None
        if isinstance(prior, Mapping):
            prior = dict(prior)
            self._prior = prior.pop("zeros", None)
        series = Series(others, request.series.columns)
        inner: Learner = request.family.learner(
            replace(request, series=series, prior=prior), states
        )
        self.inner = inner
        self.shapes = {"zeros": (states, self.width, 2)} | inner.shapes
        self.freedom = {"zeros": states * self.width} | inner.freedom
        self.renamed, self.robust = inner.renamed, inner.robust
        self.countable = inner.countable and not len(self._probes)
        self.work = inner.work + 3 * self.steps * states * self.width
        self.room = inner.room + 2 * len(others) * states

    def kernels(self) -> Kernels:
        inner, size = self.inner.kernels(), (self.steps + len(self._probes)) * self.states
        data = _Data(
            width=self.width,
            readings=self.readings.ravel(),
            prior=self.split(self.priors[0])["zeros"].ravel(),
            scores=np.zeros(size),
            weights=np.empty(size),
            path=np.zeros(size // self.states, np.int32),
        )
        data.inner, data.score, data.update = map(address_of, inner[:3])
        vars(data)["kernels"] = inner  # which must live as long
        return Kernels(data, _score_fit, _update)

    def count(self, kernels: Kernels, values: OutFloats, path: Ints) -> None:
        chances, prior = self.split(values)["zeros"], self.split(self.priors[0])["zeros"]
        longer = np.append(path, np.full(len(self._probes), -1, np.int32))
        self.inner.count(vars(kernels.data)["kernels"], values[chances.size :], longer)
        counts = prior.copy()
        flags.count(self.readings, np.empty(0), path, counts.ravel())
        counts[..., 0] /= 2 if len(self._probes) else 1  # a guess at the family's own share
        totals = counts.sum(axis=2, keepdims=True)
        np.divide(counts, totals, out=chances, where=totals > 0)

    def gamma_priors(self) -> dict[str, tuple[Floats, Floats | float]]:
        own = self.request.pseudo_counts(self._prior, ".zeros", self.shapes["zeros"])
        return {"zeros": (own, 0), **self.inner.gamma_priors()}

    def neutral(self) -> Parameters:
        return {"zeros": flags.shares(self.request)} | self.inner.neutral()

    def points(self) -> Matrix:
        """A 0 lies at the low end."""
        points = self.inner.points()[: self.steps]
        return np.where(self.readings == 0, points.min(axis=0), points)

    def summaries(self, draws: Parameters) -> Cube:
        means = self.request.family.mean(*self.inner.to_fields(draws).values())
        levels = np.log(means * draws["zeros"][..., 1] + 1e-300)
        return np.dstack([levels, draws["zeros"][..., 0], self.inner.summaries(draws)])

    def readings_needed(self) -> tuple[int, int]:
        return super().readings_needed() if len(self._probes) else self.inner.readings_needed()

    def emission(self, fields: Parameters, **options: Any) -> Any:
        return self.inner.emission(fields)

    def collapse(self, parameters: Parameters) -> Collapse | None:
        return self.inner.collapse(parameters)

    def widen(self, parameters: Parameters, extra: Matrix) -> None:
        self.inner.widen(parameters, extra)

    def from_fields(self, emission: Any) -> Parameters:
        return {"zeros": flags.pair(emission.zeros), **self.inner.from_fields(emission)}

    def to_fields(self, parameters: Parameters) -> Parameters:
        return {**self.inner.to_fields(parameters), "zeros": parameters["zeros"][..., 0]}


class _Data(Struct):
    inner: int  # the addresses of the family's data and kernels
    score: int
    update: int
    width: int
    readings: Floats  # T x D
    prior: Floats  # K x D x 2
    # For the family's rows, which are the T steps and then the probes.
    scores: OutFloats  # rows x K
    weights: OutFloats  # rows x K
    path: Ints  # only its length counts


@kernel(allocates=True)
def _score_fit(data: _Data, values: OutFloats, scores: OutMatrix) -> None:
    steps, states = scores.shape
    own, size, flat = data.scores.reshape((len(data.path), states)), len(data.prior), scores.ravel()
    score_at(data.score, data.inner, values[size:], own)
    for at in range(len(flat)):
        flat[at] = data.scores[at]
    readings = data.readings.reshape((steps, data.width))
    flags.add_scores(inflated(values[:size], own[steps:]), readings, scores)


@kernel(allocates=True)
def _update(
    data: _Data, values: OutFloats, responsibilities: Floats, path: Ints, random: Random, draw: bool
) -> None:
    steps, size, weights, width = len(path), len(data.prior), data.weights, data.width
    states, counts = size // (2 * width), np.zeros(size)
    flags.count(data.readings.reshape((steps, width)), responsibilities, path, counts)
    for t in range(steps):
        for state in range(states):
            at = t * states + state
            weights[at] = responsibilities[at] if len(responsibilities) else path[t] == state
    for probe in range(steps * states, len(weights)):
        at = 2 * (probe % states * width + probe // states - steps)
        family = values[at + 1] * math.exp(data.scores[probe])
        share = family / (family + values[at]) if family else 0.0
        weights[probe] = share * counts[at]
        if draw:
            weights[probe] = 0.0
            for _ in range(int(counts[at])):
                weights[probe] += random.random() < share
        counts[at] -= weights[probe]
        counts[at + 1] += weights[probe]
    update_at(data.update, data.inner, values[size:], weights, data.path, random, draw)
    update_rows(values[:size], counts, data.prior, size // 2, random, draw)
