"""Steps given as rows of scores over fixed states, and telling the forms of steps apart."""

import math
from itertools import chain
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from trellisd.checks import as_floats, is_list
from trellisd.errors import InvalidRequest, shown
from trellisd.trellis.candidates import bad_score, holds_candidates
from trellisd.trellis.model import Scorer
from trellisd.trellis.settings import Settings

Form = Literal["steps", "scores", "observations"]

_FLOAT, FLOAT64 = frozenset([float]), np.dtype(np.float64)


def as_steps(data: Any) -> Any:
    """A list or plain array with one item a step."""
    if type(data) in (list, tuple) or (type(data) is np.ndarray and data.ndim):
        return data
    if np.ma.isMaskedArray(data):
        data = data.tolist()
    elif hasattr(data, "__array__"):
        data = np.asarray(data)
    if not is_list(data):
        raise InvalidRequest(f"The steps are {shown(data)}. Use a list with one item a step.")
    return data


def guess_form(settings: Settings, data: Any) -> Form:
    """For Python callers, who pass steps without a name."""
    if settings.has_emission:
        return "observations"
    return "steps" if isinstance(data, list | tuple) and holds_candidates(data) else "scores"


def scorer_of(settings: Settings) -> Scorer:
    if settings.model is None or settings.model.emission is None:
        raise InvalidRequest(
            "observations need a model with an emission to score them. Add one, or send scores."
        )
    return settings.model.emission


def read_scores(rows: Any, width: int, first_step: int) -> NDArray[np.float64]:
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

    if len(rows) == 1 and type(flat := rows[0]) is list and len(flat) == width > 0:
        if _FLOAT.issuperset(map(type, flat)):  # a stream's usual message
            return np.array(rows)
    else:
        if not width or set(map(type, rows)) != {list} or set(map(len, rows)) != {width}:
            rows, width = _regular(rows, width, first_step)
        flat = list(chain.from_iterable(rows))
    scores = as_floats(flat, -math.inf)
    if not (good := scores < math.inf).all():
        at = int(good.argmin())
        raise bad_score(flat[at], first_step + at // width)
    return scores.reshape(len(rows), width)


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
