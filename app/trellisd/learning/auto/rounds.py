"""Choosing an emission and fitting it, in turn."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from trellisd.compiled import Ints, Matrix
from trellisd.emissions.draws import choose
from trellisd.errors import TooLarge
from trellisd.learning.auto.families import choose_family, choose_only_family
from trellisd.learning.auto.layouts import choose_layout
from trellisd.learning.auto.pilot import Pilot
from trellisd.learning.auto.survey import Survey
from trellisd.learning.auto.trials import Fitter, Part
from trellisd.learning.auto.wording import describe
from trellisd.learning.limits import plan_fit
from trellisd.learning.options import Options
from trellisd.learning.progress import Monitor
from trellisd.learning.readings import Training
from trellisd.learning.selection import Best, Problem

_ROUNDS = 3
_COLUMN_WORK = 2e7  # nanoseconds to try the families on one state of one column


def fit_automatically(
    fit: Fitter, survey: Survey, problem: Problem, read: Callable[[Any, Options], Training]
) -> tuple[Best, list[str]]:
    """The fit, and what was chosen. `read` gives the readings for an emission."""
    labels, options, monitor = problem.labels, problem.options, problem.monitor
    problem = _within_limits(survey, problem)
    limits = {"max_work": problem.options.max_work, "max_memory": options.max_memory}
    limits = {name: limit for name, limit in limits.items() if limit < np.inf}
    trial = partial(fit, seed=options.seed, progress=lambda _: monitor.advance(0), **limits)
    pilot = cache(partial(Pilot, trial, survey))
    if not labels.names and len(problem.counts) == 1 < problem.counts[0]:
        # Far readings that recur are a state, if the user counts one more than the others show.
        fuller, ids = survey.with_spare_state(), problem.ids(problem.counts[0])
        if fuller and pilot().has_spare(partial(trial, restarts=options.restarts), ids):
            survey, options = fuller, replace(options, spare_state=True)
            pilot = cache(partial(Pilot, trial, survey))

    @cache
    def rough(states: int) -> Matrix:
        monitor.begin("exploring", 1, states)
        known = np.array([*labels.names, None], object)[labels.codes]
        given = survey.split(known) if labels.names else None
        return pilot().weigh(
            partial(trial, labels=given, restarts=options.restarts), problem.ids(states)
        )

    states = min(max(problem.counts[0], 2), problem.counts[-1])
    # Over a range of states, a narrow normal law at a steady value misleads BIC.
    pick = choose_only_family if len(survey.columns) == len(problem.counts) == 1 else choose_family
    keys, weights = None, None
    for number in range(1 if labels.complete else _ROUNDS):
        if labels.complete:
            path = labels.indices(problem.ids(states))
        else:  # drawn, since the likeliest states would cut off the tails where they overlap
            weights = rough(states) if weights is None else weights
            path = choose(weights, np.arange(len(weights), dtype=np.int32), options.random(5))
        families = _choose_families(partial(pick, trial), survey, monitor, path, states)
        if keys == (keys := [states, *(part.key for part in families)]):
            break
        monitor.begin("comparing", 1, states)
        parts = _merged(survey, choose_layout(trial, survey, families, path, labels.complete))
        guess = partial(_likeliest, rough, weights if number else None)
        training = read(_emission(survey, parts), options)
        best = _with_tolerance(problem, survey, parts).solve(training, guess)
        if not labels.complete:
            weights = best.search.task.weigh_states(best.runs[0])[1]
            states = best.search.task.states
    return best, describe(survey, parts, list(best.search.task.training.requests.values()))


def _within_limits(survey: Survey, problem: Problem) -> Problem:
    """Refuse at once what is plainly too large. Each of the fits gets a share of the work."""
    options, width = problem.options, len(survey.columns)
    if (work := _COLUMN_WORK * width * problem.counts[0]) > options.max_work / 2:
        raise TooLarge(
            f"Choosing families for {width:,} columns and {problem.counts[0]:,} states would take "
            f"{work / 1e9:.3g} s of CPU, and the limit is {options.max_work / 2e9:.3g} s. "
            "Name a family, or use fewer columns or states."
        )
    options = replace(options, max_work=options.max_work / (2 if problem.labels.complete else 4))
    plan_fit(Training(survey.series, None, {}), problem.counts, problem.labels, None, options)
    return replace(problem, options=options)


def _with_tolerance(problem: Problem, survey: Survey, parts: list[Part]) -> Problem:
    """EM can creep for long on many readings, and a mixture's last gains change no state."""
    if problem.options.tolerance is not None:
        return problem
    mixed = any(part.type == "gaussian_mixture" for part in parts)
    each, horizon = (1e-4, 20) if mixed else (1e-6, 1000)
    tolerance = max(each * len(survey.series), 0.01)
    return replace(problem, options=replace(problem.options, tolerance=tolerance, horizon=horizon))


def _likeliest(rough: Callable[[int], Matrix], latest: Matrix | None, states: int) -> Ints:
    weights = latest if latest is not None and latest.shape[1] == states else rough(states)
    path: Ints = weights.argmax(axis=1).astype(np.int32)
    return path


def _choose_families(
    pick: Callable[..., Part], survey: Survey, monitor: Monitor, path: Ints, states: int
) -> list[Part]:
    monitor.begin("choosing", len(survey.columns), states)
    parts = []
    for column in survey.columns:
        # With one state, a mixture would stand in for the others.
        parts.append(pick(column, path, mixtures=states > 1))
        monitor.advance(1)
    return parts


def _merged(survey: Survey, parts: list[Part]) -> list[Part]:
    """In the data's order. Columns of one family share a part, if it keeps them independent."""
    places = {column.name: at for at, column in enumerate(survey.columns)}
    merged: dict[Any, Part] = {}
    for part in parts:
        alone = len(part.columns) > 1 or part.type in ("categorical", "gaussian_mixture")
        if (key := part.key if alone else (part.type, part.options)) in merged:
            options = (("covariance", "diagonal"),) if part.type == "gaussian" else part.options
            part = Part(part.type, merged[key].columns + part.columns, options)
        merged[key] = part._replace(
            columns=tuple(sorted(part.columns, key=lambda c: places[c.name]))
        )
    return sorted(merged.values(), key=lambda part: places[part.names[0]])


def _emission(survey: Survey, parts: list[Part]) -> dict[str, Any]:
    requests = [part.request(guarded=True) for part in parts]
    if len(parts) == 1:
        return requests[0] if survey.named else requests[0] | {"features": None}
    return {"type": "independent", "parts": requests, "features": [c.name for c in survey.columns]}
