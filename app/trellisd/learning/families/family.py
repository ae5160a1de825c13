"""The base of the families. On its own it is a plain Markov chain, which has no readings."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from trellisd.checks import is_list
from trellisd.compiled import Cube, Floats, Ints, Matrix
from trellisd.errors import InvalidRequest, shown
from trellisd.hmm.emission import Emission
from trellisd.hmm.readings import Features
from trellisd.learning.data import stack
from trellisd.learning.families.collapse import Collapse
from trellisd.learning.kernels.structs import CATEGORICAL, CHAIN, Run

# Parameters by the names of `Run`'s arrays. Each has an axis of states, which may follow one of
# draws.
Parts = dict[str, Floats]


class Family:
    """Making one only reads the data. Anything dearer waits until the size of the fit is known."""

    code = CHAIN
    options: ClassVar[tuple[str, ...]] = ()
    components, order, columns = 1, 0, 0  # `columns` is the length of each of `Run.rows`
    features: Features = None
    observed = 0  # how many steps have a reading

    def __init__(self, lengths: list[int]) -> None:
        self.lengths = lengths
        # Where each sequence that is not empty starts, then the count of all steps.
        self.bounds = np.cumsum([0, *filter(None, lengths)], dtype=np.int64)
        self.readings: Matrix = np.empty((self.bounds[-1], 0))  # as the fitted model reads them

    @property
    def width(self) -> int:
        return int(self.readings.shape[1])

    @property
    def countable(self) -> bool:
        """Whether knowing the states leaves nothing hidden."""
        return True

    @property
    def moment_size(self) -> int:
        """The side of each of `Scratch.moments`."""
        return 0

    @staticmethod
    def fixed_by(start: Any) -> dict[str, Any]:
        """The options that a starting emission settles."""
        return {}

    def check_enough(self, states: int, known: bool) -> None:
        """Refuse data too small to tell `states` states apart."""

    def shapes(self, states: int) -> dict[str, tuple[int, ...]]:
        return {"rows": (states, self.columns)}

    def free_parameters(self, states: int) -> int:
        return 0

    def step_work(self, states: int) -> float:
        """Rough nanoseconds to score one step and gather its statistics."""
        return 2.0 * states * self.width

    def update_work(self, states: int) -> float:
        return 30.0 * states * self.columns

    def kernel_data(self, states: int) -> dict[str, Any]:
        """The family's fields of `Problem`."""
        return {"readings": self.readings.reshape(-1)}

    def smoothing_prior(self, smoothing: float, states: int) -> dict[str, Any]:
        return {"rows_prior": np.full(states * self.columns, smoothing)}

    def bayes_prior(self, prior: Any, states: int) -> dict[str, Any]:
        if prior is not None:
            raise InvalidRequest("priors.emission needs an emission, and labels alone have none.")
        return self.smoothing_prior(1.0, states)

    def neutral(self) -> Parts:
        """The parameters of a state that is like the data as a whole."""
        return {}

    def soften(self, parts: Parts) -> None:
        """Move a counted start away from the zeros that EM could not leave."""

    def points(self) -> Matrix | None:
        """Readings as points that lie close if they are alike, for k-means."""
        return None

    def symbols_seen(self) -> Ints:
        """Where there are no `points`: a small number for each reading, equal if they are."""
        return np.zeros(len(self.readings), np.int32)

    def collapse(self, run: Run, states: int, known: bool) -> Collapse | None:
        return None

    def traits(self, parts: Parts) -> Cube:
        """Draws x states x numbers that describe a state, first the mean of its first feature."""
        return np.diagonal(parts["transitions"], axis1=1, axis2=2)[:, :, None]

    def load(self, emission: Any) -> Parts:
        return {}

    def fields(self, parts: Parts) -> Parts:
        """The emission's parameters, by the names and in the units of a model."""
        return {}

    def emission(self, fields: Parts) -> Emission | None:
        return None


class Observed(Family):
    """A family with readings."""

    def __init__(
        self, lengths: list[int], sequences: Any, options: Mapping[str, Any], start: Emission | None
    ) -> None:
        super().__init__(lengths)
        self.features = options.get("features")
        width = start.width if start else self.code == CATEGORICAL
        if width and self.features and len(self.features) != width:
            raise InvalidRequest(f"emission.features must name {width:d} here, no more or fewer.")
        self._read(sequences, options, start)
        self.seen: NDArray[np.bool_] = ~np.isnan(self.readings)
        self.features_seen = np.einsum("td->t", self.seen, dtype=np.int32)  # faster than `sum`
        self.observed = int(np.count_nonzero(self.features_seen))
        if not self.seen.all() and not (found := self.seen.any(axis=0)).all():
            name = self.features[found.argmin()] if self.features else int(found.argmin())
            raise InvalidRequest(f"Feature {shown(name)} is missing at every step. Leave it out.")

    def _read(self, sequences: Any, options: Mapping[str, Any], start: Any) -> None:
        raise NotImplementedError

    def _read_numbers(self, sequences: Any, read: Callable[..., Matrix], start: Any) -> None:
        width = start.width if start else len(self.features or ()) or _first_width(sequences)
        self.readings = stack(sequences, lambda steps: read(steps, width, self.features))

    def check_enough(self, states: int, known: bool) -> None:
        self._need(self.observed, states * (1 if known else 2), states, "")

    def _need(self, usable: int, needed: int, states: int, mend: str) -> None:
        if usable < needed:
            raise InvalidRequest(
                f"Too little data: {states} states of this kind need at least {needed} readings, "
                f"and {usable} can be used. Give more data, or use fewer states{mend}."
            )


def _first_width(sequences: Any) -> int:
    for sequence in sequences:
        if getattr(sequence, "ndim", 1) > 1 and len(sequence):
            return int(sequence.shape[1]) or 1
        for reading in sequence:
            if is_list(reading):
                return len(reading) or 1
            if reading is not None and reading == reading:
                return 1
    return 1
