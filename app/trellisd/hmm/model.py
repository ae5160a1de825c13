"""The hidden Markov model: validated once, immutable, and named by a hash of its content."""

import hashlib
import json
from functools import cached_property
from typing import Any

import numpy as np

from trellisd.checks import read_count, read_fields
from trellisd.compiled import Matrix
from trellisd.emissions import Emission, read_emission
from trellisd.emissions.draws import cumulative
from trellisd.emissions.parameters import Immutable, logs_of, normalised, read_array, read_names
from trellisd.errors import InvalidRequest
from trellisd.hmm.chain import stationary_distributions, walk
from trellisd.hmm.sampling import Sample
from trellisd.trellis import Estimate


class HMM(Immutable):
    """A Markov chain over `states`, with `transitions[from][to]`, seen through `emission`.

    `initial` defaults to the stationary distribution. Without `emission` it is a plain chain.
    """

    def __init__(
        self, states: Any, transitions: Any, initial: Any = None, emission: Emission | None = None
    ) -> None:
        sizes: dict[str, int] = {}
        moves = read_array(transitions, "transitions", "states x states", sizes)
        self.states = read_names(states, "states", len(moves))
        self.transitions = normalised(moves, "transitions", self.states)
        if emission is not None and not isinstance(emission, Emission):
            raise InvalidRequest("emission must be an Emission; HMM.from_dict reads the JSON form.")
        if emission and emission.state_count != len(moves):
            raise InvalidRequest(
                f"The model has {len(moves)} states, but its emission has rows for "
                f"{emission.state_count}. Give one row for each state."
            )
        self.emission = emission
        if initial is None:
            initial, *others = self.stationary()
            if others:
                raise InvalidRequest(
                    f"The chain has {len(others) + 1} stationary distributions, so it has no "
                    'natural start. Give "initial".'
                )
        self.initial = normalised(read_array(initial, "initial", "states", sizes), "initial")

    @classmethod
    def from_dict(cls, document: Any) -> "HMM":
        """Read the JSON form."""
        optional = ["states", "initial", "emission", "features"]
        read_fields(document, "The model", ["transitions"], optional)
        emission, features = document.get("emission"), document.get("features")
        if emission is not None:
            emission = read_emission(emission, features)
        elif features is not None:
            raise InvalidRequest('"features" names the readings of an "emission"; there is none.')
        return cls(
            document.get("states"), document["transitions"], document.get("initial"), emission
        )

    def to_dict(self) -> dict[str, Any]:
        """The JSON form in full shapes, which `from_dict` reads back bit for bit."""
        return {name: _plain(field) for name, field in self._fields().items()}

    def _fields(self) -> dict[str, Any]:
        fields = {"states": self.states, "initial": self.initial, "transitions": self.transitions}
        return {**fields, "emission": self.emission.fields()} if self.emission else fields

    @cached_property
    def version(self) -> str:
        """A hash of the content, the same on every machine."""
        text = json.dumps(self._fields(), sort_keys=True, default=_fingerprint)
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    @property
    def features(self) -> tuple[str, ...] | None:
        return self.emission.features if self.emission else None

    @cached_property
    def nbytes(self) -> int:
        """The memory that the model holds once it has been used."""
        return 2 * self.transitions.nbytes + (self.emission.nbytes if self.emission else 0)

    @cached_property
    def transition_costs(self) -> Matrix:
        return _costs(self.transitions)

    @cached_property
    def initial_costs(self) -> Matrix:
        return _costs(self.initial)

    def stationary(self) -> Matrix:
        """The stationary distributions, one row for each closed class of states."""
        return stationary_distributions(self.transitions)

    def sample(self, length: int, seed: int | None = None) -> Sample:
        """Draw `length` states and their readings. The same seed gives the same sample."""
        path = np.empty(read_count(length, "length", least=1), np.int32)
        random = np.random.default_rng(None if seed is None else read_count(seed, "seed"))
        walk(cumulative(np.vstack([self.transitions, self.initial])), random.random(length), path)
        return Sample(self.states, path, self.emission and self.emission.draw(path, random))

    def estimate_stationary(self) -> Estimate:
        return Estimate(0, 0, 0, len(self.states) ** 3, 0, 0)

    def estimate_sample(self, length: int) -> Estimate:
        width, each = (self.emission.width, self.emission.work) if self.emission else (0, 0)
        return Estimate(0, 0, 0, length * each + self.nbytes, 0, 0, generated=length * (1 + width))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HMM) and self.version == other.version

    def __hash__(self) -> int:
        return hash(self.version)

    def __reduce__(self) -> tuple[Any, ...]:
        return HMM.from_dict, (self.to_dict(),)

    def __repr__(self) -> str:
        family = self.emission.type if self.emission else "no emission"
        return f"<HMM of {len(self.states)} states, {family}, version {self.version}>"


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(field) for name, field in value.items()}
    if isinstance(value, np.ndarray):
        return value.tolist()
    return list(map(_plain, value)) if isinstance(value, tuple | list) else value


def _fingerprint(array: Matrix) -> Any:
    return array.shape, hashlib.sha256(array.astype("<f8").tobytes()).hexdigest()


def _costs(probabilities: Matrix) -> Matrix:
    costs = 0.0 - logs_of(probabilities)  # a certain move costs 0, not -0
    costs.flags.writeable = False
    return costs
