"""States and readings drawn from a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from trellisd.checks import is_list, read_count
from trellisd.compiled import Floats, Ints, Matrix
from trellisd.data import read_series, read_times
from trellisd.emissions.draws import cumulative
from trellisd.errors import InvalidRequest
from trellisd.hmm.chain import walk, walk_on
from trellisd.hmm.covariates import filled, with_covariates
from trellisd.wire import replies
lazy from trellisd.hmm.model import HMM

_BLOCK = 2**16  # entries of the matrices that are held at once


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


def draw_sample(model: HMM, length: Any, seed: Any, times: Any, covariates: Any) -> Sample:
    z = _read_covariates(model, covariates)
    steps = None if length is None else read_count(length, "length", least=1)
    if z is not None and steps not in (None, len(z)):
        raise InvalidRequest(f"There are {len(z):,} covariates for {steps:,} steps. Give one each.")
    steps = steps if z is None else len(z)
    times = None if times is None else read_times(times, steps)
    model.check_times(times)
    if not (steps := steps if times is None else len(times)):
        raise InvalidRequest("There are no steps to draw. Give a length of 1 or more, or times.")
    random = np.random.default_rng(None if seed is None else read_count(seed, "seed"))
    path, uniforms = np.empty(steps, np.int32), random.random(steps)
    if model.varying:
        _walk_varying(model, times.gaps() if model.timed else None, z, uniforms, path)
    else:
        walk(cumulative(np.vstack([model.transitions, model.initial])), uniforms, path)
    return Sample(model.states, path, model.emission and model.emission.draw(path, random))


def _read_covariates(model: HMM, given: Any) -> Matrix | None:
    if given is None and model.covariates:
        raise InvalidRequest(
            f"This model's moves depend on {', '.join(model.covariates)}. Give covariates, a list "
            "with their values at each step."
        )
    if given is None:
        return None
    if not model.covariates:
        raise InvalidRequest("This model has no covariates. Leave them out.")
    if isinstance(given, Mapping):
        columns = [given.get(name) for name in model.covariates]
        if not all(map(is_list, columns)) or len(set(map(len, columns))) > 1:  # type: ignore[arg-type]
            names = ", ".join(model.covariates)
            raise InvalidRequest(f"covariates needs equally long lists under the names {names}.")
        given = list(zip(*columns, strict=True))
    return filled(read_series(given, with_covariates(None, model.covariates)))


def _walk_varying(
    model: HMM, gaps: Floats | None, z: Matrix | None, uniforms: Floats, path: Ints
) -> None:
    walk(cumulative(model.initial[None]), uniforms, path[:1])
    block = max(_BLOCK // len(model.states) ** 2, 16)
    for first in range(1, len(path), block):
        steps = slice(first, first + block)
        moves = model.step_transitions(
            *(each if each is None else each[steps] for each in (gaps, z))
        )
        walk_on(moves, uniforms[steps], int(path[first - 1]), path[steps])
