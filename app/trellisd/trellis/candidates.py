"""Steps given as lists of candidates."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from operator import is_not_none, itemgetter
from typing import Any

import msgspec

from trellisd.checks import flatten, is_list, read_fields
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


_Steps, _LISTS = list[list[Candidate]], {list, tuple}
_NEEDED, _FIELDS = {"id", "score"}, set(Candidate.__struct_fields__)


class Columns(msgspec.Struct, gc=False):
    """The fields of some steps' candidates, end to end. One that no candidate has may be None."""

    widths: list[int]  # by step
    ids: list[Any]
    scores: list[Any]
    values: list[Any] | None
    costs_from: list[Any] | None

    def part(self, first: int, end: int) -> Columns:
        """Of these steps only."""
        span = slice(sum(self.widths[:first]), sum(self.widths[:end]))
        values, costs = (field and field[span] for field in (self.values, self.costs_from))
        return Columns(self.widths[first:end], self.ids[span], self.scores[span], values, costs)

    def step_of(self, candidate: int) -> int:
        return bisect_right(list(accumulate(self.widths)), candidate)


def read_candidates(steps: Any, first_step: int) -> Columns:
    """Check the shape of the steps. The fields' contents are checked as they are laid out."""
    if _LISTS.issuperset(map(type, steps)) and (fields := _read_alike(flatten(steps))):
        return Columns(list(map(len, steps)), *fields)
    try:
        read = msgspec.convert(steps, _Steps)
    except msgspec.ValidationError:
        read = [_read_step(step, t) for t, step in enumerate(steps, first_step)]
    flat = flatten(read)
    return Columns(
        list(map(len, read)),
        [each.id for each in flat],
        [each.score for each in flat],
        _unless_null([each.value for each in flat]),
        _unless_null([each.costs_from for each in flat]),
    )


def _read_alike(flat: list[Any]) -> tuple[Any, ...] | None:
    """The fields of plain dicts that all have the same ones, which is quicker than converting."""
    if set(map(type, flat)) != {dict}:
        return None
    names = flat[0].keys()  # the others tend to share these very objects, which are found sooner
    if not _NEEDED <= names <= _FIELDS or sum(map(len, flat)) != len(names) * len(flat):
        return None
    try:
        fields = {name: list(map(itemgetter(name), flat)) for name in names}
    except KeyError:
        return None
    values, costs_from = fields.get("value"), fields.get("costs_from")
    return fields["id"], fields["score"], _unless_null(values), _unless_null(costs_from)


def _unless_null(field: list[Any] | None) -> list[Any] | None:
    return field if field and any(map(is_not_none, field)) else None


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
    for step in steps:
        if type(step) is list and step and type(step[0]) is dict:  # sooner than the checks below
            return True
        if is_list(step) and len(step):
            return isinstance(step[0], Candidate | Mapping)
    return False
