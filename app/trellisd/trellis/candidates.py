"""Steps given as lists of candidates."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from trellisd.checks import is_list, read_fields
from trellisd.errors import InvalidRequest, shown


class Candidate(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """One choice at one step. A dict with the same names serves as well.

    A `score` of None or minus infinity rules the candidate out. `value` is a number or a vector,
    and `costs_from` maps the ids of the step before to costs, for `GivenCost`.
    """

    id: Any
    score: Any
    value: Any = None
    costs_from: Any = None


def read_candidates(steps: Any, first_step: int) -> list[list[Candidate]]:
    """Check the shape of the steps. The fields' contents are checked as they are laid out."""
    try:
        read = msgspec.convert(steps, list[list[Candidate]])
    except msgspec.ValidationError:
        read = [_read_step(step, t) for t, step in enumerate(steps, first_step)]
    return read


def _read_step(step: Any, t: int) -> list[Candidate]:
    if not is_list(step):
        raise InvalidRequest(f"Step {t} is {shown(step)}. Use a list of candidates.", t)
    for candidate in step:
        if not isinstance(candidate, Candidate):
            try:
                optional = ["value", "costs_from"]
                read_fields(candidate, f"A candidate of step {t}", ["id", "score"], optional)
            except InvalidRequest as error:
                raise InvalidRequest(error.detail, t) from None
    return [Candidate(**each) if isinstance(each, Mapping) else each for each in step]


def bad_score(score: Any, t: int) -> InvalidRequest:
    hint = "it is too large" if type(score) is int else "null rules a state out"
    if isinstance(score, float) and score == math.inf:
        hint = "to force a state, rule the others out with null"
    return InvalidRequest(f"Step {t} has the score {shown(score)}. Use a finite number; {hint}.", t)


def holds_candidates(steps: Sequence[Any]) -> bool:
    first = next((step for step in steps if is_list(step) and len(step)), None)
    return first is not None and isinstance(first[0], Candidate | Mapping)
