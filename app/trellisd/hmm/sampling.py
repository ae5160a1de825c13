"""Drawing states and readings from a model."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from trellisd.checks import read_count
from trellisd.compiled import Ints
from trellisd.hmm.chain import cumulative, walk

if TYPE_CHECKING:
    from trellisd.hmm.model import HMM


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
        observations = None if self.observations is None else self.observations.tolist()
        return {"state_ids": self.state_ids, "observations": observations}


def draw_sample(model: "HMM", length: int, seed: int | None) -> Sample:
    path = np.empty(read_count(length, "length", least=1), np.int32)
    random = np.random.default_rng(None if seed is None else read_count(seed, "seed"))
    walk(cumulative(np.vstack([model.transitions, model.initial])), random.random(length), path)
    return Sample(model.states, path, model.emission.draw(path, random) if model.emission else None)
