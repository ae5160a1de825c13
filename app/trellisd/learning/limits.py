"""Sizing a fit before it starts, from the shape of its data alone."""

import math
from contextlib import suppress

from trellisd.cores import available_cores
from trellisd.errors import InvalidRequest, TooLarge
from trellisd.learning import bayes
from trellisd.learning.data import Labels
from trellisd.learning.em import Plan
from trellisd.learning.families.family import Family
from trellisd.learning.options import Options
from trellisd.learning.task import part_shapes, pass_work

_MEND = "Use fewer steps, states, features, restarts, iterations or draws."


def plan_fit(
    family: Family, counts: range, labels: Labels, has_start: bool, options: Options
) -> dict[int, Plan]:
    """A plan for each of the state `counts` that the data can support."""
    known = labels.complete
    counted = known and family.countable
    # Gibbs sampling gets half of the budget.
    budget = options.max_work / len(counts) / (1 + options.bayes)
    family.check_enough(counts[0], known)
    plans, work = {}, 0.0
    for count in counts:
        with suppress(InvalidRequest):
            family.check_enough(count, known)
            single = has_start or (count * family.components == 1)
            single |= known and family.components == 1
            each = pass_work(family, count, hidden=not counted)
            plans[count] = plan = Plan.of(options, count, each, budget, single)
            work += 3 * each if counted else plan.work
        if count not in plans:
            break
        sampling = bayes.least_work(family, count, known, options) if options.bayes else 0
        if work + sampling > options.max_work:
            raise TooLarge(
                f"This fit would take {(work + sampling) / 1e9:.3g} s of CPU or more, and the "
                f"limit is {options.max_work / 1e9:.3g} s. {_MEND}"
            )
        _check_memory(family, count, counted, plan.restarts, options)
    return plans


def _check_memory(family: Family, count: int, counted: bool, runs: int, options: Options) -> None:
    steps, parts = len(family.readings), count * family.components
    values = sum(map(math.prod, part_shapes(family, count).values()))
    moments = parts * family.moment_size**2
    scratch = steps * (4 + family.width + (0 if counted else 4 * count + parts * (parts > count)))
    # Data, scores and the model's JSON form are held once; the draws in several forms.
    shared = steps * (4 * family.width + count * (family.width > 0)) + (runs + 12) * (values + 500)
    if options.bayes:
        copies = 10 if options.keep_draws else 5
        shared += options.chains * (options.draws or bayes.KEPT) * (values + 4) * copies
    jobs = max(runs, options.chains * options.bayes)
    memory = 8 * (shared + jobs * (scratch + moments))
    if memory > options.max_memory:  # only now does the number of cores matter
        memory = 8 * (shared + min(jobs, available_cores()) * (scratch + moments))
    if memory > options.max_memory:
        raise TooLarge(
            f"This fit would take about {memory / 2**20:,.0f} MiB of memory, and the limit is "
            f"{options.max_memory / 2**20:,.0f} MiB. {_MEND}"
        )
