"""What every emission family provides. A new family is one subclass, listed in `FAMILIES`."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from trellisd.compiled import Floats, Ints, Matrix, OutMatrix
from trellisd.hmm.parameters import Immutable, read_names
from trellisd.hmm.readings import Features, read_vectors

# A density too small for float64 even as a log is held here, so it never reads as impossible.
LOWEST_SCORE = -1e300


class Emission(Immutable, ABC):
    """The law of a reading given the state.

    `width` counts the values in a reading, `work` is the rough nanoseconds to score one, and
    `history` counts the earlier readings that a score may depend on.
    """

    type: ClassVar[str]
    required: ClassVar[tuple[str, ...]]
    optional: ClassVar[tuple[str, ...]] = ()
    history = 0

    def __init__(self, state_count: int, width: int, features: Any, work: float) -> None:
        self.state_count = state_count
        self.width = width
        self.features: Features = (
            None if features is None else read_names(features, "emission.features", width)
        )
        self.work = work

    def fields(self) -> dict[str, Any]:
        """The fields of the JSON form, with arrays left as they are."""
        names = ("type", *self.required, *self.optional, "features")
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def read(self, observations: Any, first_step: int = 0) -> Matrix:
        """Check readings and return them as T x width, with NaN for what is missing."""
        return read_vectors(observations, self.width, self.features, first_step)

    def score(self, readings: Matrix, skip: int = 0) -> Matrix:
        """Log-densities, (T - skip) x K. The first `skip` readings are only history."""
        if readings.shape[1] != self.width or not 0 <= skip <= len(readings):
            raise ValueError("score takes the array that read returns")  # kernels check no bounds
        scores = np.empty((len(readings) - skip, self.state_count))
        self._score(readings[skip:] if skip and not self.history else readings, scores)
        return scores

    @abstractmethod
    def _score(self, readings: Matrix, scores: OutMatrix) -> None:
        """Fill `scores` for the last `len(scores)` readings."""

    @abstractmethod
    def draw(self, path: Ints, random: np.random.Generator) -> Any:
        """An array with a reading for each state of `path`."""

    @abstractmethod
    def forecast(self, ahead: Matrix, now: Floats, transitions: Matrix, readings: Matrix) -> Matrix:
        """The expected reading at each future step, whose state probabilities are `ahead`.

        `now` holds the state probabilities at the last of `readings`.
        """
