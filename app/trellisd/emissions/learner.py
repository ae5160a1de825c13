"""What every emission family provides for fitting.

EM and Gibbs sampling repeat one cycle: score the readings under the present parameters, weigh or
draw the states, and update the parameters. The cycle is compiled, and reaches a family through the
addresses of two kernels, which have the annotations of `score_at` and `update_at`.

Those see the parameters as `values`: the arrays of `Learner.shapes`, flat and end to end.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from trellisd.compiled import Cube, Floats, Ints, Matrix, OutFloats, OutMatrix, Random
from trellisd.compiled.addresses import by_address
from trellisd.compiled.struct import Struct
from trellisd.data import Series
from trellisd.emissions.collapse import Collapse
from trellisd.emissions.parameters import Option, read_prior
from trellisd.errors import InvalidRequest

Parameters = dict[str, Floats]
"""Arrays by name. The first axis of each is the states, or draws and then states."""
Shapes = dict[str, tuple[int, ...]]

NO_RANDOM = np.random.default_rng(0)  # for the updates that draw nothing
NO_RESPONSIBILITIES = np.empty(0)


@by_address
def score_at(kernel: int, data: int, values: OutFloats, scores: OutMatrix) -> None:
    """Fill `scores` (T x K) with the log-densities of the readings."""


@by_address
def update_at(
    kernel: int,
    data: int,
    values: OutFloats,
    responsibilities: Floats,
    path: Ints,
    random: Random,
    draw: bool,
) -> None:
    """Raise the likelihood of the readings given their states, or `draw` from the posterior.

    `responsibilities` (T x K) weighs the states of each step. If it is empty, `path` names each
    step's state, or -1 for none.
    """


class Kernels(NamedTuple):
    """`data` is the first argument of both. It holds readings, priors and room for one thread."""

    data: Struct
    score: Callable[..., None]
    update: Callable[..., None]
    kept: object = None  # whatever `data` holds only the address of


@dataclass(frozen=True)
class Request:
    """What a fit asks of one family."""

    family: Any  # the subclass of `Emission`
    series: Series
    options: Mapping[str, Any]
    start: Any  # an emission of that family, or None
    labelled: bool  # whether the state of every step is known
    smoothing: float | None  # EM's pseudo-count; None in a Bayesian fit
    prior: Any  # as the user gave it, with the name `prior_name`
    prior_name: str
    fixed: frozenset[str] = frozenset()  # the fields of `start` to hold

    def pseudo_counts(self, prior: Any, field: str, shape: tuple[int, ...]) -> Floats:
        """A prior's concentrations: 1 by default, or EM's smoothing."""
        default = 1.0 if self.smoothing is None else self.smoothing
        return read_prior(prior, self.prior_name + field, default, shape)

    @cached_property
    def seen(self) -> Any:
        """T x D: where there is a value."""
        return ~np.isnan(self.series.values)

    @cached_property
    def features_seen(self) -> Ints:
        counts: Ints = np.einsum("td->t", self.seen, dtype=np.int32)  # faster than `sum`
        return counts


class Learner(ABC):
    """Fits a family to one series, with a given number of states.

    Making one must be cheap, since a fit that is too large is refused from its sizes.
    """

    options: ClassVar[tuple[Option, ...]] = ()
    robust = False  # whether a far outlier leaves the fit as it is
    countable = True  # whether one update finds the best parameters, once the states are known
    components = 1  # of a mixture, in each state

    shapes: Shapes
    freedom: dict[str, int]  # the free parameters in each of those arrays
    renamed: tuple[tuple[str, str], ...] = ()  # a model's fields, and their arrays' names here
    work: float  # rough nanoseconds to score and update once
    room = 0  # the numbers that each `Kernels` holds

    def __init__(self, request: Request, states: int) -> None:
        self.request, self.states = request, states
        self.readings = request.series.values
        self.steps, self.width = self.readings.shape

    @classmethod
    def options_of(cls, start: Any) -> dict[str, Any]:
        """The options that a starting emission settles."""
        return {}

    @abstractmethod
    def kernels(self) -> Kernels: ...

    def kernels_along(self, path: Ints) -> Kernels:
        """For EM with every step's state known. They need not score any other state."""
        return self.kernels()

    @abstractmethod
    def neutral(self) -> Parameters:
        """Of a state that is like the data as a whole."""

    @abstractmethod
    def summaries(self, draws: Parameters) -> Cube:
        """Draws x states x numbers that tell states apart. The first puts them in order."""

    def component_summaries(self, draws: Parameters) -> Floats:
        """The same for a mixture's components, with an axis for them after that of the states."""
        raise NotImplementedError

    def points(self) -> Matrix:
        """The readings as points that lie close if they are alike. Symbols give no columns."""
        return np.empty((self.steps, 0))

    def readings_needed(self) -> tuple[int, int]:
        """How many it takes to tell the states apart, and how many can be used."""
        usable = int(np.count_nonzero(self.request.features_seen))
        return self.states * (1 if self.request.labelled else 2), usable

    def count(self, kernels: Kernels, values: OutFloats, path: Ints) -> None:
        """Set `values` from the steps that `path` gives to each state, or to each component."""
        kernels.update(kernels.data, values, NO_RESPONSIBILITIES, path, NO_RANDOM, False)

    # From a model's fields to the arrays of `shapes` and back, where they differ.

    def from_fields(self, emission: Any) -> Parameters:
        return {name: getattr(emission, name) for name in self.freedom}

    def to_fields(self, parameters: Parameters) -> Parameters:
        return {name: parameters[name] for name in self.freedom}

    def emission(self, fields: Parameters, **options: Any) -> Any:
        return self.request.family(**fields, **options, features=self.request.series.columns.names)

    # Probabilities and rates have priors of the form p(x) = x^(a-1) exp(-b x). EM's smoothing is
    # the same with x^a, so that a is a pseudo-count.

    def gamma_priors(self) -> dict[str, tuple[Floats, Floats | float]]:
        """The concentrations a and the exposures b, for each array that has them."""
        return {}

    @cached_property
    def priors(self) -> Matrix:
        """2 x `size`: a and b for each of `values`. A zero of the start gets none, and so stays."""
        priors = np.zeros((2, self.size))
        for name, (concentrations, exposures) in self.gamma_priors().items():
            allowed = self.start[name] > 0 if self.start else True
            self.split(priors)[name][0] = concentrations * allowed
            self.split(priors)[name][1] = exposures
        return priors

    # A family with variances or scales also guards them against collapse.

    def collapse(self, parameters: Parameters) -> Collapse | None:
        return None

    def widen(self, parameters: Parameters, extra: Matrix) -> None:
        """Add a collapse's `extra` to the variances."""
        raise NotImplementedError

    @cached_property
    def start(self) -> Parameters | None:
        if self.request.start is None:
            return None
        with np.errstate(all="ignore"):
            parameters = self.from_fields(self.request.start)
        if not all(abs(array).max() < 1e100 for array in parameters.values()):
            raise out_of_proportion("start")
        return parameters

    @cached_property
    def held(self) -> set[str]:
        """The arrays that keep the start's values. The cycle puts them back after each update, so
        an update need heed them only where other parameters depend on them."""
        return {dict(self.renamed).get(name, name) for name in self.request.fixed} & set(
            self.shapes
        )

    @cached_property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def split(self, values: Floats) -> Parameters:
        return split(values, self.shapes)


def split(values: Floats, shapes: Shapes) -> Parameters:
    """Views of the arrays in `values`, which may have leading axes."""
    arrays, at = {}, 0
    for name, shape in shapes.items():
        size = math.prod(shape)
        arrays[name] = values[..., at : at + size].reshape(values.shape[:-1] + shape)
        at += size
    return arrays


def out_of_proportion(what: str) -> InvalidRequest:
    return InvalidRequest(f"{what} is out of all proportion to the data. Check its units.")
