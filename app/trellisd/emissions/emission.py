"""What every emission family provides for decoding, sampling and forecasting."""

import builtins
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, cast

import numpy as np

from trellisd.checks import read_fields
from trellisd.compiled import Cube, Floats, Ints, Matrix, OutMatrix
from trellisd.data import Columns, Series, read_series
from trellisd.emissions import flags
from trellisd.emissions.learner import Learner, Request
from trellisd.emissions.outliers import OUTLIERS, Outliers
from trellisd.emissions.parameters import Immutable, Option, Parameter, read_array, read_names
from trellisd.emissions.support import NUMBERS, Support
from trellisd.emissions.zeros import ZEROS, ZerosLearner, inflated, probes, without_zeros
from trellisd.errors import InvalidRequest, shown

FAMILIES: dict[str, type[Emission]] = {}

_FIT_ZEROS = Option("zeros", bool, "Give a reading of exactly 0 a probability of its own.")
_FIT_OUTLIERS = Option("outliers", bool, "Leave wild readings out, and bound what they can say.")


class Emission(Immutable, ABC):
    """The law of a reading given the state.

    The checks of a model's JSON, the API's schema and the command line's choices all follow from
    the class attributes.
    """

    type: ClassVar[str]
    summary: ClassVar[str]  # what its readings are, in a word or two for a menu
    parameters: ClassVar[tuple[Parameter, ...]] = ()
    options: ClassVar[tuple[Option, ...]] = ()  # the fields that are not arrays of numbers
    support: ClassVar[Support] = NUMBERS
    learner: ClassVar[builtins.type[Learner]]

    columns: Columns
    state_count: int
    work: float  # rough nanoseconds to score one reading
    zeros: Matrix | None = None  # if it is among `parameters`
    outliers: Outliers | None = None  # if it is among `options`
    history = 0  # how many earlier readings a score may depend on
    lags = 0  # how many it does depend on, if none is missing

    def __init__(
        self, features: Any, symbols: Any = None, outliers: Any = None, **arrays: Any
    ) -> None:
        """Check each of `parameters`, and keep it as an attribute. Their axes' sizes must agree."""
        sizes: dict[str, int] = {}
        for name, axes, check, required in self.parameters:
            array, what = arrays.pop(name, None), f"emission.{name}"
            if required or array is not None:
                array = check(read_array(array, what, axes, sizes), what)
            setattr(self, name, array)
        if arrays:
            raise TypeError(f"{type(self).__name__} has no parameter {min(arrays)!r}")
        self.state_count, self.width = sizes["states"], sizes.get("features", 1)
        names = None if features is None else read_names(features, "emission.features", self.width)
        if self.support.symbolic:
            symbols = read_names(symbols, "emission.symbols", sizes["symbols"])
        self.columns = Columns((symbols,) * self.width, names, self._lenient())
        if outliers is not None:
            self.outliers = Outliers(outliers, self.width, self.takes)

    def _lenient(self) -> frozenset[int]:
        return frozenset(range(self.width * self.support.boolean))

    @cached_property
    def takes(self) -> Support:
        """The readings that have a density: the family's, and with `zeros` a 0."""
        return self.support if self.zeros is None else self.support.with_zeros()

    @property
    def features(self) -> tuple[str, ...] | None:
        return self.columns.names

    @property
    def factors(self) -> tuple[Emission, ...]:
        """The emissions whose densities multiply to this one's. Each is fitted on its own."""
        return (self,)

    @property
    def atoms(self) -> Any:
        """For each feature, whether 0 has a probability where other values have a density."""
        atoms = np.zeros(self.width, bool)
        for factor in self.factors:
            if factor.takes.atom:
                atoms[self.columns.find(factor.features)] = True
        return atoms

    def alone(self, state: int) -> Emission:
        """One state's law, as an emission whose readings are independent. Only for a factor."""
        arrays = {each.name for each in self.parameters}
        fields = self.fields().items()
        return read_emission({k: v[state : state + 1] if k in arrays else v for k, v in fields})

    def reach(self, deviations: float) -> Matrix:
        """The lowest and highest level of each feature, for a family whose scores follow a drift.

        Other families' scores already tell when a reading is far out, and they set no bounds.
        """
        return np.repeat([[-np.inf], [np.inf]], self.width, axis=1)

    @cached_property
    def nbytes(self) -> int:
        arrays = (each for factor in self.factors for each in vars(factor).values())
        return sum(each.nbytes for each in arrays if isinstance(each, np.ndarray))

    def fields(self) -> dict[str, Any]:
        """The fields of the JSON form, with arrays left as they are."""
        names = ("type", *(field.name for field in self.parameters + self.options), "features")
        fields = {name: value for name in names if (value := getattr(self, name)) is not None}
        return fields | ({"outliers": self.outliers.fields()} if self.outliers else {})

    def read(self, observations: Any, first_step: int = 0) -> Series:
        """Read one sequence, and refuse any reading that the family cannot take."""
        series = read_series(observations, self.columns, first_step)
        self.check(series, first_step)
        return series

    def check(self, series: Series, first_step: int) -> None:
        if not self.outliers:
            self.takes.check(series, first_step)

    def score(self, readings: Matrix, skip: int = 0) -> Matrix:
        """Log-densities, (T - skip) x K. The first `skip` readings are only history."""
        if readings.shape[1] != self.width or not 0 <= skip <= len(readings):
            raise ValueError("score takes the values that read returns")  # kernels check no bounds
        scores = np.empty((len(readings) - skip, self.state_count))
        readings = readings[skip:] if skip and not self.history else readings
        score = self._score if self.zeros is None else self._score_with_zeros
        if self.outliers:
            self.outliers.bound(score, self._outermost, readings, scores)
        else:
            score(readings, scores)
        return scores

    def _score_with_zeros(self, readings: Matrix, scores: OutMatrix) -> None:
        self._score(without_zeros(readings), scores)
        flags.add_scores(self._inflated, readings, scores)

    @cached_property
    def _inflated(self) -> Floats:
        asked = probes(self.width, self.support.whole)
        self._score(asked, probed := np.empty((len(asked), self.state_count)))
        return inflated(flags.pair(cast(Matrix, self.zeros)).ravel(), probed)

    @cached_property
    def _outermost(self) -> tuple[int, int]:
        """The states of the lowest and the highest level."""
        levels = self.expected()[:, 0]
        return int(levels.argmin()), int(levels.argmax())

    def score_series(self, series: Series) -> Matrix:
        """`score`, where no sequence is history for the next."""
        if series.lengths is None or not self.history:
            return self.score(series.values)
        return np.concatenate([self.score(series.values[a:b]) for a, b in pairwise(series.bounds)])

    @abstractmethod
    def _score(self, readings: Matrix, scores: OutMatrix) -> None:
        """Fill `scores` for the last `len(scores)` readings. A missing value adds 0."""

    def draw(self, path: Ints, random: np.random.Generator) -> Any:
        """An array with a reading for each state of `path`. None of them is wild."""
        readings = self._draw(path, random)
        if self.zeros is not None:
            readings[random.random(readings.shape) < self.zeros.take(path, axis=0)] = 0
        return readings

    @abstractmethod
    def _draw(self, path: Ints, random: np.random.Generator) -> Any: ...

    def expected(self) -> Matrix:
        """Each state's mean reading, or its probability of each symbol."""
        means = self.mean(*self._required)
        return means if self.zeros is None else means * (1 - self.zeros)

    @staticmethod
    def mean(*parameters: Any) -> Floats:
        """Of the family's own law, from its required `parameters`. Most list it first."""
        first: Floats = parameters[0]
        return first

    @property
    def _required(self) -> list[Floats]:
        return [getattr(self, each.name) for each in self.parameters if each.required]

    def forecast(self, ahead: Matrix, now: Floats, moves: Cube, readings: Matrix) -> Matrix:
        """The expected reading at each future step, whose state probabilities are `ahead`.

        `now` holds the state probabilities at the last of `readings`, and `moves` the transitions
        into each future step, or one matrix for all.
        """
        return ahead @ self.expected()

    # A fit learns each of `factors` with a learner of its own.

    @classmethod
    def fit_options(cls) -> tuple[Option, ...]:
        extras = [_FIT_ZEROS] * (ZEROS in cls.parameters) + [_FIT_OUTLIERS] * (
            OUTLIERS in cls.options
        )
        return (*cls.learner.options, *extras)

    def fit_settings(self) -> dict[str, Any]:
        """The options of a fit that starts from this emission, which it settles."""
        zeros = {"zeros": self.zeros is not None} if ZEROS in self.parameters else {}
        return {"features": self.features, **zeros, **self.learner.options_of(self)}

    @classmethod
    def new_learner(cls, request: Request, states: int) -> Learner:
        return (ZerosLearner if request.options.get("zeros") else cls.learner)(request, states)

    @classmethod
    def factor_options(cls, options: dict[str, Any], start: Any) -> dict[str, Any]:
        """From a fit's `emission`, that of each factor, under what its fields' names begin with."""
        return {"": options}

    @classmethod
    def from_factors(cls, factors: list[Emission], features: Any) -> Emission:
        return factors[0]


def read_emission(document: Any, features: Any = None) -> Emission:
    """From the JSON form. `features` are those that a model names beside its emission."""
    name = document.get("type") if isinstance(document, Mapping) else None
    if not isinstance(name, str) or name not in FAMILIES:
        raise InvalidRequest(
            f'emission must be an object whose "type" is one of {", ".join(FAMILIES)}, '
            f"not {shown(name or document)}."
        )
    family = FAMILIES[name]
    declared = family.parameters + family.options
    required = [field.name for field in declared if field.required]
    optional = ["type", *(field.name for field in declared if not field.required), "features"]
    read_fields(document, f"A {name} emission", required, optional)
    fields = {field: value for field, value in document.items() if field != "type"}
    if features is not None:
        if fields.get("features") not in (None, features):
            raise InvalidRequest('The model and its emission name different "features". Keep one.')
        fields["features"] = features
    return family(**fields)
