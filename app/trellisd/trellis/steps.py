"""Reading steps in any of their three forms: candidate lists, rows of scores, and readings."""

import math
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trellisd.checks import as_floats, is_list, largest
from trellisd.data import Columns, Series, as_steps, infer_columns, is_table, read_series
from trellisd.errors import InvalidRequest, shown
from trellisd.trellis.candidates import bad_score, holds_candidates
from trellisd.trellis.settings import Settings
from trellisd.trellis.timeline import Timeline, Trail, read_timeline
from trellisd.wire.steps import Form as Form

_FLOAT, FLOAT64 = frozenset([float]), np.dtype(np.float64)
_PLAIN = list, np.ndarray  # told from a frame sooner than by `is_table`


def guess_form(settings: Settings, data: Any) -> Form:
    """For Python callers, who pass steps without a name."""
    if settings.scorer:
        return "observations"
    return "steps" if isinstance(data, (list, tuple)) and holds_candidates(data) else "scores"


def read_steps(
    settings: Settings,
    data: Any,
    form: Form | None,
    times: Any = None,
    width: int = 0,
    first_step: int = 0,
    trail: Trail | None = None,
) -> tuple[Form, Any, Timeline | None]:
    """The form; a `Series`, T x K scores or candidate lists; and any timeline.

    Every call reads its steps so. `times` may be a timeline that was read before. `width` and
    `trail` tell of any steps before. With no steps at all, nothing else is checked.
    """
    form, covariates = form or guess_form(settings, data), None
    named = type(data) not in _PLAIN and is_table(data)
    if times is None and type(data) is Series:
        times = data.times
    if not named and not len(data := as_steps(data)):
        return form, data, None
    if form == "observations":
        if not (settings.model and settings.scorer):
            raise InvalidRequest(
                "observations need a model with an emission to score them. Add one, or send scores."
            )
        last = trail.last_covariates if trail else None
        data, covariates = settings.model.read(data, first_step, last)
    else:
        data = _read_scored(settings, data, form, named, width, first_step)
    if type(times) is Timeline or (times is None and not settings.by_step):
        return form, data, times
    if not len(data):
        return form, data, None
    return form, data, read_timeline(settings, len(data), times, covariates, first_step, trail)


def _read_scored(
    settings: Settings, data: Any, form: Form, named: bool, width: int, first_step: int
) -> Any:
    ids = settings.state_set.ids if settings.state_set else ()
    if named:  # by name if the columns name the states, and else in order
        found = infer_columns([data])
        names = tuple(ids) if set(ids) & set(found.names or ()) else None
        data = read_series(data, Columns.of_numbers(len(names or found.symbols), names)).values
    return data if form == "steps" else _read_scores(data, len(ids) or width, first_step)


def read_some(
    settings: Settings, data: Any, form: Form | None, times: Any = None
) -> tuple[Form, Any, Timeline | None]:
    """`read_steps` for a whole sequence."""
    form, steps, timeline = read_steps(settings, data, form, times)
    if not len(steps):
        raise InvalidRequest("There are no steps. Send at least one.")
    return form, steps, timeline


def _read_scores(rows: Any, width: int, first_step: int) -> NDArray[np.float64]:
    """A T x K array that kernels accept. `width` is K, or 0 if the rows decide it.

    NaNs and infinities may be left for the kernel to find as it goes.
    """
    if type(rows) is np.ndarray and rows.ndim == 2 and rows.dtype.kind in "fiu":
        if not rows.shape[1] or width not in (0, rows.shape[1]):
            raise _wrong_width(rows.shape[1], width, first_step)
        flags = rows.flags
        if rows.dtype is FLOAT64 and flags.c_contiguous and flags.aligned:
            return rows
        return np.array(rows, np.float64, order="C")

    if len(rows) == 1 and width and is_float_row(rows[0], width):  # a stream's usual message
        return np.array(rows)
    if not width or set(map(type, rows)) != {list} or set(map(len, rows)) != {width}:
        rows, width = _regular(rows, width, first_step)
    flat = list(chain.from_iterable(rows))
    scores = as_floats(flat, -math.inf)
    if not largest(scores) < math.inf:
        at = int((scores < math.inf).argmin())
        raise bad_score(flat[at], first_step + at // width)
    return scores.reshape(len(rows), width)


def is_float_row(row: Any, width: int) -> bool:
    return type(row) is list and len(row) == width and _FLOAT.issuperset(map(type, row))


def _regular(rows: Any, width: int, first_step: int) -> tuple[list[Any], int]:
    """The rows, all of one width, with zeros for a step that has no evidence."""
    for t, row in enumerate(rows, first_step):
        if row is None:
            continue
        if not is_list(row):
            raise InvalidRequest(
                f"Step {t} is {shown(row)}. Use a list with one score for each state, "
                "or null for no evidence. Raw readings need a model.",
                t,
            )
        if len(row) != (width := width or len(row)) or not width:
            raise _wrong_width(len(row), width, t)
    if not width:
        raise InvalidRequest(
            "The rows are all null, so the number of states is unknown. Give states.", first_step
        )
    nothing = [0.0] * width
    return [nothing if row is None else row for row in rows], width


def _wrong_width(found: int, width: int, t: int) -> InvalidRequest:
    expected = f"each of the {width} states" if width else "each state"
    return InvalidRequest(f"Step {t} has {found} scores. Give one for {expected}.", t)
