"""What a fit returns, and how parameters become a model."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from trellisd.compiled import Floats
from trellisd.hmm import HMM
from trellisd.hmm.forward_backward import forward_filter
from trellisd.learning.alignment import Orders, align
from trellisd.learning.families.collapse import conditional_variances
from trellisd.learning.families.family import Parts
from trellisd.learning.families.mixture import MixtureFamily
from trellisd.learning.kernels.structs import Run
from trellisd.learning.task import Task


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model, and how far to trust it.

    `stopped` is "converged", or the limit that ended the fit: "max_iterations", "draws" or
    "budget". `iterations` counts EM iterations, or the sweeps of each chain. `selection` has a row
    for each state count tried. `posterior` has a row for each parameter, and `draws` maps the
    model's fields to arrays of chains x draws x the field's shape.
    """

    model: HMM
    log_likelihood: float
    aic: float
    bic: float
    stopped: str
    iterations: int
    warnings: list[str] = field(default_factory=list)
    selection: list[dict[str, Any]] | None = None
    posterior: list[dict[str, Any]] | None = None
    draws: dict[str, Floats] | None = None

    @property
    def converged(self) -> bool:
        return self.stopped == "converged"

    def to_dict(self) -> dict[str, Any]:
        draws = self.draws and {name: values.tolist() for name, values in self.draws.items()}
        reply = vars(self) | {"model": self.model.to_dict(), "draws": draws}
        present = {name: value for name, value in reply.items() if value is not None}
        return present | {"converged": self.converged}


def em_result(task: Task, run: Run) -> Fit:
    parts = task.mended(run)
    if not task.start:
        parts = in_order(task, {name: part[None] for name, part in parts.items()})
        parts = {name: part[0] for name, part in parts.items()}
    stopped = "converged" if run.converged else "max_iterations"
    fields, chain = task.family.fields(parts), (parts["transitions"], parts["initial"])
    fit = assess(task, fields, *chain, stopped, run.iterations)
    if not run.converged and task.options.tolerance != 0:
        fit.warnings.append(f"EM had not converged after {run.iterations} iterations.")
    if task.collapse(run) or _is_held_up(task, run):
        fit.warnings.append(
            "A variance was widened, because a state's readings are constant, repeated, "
            "duplicated or too few to show a spread."
        )
    return fit


def _is_held_up(task: Task, run: Run) -> bool:
    if not task.held_up:
        return False
    covariances = run.covariances.reshape(-1, task.family.width, task.family.width)
    return bool((conditional_variances(covariances) <= 1.001 * task.problem.floors).any())


def in_order(task: Task, draws: Parts) -> Parts:
    """Renumber the states and components of each draw to agree, in rising or starting order."""
    family = task.family
    start = task.start and task.split(task.new_run(task.start_parts).values[None])
    orders = align(family.traits(draws), task.groups, family.traits(start)[0] if start else None)
    draws = {name: _reordered(part, orders, 1) for name, part in draws.items()}
    draws["transitions"] = _reordered(draws["transitions"], orders, 2)
    if isinstance(family, MixtureFamily):
        traits = family.component_traits(draws)
        priors = task.problem.rows_prior.reshape(task.count, -1)
        for state, prior in enumerate(priors):
            like = family.component_traits(start)[0, state] if start else None
            orders = align(traits[:, state], (prior > 0).astype(np.int64), like)
            for name in draws.keys() - {"initial", "transitions"}:
                draws[name][:, state] = _reordered(draws[name][:, state], orders, 1)
    return draws


def _reordered(part: Floats, orders: Orders, axis: int) -> Floats:
    if axis == 2:
        return np.take_along_axis(part, orders[:, None, :], axis=2)
    return part[np.arange(len(part))[:, None], orders]


def assess(
    task: Task, fields: Parts, moves: Floats, initial: Floats | None, stopped: str, iterations: int
) -> Fit:
    """Make the model, and score the data with that very model."""
    model = HMM(task.states, moves, initial, task.family.emission(fields))
    log_likelihood, usage = _score(task, model)
    size = task.family.observed or np.count_nonzero(task.labels >= 0)
    warnings = [
        f"State {state!r} explains about {used:.0f} of the steps, too few to learn much from."
        for state, used in zip(task.states, usage, strict=True)
        if used < 1.5
    ]
    aic = 2 * task.free_parameters - 2 * log_likelihood
    bic = task.free_parameters * math.log(size) - 2 * log_likelihood
    return Fit(model, log_likelihood, aic, bic, stopped, iterations, warnings[:20])


def _score(task: Task, model: HMM) -> tuple[float, Floats]:
    """The log-likelihood of the readings and labels together, and each state's share of steps."""
    readings, bounds, labels = task.family.readings, task.family.bounds, task.labels
    emission, steps = model.emission, np.arange(len(labels))
    if emission is None:
        scores = np.zeros((0 if task.known else len(readings), task.count))
    elif emission.history:
        scores = np.concatenate([emission.score(readings[a:b]) for a, b in pairwise(bounds)])
    else:
        scores = emission.score(readings)
    if task.known:
        costs = model.transition_costs[np.roll(labels, 1), labels]
        costs[bounds[:-1]] = model.initial_costs[labels[bounds[:-1]]]
        total = (scores[steps, labels].sum() if emission else 0) - costs.sum()
        return float(total), np.bincount(labels, minlength=task.count).astype(np.float64)
    if len(labels):
        scores[(labels[:, None] >= 0) & (labels[:, None] != np.arange(task.count))] = -np.inf
    with task.scratch() as scratch:
        filtered, predicted = (a.reshape(scores.shape) for a in (scratch.filtered, scratch.weights))
        total, _ = forward_filter(
            model.initial, model.transitions, scores, bounds, filtered, predicted
        )
        return float(total), np.ones(len(filtered)) @ filtered
