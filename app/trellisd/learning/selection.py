"""Fitting each number of states that was asked for, and keeping the best by BIC."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from trellisd.compiled import Ints
from trellisd.hmm import HMM
from trellisd.learning.em import Schedule, Search
from trellisd.learning.kernels.structs import Run
from trellisd.learning.labels import Labels, name_states
from trellisd.learning.limits import plan_fit
from trellisd.learning.options import Options
from trellisd.learning.progress import Monitor
from trellisd.learning.readings import Training
from trellisd.learning.result import Fit, em_result
from trellisd.learning.task import Task
from trellisd.learning.trimming import search_trimmed
from trellisd.wire.replies import Selection


class Best(NamedTuple):
    fit: Fit
    search: Search
    runs: list[Run]  # best first
    rows: list[Selection]  # for each number of states


@dataclass(frozen=True)
class Problem:
    """All that a fit is asked, but for its readings and their emission."""

    labels: Labels
    counts: range  # of states
    names: tuple[str, ...] | None
    start: HMM | None
    options: Options
    monitor: Monitor

    def ids(self, states: int) -> tuple[str, ...]:
        return self.names or name_states(states, self.labels)

    def solve(self, training: Training, guess: Callable[[int], Ints] | None = None) -> Best:
        """`guess` gives a path to climb from, for a number of states, in place of a search."""
        rows: list[Selection] = []
        plan = plan_fit(training, self.counts, self.labels, self.start, self.options)
        for states, schedule in plan.items():
            path = self.labels.indices(self.ids(states)) if self.labels.complete else None
            path = guess(states) if guess and path is None else path
            search, runs = search_trimmed(training, path, partial(self._search, states, schedule))
            fit = em_result(search.task, runs[0])
            if all(fit.bic < row["bic"] for row in rows):
                best = Best(fit, search, runs, rows)
            rows.append(_row(fit))
            search.task.release()
        return best

    def _search(
        self, states: int, schedule: Schedule, training: Training, guess: Ints | None
    ) -> Search:
        ids = self.ids(states)
        task = Task(training, ids, self.labels.indices(ids), self.start, self.options, self.monitor)
        return Search(task, schedule, guess)


def _row(result: Fit) -> Selection:
    return Selection(
        states=len(result.model.states),
        log_likelihood=result.log_likelihood,
        aic=result.aic,
        bic=result.bic,
        converged=result.converged,
    )
