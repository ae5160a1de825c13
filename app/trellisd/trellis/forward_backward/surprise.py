"""Surprise: -log p(step | earlier steps) under a model, whatever the decoder makes of the steps."""

import math
from collections import deque
from weakref import WeakKeyDictionary

import numpy as np

from trellisd.compiled import Floats, Ints, Matrix, Sizes
from trellisd.trellis.cost import Cost, Shape
from trellisd.trellis.forward_backward._surprise import exponentiate, filter_steps
from trellisd.trellis.forward_backward._surprise import filter_room as filter_room
from trellisd.trellis.forward_backward._surprise import filter_step as filter_step
from trellisd.trellis.forward_backward._surprise_logs import list_feeders
from trellisd.trellis.model import Model
from trellisd.trellis.timeline import ONE_TABLE, Timeline

_NO_ROW = np.empty(0)
_surveys: WeakKeyDictionary[Model, tuple[Sizes, float]] = WeakKeyDictionary()


class Filter:
    """Follows one sequence. It keeps the rows from which a checkpoint may have to go on."""

    def __init__(self, model: Model) -> None:
        self._model, self._initial = model, model.initial
        self._feeders, self._least = survey(model)
        self._rows: deque[Floats] = deque()  # of the last committed step, and of those that wait

    @property
    def nbytes(self) -> int:
        return len(self._rows) * (128 + 2 * self._initial.nbytes)

    def take(self, scores: Floats, timeline: Timeline | None, uncommitted: int = 0) -> Floats:
        """The surprise of more steps, or NaN. Their T x K `scores` are flat, and known as valid."""
        rows, states = self._rows, len(self._initial)
        steps, before = len(scores) // states, rows[-1] if rows else _NO_ROW
        found, kept = np.empty(steps), np.empty(min(steps, uncommitted + 1) * states)
        moves = moves_along(self._model, timeline)
        filter_steps(self._initial, *moves, self._feeders, self._least, scores, before, kept, found)
        rows.extend([kept] if len(kept) == states else kept.reshape(-1, states))
        while len(rows) > uncommitted + 1:
            rows.popleft()
        return found

    def row_before(self, uncommitted: int) -> Floats:
        return self._rows[-uncommitted - 1]

    def restore(self, row: Floats) -> bool:
        """Start from what `row_before` gave. False if it cannot have given this."""
        self._rows.append(row)
        if len(row) != len(self._initial):
            return False
        top = row.max()
        return bool(
            row.min() >= 0 and 1e-100 < top < 1e6 if top > 0 else abs(np.exp(row).sum() - 1) < 1e-6
        )


def survey(model: Model) -> tuple[Sizes, float]:
    """Which states feed which, and a probability that no move is below."""
    if (found := _surveys.get(model)) is None:
        moves = np.zeros((len(model.states),) * 2) if model.varying else model.transitions
        found = _surveys[model] = list_feeders((moves > 0) | model.varying), float(moves.min())
    return found


def moves_along(model: Model, timeline: Timeline | None) -> tuple[Floats, Floats, Ints]:
    """Flat stacks of transition matrices and of their costs, and which leads into each step."""
    if timeline is None or timeline.costs is None:
        into = timeline.into if timeline else ONE_TABLE
        return model.transitions.ravel(), model.transition_costs.ravel(), into
    costs = timeline.costs.ravel()
    exponentiate(costs, transitions := np.empty(len(costs)))
    return transitions, costs, timeline.into


def surprises(model: Model, scores: Matrix, timeline: Timeline | None = None) -> Floats:
    """Of each step of a sequence, from valid T x K scores. A step that no path reaches has NaN."""
    return Filter(model).take(scores.ravel(), timeline)


def listed(surprise: Floats) -> list[float | None]:
    """As replies hold it."""
    numbers: list[float | None] = surprise.tolist()
    if math.isfinite(sum(numbers)):  # type: ignore[arg-type]
        return numbers
    return [each if math.isfinite(each) else None for each in surprise.tolist()]


def surprise_cost(shape: Shape, states: int, held: int = 0) -> Cost:
    """Of the pass, of the rows of `held` steps, and of the numbers in the reply."""
    work = shape.steps * (150 + 10 * states + 0.3 * states**2)
    spread = 8 * shape.steps * states * shape.listed
    return Cost(work, 64 * shape.steps + spread + held * (128 + 16 * states))
