"""States and readings drawn from a model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from trellisd.compiled import Ints
from trellisd.wire import replies


@dataclass(frozen=True, eq=False)
class Sample:
    """`observations` is an array of T symbols or T x D numbers, or None for a plain chain."""

    states: tuple[str, ...]
    indices: Ints
    observations: Any

    @cached_property
    def state_ids(self) -> list[str]:
        ids: list[str] = np.array(self.states, object).take(self.indices).tolist()
        return ids

    def to_dict(self) -> dict[str, Any]:
        return replies.Sample(self.state_ids, self.observations).to_dict()
