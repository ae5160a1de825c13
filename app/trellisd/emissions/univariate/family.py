"""The emission and the learner of a univariate family."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from trellisd.checks import read_fields
from trellisd.compiled import Cube, Floats, Ints, Matrix, OutCube, OutFloats, OutMatrix
from trellisd.compiled.addresses import address_of
from trellisd.compiled.simd import LANES
from trellisd.emissions.collapse import Collapse, VarianceGuard
from trellisd.emissions.emission import Emission
from trellisd.emissions.learner import Kernels, Learner, Parameters, Request
from trellisd.emissions.parameters import read_prior
from trellisd.emissions.scales import LARGEST, Spread, Standardised, thinned
from trellisd.emissions.univariate import newton


class Coordinate(NamedTuple):
    """How a fit treats one parameter. It works on the logarithm of any but a `location`.

    The prior on that is normal, around the guess for all the data, with the deviation `prior_sd`.
    A location's is in units of the data's range, and it needs a `scale` among the parameters.
    """

    prior_sd: float
    location: bool = False
    scale: bool = False  # it is a deviation of the readings, and so could collapse
    least: float = 1 / LARGEST
    most: float = LARGEST


class _Learner(Learner):
    countable = False

    def __init__(self, request: Request, states: int) -> None:
        super().__init__(request, states)
        self.family: type[Univariate] = request.family
        self.robust = self.family.robust
        self._names = [parameter.name for parameter in self.family.parameters]
        coordinates = self.family.coordinates
        self._logged = np.array([not each.location for each in coordinates])
        self._scale = next((at for at, each in enumerate(coordinates) if each.scale), -1)
        self.shapes = dict.fromkeys(self._names, (states, self.width)) | {"usage": (states,)}
        self.free_parameters = self.size - states
        self.work = states * self.width * (16 * self.steps + 5000)
        self.room = 2 * self.steps

    def readings_needed(self) -> tuple[int, int]:
        return self.states * len(self._names), super().readings_needed()[1]

    @cached_property
    def _standard(self) -> Standardised:
        return Standardised.of(self.readings)

    @cached_property
    def _guard(self) -> VarianceGuard:
        values = self._standard.values
        spread = Spread.of(values, self.states)
        return VarianceGuard(values, spread, self.request.labelled, heavy_tails=self.robust)

    def _guess(self, column: int, rows: Any = slice(None)) -> Floats | None:
        values = self.readings[rows, column]
        if not len(values := thinned(values[~np.isnan(values)])):
            return None
        guess = np.array(self.family.guess(values))
        if self._scale >= 0 and guess[self._scale] == 0:  # most of them are one value
            deviation = self._guard.spread.deviations[column] * self._standard.scales[column]
            guess[self._scale] = values.std() or deviation
        return guess

    @cached_property
    def _overall(self) -> Matrix:
        """P x D: the guess for all the data."""
        return np.array([self._guess(column) for column in range(self.width)]).T

    def _free(self, parameters: Floats) -> Floats:
        """The coordinates that a fit works in, from P x anything."""
        free = parameters.copy()
        free[self._logged] = np.log(np.maximum(free[self._logged], 1 / LARGEST))
        return free

    @cached_property
    def _default_prior(self) -> tuple[Matrix, Matrix]:
        ranges = np.maximum(np.sqrt(np.nanmean(self._standard.values**2, axis=0)), 1)
        units = np.where(self._logged[:, None], 1, ranges * self._standard.scales)
        return self._free(self._overall), units * [[c.prior_sd] for c in self.family.coordinates]

    def _read_prior(self) -> tuple[Matrix, Matrix]:
        prior, name = self.request.prior, self.request.prior_name
        read_fields({} if prior is None else prior, name, (), self._names)
        (means, sds), each = np.array(self._default_prior), (self.width,)
        for at, field in enumerate(self._names):
            own, what = (prior or {}).get(field, {}), f"{name}.{field}"
            read_fields(own, what, (), ("mean", "sd"))
            reach = math.log(LARGEST) if self._logged[at] else LARGEST
            means[at] = read_prior(
                own.get("mean"), f"{what}.mean", means[at], each, (-reach, reach)
            )
            sds[at] = read_prior(own.get("sd"), f"{what}.sd", sds[at], each, (1 / LARGEST, reach))
        return means, sds

    def kernels(self) -> Kernels:
        means, sds = self._read_prior()
        limits = self._free(np.array([(c.least, c.most) for c in self.family.coordinates]))
        limits[~self._logged] = -math.inf, math.inf
        data = newton.Columns(
            width=self.width,
            readings=self.readings.ravel(),
            tabulate=address_of(self.family.tabulate),
            log_density=address_of(self.family.log_density),
            entries=self.family.entries,
            logged=self._logged.astype(np.int32),
            limits=limits.ravel(),
            scale=self._scale,
            floors=self._guard.floors,
            units=self._standard.scales.copy(),
            prior_means=means.ravel(),
            prior_sds=sds.ravel(),
            picked=np.empty(self.steps),
            weights=np.empty(self.steps),
        )
        return Kernels(data, newton.score, newton.update)

    def count(self, kernels: Kernels, values: OutFloats, path: Ints) -> None:
        arrays = values[: -self.states].reshape(-1, self.states, self.width)
        for state in range(self.states):
            rows = np.flatnonzero(path == state)
            for column in range(self.width):
                if (guess := self._guess(column, rows)) is not None:
                    arrays[:, state, column] = guess
        super().count(kernels, values, path)

    def neutral(self) -> Parameters:
        return dict(zip(self._names, self._overall, strict=True))

    def points(self) -> Matrix:
        # Wild readings would each draw a centre of k-means to themselves.
        return np.nan_to_num(self._standard.values).clip(-5, 5)

    def summaries(self, draws: Parameters) -> Cube:
        arrays, (means, sds) = np.array([draws[name] for name in self._names]), self._default_prior
        centres = (self.family.mean(*arrays) - self._standard.centres) / self._standard.scales
        return np.dstack(
            [centres, *(self._free(arrays) - means[:, None, None]) / sds[:, None, None]]
        )

    def collapse(self, parameters: Parameters) -> Collapse | None:
        if self._scale < 0:
            return None
        arrays, standard = [parameters[name] for name in self._names], self._standard
        centres = (self.family.mean(*arrays) - standard.centres) / standard.scales
        variances = (arrays[self._scale] / standard.scales) ** 2
        needed = 0 if self.request.labelled else len(arrays) + 5
        return self._guard.inspect(centres, variances, variances, parameters["usage"], needed)

    def widen(self, parameters: Parameters, extra: Matrix) -> None:
        scales = parameters[self._names[self._scale]]
        scales[:] = np.hypot(scales, np.sqrt(extra) * self._standard.scales)


class Univariate(Emission):
    """The features are independent. A subclass sets these, and `type` and `parameters`."""

    coordinates: ClassVar[tuple[Coordinate, ...]]  # one for each of `parameters`
    robust = False  # whether a far outlier leaves a fit as it is

    # Two kernels. The first lays parameters (P x K x D) out in a table (see `tables`), with
    # `entries` for each feature. The second fills T x K scores from that and T x D readings.
    entries: ClassVar[int]
    tabulate: ClassVar[Callable[[Cube, OutCube], None]]
    log_density: ClassVar[Callable[[Cube, Matrix, OutMatrix], None]]

    learner = _Learner

    @staticmethod
    @abstractmethod
    def guess(readings: Floats) -> tuple[float, ...]:
        """Rough parameters for some readings of one feature."""

    @staticmethod
    @abstractmethod
    def mean(*parameters: Any) -> Floats: ...

    def __init__(self, features: Any, **arrays: Any) -> None:
        super().__init__(features, **arrays)
        self._arrays = np.array([getattr(self, parameter.name) for parameter in self.parameters])
        table = np.zeros((-(-self.state_count // LANES), self.entries * self.width, LANES))
        type(self).tabulate(self._arrays, table)
        self._table, self.work = table, 4 + table.size / 4

    def _score(self, readings: Matrix, scores: OutMatrix) -> None:
        type(self).log_density(self._table, readings, scores)

    def expected(self) -> Matrix:
        return self.mean(*self._arrays)
