"""What a decode would cost, judged from sizes alone, so that a server can refuse it in time."""

from typing import Any, NamedTuple

from trellisd.trellis.full_path import paths_wanted
from trellisd.trellis.kernels.few import MOST_STATES
from trellisd.trellis.kernels.search import BLOCK_NODES, LEAST_BLOCK, MOST_AHEAD
from trellisd.trellis.layout import MOST_TABULATED
from trellisd.trellis.scores import Form, guess_form
from trellisd.trellis.settings import Settings
from trellisd.trellis.transitions import DistanceCost, GivenCost, GraphCost, MatrixCost

_SIZED = (list, tuple, dict)


class Estimate(NamedTuple):
    steps: int
    states: int  # in the widest step
    cells: int  # scores in all
    work: float  # rough nanoseconds on ordinary data
    memory: int  # rough bytes, with the reply's records but without `table_bytes`
    worst_work: float  # on data that makes a fixed-lag decoder redo its window at every step
    step_work: float = 0.0  # of redoing one step


def _length(value: Any) -> int:
    sized = isinstance(value, _SIZED) or (hasattr(value, "ndim") and value.ndim)
    return len(value) if sized else 0


def _parts(settings: Settings, data: Any = None) -> int:
    """The length of the values that distances are measured between."""
    values = [settings.state_set.longest_value] if settings.state_set else []
    for step in data[:1] if data else ():
        for candidate in step[:1] if isinstance(step, list) else ():
            value = candidate.get("value") if isinstance(candidate, dict) else None
            values.append(getattr(candidate, "value", value))
    return max([1, *map(_length, values)])


def _is_dense(settings: Settings) -> bool:
    return settings.model is not None or isinstance(settings.transition, MatrixCost)


def table_bytes(settings: Settings, width: int = 0) -> int:
    """The memory that settings hold once they have decoded `width` states."""
    size = len(settings.state_set.ids) if settings.state_set else width
    transition, tables = settings.transition, 0
    if _is_dense(settings) or size <= MOST_STATES:
        tables = 3 + 3 * settings.confidence
    elif isinstance(transition, DistanceCost) and size <= MOST_TABULATED:
        tables = 3 * (_parts(settings) > 1) + 3 * settings.confidence
    edges = len(transition.edges) if isinstance(transition, GraphCost) else 0
    return 2000 + 150 * size + 300 * edges + 8 * tables * size * size


def _step_work(settings: Settings, size: int, listed: Any) -> float:
    """Of one step over `size` states. `listed` holds the steps if they are candidate lists."""
    transition, layers = settings.transition, settings.min_duration
    pair = 0.0  # the work on each pair of states, where a step visits them all
    work = 10.0 + size * (1 if layers == 1 else 4 * layers)
    if _is_dense(settings):
        pair = 3 if listed else 0.1
    elif isinstance(transition, DistanceCost):
        parts = _parts(settings, listed)
        if parts > 1:
            tabulated = not listed and size <= MOST_TABULATED
            pair = 0.1 if tabulated else 60 if transition.metric == "haversine" else 3 + parts
        else:
            work += 10 * size + 0.3 * size * size * settings.early_commit
        if settings.confidence:
            work += size * size * (0.5 if not listed and size <= MOST_TABULATED else 20 + 2 * pair)
    elif isinstance(transition, GraphCost) and not listed:
        work += len(transition.edges) * (2 + 40 * settings.confidence)
    elif callable(transition):
        pair = 300
    if settings.confidence:
        work += 60 * size * layers + (8 * pair if pair > 1 else 3 * pair) * size * size
    if settings.n_best > 1 and layers > 1:
        pair += 0.3 * layers
    return (work + pair * size * size) * (3 if settings.early_commit else 1)


def reply_work(settings: Settings) -> float:
    """Of writing one step into a reply."""
    return 500 if settings.explain else 60


def _count_edges(settings: Settings, steps: Any, size: int) -> int:
    """The moves that are listed one by one when candidate lists are laid out."""
    if isinstance(settings.transition, GraphCost):
        return len(steps) * min(len(settings.transition.edges), size * size)
    if not isinstance(settings.transition, GivenCost):
        return 0
    return sum(
        _length(each.get("costs_from") if type(each) is dict else getattr(each, "costs_from", ()))
        for step in steps
        if isinstance(step, list)
        for each in step
    )


def estimate(
    settings: Settings, data: Any, form: Form | None = None, *, held: int = 0, width: int = 0
) -> Estimate:
    """Bad data gives no error here, but some estimate.

    For a stream, `held` counts its uncommitted steps, which have up to `width` candidates each.
    """
    steps, form = _length(data), form or guess_form(settings, data)
    size = len(settings.state_set.ids) if settings.state_set else width
    listed = data if form == "steps" and isinstance(data, list | tuple) else None
    if listed:
        widths = list(map(_length, listed))
        size, cells = max(width, *widths), sum(widths)
        edges = _count_edges(settings, listed, size)
        numbers = cells * _parts(settings, listed)  # a candidate may inherit its state's vector
        reading = 400.0 * cells + 100 * edges + 30 * numbers + 3000 * steps
        memory = 300 * cells + 60 * edges + 24 * numbers
    else:
        if not size and steps and not isinstance(data, dict):
            size = _length(next((row for row in data if row is not None), None))
        cells, edges = steps * size, 0
        reading, memory = 0.0, 8 * cells
        if form == "observations" and settings.model and settings.model.emission:
            reading = steps * settings.model.emission.work
            memory += 8 * steps * settings.model.emission.width
        if isinstance(data, list):
            reading, memory = reading + 30 * (steps if reading else cells), memory + 8 * cells

    known = settings.step_works  # a stream asks at every step
    if listed or (each := known.get(size)) is None:
        each = _step_work(settings, size, listed)
        if not listed:
            known.clear()
            known[size] = each
    each += edges * (40 if settings.confidence else 2) / max(steps, 1)
    work = reading + steps * (each + reply_work(settings))
    memory += steps * (400 if settings.explain else 40)
    nodes, worst = size * settings.min_duration, 0.0
    if settings.lag is None:
        whole = listed or settings.n_best > 1 or settings.confidence
        rows = (
            steps if whole else min(steps, LEAST_BLOCK + MOST_AHEAD + BLOCK_NODES // max(nodes, 1))
        )
        rows += steps // LEAST_BLOCK + 2 * steps * settings.confidence + 4
        memory += 8 * nodes * rows
        if (paths := paths_wanted(settings.n_best, size, steps)) > 1:
            work += paths * (steps * (100 + 3 * nodes + each / max(size, 1)) + 50 * paths)
            memory += paths * (600 + 30 * steps)
    else:
        window = min(settings.lag, held + steps) + 1
        by_node = 20 + 8 * settings.early_commit + 16 * settings.confidence
        memory += (2 * held + steps + 6) * (nodes * by_node + 12)
        # The steps that commit may redo the window, and the end does so once.
        worst = (max(held + steps - settings.lag, 0) + 1) * window * each
        work += min(worst, steps * 50 * each) * settings.confidence + 40 * window * settings.preview
    return Estimate(steps, size, cells, work, memory, work + worst, each)
