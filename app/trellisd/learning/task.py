"""One fit with a settled number of states: its learners, its priors and its runs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from trellisd.compiled import Cube, Floats, Ints, Matrix, Sizes
from trellisd.compiled.addresses import address_of
from trellisd.data import Series
from trellisd.emissions import Emission
from trellisd.emissions.collapse import Collapse
from trellisd.emissions.learner import NO_RANDOM, Kernels, Learner, Parameters, split
from trellisd.emissions.parameters import read_prior
from trellisd.errors import InvalidRequest
from trellisd.hmm import HMM
from trellisd.hmm.chain import stationary_distributions
from trellisd.learning.chains import ChainLearner, ChainRoom
from trellisd.learning.kernels.cycle import cycle
from trellisd.learning.kernels.structs import Jumps, Objective, Room, Run
from trellisd.learning.options import Options
from trellisd.learning.progress import Monitor
from trellisd.learning.readings import Training
from trellisd.trellis.forward_backward import Workspace

_TOLERANCE = 1e-4  # in log-likelihood, which has no unit


class Size(NamedTuple):
    """What the time and the memory of a fit follow from."""

    steps: int
    width: int
    sequences: int
    states: int
    values: int  # in one run
    emission_work: float
    room: int  # the numbers that the learners hold for each thread
    chain_work: float

    @classmethod
    def of(cls, series: Series, chain: ChainLearner, learners: list[Learner]) -> Size:
        states, values = chain.states, chain.size + sum(learner.size for learner in learners)
        work, room = sum(each.work for each in learners), sum(each.room for each in learners)
        room += chain.room + len(series) * states * (len(learners) > 1)
        shape = len(series), series.columns.width, len(chain.bounds) - 1, states
        return cls(*shape, values, work, room, chain.work)

    def cycle_work(self, hidden: bool = True) -> float:
        """Rough nanoseconds of one cycle. Known states need no forward-backward."""
        step = 6 + 4 * self.states + self.states**2 / 8 if hidden else 3
        chain = 30 * self.states**2 + self.chain_work * (1 if hidden else 3)  # it climbs further
        return 1500 + self.steps * step + self.emission_work + chain


class _Thread(NamedTuple):
    chain: ChainRoom
    room: Room
    kernels: list[Kernels]


class Task:
    """A run's `values` hold the chain's arrays and then each learner's, flat and end to end."""

    def __init__(
        self,
        training: Training,
        ids: tuple[str, ...],
        labels: Ints,
        start: HMM | None,
        options: Options,
        monitor: Monitor,
    ) -> None:
        self.training, self.ids, self.labels = training, ids, labels
        self.start, self.options, self.monitor = start, options, monitor
        self.series, self.states = training.series, len(ids)
        self.chain = training.chain(self.states, start, options.smoothing)
        self.bounds, self.learners = self.chain.bounds, training.learners(self.states)
        self.components = max([1, *(learner.components for learner in self.learners)])
        self.known = bool(len(labels) and labels.min() >= 0)
        self.counted = self.known and all(learner.countable for learner in self.learners)
        self.size = Size.of(self.series, self.chain, self.learners)
        self.work = self.size.cycle_work()
        sizes = [self.chain.size, *(learner.size for learner in self.learners)]
        self._spans = list(pairwise(accumulate(sizes, initial=0)))
        self.outliers: dict[str, Any] = {}  # those fields of the model, once they are known
        self._held = [
            set(training.fixed) & set(self.chain.shapes),
            *(each.held for each in self.learners),
        ]
        self.held = self._marks(self._held) > 0
        self.stationary = options.bayes and self._starts_stationary()
        concentrations, exposures = np.hstack(
            [self._chain_priors(), *(learner.priors for learner in self.learners)]
        )
        # With every label known, EM only fills in missing values, and can be taken all the way.
        default_tolerance = 1e-10 if self.known and self.components == 1 else _TOLERANCE
        self.objective = Objective(
            states=self.states,
            bounds=self.bounds,
            labels=labels,
            known=self.known,
            counted=self.counted,
            stationary=self.stationary,
            tolerance=default_tolerance if options.tolerance is None else options.tolerance,
            horizon=options.horizon,
            concentrations=concentrations,
            exposures=exposures,
            chain_size=self.chain.size,
            ridge=self.chain.ridge,
            held=np.flatnonzero(self.held),
            held_values=self.start_values[self.held] if start else np.empty(0),
        )
        self.jumps = Jumps(axes=np.empty(0))
        self._idle = [self._new_thread()]  # now, so that threads find the learners' data made

    def _starts_stationary(self) -> bool:
        """By default only a lone sequence does, as it could teach little about `initial`."""
        reducible = self.start and not stationary_distributions(self.start.transitions)[0].all()
        if self.options.initial is None:
            return len(self.bounds) == 2 and not reducible and not self._held[0]
        if self._held[0] and self.options.initial == "stationary":
            raise InvalidRequest("fixed holds a part of the chain, so use initial 'learn'.")
        if reducible and self.options.initial == "stationary":
            raise InvalidRequest(
                "With initial 'stationary', every state must lead to every other. Replace some "
                "zeros in start's transitions, or use initial 'learn'."
            )
        return self.options.initial == "stationary"

    def _chain_priors(self) -> Matrix:
        options, chain, priors = self.options, self.chain, np.zeros((2, self.chain.size))
        if self.stationary and options.priors.get("initial") is not None:
            raise InvalidRequest("priors.initial needs initial 'learn'. Set that, or leave it out.")
        counts, exposures = (split(row, chain.shapes) for row in priors)
        default = 1.0 if options.bayes else options.smoothing
        for name, marks in chain.has_prior().items():
            given, array = options.priors.get(name), counts[name]
            array[:] = marks * read_prior(given, f"priors.{name}", default, array.shape)
            if self.start:
                array *= self.split(self.start_values)[0][name] > 0
        exposures[chain.moves][:] = chain.exposures(counts[chain.moves])
        return priors

    def split(self, values: Floats) -> list[Parameters]:
        """Views of the chain's arrays and of each learner's. `values` may have leading axes."""
        shapes = [self.chain.shapes, *(learner.shapes for learner in self.learners)]
        spans = zip(self._spans, shapes, strict=True)
        return [split(values[..., a:b], each) for (a, b), each in spans]

    def _joined(self, parameters: list[Parameters]) -> Floats:
        values = np.zeros(self.size.values)
        for views, arrays in zip(self.split(values), parameters, strict=True):
            for name, array in arrays.items():
                views[name][...] = array
        return values

    def _each(self, values: Floats) -> Iterator[tuple[Learner, Parameters]]:
        return zip(self.learners, self.split(values)[1:], strict=True)

    @cached_property
    def neutral(self) -> Floats:
        """Values of states that are all like the data as a whole."""
        values = self._joined(
            [self.chain.neutral(), *(learner.neutral() for learner in self.learners)]
        )
        values[self.held] = self.objective.held_values
        return values

    def constrain(self, values: Floats) -> None:
        """Give `values` the zeros of `start`, and what is `fixed`."""
        if not self.start:
            return
        values[(self.has_prior > 0) & (self.start_values == 0)] = 0
        rows = self.split(self.has_prior * (self.objective.exposures == 0))
        for arrays, marks in zip(self.split(values), rows, strict=True):
            for name, array in arrays.items():
                if array.size and marks[name].all():
                    sums = array.sum(axis=-1, keepdims=True)
                    np.divide(array, sums, out=array, where=sums > 0)
        values[self.held] = self.objective.held_values

    @cached_property
    def start_values(self) -> Floats:
        chain = self.chain.start_arrays()
        return self._joined([chain, *(learner.start or {} for learner in self.learners)])

    @cached_property
    def has_prior(self) -> Floats:
        """1 for each value that is a probability or a rate, and else 0."""
        marks = self._marks([(), *(learner.gamma_priors() for learner in self.learners)])
        return marks + self._joined([self.chain.has_prior(), *[{}] * len(self.learners)])

    def _marks(self, names: Sequence[Iterable[str]]) -> Floats:
        """1 for the values of the named arrays, of the chain and of each learner."""
        return self._joined([dict.fromkeys(each, np.array(1.0)) for each in names])

    @cached_property
    def groups(self) -> Sizes:
        """States share a group if no label, prior, zero or held value tells them apart."""
        marks = self.objective.concentrations.copy()
        marks[self.held] = self.objective.held_values
        chain, *factors = self.split(marks)
        moves = np.dstack([array for name, array in chain.items() if name != "initial"])
        own = [np.diagonal(moves).T, *[chain["initial"]] * (not self.stationary)]
        for arrays in *factors, *self.split(self.objective.exposures)[1:]:
            own += [array.reshape(self.states, array[0].size) for array in arrays.values()]
        rows, groups, leaders = np.column_stack(own), np.arange(self.states), list[int]()
        for state in np.setdiff1d(groups, self.labels):
            for leader in leaders:
                swap = np.arange(self.states)
                swap[[state, leader]] = leader, state
                alike = np.array_equal(rows[state], rows[leader])
                if alike and np.array_equal(moves, moves[swap][:, swap]):
                    groups[state] = leader
                    break
            else:
                leaders.append(state)
        return groups

    @cached_property
    def free_parameters(self) -> int:
        """A zero of `start` is not free, and nor is `initial` where it is the stationary law."""
        first = self.states * self.stationary
        ruled_out = (
            (self.start_values == 0) & ~self.held if self.start else np.zeros_like(self.held)
        )
        chain = self.chain.freedom() | ({"initial": 0} if self.stationary else {})
        freedoms = zip([chain, *(each.freedom for each in self.learners)], self._held, strict=True)
        free = sum(
            count for each, held in freedoms for name, count in each.items() if name not in held
        )
        return free - int(self.has_prior[first:] @ ruled_out[first:])

    def summaries(self, draws: Matrix) -> Cube:
        """Draws x states x numbers that tell states apart."""
        if not self.learners:
            return self.chain.summaries(self.split(draws)[0])
        return np.dstack([learner.summaries(own) for learner, own in self._each(draws)])

    def collapses(self, values: Floats) -> list[Collapse | None]:
        return [learner.collapse(own) for learner, own in self._each(values)]

    def mended(self, run: Run) -> Floats:
        """The values of `run`, with any collapsed variance widened."""
        values = run.values.copy()
        for learner, own in self._each(values):
            if (collapse := learner.collapse(own)) and collapse.cells.any():
                learner.widen(own, collapse.extra)
        return values

    def fields(self, values: Floats) -> Parameters:
        """By the names and in the units of a model."""
        fields = self.chain.to_fields(self.split(values)[0])
        for prefix, (learner, own) in zip(self.training.requests, self._each(values), strict=True):
            fields |= {prefix + name: array for name, array in learner.to_fields(own).items()}
        return fields

    def factors(self, fields: Parameters) -> dict[str, Emission]:
        """By the prefix of their fields."""
        factors = {}
        for prefix, learner in zip(self.training.requests, self.learners, strict=True):
            names = (
                *(parameter.name for parameter in learner.request.family.parameters),
                "outliers",
            )
            own = {name: fields[prefix + name] for name in names if prefix + name in fields}
            factors[prefix] = learner.emission(own)
        return factors

    def emission(self, fields: Parameters) -> Emission | None:
        factors, family = list(self.factors(fields).values()), self.training.family
        return family.from_factors(factors, self.series.columns.names) if family else None

    def adopted(self, other: Task, run: Run) -> Floats:
        """The values here of a run of an `other` task, which left out other readings."""
        factors = other.factors(other.fields(other.mended(run))).values()
        own = (
            each.from_fields(factor) for each, factor in zip(self.learners, factors, strict=True)
        )
        return self._joined([other.split(run.values)[0], *own])

    def new_run(self, values: Floats) -> Run:
        return Run(values=values.copy())

    @contextmanager
    def _thread(self) -> Iterator[_Thread]:
        """Room for cycles, which one thread has to itself until the block ends."""
        try:
            thread = self._idle.pop()
        except IndexError:
            thread = self._new_thread()
        yield thread
        self._idle.append(thread)

    def _new_thread(self) -> _Thread:
        chain = self.chain.new_room(self.counted, self.objective)
        along = self.known and not self.options.bayes
        kernels = [
            learner.kernels_along(self.labels) if along else learner.kernels()
            for learner in self.learners
        ]
        spans = zip(kernels, self._spans[1:], strict=True)
        room = Room(
            learners=np.array(
                [[*map(address_of, k[:3]), *span] for k, span in spans], np.int64
            ).ravel(),
            spare=np.empty(len(chain.work.scores) if len(kernels) > 1 else 0),
            path=self.labels.copy() if self.known else np.empty(len(self.series), np.int32),
            counts=np.empty(self.states + self.states**2),
            **chain.fields,
        )
        return _Thread(chain, room, kernels)

    def release(self) -> None:
        self._idle.clear()

    def count_along(self, run: Run, path: Ints, picks: list[Ints], passes: int = 1) -> None:
        """Set `run` from the state that `path` gives each step, or each learner's component."""
        with self._thread() as (chain, _, kernels):
            self.chain.count(self.objective, chain, run.values, path, rough=not self.known)
            for at, (a, b) in enumerate(self._spans[1:]):
                for _ in range(passes):
                    self.learners[at].count(kernels[at], run.values[a:b], picks[at])
        run.values[self.held] = self.objective.held_values

    def cycle(self, run: Run, times: int, random: np.random.Generator | None = None) -> None:
        """Iterations of EM, or with `random`, sweeps of Gibbs sampling."""
        with self._thread() as (chain, room, _):
            self._cycle(run, chain.work, room, times, random)

    def _cycle(
        self, run: Run, work: Workspace, room: Room, times: int, random: np.random.Generator | None
    ) -> None:
        draw = random is not None
        step = cycle(self.objective, self.jumps, run, work, room, times, random or NO_RANDOM, draw)
        if step >= 0:
            raise self.impossible(step)

    def weigh_states(self, run: Run) -> tuple[Matrix, Matrix]:
        """The scores and the responsibilities under `run`, both T x K."""
        with self._thread() as ((work, *_), room, _):
            self._cycle(self.new_run(run.values), work, room, 1, None)
            shape = -1, self.states
            return work.scores.reshape(shape).copy(), work.responsibilities.reshape(shape).copy()

    def likeliest(self, run: Run) -> Ints:
        """The state of each step, by itself."""
        return (
            self.labels if self.known else self.weigh_states(run)[1].argmax(axis=1).astype(np.int32)
        )

    def filter(self, model: HMM, scores: Matrix) -> tuple[float, Floats]:
        """The log-likelihood, and how many of the steps each state explains."""
        with self._thread() as (chain, _, _):
            return self.chain.filter(model, chain, scores)

    def impossible(self, row: int) -> InvalidRequest:
        sequence, step = self.series.locate(row)
        timed = " Rates far too high for the gaps do so too." * bool(
            self.start and self.start.timed
        )
        return InvalidRequest(
            f"The zeros of start rule out step {step} of sequence {sequence}. "
            f"Replace them with small probabilities, or mend the data.{timed}",
            step,
        )
