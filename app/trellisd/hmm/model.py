"""The hidden Markov model: validated once, immutable, and named by a hash of its content."""

import hashlib
import json
from functools import cached_property
from typing import Any

import numpy as np

from trellisd.checks import read_fields
from trellisd.compiled import Cube, Floats, Matrix
from trellisd.data import Columns, Series, Times, read_series
from trellisd.emissions import Emission, read_emission
from trellisd.emissions.parameters import Immutable, logs_of, normalised, read_array, read_names
from trellisd.errors import InvalidRequest
from trellisd.hmm.baseline import Baseline, read_baseline
from trellisd.hmm.chain import stationary_distributions
from trellisd.hmm.covariates import filled, with_covariates
from trellisd.hmm.moves import Moves
from trellisd.hmm.rates import read_clock, read_effects, read_rates
from trellisd.hmm.sampling import Sample, draw_sample
from trellisd.trellis import Estimate

_CHAIN = ("transitions", "transition_rates", "min_gap", "per_second", "covariates", "effects")


class HMM(Immutable):
    """A Markov chain over `states`, with `transitions[from][to]`, seen through `emission`.

    `initial` defaults to the stationary distribution. Without `emission` it is a plain chain.

    A timed model has `transition_rates`, and its `transitions` are None. A gap counts as at least
    `min_gap`, and `per_second` says whether the unit of time is the second, if that is known.
    In either kind, `effects[from][to]` say how a step's `covariates` change the move into it.

    A fit records a `baseline`, by which a fleet judges what is unusual.
    """

    def __init__(
        self,
        states: Any,
        transitions: Any = None,
        initial: Any = None,
        emission: Emission | None = None,
        *,
        transition_rates: Any = None,
        min_gap: float | None = None,
        per_second: bool | None = None,
        covariates: Any = None,
        effects: Any = None,
        baseline: Any = None,
    ) -> None:
        self.timed = transition_rates is not None
        if self.timed == (transitions is not None):
            raise InvalidRequest(
                "The model needs the field 'transitions', or else 'transition_rates' if its moves "
                "depend on the time between steps. Give exactly one."
            )
        sizes: dict[str, int] = {}
        if self.timed:
            moves = read_rates(transition_rates, sizes)
        else:
            moves = read_array(transitions, "transitions", "states x states", sizes)
        self.states = read_names(states, "states", len(moves))
        self.transitions: Any = (
            None if self.timed else normalised(moves, "transitions", self.states)
        )
        self.transition_rates: Any = moves if self.timed else None
        self.min_gap, self.per_second = read_clock(self.timed, min_gap, per_second)
        self.covariates, self.effects = read_effects(covariates, effects, sizes)
        self.varying = self.timed or bool(self.covariates)
        if emission is not None and not isinstance(emission, Emission):
            raise InvalidRequest("emission must be an Emission; HMM.from_dict reads the JSON form.")
        if emission and emission.state_count != len(moves):
            raise InvalidRequest(
                f"The model has {len(moves)} states, but its emission has rows for "
                f"{emission.state_count}. Give one row for each state."
            )
        self.emission = emission
        self.baseline = read_baseline(baseline, emission)
        own = emission.columns if emission else None
        self.columns: Columns | None = (
            with_covariates(own, self.covariates) if self.covariates else own
        )
        if initial is None:
            initial, *others = self.stationary()
            if others:
                raise InvalidRequest(
                    f"The chain has {len(others) + 1} stationary distributions, so it has no "
                    'natural start. Give "initial".'
                )
        self.initial = normalised(read_array(initial, "initial", "states", sizes), "initial")

    @classmethod
    def from_dict(cls, document: Any) -> HMM:
        """Read the JSON form."""
        plain = [*_CHAIN, "states", "initial", "baseline"]
        read_fields(document, "The model", [], [*plain, "emission", "features"])
        emission, features = document.get("emission"), document.get("features")
        if emission is not None:
            emission = read_emission(emission, features)
        elif features is not None:
            raise InvalidRequest('"features" names the readings of an "emission"; there is none.')
        return cls(emission=emission, **{name: document.get(name) for name in plain})

    def with_baseline(self, baseline: Baseline) -> HMM:
        """A copy, for a fit that has just measured this model."""
        model = object.__new__(HMM)
        vars(model).update(vars(self), baseline=baseline)
        vars(model).pop("version", None)
        return model

    def to_dict(self) -> dict[str, Any]:
        """The JSON form in full shapes, which `from_dict` reads back bit for bit."""
        return {name: _plain(field) for name, field in self._fields().items()}

    def _fields(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("states", "initial", *_CHAIN)}
        fields["min_gap"], fields["covariates"] = self.min_gap or None, self.covariates or None
        fields["emission"] = self.emission.fields() if self.emission else None
        fields["baseline"] = self.baseline and self.baseline._asdict()
        return {name: field for name, field in fields.items() if field is not None}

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
        chain = 2 * self.weights.nbytes + (self._moves.nbytes if self.varying else 0)
        return chain + (self.emission.nbytes if self.emission else 0)

    @cached_property
    def weights(self) -> Matrix:
        """The transitions, or else the rates with zeros on the diagonal."""
        weights: Matrix = self.transition_rates.clip(0) if self.timed else self.transitions
        weights.flags.writeable = False
        return weights

    @cached_property
    def transition_costs(self) -> Matrix:
        if self.varying:
            needs = "times" if self.timed else "observations, which carry its covariates"
            raise InvalidRequest(f"This model's moves differ from step to step. Give {needs}.")
        return _costs(self.transitions)

    @cached_property
    def initial_costs(self) -> Matrix:
        return _costs(self.initial)

    @cached_property
    def _moves(self) -> Moves:
        return Moves(self.weights, self.effects, self.timed, self.min_gap)

    @property
    def step_work(self) -> float:
        """Rough nanoseconds for one step of `step_costs`."""
        return self._moves.work

    @property
    def far_work(self) -> float:
        """What a step adds to that if its gap is so long that a stay underflows."""
        return self._moves.far_work

    def step_transitions(self, gaps: Any = None, covariates: Any = None) -> Cube:
        """The K x K transitions into each step, from its gap, its row of covariates, or both."""
        return self._moves.transitions(gaps, covariates)

    def step_costs(self, gaps: Any = None, covariates: Any = None) -> Cube:
        """Minus the logs of `step_transitions`, and exact even where those underflow."""
        return self._moves.costs(gaps, covariates)

    def check_times(self, times: Times | None) -> None:
        """Refuse to go without times that the model needs, or with times in another unit."""
        if times is not None:
            times.check_unit(self.per_second)
        elif self.timed:
            raise InvalidRequest("This model has transition_rates. Give times, one for each step.")

    def read(
        self, observations: Any, first_step: int = 0, last: Floats | None = None
    ) -> tuple[Series, Matrix | None]:
        """The features, and any covariates. `last` holds those of the step before."""
        if not self.emission or not self.columns:
            raise InvalidRequest("This model has no emission, so it cannot read observations.")
        if not self.covariates:
            return self.emission.read(observations, first_step), None
        whole = read_series(observations, self.columns, first_step)
        features, covariates = whole.divided([self.emission.width, len(self.covariates)])
        self.emission.check(features, first_step)
        return features, filled(covariates, first_step, last)

    def stationary(self) -> Matrix:
        """The stationary distributions, one row for each closed class, with covariates at 0."""
        return stationary_distributions(self.weights)

    def sample(
        self,
        length: int | None = None,
        seed: int | None = None,
        *,
        times: Any = None,
        covariates: Any = None,
    ) -> Sample:
        """Draw `length` states and their readings. The same seed gives the same sample.

        `times` and `covariates` have an item for each step, and then `length` may be left out.
        """
        return draw_sample(self, length, seed, times, covariates)

    def estimate_stationary(self) -> Estimate:
        return Estimate(0, 0, 0, len(self.states) ** 3, 0, 0)

    def estimate_sample(self, length: int) -> Estimate:
        width, each = (self.emission.width, self.emission.work) if self.emission else (0, 0)
        each += self.step_work if self.varying else 0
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
