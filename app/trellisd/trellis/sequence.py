"""Reading a whole sequence, in any form, into a layout and flat scores."""

from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trellisd.checks import flatten
from trellisd.data import Series, infer_columns, is_table
from trellisd.errors import InvalidRequest, NoPath, TooLarge, TrellisError
from trellisd.trellis.cost import Cost, Shape
from trellisd.trellis.history import History
from trellisd.trellis.kernels import forward
from trellisd.trellis.lattice import Lattice, as_candidates
from trellisd.trellis.layout import TrellisLayout, fixed_layout
from trellisd.trellis.model import Scorer
from trellisd.trellis.settings import Settings
from trellisd.trellis.steps import FLOAT64, Form, guess_form, read_some
from trellisd.trellis.timeline import Timeline
from trellisd.trellis.transitions import GivenCost, GraphCost

_SIZED = (list, tuple, dict, Series)


def read_sequence(
    settings: Settings, data: Any, form: Form | None, times: Any = None
) -> tuple[TrellisLayout, NDArray[np.float64], int, Timeline | None]:
    """The layout, the scores of all steps end to end, the number of steps, and any timeline."""
    # The commonest call, for which the checks below would cost as much as hundreds of steps.
    if type(data) is np.ndarray and data.ndim == 2 and form is None and not settings.scorer:
        steps, width = data.shape
        layout = settings.layouts.get(width)
        untimed = times is None and not settings.by_step
        if layout and steps and untimed and data.dtype is FLOAT64 and data.flags.aligned:
            return layout, data.ravel(), steps, None
    form, data, timeline = read_some(settings, data, form, times)
    if form == "observations" and settings.scorer:
        data = score_readings(settings.scorer, data.values, timeline)
    if form != "steps":
        if not callable(settings.transition):
            layout = fixed_layout(settings, data.shape[1]).along(timeline)
            return layout, data.ravel(), len(data), timeline
        data = as_candidates(data, settings.state_set)
    lattice = Lattice(settings)
    scores = lattice.write(data, 0, 0)
    return lattice.along(timeline), scores, len(data), timeline


def score_readings(
    scorer: Scorer, readings: NDArray[np.float64], timeline: Timeline | None
) -> NDArray[np.float64]:
    if scorer.history and timeline and timeline.anew:
        return History(scorer).score(readings, timeline.anew)
    return scorer.score(readings)


def failure(outcome: int, t: int) -> TrellisError:
    """The error for a kernel that failed at step `t`."""
    if outcome == forward.BAD_SCORE:
        return InvalidRequest(
            f"Step {t} has a score that is NaN or +Infinity. "
            "Use finite numbers; -Infinity rules a state out.",
            t,
        )
    if outcome == forward.OVERFLOW:
        return InvalidRequest(
            f"The total score overflows at step {t}. Scale the scores and costs down.", t
        )
    if outcome == forward.IMPRECISE:
        return InvalidRequest(
            f"Precision is lost at step {t}: the paths that now lead were behind by over 1e12, and "
            "rounding hides which is best. Rule states and moves out with null rather than a huge "
            "number, and send a wild reading as null.",
            t,
        )
    if outcome == forward.TOO_SLOW:
        return TooLarge(
            f"The message ran out of time at step {t}, as its steps keep overturning the paths "
            "before them. Send fewer steps at a time, or use a shorter lag.",
            t,
        )
    if outcome == forward.NO_CANDIDATE:
        return NoPath(
            f"Every state is ruled out at step {t}. "
            "Leave one possible, or send null for a step with no evidence.",
            t,
        )
    if t == 0:
        return NoPath(
            "No path starts at step 0: initial rules out every state that fits it. "
            "Give such a state an initial probability above 0.",
            t,
        )
    return NoPath(
        f"No path reaches step {t}: every move into it is forbidden. "
        "Allow such a move, or set on_break to 'restart' to begin a new segment there.",
        t,
    )


def measure(settings: Settings, data: Any, form: Form | None, width: int = 0) -> tuple[Shape, Cost]:
    """The shape of unchecked steps, after ones `width` wide, and the cost of reading them."""
    steps, form, states = _length(data), form or guess_form(settings, data), settings.state_set
    parts = states.parts if states else 1
    if form == "steps" and steps and isinstance(data, list | tuple):
        return _measure_lists(settings, data, width, parts)
    size = len(states.ids) if states else width
    if not size and is_table(data):
        size = infer_columns([data]).width
    elif not size and steps and not isinstance(data, dict):
        size = _length(next((row for row in data if row is not None), None))
    cells = steps * size
    work, memory = 0.0, 8 * cells
    if form == "observations" and (emission := settings.scorer):
        work, memory = steps * emission.work, memory + 8 * steps * emission.width
    if isinstance(data, list):
        work, memory = work + 30 * (steps if work else cells), memory + 8 * cells
    return Shape(steps, size, cells, False, parts), Cost(work, memory)


def _measure_lists(settings: Settings, steps: Any, width: int, parts: int) -> tuple[Shape, Cost]:
    widths = list(map(len if set(map(type, steps)) == {list} else _length, steps))
    transition, edges = settings.transition, 0
    size, cells = max(width, *widths), sum(widths)
    if isinstance(steps[0], list) and steps[0]:  # a candidate may also inherit its state's vector
        parts = max(parts, _length(_field(steps[0][0], "value")))
    if isinstance(transition, GraphCost):
        edges = len(steps) * min(len(transition.edges), size * size)
    elif isinstance(transition, GivenCost):
        edges = _count_costs(flatten(step for step in steps if isinstance(step, list)))
    by_edge = 10 if isinstance(transition, GraphCost) else 70
    work = 30_000 + 300 * len(steps) + (250.0 + 70 * parts) * cells + by_edge * edges
    memory = (300 + 24 * parts) * cells + 60 * edges
    return Shape(len(steps), size, cells, True, parts, edges / len(steps)), Cost(work, memory)


def _count_costs(candidates: list[Any]) -> int:
    try:
        return sum(map(len, map(dict.get, candidates, repeat("costs_from"), repeat(()))))
    except TypeError:
        return sum(_length(_field(each, "costs_from")) for each in candidates)


def _field(candidate: Any, name: str) -> Any:
    return candidate.get(name) if isinstance(candidate, dict) else getattr(candidate, name, None)


def _length(value: Any) -> int:
    sized = isinstance(value, _SIZED) or (hasattr(value, "ndim") and value.ndim)
    return len(value) if sized else 0
