"""The settings of a decode, checked once. They have the same names through every interface."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np

from trellisd.checks import read_amount, read_count, read_fields
from trellisd.errors import InvalidRequest, shown
from trellisd.trellis.cost import MoveWork, Shape
from trellisd.trellis.model import Model, Scorer
from trellisd.trellis.states import States
from trellisd.trellis.transitions import (
    GraphCost,
    MatrixCost,
    SwitchCost,
    Transition,
    VaryingCost,
    edge_work,
    read_transition,
)

_FLAGS = ("pin_commits", "explain", "early_commit", "preview", "confidence", "surprise", "segments")
_ENDLESS = 2**60  # larger counts mean the same, and would not fit a kernel's integers


@dataclass(frozen=True, eq=False, kw_only=True)
class Settings:
    """Reuse one for many decodes, from any thread: it keeps the tables that it builds."""

    states: Any = None
    transition: Any = None
    model: Model | None = None
    transition_weight: float = 1.0
    lag: int | None = None
    pin_commits: bool = False
    on_break: Literal["error", "restart"] | None = None
    explain: bool = True
    early_commit: bool = False
    preview: bool = False
    confidence: bool = False
    min_duration: int = 1
    n_best: int = 1
    surprise: bool = False
    max_gap: float | None = None
    segments: bool = False

    # None when the steps themselves tell the states.
    state_set: States | None = field(init=False, repr=False)
    restarts: bool = field(init=False, repr=False)
    scorer: Scorer | None = field(init=False, repr=False)
    by_step: bool = field(init=False, repr=False)  # whether what leads into a step can differ
    # The last layout made for these settings, under its width.
    layouts: dict[int, Any] = field(init=False, repr=False, default_factory=dict)

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> Settings:
        read_fields(document, "The request", [], NAMES)
        return cls(**document)

    def __post_init__(self) -> None:
        for name in _FLAGS:
            if not isinstance(flag := getattr(self, name), bool | np.bool_):
                raise InvalidRequest(f"{name} is {shown(flag)}. Use true or false.")
            vars(self)[name] = bool(flag)
        if self.on_break not in (None, "error", "restart"):
            raise InvalidRequest(f"on_break is {shown(self.on_break)}. Use 'error' or 'restart'.")
        vars(self).update(
            transition=read_transition(self.transition),
            transition_weight=read_amount(self.transition_weight, "transition_weight"),
            lag=None if self.lag is None else min(read_count(self.lag, "lag"), _ENDLESS),
            min_duration=min(read_count(self.min_duration, "min_duration", 1), _ENDLESS),
            n_best=min(read_count(self.n_best, "n_best", 1), _ENDLESS),
            max_gap=None if self.max_gap is None else read_amount(self.max_gap, "max_gap"),
            restarts=self.on_break == "restart" if self.on_break else self.lag is not None,
        )
        self._check_combination()
        vars(self)["state_set"] = self._read_states()
        vars(self)["scorer"] = self.model and self.model.emission
        varying = self.model is not None and self.model.varying
        vars(self)["by_step"] = varying or self.max_gap is not None

    def _check_combination(self) -> None:
        for name in ("pin_commits", "early_commit"):
            if getattr(self, name) and self.lag is None:
                raise InvalidRequest(f"{name} needs a lag. Set lag, or leave {name} out.")
        if self.n_best > 1 and self.lag is not None:
            raise InvalidRequest("n_best needs the full path. Leave out lag, or n_best.")
        if self.surprise and self.model is None:
            raise InvalidRequest("surprise needs a model. Give one, or leave surprise out.")
        if self.model is not None:
            if not hasattr(self.model, "initial_costs"):
                raise InvalidRequest(f"model is {shown(self.model)}. Use HMM.from_dict(document).")
            for name in ("states", "transition"):
                if getattr(self, name) is not None:
                    raise InvalidRequest(f"A model brings its own {name}. Leave out {name}.")

    def _read_states(self) -> States | None:
        if self.model is not None:
            return States(self.model.states)
        states = None if self.states is None else States.read(self.states)
        if isinstance(self.transition, MatrixCost):
            size = len(self.transition.costs)
            if states is None:
                return States.numbered(size)
            if len(states.ids) != size:
                raise InvalidRequest(
                    f"costs is {size} x {size}, but there are {len(states.ids)} states. "
                    "Give one row and one column for each state."
                )
        if states is not None and isinstance(self.transition, GraphCost):
            states.numbers([end for edge in self.transition.edges for end in edge[:2]], "An edge")
        return states

    @cached_property
    def moves(self) -> Transition | VaryingCost:
        """The transition in force."""
        if self.model is not None and self.model.varying:
            return VaryingCost(len(self.model.states))
        if self.model is not None:
            return MatrixCost(self.model.transition_costs)
        return SwitchCost(0.0) if self.transition is None else self.transition

    def move_work(self, shape: Shape) -> MoveWork:
        if self.model is not None and not self.model.varying:  # without building its table of costs
            return MatrixCost.work(shape)
        if callable(moves := self.moves):  # a call to Python for each pair
            return edge_work(shape.states**2, 300.0)
        return moves.work(shape)


NAMES = tuple(setting.name for setting in fields(Settings) if setting.init)


@lru_cache(maxsize=2, typed=True)  # few, because each may hold large tables
def _remembered(**settings: Any) -> Settings:
    return Settings.from_dict(settings)


def recall_settings(keywords: dict[str, Any]) -> Settings:
    """`Settings.from_dict`, which a call with the same keywords as a recent one need not repeat."""
    try:
        return _remembered(**keywords)
    except TypeError:  # a list or a dict is among them
        return Settings.from_dict(keywords)
