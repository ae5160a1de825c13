"""What every emission family provides for decoding, sampling and forecasting."""

import builtins
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from trellisd.checks import read_fields
from trellisd.compiled import Floats, Ints, Matrix, OutMatrix
from trellisd.data import Columns, Series, read_series
from trellisd.emissions.learner import Learner
from trellisd.emissions.parameters import Immutable, Option, Parameter, read_array, read_names
from trellisd.emissions.support import NUMBERS, Support
from trellisd.errors import InvalidRequest, shown

FAMILIES: dict[str, type["Emission"]] = {}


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
    history = 0  # how many earlier readings a score may depend on

    def __init__(self, features: Any, symbols: Any = None, **arrays: Any) -> None:
        """Check each of `parameters`, and keep it as an attribute. Their axes' sizes must agree."""
        sizes: dict[str, int] = {}
        for name, axes, check, required in self.parameters:
            array, what = arrays[name], f"emission.{name}"
            if required or array is not None:
                array = check(read_array(array, what, axes, sizes), what)
            setattr(self, name, array)
        self.state_count, self.width = sizes["states"], sizes.get("features", 1)
        names = None if features is None else read_names(features, "emission.features", self.width)
        if self.support.symbolic:
            symbols = read_names(symbols, "emission.symbols", sizes["symbols"])
        self.columns = Columns((symbols,) * self.width, names)

    @property
    def features(self) -> tuple[str, ...] | None:
        return self.columns.names

    @property
    def factors(self) -> tuple["Emission", ...]:
        """The emissions whose densities multiply to this one's. Each is fitted on its own."""
        return (self,)

    @cached_property
    def nbytes(self) -> int:
        arrays = (each for factor in self.factors for each in vars(factor).values())
        return sum(each.nbytes for each in arrays if isinstance(each, np.ndarray))

    def fields(self) -> dict[str, Any]:
        """The fields of the JSON form, with arrays left as they are."""
        names = ("type", *(field.name for field in self.parameters + self.options), "features")
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def read(self, observations: Any, first_step: int = 0) -> Series:
        """Read one sequence, and refuse any reading that the family cannot take."""
        series = read_series(observations, self.columns, first_step)
        self.check(series, first_step)
        return series

    def check(self, series: Series, first_step: int) -> None:
        self.support.check(series, first_step)

    def score(self, readings: Matrix, skip: int = 0) -> Matrix:
        """Log-densities, (T - skip) x K. The first `skip` readings are only history."""
        if readings.shape[1] != self.width or not 0 <= skip <= len(readings):
            raise ValueError("score takes the values that read returns")  # kernels check no bounds
        scores = np.empty((len(readings) - skip, self.state_count))
        self._score(readings[skip:] if skip and not self.history else readings, scores)
        return scores

    def score_series(self, series: Series) -> Matrix:
        """`score`, where no sequence is history for the next."""
        if series.lengths is None or not self.history:
            return self.score(series.values)
        return np.concatenate([self.score(series.values[a:b]) for a, b in pairwise(series.bounds)])

    @abstractmethod
    def _score(self, readings: Matrix, scores: OutMatrix) -> None:
        """Fill `scores` for the last `len(scores)` readings. A missing value adds 0."""

    @abstractmethod
    def draw(self, path: Ints, random: np.random.Generator) -> Any:
        """An array with a reading for each state of `path`."""

    def expected(self) -> Matrix:
        """Each state's mean reading, or its probability of each symbol."""
        raise NotImplementedError

    def forecast(self, ahead: Matrix, now: Floats, transitions: Matrix, readings: Matrix) -> Matrix:
        """The expected reading at each future step, whose state probabilities are `ahead`.

        `now` holds the state probabilities at the last of `readings`.
        """
        return ahead @ self.expected()

    # A fit learns each of `factors` with a learner of its own.

    @classmethod
    def fit_options(cls) -> tuple[Option, ...]:
        return cls.learner.options

    @classmethod
    def factor_options(cls, options: dict[str, Any], start: Any) -> dict[str, Any]:
        """From a fit's `emission`, that of each factor, under what its fields' names begin with."""
        return {"": options}

    @classmethod
    def from_factors(cls, factors: list["Emission"]) -> "Emission":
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
