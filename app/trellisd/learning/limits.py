"""Sizing a fit before it starts, from the shape of its data alone."""

from trellisd.cores import available_cores
from trellisd.errors import InvalidRequest, TooLarge
from trellisd.hmm import HMM
from trellisd.learning import bayes
from trellisd.learning.em import Schedule
from trellisd.learning.labels import Labels
from trellisd.learning.options import Options
from trellisd.learning.readings import Training
from trellisd.learning.task import Size

_MEND = "Use fewer steps, states, features, restarts, iterations or draws."


def plan_fit(
    training: Training, counts: range, labels: Labels, start: HMM | None, options: Options
) -> dict[int, Schedule]:
    """A schedule for each of the state `counts` that the data can support."""
    known = labels.complete
    # Gibbs sampling gets half of the budget.
    budget = options.max_work / len(counts) / (1 + options.bayes)
    schedules: dict[int, Schedule] = {}
    work = 0.0
    for states in counts:
        learners = training.learners(states)
        for needed, usable in (learner.readings_needed() for learner in learners):
            if usable < needed and schedules:
                return schedules
            if usable < needed:
                raise InvalidRequest(
                    f"Too little data: {states} states of this kind need at least {needed} "
                    f"readings, and {usable} can be used. Give more data, or use fewer states or "
                    "fewer parameters."
                )
        chain = training.chain(states, start, options.smoothing)
        size, counted = Size.of(training.series, chain, learners), known
        counted &= all(learner.countable for learner in learners)
        unmixed = all(learner.components == 1 for learner in learners)
        single, each = (
            (start is not None and not options.restarts) or (unmixed and (known or states == 1)),
            size.cycle_work(not counted),
        )
        schedules[states] = schedule = Schedule.of(options, states, each, budget, single)
        work += 3 * each if counted else schedule.work
        sampling = bayes.least_work(size, known, options) if options.bayes else 0
        if work + sampling > options.max_work:
            raise TooLarge(
                f"This fit would take {(work + sampling) / 1e9:.3g} s of CPU or more, and the "
                f"limit is {options.max_work / 1e9:.3g} s. {_MEND}"
            )
        _check_memory(size, counted, schedule.restarts, options)
    return schedules


def _check_memory(size: Size, counted: bool, runs: int, options: Options) -> None:
    workspace = size.room + size.steps * (4 + size.width + (0 if counted else 4 * size.states))
    # Data, scores and the model's JSON form are held once; the draws in several forms.
    shared = size.steps * (4 * size.width + size.states * (size.width > 0))
    shared += (runs + 12) * (size.values + 500)
    if options.bayes:
        copies = 10 if options.keep_draws else 5
        shared += options.chains * (options.draws or bayes.KEPT) * (size.values + 4) * copies
    jobs = max(runs, options.chains * options.bayes)
    memory = 8 * (shared + jobs * workspace)
    if memory > options.max_memory:  # only now does the number of cores matter
        memory = 8 * (shared + min(jobs, available_cores()) * workspace)
    if memory > options.max_memory:
        raise TooLarge(
            f"This fit would take about {memory / 2**20:,.0f} MiB of memory, and the limit is "
            f"{options.max_memory / 2**20:,.0f} MiB. {_MEND}"
        )
