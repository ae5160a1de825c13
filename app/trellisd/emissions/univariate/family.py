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
from trellisd.emissions.outliers import OUTLIERS
from trellisd.emissions.parameters import read_prior
from trellisd.emissions.scales import LARGEST, Spread, Standardised, thinned
from trellisd.emissions.univariate import newton


class Coordinate(NamedTuple):
    """One of the quantities that a fit adjusts, most by their logarithms.

    The prior on that is normal, around the guess for all the data, with the deviation `prior_sd`.
    For one that is not `logged`, this is in units of the data's range.
    """

    name: str
    prior_sd: float
    logged: bool = True
    location: bool = False  # it moves the readings, which matters beside the `scale`
    scale: bool = False  # it is a deviation of the readings, and so could collapse
    least: float = 1 / LARGEST
    most: float = LARGEST


class UnivariateLearner(Learner):
    countable = False

    def __init__(self, request: Request, states: int) -> None:
        super().__init__(request, states)
        self.family: type[Univariate] = request.family
        self.robust = self.family.robust
        self._names = [parameter.name for parameter in self.family.parameters if parameter.required]
        coordinates = self.family.coordinates
        self._logged = np.array([each.logged for each in coordinates])
        self._powers = np.array(self.family.powers or np.eye(len(coordinates)), np.float64)
        self._inverse = np.linalg.inv(self._powers)
        self._scale = next((at for at, each in enumerate(coordinates) if each.scale), -1)
        self.shapes = dict.fromkeys(self._names, (states, self.width)) | {"usage": (states,)}
        self.freedom = dict.fromkeys(self._names, states * self.width)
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
        """Coordinates for some of a feature's readings."""
        values = self.readings[rows, column]
        if not len(values := thinned(values[~np.isnan(values)])):
            return None
        guess = np.array(self.family.guess(values))
        if self._scale >= 0 and guess[self._scale] == 0:  # most of them are one value
            deviation = self._guard.spread.deviations[column] * self._standard.scales[column]
            guess[self._scale] = values.std() or deviation
        return self._free(guess)

    @cached_property
    def _overall(self) -> Matrix:
        """P x D: the guess for all the data."""
        return np.array([self._guess(column) for column in range(self.width)]).T

    def _free(self, quantities: Floats) -> Floats:
        """With logarithms where they are `logged`. Here and below, arrays are P x anything."""
        free = quantities.copy()
        free[self._logged] = np.log(np.maximum(free[self._logged], 1 / LARGEST**2))
        return free

    def _coordinates(self, parameters: Parameters) -> Floats:
        arrays = np.array([parameters[name] for name in self._names])
        return np.tensordot(self._inverse, self._free(arrays), 1)

    def _parameters(self, coordinates: Floats) -> Floats:
        arrays = np.tensordot(self._powers, coordinates, 1)
        arrays[self._logged] = np.exp(arrays[self._logged])
        return arrays

    @cached_property
    def _default_prior(self) -> tuple[Matrix, Matrix]:
        ranges = np.maximum(np.sqrt(np.nanmean(self._standard.values**2, axis=0)), 1)
        units = np.where(self._logged[:, None], 1, ranges * self._standard.scales)
        units = np.ones_like(units) if self.family.support.circular else units
        return self._overall, units * [[c.prior_sd] for c in self.family.coordinates]

    def _read_prior(self) -> tuple[Matrix, Matrix]:
        prior, name = self.request.prior, self.request.prior_name
        fields = [coordinate.name for coordinate in self.family.coordinates]
        read_fields({} if prior is None else prior, name, (), fields)
        (means, sds), each = np.array(self._default_prior), (self.width,)
        for at, field in enumerate(fields):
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
            location=next((at for at, c in enumerate(self.family.coordinates) if c.location), -1),
            circular=self.family.support.circular,
            powers=self._powers.ravel(),
            inverse=self._inverse.ravel(),
            held=np.array([name in self.held for name in self._names], np.int32),
            limits=limits.ravel(),
            scale=self._scale,
            floors=self._guard.floors,
            units=self._standard.scales.copy(),
            prior_means=means.ravel(),
            prior_sds=sds.ravel(),
            picked=np.empty(self.steps),
            weights=np.empty(self.steps),
            tallies=np.zeros(1024 * self.family.support.whole),
        )
        return Kernels(data, newton.score, newton.update)

    def count(self, kernels: Kernels, values: OutFloats, path: Ints) -> None:
        arrays = values[: -self.states].reshape(-1, self.states, self.width)
        free = [name not in self.held for name in self._names]
        for state in range(self.states):
            rows = np.flatnonzero(path == state)
            for column in range(self.width):
                if (guess := self._guess(column, rows)) is not None:
                    arrays[free, state, column] = self._parameters(guess)[free]
        super().count(kernels, values, path)

    def neutral(self) -> Parameters:
        return dict(zip(self._names, self._parameters(self._overall), strict=True))

    def points(self) -> Matrix:
        # Wild readings would each draw a centre of k-means to themselves.
        return np.nan_to_num(self._standard.values).clip(-5, 5)

    def summaries(self, draws: Parameters) -> Cube:
        means, sds = (each[:, None, None] for each in self._default_prior)
        return np.dstack([self._centres(draws), *(self._coordinates(draws) - means) / sds])

    def _centres(self, parameters: Parameters) -> Floats:
        means = self.family.mean(*(parameters[name] for name in self._names))
        return (means - self._standard.centres) / self._standard.scales

    def collapse(self, parameters: Parameters) -> Collapse | None:
        if self._scale < 0 or any(
            self._powers[self._names.index(n), self._scale] for n in self.held
        ):
            return None
        centres, deviations = self._centres(parameters), self._coordinates(parameters)[self._scale]
        variances = (np.exp(deviations) / self._standard.scales) ** 2
        needed = 0 if self.request.labelled else len(self._names) + 5
        return self._guard.inspect(centres, variances, variances, parameters["usage"], needed)

    def widen(self, parameters: Parameters, extra: Matrix) -> None:
        point, more = self._coordinates(parameters), np.sqrt(extra) * self._standard.scales
        point[self._scale] = np.log(np.hypot(np.exp(point[self._scale]), more))
        for name, array in zip(self._names, self._parameters(point), strict=True):
            parameters[name][:] = array


class Univariate(Emission):
    """The features are independent. A subclass sets these, and `type` and `parameters`."""

    coordinates: ClassVar[tuple[Coordinate, ...]]  # as many as the required `parameters`
    # Unless those are the parameters themselves: each parameter, as a product of their powers.
    powers: ClassVar[tuple[tuple[int, ...], ...]] = ()
    robust = False  # whether a far outlier leaves a fit as it is

    # Two kernels. The first lays parameters (P x K x D) out in a table (see `tables`), with
    # `entries` for each feature. The second fills T x K scores from that and T x D readings.
    entries: ClassVar[int]
    tabulate: ClassVar[Callable[[Cube, OutCube], None]]
    log_density: ClassVar[Callable[[Cube, Matrix, OutMatrix], None]]

    options = (OUTLIERS,)
    learner = UnivariateLearner

    @staticmethod
    @abstractmethod
    def guess(readings: Floats) -> tuple[float, ...]:
        """Rough values of the `coordinates` for some readings of one feature."""

    def __init__(self, *arrays: Any, features: Any = None, **named: Any) -> None:
        """It takes `parameters`, in order or by name."""
        given = {each.name: array for each, array in zip(self.parameters, arrays, strict=False)}
        super().__init__(features, **given, **named)
        self._arrays = np.array(self._required)
        table = np.zeros((-(-self.state_count // LANES), self.entries * self.width, LANES))
        type(self).tabulate(self._arrays, table)
        self._table, self.work = table, 4 + 8 * len(table) * self.width

    def _score(self, readings: Matrix, scores: OutMatrix) -> None:
        type(self).log_density(self._table, readings, scores)
