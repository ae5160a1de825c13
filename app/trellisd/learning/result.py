"""What a fit returns, and how parameters become a model."""

import math
from collections.abc import Iterable

import numpy as np

from trellisd.compiled import Floats, Matrix
from trellisd.emissions.learner import Parameters
from trellisd.hmm import HMM
from trellisd.learning import doubts
from trellisd.learning.alignment import Orders, align
from trellisd.learning.baseline import measure_baseline
from trellisd.learning.kernels.structs import Run
from trellisd.learning.task import Task
from trellisd.wire.replies import Fit as Fit


def em_result(task: Task, run: Run) -> Fit:
    both = np.stack([task.mended(run), run.values])
    if not task.start or (task.options.restarts or 1) > 1:
        _renumber(task, both, 1)
    stopped = "converged" if run.converged else "max_iterations"
    warnings = doubts.widened(task, both[1])
    if not run.converged and task.options.tolerance != 0:
        warnings.insert(0, f"EM had not converged after {run.iterations} iterations.")
    return assess(task, task.fields(both[0]), stopped, run.iterations, warnings)


def in_order(task: Task, draws: Matrix) -> Matrix:
    """Renumber the states and components of each draw to agree, in rising or starting order."""
    ordered = draws.copy()
    _renumber(task, ordered, len(draws))
    return ordered


def _renumber(task: Task, draws: Matrix, judged: int) -> None:
    """In place. If only the first draw is `judged`, the others follow it."""
    start = task.start_values[None] if task.start else None
    like = None if start is None else task.summaries(start)[0]
    orders = align(task.summaries(draws[:judged]), task.groups, like)
    chain, *factors = task.split(draws)
    for arrays in chain, *factors:
        _reorder(arrays.values(), orders)
    _reorder([array.swapaxes(1, 2) for name, array in chain.items() if name != "initial"], orders)
    for at, (learner, arrays) in enumerate(zip(task.learners, factors, strict=True), 1):
        if learner.components == 1 or learner.held:
            continue
        summaries = learner.component_summaries(task.split(draws[:judged])[at])
        likes = None if start is None else learner.component_summaries(task.split(start)[at])[0]
        # A component whose weight must stay 0 keeps its place.
        groups = learner.priors[0, : summaries[0, ..., 0].size].reshape(task.states, -1) > 0
        for state in range(task.states):
            like = None if likes is None else likes[state]
            orders = align(summaries[:, state], groups[state].astype(np.int64), like)
            _reorder([array[:, state] for array in arrays.values()], orders)


def _reorder(arrays: Iterable[Floats], orders: Orders) -> None:
    for array in arrays:
        array[:] = array[np.arange(len(array))[:, None], orders]


def assess(
    task: Task, fields: Parameters, stopped: str, iterations: int, warnings: list[str]
) -> Fit:
    """Make the model, and score the data with that very model."""
    fields = fields | task.outliers
    fields |= {name: held for name, held in task.training.fixed.items() if name in fields}
    model = HMM(task.ids, emission=task.emission(fields), **task.chain.model_arguments(fields))
    if model.emission:
        scores = model.emission.score_series(task.series)
        model = model.with_baseline(measure_baseline(model.emission, task.series, scores))
    else:
        scores = np.zeros((0 if task.known else len(task.series), task.states))
    log_likelihood, usage = _score(task, model, scores)
    seen = sum(learner.request.features_seen for learner in task.learners)
    size = np.count_nonzero(seen) or np.count_nonzero(task.labels >= 0)
    aic = 2 * task.free_parameters - 2 * log_likelihood
    bic = task.free_parameters * math.log(size) - 2 * log_likelihood
    warnings = doubts.little_used(task, usage) + warnings + doubts.far_outliers(task)
    warnings += task.chain.doubts()
    return Fit(
        model, log_likelihood, aic, bic, stopped == "converged", stopped, iterations, warnings
    )


def _score(task: Task, model: HMM, scores: Matrix) -> tuple[float, Floats]:
    """The log-likelihood of the readings and labels together, and each state's share of steps."""
    labels, emission = task.labels, model.emission
    if task.known:
        moves = task.chain.path_logs(model, labels)
        total = (scores[np.arange(len(labels)), labels].sum() if emission else 0) + moves.sum()
        return float(total), np.bincount(labels, minlength=task.states).astype(np.float64)
    if len(labels):
        scores[(labels[:, None] >= 0) & (labels[:, None] != np.arange(task.states))] = -np.inf
    return task.filter(model, scores)
