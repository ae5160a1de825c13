"""The chain's part of a fit, where one matrix of transitions serves every step."""

import math
from typing import Any, NamedTuple

import numpy as np

from trellisd.compiled import Cube, Floats, Ints, Matrix
from trellisd.data import Series
from trellisd.emissions.learner import NO_RANDOM, Parameters, Shapes
from trellisd.hmm import HMM
from trellisd.learning.kernels.chain import count_chain
from trellisd.learning.kernels.structs import Objective
from trellisd.trellis.forward_backward import Workspace, filter_states, filtered


class ChainRoom(NamedTuple):
    """What one thread needs for the chain. `fields` are for its `Room`."""

    work: Workspace
    fields: dict[str, Any]
    design: Any = None


class ChainLearner:
    """Its arrays are the first of a run's values: `initial`, and then the one called `moves`."""

    moves = "transitions"
    work = 0.0  # rough nanoseconds that it adds to a cycle
    room = 0  # the numbers that it adds to each thread's
    ridge = 0.0

    def __init__(self, states: int, series: Series, start: HMM | None) -> None:
        self.states, self.bounds, self.start = states, series.bounds, start
        self.shapes: Shapes = {"initial": (states,), self.moves: (states, states)}

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def has_prior(self) -> Parameters:
        """1 for each probability or rate."""
        return {"initial": np.array(1.0), self.moves: np.array(1.0)}

    def exposures(self, pseudo_counts: Matrix) -> Matrix:
        """The time in which the prior imagines those moves. Only rates have any."""
        return np.zeros_like(pseudo_counts)

    def freedom(self) -> dict[str, int]:
        """The free parameters in each array, with any zeros of `start` among them."""
        return {"initial": self.states - 1, self.moves: self.states * (self.states - 1)}

    def neutral(self) -> Parameters:
        return dict.fromkeys(("initial", self.moves), np.array(1 / self.states))

    def start_arrays(self) -> Parameters:
        return {"initial": self.start.initial, self.moves: self.start.weights} if self.start else {}

    def summaries(self, draws: Parameters) -> Cube:
        """Draws x states x how long the state lasts, to put in order those of a plain chain."""
        return np.diagonal(draws[self.moves], axis1=1, axis2=2)[:, :, None]

    def to_fields(self, arrays: Parameters) -> Parameters:
        return arrays

    def model_arguments(self, fields: Parameters) -> dict[str, Any]:
        """For `HMM`, but for its states and emission."""
        return {name: fields.get(name) for name in self.shapes}

    def doubts(self) -> list[str]:
        return []

    def new_room(self, counted: bool, objective: Objective) -> ChainRoom:
        return ChainRoom(Workspace(self.states, [0] if counted else self.bounds), {})

    def count(
        self, objective: Objective, room: ChainRoom, values: Floats, path: Ints, rough: bool
    ) -> None:
        """Set the chain's `values` from `path`. A start for EM may be `rough`."""
        count_chain(objective, values, path, NO_RANDOM)

    def path_logs(self, model: HMM, path: Ints) -> Floats:
        """The log-probability of entering each state of `path`."""
        costs, firsts = model.transition_costs[np.roll(path, 1), path], self.bounds[:-1]
        costs[firsts] = model.initial_costs[path[firsts]]
        return -costs

    def filter(self, model: HMM, room: ChainRoom, scores: Matrix) -> tuple[float, Floats]:
        """The log-likelihood, and how many of the steps each state explains."""
        room.work.scores[:] = scores.ravel()
        total = filter_states(room.work, model.initial, model.transitions.ravel())
        return total, np.ones(len(scores)) @ filtered(room.work)
