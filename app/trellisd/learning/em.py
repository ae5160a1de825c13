"""The search for the best fit: many starts, of which EM follows the promising ones to the end.

EM (Baum-Welch) only climbs to the nearest peak of the likelihood, and most peaks are not the best.
So every start gets a short trial, the best quarter a longer one, and the best two converge.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from trellisd.compiled import Floats, Ints
from trellisd.emissions.collapse import Collapse
from trellisd.hmm.moves import allowed_moves
from trellisd.learning.kernels.structs import Run
from trellisd.learning.options import Options
from trellisd.learning.progress import BATCH_WORK, finish_jobs, map_jobs
from trellisd.learning.starts import Starts
from trellisd.learning.task import Task

_MAX_ITERATIONS = 10_000
_SEARCH_WORK = 6e8  # nanoseconds that default starts may take, if there are more than a few
_FINISH_WORK = 3e10  # and a finalist's default iterations, if there are more than 1,000
_FINALISTS = 2
_FEW_STEPS = 20_000  # so few are quick to search, in case a guess at their states is poor
_START_WORK = 3e5  # of making a start, beside its passes


@dataclass(frozen=True)
class Schedule:
    """Every start gets a `trial` of iterations. It depends on sizes alone, never on a clock."""

    restarts: int
    trial: int
    max_iterations: int
    work: float  # the least that is worth starting on
    budget: float

    @classmethod
    def of(
        cls, options: Options, states: int, work: float, budget: float, single: bool
    ) -> Schedule:
        """`work` is that of one iteration, and `budget` the most for the whole search."""
        search = min(_SEARCH_WORK, budget / 8)
        # Chains find the top of a peak themselves, so they need fewer starts to find the peak.
        plenty = min((4 if options.bayes else 12) * states, 96)
        restarts = options.restarts or int(min(max(search / (30 * work), 6), plenty))
        restarts = 1 if single else restarts
        finalists = min(restarts, _FINALISTS)
        most = options.max_iterations or int(min(max(_FINISH_WORK / work, 1000), _MAX_ITERATIONS))
        trial = min(int(min(max(search / (2 * restarts * work), 8), 40)), most)
        trials = (restarts > 1) * restarts * (_START_WORK + 1.5 * trial * work)
        if options.tolerance != 0:
            most = min(most, max(int(min((budget - trials) / (2 * finalists * work), 1e12)), 30))
        needed = most if options.tolerance == 0 else min(most, 30)
        return cls(restarts, trial, most, trials + finalists * needed * work, budget)


class Search:
    """With a `guess` at each step's state, it climbs from there, and searches only small data."""

    def __init__(self, task: Task, schedule: Schedule, guess: Ints | None = None) -> None:
        self.task, self.schedule, self.guess = task, schedule, guess
        self.spent = 0.0
        # Of the best run that collapsed on repeated values: its objective, and its collapses.
        self._spike: tuple[float, list[Collapse]] | None = None

    def best_runs(self, near: Floats | None = None) -> list[Run]:
        """The runs that were followed to the end, best first. Values `near` the best are enough."""
        runs = self._search(near)
        best = self.merit(runs[0])
        if self._spike and self._spike[0] > best and self.spent < self.schedule.budget / 2:
            # Repeated values draw the best runs into collapse. Raise the floors, and search again.
            for collapse in self._spike[1]:
                collapse.prevent()
            runs = self._search(near)
        return runs

    def _search(self, near: Floats | None) -> list[Run]:
        task, schedule = self.task, self.schedule
        if task.counted:
            return [self._count()]
        if near is not None:
            return self._finish([task.new_run(near)])
        runs = self._finish([task.new_run(task.start_values)]) if task.start else []
        if len(runs) == schedule.restarts:
            return runs
        starts = Starts(task)
        if self.guess is not None and not task.known:
            make, tries = partial(starts.along, self.guess), 1 if task.components == 1 else 3
            runs = self._ranked(runs + self._contest("searching", make, range(tries)))
            if len(task.series) > _FEW_STEPS:
                return runs
        numbers = range(schedule.restarts - bool(task.start))
        runs = self._ranked(runs + self._contest("searching", starts.fresh, numbers))
        if schedule.restarts == 1 or task.states < 3 or task.known:
            return runs
        size = max(schedule.restarts // 2, 4)
        for first in range(0, task.states * size, size):
            if self.spent > schedule.budget / 2:
                break
            make = partial(starts.rearranged, *starts.survey(runs[0]))
            bar = self.merit(runs[0]) + 0.01
            better = self._contest("refining", make, range(first, first + size), bar)
            if not better:
                break
            runs = better + runs
        return runs

    def merit(self, run: Run) -> float:
        """The objective, less what collapsed variances add to it."""
        if not math.isfinite(run.objective):
            return -math.inf
        collapses = [each for each in self.task.collapses(run.values) if each]
        repeated = any(each.repeats.any() for each in collapses)
        if repeated and (not self._spike or run.objective > self._spike[0]):
            self._spike = run.objective, collapses
        return run.objective - sum(each.gain for each in collapses)

    def _count(self) -> Run:
        task = self.task
        task.monitor.begin("counting", 1, task.states)
        run = task.new_run(task.start_values if task.start else task.neutral)
        if task.start:
            first = np.zeros(len(task.labels), bool)
            first[task.bounds[:-1]] = True
            allowed = allowed_moves(task.start.weights, task.start.timed)
            moves = allowed[np.roll(task.labels, 1), task.labels]
            possible = np.where(first, task.start.initial[task.labels], moves) > 0
            if task.start.emission:
                scores = task.start.emission.score_series(task.series)
                possible &= scores[np.arange(len(scores)), task.labels] > -np.inf
            if not possible.all():
                raise task.impossible(int(possible.argmin()))
        # Moments about the means of a first pass lose no digits.
        task.count_along(run, task.labels, [task.labels] * len(task.learners), passes=2)
        run.converged = True
        return run

    def _contest(
        self, stage: str, make: Callable[[int], Run], numbers: range, bar: float = -math.inf
    ) -> list[Run]:
        """Try starts briefly, the best quarter for longer, and finish the best few above `bar`."""
        task, trial = self.task, self.schedule.trial
        second = max(len(numbers) // 4, _FINALISTS)
        task.monitor.begin(stage, len(numbers) * (1 + trial) + 2 * second * trial, task.states)
        runs = map_jobs(make, numbers, len(numbers) * task.work)
        if len(runs) > _FINALISTS:
            runs = self._advance(runs, trial)[:second]
            runs = self._advance(runs, min(3 * trial, self.schedule.max_iterations))[:_FINALISTS]
        # A run that would not reach the bar in many more iterations at its pace is given up.
        runs = [run for run in runs if not self.merit(run) + 20 * trial * run.gain < bar]
        return [run for run in self._finish(runs) if self.merit(run) >= bar]

    def _finish(self, runs: list[Run]) -> list[Run]:
        most = self.schedule.max_iterations
        left = sum(most - run.iterations for run in runs if not run.converged)
        if left:
            self.task.monitor.begin("converging", left, self.task.states)
        return self._advance(runs, most)

    def _advance(self, runs: list[Run], iterations: int) -> list[Run]:
        """Take each run to `iterations` or to convergence. Returns them best first."""
        task = self.task
        batch = max(int(BATCH_WORK / task.work), 1)

        def step(run: Run) -> bool:
            before = run.iterations
            task.cycle(run, min(batch, iterations - before))
            task.monitor.advance(run.iterations - before)
            return run.converged or run.iterations >= iterations

        going = [run for run in runs if not run.converged and run.iterations < iterations]
        self.spent -= task.work * sum(run.iterations for run in going)
        finish_jobs(step, going, len(going) * min(iterations, 100) * task.work)
        self.spent += task.work * sum(run.iterations for run in going)
        return self._ranked(runs)

    def _ranked(self, runs: list[Run]) -> list[Run]:
        # Rounded, so that rounding noise does not choose among runs that ended on one optimum.
        return sorted(runs, key=lambda run: -round(self.merit(run), 6)) if len(runs) > 1 else runs
