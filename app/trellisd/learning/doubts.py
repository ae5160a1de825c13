"""Sentences on what to distrust in a fit."""

from collections.abc import Iterator

import numpy as np

from trellisd.compiled import Floats
from trellisd.data import Series
from trellisd.errors import shown
from trellisd.learning.task import Task

_MOST = 20  # of each kind


def little_used(task: Task, usage: Floats) -> list[str]:
    return [
        f"State {state!r} explains about {used:.0f} of the steps, too few to learn much from."
        for state, used in zip(task.ids, usage, strict=True)
        if used < 1.5
    ][:_MOST]


def widened(task: Task, values: Floats) -> list[str]:
    """`values` has its states in their final order, and its variances not yet mended."""
    sentences = [
        f"The variance of {_column(learner.request.series, column)} in state "
        f"{task.ids[component // learner.components]!r} was widened, because {cause}."
        for learner, collapse in zip(task.learners, task.collapses(values), strict=True)
        # With `outliers`, a mixture may well spend a component on a heap or on a few readings.
        if collapse and not (learner.components > 1 and learner.request.options.get("outliers"))
        for component, column, cause in collapse.doubts()
    ]
    return list(dict.fromkeys(sentences))[:_MOST]


def far_outliers(task: Task) -> list[str]:
    requests = (learner.request for learner in task.learners if not learner.robust)
    series = (request.series for request in requests if not request.options.get("outliers"))
    return [text for each in series if each.columns.numeric for text in _outliers(each)][:_MOST]


def _outliers(series: Series) -> Iterator[str]:
    """Readings far outside the range of the others, unless three in a row show a real event."""
    for column, values in enumerate(series.values.T):
        sample = values[:: len(values) // 512 + 1]
        sample = np.sort(sample[~np.isnan(sample)])
        if len(sample) < 20:
            continue
        tail = min(len(sample) // 20, 3)
        bulk = sample[tail:-tail]
        low, high = bulk[0], bulk[-1]
        # Among many readings, it takes more to move a variance.
        far = min(max(bulk.std() * (len(values) / 10) ** 0.5, 2.5 * (high - low)), 8 * (high - low))
        rows = np.flatnonzero(np.abs(values - (low + high) / 2) > far)
        if high > low and len(rows) and not (rows[2:] - rows[:-2] == 2).any():
            sequence, step = series.locate(int(rows[0]))
            more = f", like {len(rows) - 1} more" * (len(rows) > 1)
            yield (
                f"The value {values[rows[0]]:g} of {_column(series, column)} at step {step} of "
                f"sequence {sequence} is far from the rest{more}. Send a glitch as null."
            )


def _column(series: Series, column: int) -> str:
    return f"column {shown(series.columns.name(column) or column)}"
