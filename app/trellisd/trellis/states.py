"""A fixed set of states, and the values that states and candidates may carry."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from trellisd.checks import as_float, is_list, read_fields, read_ids
from trellisd.errors import InvalidRequest, shown

Value = float | list[float] | None

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def read_value(value: Any, state_id: str, step: int | None = None) -> Value:
    if value is None or (type(value) is float and math.isfinite(value)):
        return value
    if type(value) is list and set(map(type, value)) == {float} and math.isfinite(sum(value)):
        return value.copy()
    parts = [as_float(part) for part in value] if is_list(value) else [as_float(value)]
    if not parts or not all(map(math.isfinite, parts)):
        where = "" if step is None else f" at step {step}"
        raise InvalidRequest(
            f"The value of {shown(state_id)}{where} is {shown(value)}. "
            "Use a finite number or a list of them.",
            step,
        )
    return parts if is_list(value) else parts[0]


def place_of(state_id: str, value: Value, step: int | None = None) -> float | list[float]:
    """Where a distance is measured from: the value, or else an id that reads as a number."""
    if value is not None:
        return value
    if _NUMBER.fullmatch(state_id):
        return float(state_id)
    where = "" if step is None else f" at step {step}"
    raise InvalidRequest(
        f"A distance needs a value for {shown(state_id)}{where}, whose id is not a number. "
        "Give it a value.",
        step,
    )


class States:
    """`values` is None when no state has one."""

    def __init__(self, ids: Sequence[str], values: Sequence[Value] | None = None) -> None:
        self.ids, self.values = ids, values

    @classmethod
    def numbered(cls, states: int) -> States:
        return cls(tuple(map(str, range(states))))

    @classmethod
    def read(cls, states: Any) -> States:
        """From a list whose items are ids or `{"id", "value"}` objects."""
        if isinstance(states, range):
            states = list(states)
        if not is_list(states) or not any(isinstance(state, Mapping) for state in states):
            return cls(read_ids(states, "states"))
        objects = [state if isinstance(state, Mapping) else {"id": state} for state in states]
        for state in objects:
            read_fields(state, "A state", ["id"], ["value"])
        ids = read_ids([state["id"] for state in objects], "states")
        values = [read_value(state.get("value"), i) for state, i in zip(objects, ids, strict=True)]
        return cls(ids, values if any(value is not None for value in values) else None)

    @cached_property
    def longest_value(self) -> Value:
        return max((v for v in self.values or () if isinstance(v, list)), key=len, default=None)

    @property
    def parts(self) -> int:
        """How many numbers the longest value has."""
        return len(value) if isinstance(value := self.longest_value, list) else 1

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return dict(zip(self.ids, range(len(self.ids)), strict=True))

    def numbers(self, ids: Sequence[str], what: str, step: int | None = None) -> list[int]:
        """The place of each id in this set."""
        try:
            return list(map(self._numbers.__getitem__, ids))
        except KeyError as error:
            raise InvalidRequest(
                f"{what} names {shown(error.args[0])}, which is not one of the states "
                f"{shown(list(self.ids[:7]))}. Mend the id, or list it in states.",
                step,
            ) from None
