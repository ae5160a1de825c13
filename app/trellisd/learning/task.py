"""One fit with a settled number of states: its data, its priors and its runs."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from trellisd.compiled import Floats, Ints, Sizes
from trellisd.compiled.simd import LANES
from trellisd.errors import InvalidRequest
from trellisd.hmm import HMM
from trellisd.learning.families.collapse import Collapse
from trellisd.learning.families.family import Family, Parts
from trellisd.learning.kernels.few_states import TABLE_SIZE
from trellisd.learning.kernels.passes import COUNT, run_passes
from trellisd.learning.kernels.structs import POISSON, Problem, Run, Scratch
from trellisd.learning.options import Options, read_prior
from trellisd.learning.progress import Monitor

_TOLERANCE = 1e-4  # in log-likelihood, which has no unit
_NO_RANDOM = np.random.default_rng(0)  # for the passes that draw nothing


def part_shapes(family: Family, count: int) -> dict[str, tuple[int, ...]]:
    return {"initial": (count,), "transitions": (count, count)} | family.shapes(count)


def pass_work(family: Family, count: int, hidden: bool = True) -> float:
    """Rough nanoseconds of one pass over the data. Known states need no forward filter."""
    step = family.step_work(count) + (6 + 4 * count + count * count / 8 if hidden else 3)
    return 1500 + len(family.readings) * step + family.update_work(count) + 30 * count * count


class Task:
    def __init__(
        self,
        family: Family,
        states: tuple[str, ...],
        labels: Ints,
        start: HMM | None,
        options: Options,
        monitor: Monitor,
    ) -> None:
        self.family, self.states, self.labels = family, states, labels
        self.start, self.options, self.monitor = start, options, monitor
        self.count = len(states)
        self.known = bool(len(labels) and labels.min() >= 0)
        self.counted = self.known and family.countable
        self.shapes = part_shapes(family, self.count)
        self.work = pass_work(family, self.count)
        # With every label known, EM only fills in missing values, and can be taken all the way.
        default_tolerance = 1e-10 if self.known and family.components == 1 else _TOLERANCE
        self.problem = Problem(
            family=family.code,
            states=self.count,
            components=family.components,
            width=family.width,
            order=family.order,
            bounds=family.bounds,
            labels=labels,
            known=self.known,
            jump_axes=np.empty(0),
            tolerance=default_tolerance if options.tolerance is None else options.tolerance,
            **family.kernel_data(self.count),
            **self._priors(),
        )
        self.held_up = False  # whether the floors were raised against repeated values
        self._spare: list[Scratch] = []

    def _priors(self) -> dict[str, Any]:
        options, square = self.options, (self.count, self.count)
        if options.bayes:
            priors = self.family.bayes_prior(options.priors.get("emission"), self.count)
            moves = read_prior(options.priors.get("transitions"), "priors.transitions", 1.0, square)
        else:
            priors = self.family.smoothing_prior(options.smoothing, self.count)
            moves = np.full(square, options.smoothing)
        priors["transitions_prior"] = moves.reshape(-1)
        priors["initial_prior"] = np.full(self.count, 1.0 if options.bayes else options.smoothing)
        for name, allowed in self.allowed.items():
            priors[f"{name}_prior"] *= allowed.reshape(-1)
        return priors

    @cached_property
    def allowed(self) -> dict[str, Any]:
        """Where `start` has no zero."""
        parts = self.start_parts if self.start else {}
        return {name: parts[name] > 0 for name in parts.keys() & {"initial", "transitions", "rows"}}

    @cached_property
    def start_parts(self) -> Parts:
        assert self.start
        parts = {"initial": self.start.initial, "transitions": self.start.transitions}
        with np.errstate(all="ignore"):
            parts |= self.family.load(self.start.emission)
        variances = np.diagonal(parts.get("covariances", np.eye(1)), axis1=-2, axis2=-1)
        if variances.min() < 1e-100 or not all(abs(p).max() < 1e100 for p in parts.values()):
            raise InvalidRequest("start is out of all proportion to the data. Check its units.")
        return {name: values.reshape(self.shapes[name]) for name, values in parts.items()}

    @cached_property
    def groups(self) -> Sizes:
        """States share a group if no label, prior or zero of `start` tells them apart."""
        moves = self.problem.transitions_prior.reshape(self.count, self.count)
        rows = [self.problem.rows_prior.reshape(self.count, -1)]
        if self.family.code == POISSON:
            rows.append(self.problem.exposure_prior.reshape(self.count, -1))
        own = np.column_stack([*rows, np.diagonal(moves)])
        groups, leaders = np.arange(self.count), list[int]()
        for state in np.setdiff1d(groups, self.labels):
            for leader in leaders:
                swap = np.arange(self.count)
                swap[[state, leader]] = leader, state
                alike = np.array_equal(own[state], own[leader])
                if alike and np.array_equal(moves, moves[swap][:, swap]):
                    groups[state] = leader
                    break
            else:
                leaders.append(state)
        return groups

    @property
    def free_parameters(self) -> int:
        """A zero of `start` is not free, and nor is `initial` where it is the stationary law."""
        zeros = {name: int((~allowed).sum()) for name, allowed in self.allowed.items()}
        initial = self.count - 1 - zeros.pop("initial", 0)
        rest = self.count * (self.count - 1) + self.family.free_parameters(self.count)
        return rest - sum(zeros.values()) + initial * (not self.options.bayes)

    def split(self, values: Floats) -> Parts:
        """Views of the parameters in `values`, which may have leading axes."""
        parts, at = {}, 0
        for name, shape in self.shapes.items():
            size = math.prod(shape)
            parts[name] = values[..., at : at + size].reshape(values.shape[:-1] + shape)
            at += size
        return parts

    def collapse(self, run: Run) -> Collapse | None:
        return self.family.collapse(run, self.count, self.known)

    def mended(self, run: Run) -> Parts:
        """The parameters of `run`, with any collapsed variance widened."""
        parts = self.split(run.values)
        if collapse := self.collapse(run):
            flat = run.covariances.reshape(-1, *collapse.extra.shape[1:])
            parts["covariances"] = (flat + collapse.extra).reshape(self.shapes["covariances"])
        return parts

    def new_run(self, parts: Parts | None = None) -> Run:
        """A run from `parts`, or from states that are all like the data as a whole."""
        if parts is None:
            even = np.array(1 / self.count)
            parts = {"initial": even, "transitions": even} | self.family.neutral()
        values = np.zeros(sum(map(math.prod, self.shapes.values())))
        views = self.split(values)
        for name, part in parts.items():
            views[name][...] = part
        flat = {name: view.reshape(-1) for name, view in views.items()}
        return Run(values=values, usage=np.zeros(self.count * self.family.components), **flat)

    @contextmanager
    def scratch(self) -> Iterator[Scratch]:
        """Room for passes, which one thread has to itself until the block ends."""
        try:
            scratch = self._spare.pop()
        except IndexError:
            scratch = self._new_scratch()
        yield scratch
        self._spare.append(scratch)

    def _new_scratch(self) -> Scratch:
        family, count = self.family, self.count
        steps, parts = len(family.readings), count * family.components
        cells = 0 if self.counted else steps * count
        path = np.empty(steps, np.int32)
        return Scratch(
            table=np.empty(TABLE_SIZE),
            densities=np.empty(cells if count <= LANES else 0),
            scores=np.empty(cells),
            filtered=np.empty(cells),
            weights=np.empty(cells),
            parts=np.empty(steps * parts if parts > count else 0),
            path=path,
            picks=np.empty(steps, np.int32) if parts > count else path,
            starts=np.empty(count),
            moves=np.empty(count * count),
            tallies=np.empty(count * family.columns),
            exposure=np.empty(count * family.columns),
            moments=np.empty(parts * family.moment_size**2),
        )

    def release(self) -> None:
        self._spare.clear()

    def count_along(self, run: Run, path: Ints, picks: Ints | None = None, passes: int = 1) -> None:
        """Set `run` from the steps that `path` gives to each state."""
        with self.scratch() as scratch:
            scratch.path[:] = path
            if picks is not None:
                scratch.picks[:] = picks
            self.run_passes(run, scratch, COUNT, passes)

    def run_passes(
        self,
        run: Run,
        scratch: Scratch,
        mode: int,
        passes: int,
        random: np.random.Generator = _NO_RANDOM,
    ) -> None:
        step = run_passes(self.problem, run, scratch, mode, passes, random)
        if step >= 0:
            raise self.impossible(step)

    def impossible(self, step: int) -> InvalidRequest:
        bounds = np.cumsum([0, *self.family.lengths])
        sequence = int(np.searchsorted(bounds, step, "right")) - 1
        step -= int(bounds[sequence])
        return InvalidRequest(
            f"The zeros of start rule out step {step} of sequence {sequence}. "
            "Replace them with small probabilities, or mend the data.",
            step,
        )
