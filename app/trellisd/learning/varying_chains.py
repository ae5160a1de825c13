"""The chain's part of a fit, where moves depend on gaps or covariates.

A run holds the moves at the covariates' centres, and effects in units of their scales.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from trellisd.compiled import Cube, Floats, Ints, Matrix, Sizes
from trellisd.compiled.addresses import address_of
from trellisd.data import Series
from trellisd.emissions.learner import Parameters, split
from trellisd.errors import InvalidRequest, shown
from trellisd.hmm import HMM
from trellisd.hmm.moves import step_work
from trellisd.hmm.rates import LARGEST, check_timed_states
from trellisd.learning.chains import ChainLearner, ChainRoom
from trellisd.learning.conditions import Conditions
from trellisd.learning.kernels.move_likelihood import Design
from trellisd.learning.kernels.structs import Objective
from trellisd.learning.kernels.varying import make_matrices, update_moves
from trellisd.trellis.forward_backward import Workspace, filter_states, filtered

_BLOCK = 2**18  # entries of the matrices that are held at once, to score the fitted model
_LEAST = 1e-290  # of a move that is not ruled out
_FAR = 1e-297  # a probability that is about to underflow
_RIDGE = 0.25  # the precision of an effect's prior, for each unit of smoothing
_BARRIERS = 0.3, 0.01, 1e-4, 0.0
# The most steps of a climb, and its slack.
_IN_PART, _MOST_OF_THE_WAY, _TO_THE_TOP = (3, 0.1), (40, 1e-3), (200, 0.0)


class VaryingChainLearner(ChainLearner):
    def __init__(
        self,
        states: int,
        series: Series,
        start: HMM | None,
        conditions: Conditions,
        smoothing: float,
    ) -> None:
        self.series, self.conditions, self.timed = series, conditions, conditions.timed
        if self.timed:
            check_timed_states(states)
            self.moves = "transition_rates"
        super().__init__(states, series, start)
        matrices, self.width = conditions.covariates.shape
        if self.width:
            self.shapes["effects"] = (states, states, self.width)
        self.smoothing, self.ridge = smoothing, smoothing * _RIDGE
        self.patience = states * conditions.usual_gap * self.timed
        # An M-step makes the matrices and their gradients a few times over.
        making = matrices * step_work(states, 0, self.timed)
        making += conditions.tables * step_work(states, self.width, self.timed)
        self.work = (
            5000 + (8 if self.timed else 5) * making + matrices * states**2 * (1 + self.width) ** 2
        )
        self.room = matrices * (24 * states + 6 * states**2 + 64) + len(conditions.index)
        self.room += states**2 * ((1 + self.width) * (70 + 3 * self.width) + 500 * self.timed)

    @property
    def _jumps(self) -> Any:
        """Which moves lead to another state, and are not ruled out."""
        return ~np.eye(self.states, dtype=bool) & (self.start.weights > 0 if self.start else True)

    def has_prior(self) -> Parameters:
        return super().has_prior() | ({self.moves: 1 - np.eye(self.states)} if self.timed else {})

    def exposures(self, pseudo_counts: Matrix) -> Matrix:
        """With no data, a state is then left about once in a usual gap."""
        return pseudo_counts * self.patience

    def freedom(self) -> dict[str, int]:
        # Where a state cannot stay, one of its jumps takes the place of the baseline.
        fleeting = 0 if self.timed or not self.start else (self.start.weights.diagonal() == 0).sum()
        effects = int((self._jumps.sum() - fleeting) * (~self.conditions.constant).sum())
        return super().freedom() | {"effects": effects}

    def neutral(self) -> Parameters:
        """Rates err on the low side, since the likelihood is flat on the other."""
        rates = self._jumps / (self.states * self.conditions.mean_gap)
        return super().neutral() | ({self.moves: rates} if self.timed else {})

    def summaries(self, draws: Parameters) -> Cube:
        leaving = draws[self.moves].sum(axis=2, keepdims=True)
        return -leaving if self.timed else super().summaries(draws)

    def start_arrays(self) -> Parameters:
        if not (model := self.start) or model.effects is None:
            return super().start_arrays()
        moves = self._shifted(model.weights, model.effects @ self.conditions.centres)
        moves = np.where(model.weights > 0, moves.clip(_LEAST, LARGEST), 0)
        effects = model.effects * self.conditions.scales
        return {"initial": model.initial, self.moves: moves, "effects": effects}

    def to_fields(self, arrays: Parameters) -> Parameters:
        if not self.width:
            return arrays
        centres, effects = self.conditions.centres, arrays["effects"] / self.conditions.scales
        moves = self._shifted(arrays[self.moves], -effects @ centres)
        if ((arrays[self.moves] > 1e-100) & ~((moves > _LEAST) & (moves <= LARGEST))).any():
            far = int(np.abs(effects * centres).max(axis=(0, 1)).argmax())
            raise InvalidRequest(
                f"The covariate {shown(self.conditions.names[far])} lies so far from 0 that a "
                f"model cannot hold its moves there. Subtract about {centres[far]:.6g} from it."
            )
        return arrays | {self.moves: moves, "effects": effects}

    def _shifted(self, weights: Matrix, logs: Matrix) -> Matrix:
        """Transitions or rates, multiplied by the exponentials of `logs`."""
        with np.errstate(divide="ignore", over="ignore", under="ignore"):
            logs = logs + np.log(weights)
            moves: Matrix = np.exp(logs if self.timed else logs - logs.max(axis=1, keepdims=True))
        return moves if self.timed else moves / moves.sum(axis=1, keepdims=True)

    def model_arguments(self, fields: Parameters) -> dict[str, Any]:
        spacing = self.conditions.spacing
        clock = {"min_gap": spacing.min_gap, "per_second": spacing.per_second}
        names = {"covariates": self.conditions.names or None}
        return super().model_arguments(fields) | clock | names

    def doubts(self) -> list[str]:
        return [
            f"The covariate {shown(name)} never changes, so the data cannot show its effects."
            for name, constant in zip(self.conditions.names, self.conditions.constant, strict=True)
            if constant
        ]

    def new_room(self, counted: bool, objective: Objective) -> ChainRoom:
        states, conditions = self.states, self.conditions
        matrices = len(conditions.gaps)
        design = Design(
            states=states,
            timed=self.timed,
            gaps=conditions.gaps,
            covariates=conditions.covariates.ravel(),
            free=self._free(objective.held)[states:],
            patience=self.patience,
            matrices=np.empty(matrices * states**2),
            gradients=np.empty(matrices * states**2 * self.timed),
        )
        self._aim(design, self.smoothing, *_IN_PART)
        if counted:
            return ChainRoom(Workspace(states, [0]), {}, design)
        work = Workspace(states, self.bounds, matrices=matrices, matrix_index=conditions.index)
        addresses = np.array(list(map(address_of, (design, make_matrices, update_moves))), np.int64)
        return ChainRoom(work, {"chain": addresses, "matrices": design.matrices}, design)

    def _free(self, held: Sizes) -> Floats:
        """Staying is the baseline, against which each jump is measured."""
        free = np.zeros(self.size)
        arrays = split(free, self.shapes)
        arrays[self.moves][:] = self._jumps
        if self.width:
            arrays["effects"][:] = self._jumps[:, :, None] & ~self.conditions.constant
        free[held[held < self.size]] = 0
        return free

    def count(
        self, objective: Objective, room: ChainRoom, values: Floats, path: Ints, rough: bool
    ) -> None:
        states, conditions, design = self.states, self.conditions, room.design
        before, own = np.roll(path, 1).astype(np.int64), values[states : self.size]
        made = conditions.moving & (path >= 0) & (before >= 0)
        cells = (conditions.index[made].astype(np.int64) * states + before[made]) * states
        counts = np.bincount(cells + path[made], minlength=len(design.matrices)).astype(np.float64)

        firsts, prior = path[self.bounds[:-1]], objective.concentrations[:states]
        starts = np.bincount(firsts[firsts >= 0], minlength=states) + prior
        if starts.any():
            values[:states] = starts / starts.sum()
        if not design.free.any():
            return
        self._guess(counts.reshape(-1, states, states), design.free, own)
        make_matrices(design, own)
        counts[design.matrices == 0] = 0  # a guessed path may make moves that are ruled out
        # A log that sinks too far cannot come back, so a prior holds it up while the rest settle.
        for barrier in _BARRIERS[: 1 if rough else None]:
            last = barrier <= self.smoothing
            climb = _IN_PART if rough else _TO_THE_TOP if last else _MOST_OF_THE_WAY
            self._aim(design, max(barrier, self.smoothing), *climb)
            update_moves(design, own, counts)
            if last:
                break
            make_matrices(design, own)
        self._aim(design, self.smoothing, *_IN_PART)

    @staticmethod
    def _aim(design: Design, smoothing: float, most_steps: int, slack: float) -> None:
        """Even with no smoothing, a faint prior keeps finite what the data would not."""
        design.smoothing, design.ridge = max(smoothing, 1e-8), max(smoothing * _RIDGE, 1e-5)
        design.most_steps, design.slack = most_steps, slack

    def _guess(self, counts: Cube, free: Floats, values: Floats) -> None:
        """Set what is free as if covariates did nothing, and no gap hid a jump."""
        states, gaps = self.states, self.conditions.gaps
        seen = (counts.sum(axis=0) + 0.5) * (self.start.weights > 0 if self.start else 1)
        if self.timed:
            spent = gaps @ counts.sum(axis=2) + states * self.conditions.mean_gap
            moves = np.minimum(
                seen / spent[:, None], 100 / states / gaps.max()
            )  # lest it underflow
        else:
            moves = seen / seen.sum(axis=1, keepdims=True)
        values[free > 0] = 0
        if free[: states**2].any():
            values[: states**2] = (moves * self._jumps if self.timed else moves).ravel()

    def path_logs(self, model: HMM, path: Ints) -> Floats:
        before, chances = np.roll(path, 1), np.empty(len(path))
        for steps, moves in self._exact_moves(model):
            chances[steps] = moves[np.arange(len(moves)), before[steps], path[steps]]
        self._refuse_far(chances < _FAR, 0)
        return np.log(chances)

    def filter(self, model: HMM, room: ChainRoom, scores: Matrix) -> tuple[float, Floats]:
        total, usage, now = 0.0, np.zeros(self.states), model.initial
        for steps, moves in self._exact_moves(model):
            count = len(moves)
            stack = {"matrices": count, "matrix_index": np.arange(count), "counting": False}
            work = Workspace(self.states, [0, count], scores=scores[steps], **stack)  # type: ignore[arg-type]
            total += filter_states(work, now @ moves[0], moves.ravel())
            rows = filtered(work)
            if self.timed:
                path = np.append(now.argmax(), rows.argmax(axis=1))
                chances = moves[np.arange(count), path[:-1], path[1:]]
                far = (chances > 0) & (chances < _FAR) & self.conditions.moving[steps]
                self._refuse_far(far, steps.start)
            now, usage = rows[-1], usage + rows.sum(axis=0)
        return total, usage

    def _refuse_far(self, far: Any, first: int) -> None:
        """A climb stops short where a move that is made would underflow, so that is no maximum."""
        if far.any():
            sequence, step = self.series.locate(first + int(far.argmax()))
            mend = "Check its time, or set max_gap" if self.timed else "Check its covariates"
            raise InvalidRequest(
                f"The move into step {step} of sequence {sequence} is all but impossible under "
                f"any model that suits the other steps. {mend}.",
                step,
            )

    def _exact_moves(self, model: HMM) -> Iterator[tuple[slice, Cube]]:
        """The model's own matrices, block by block. A sequence begins with a move by `initial`."""
        conditions, gaps = self.conditions, self.conditions.spacing.gaps
        block = max(_BLOCK // self.states**2, 16)
        for first in range(0, len(conditions.index), block):
            steps = slice(first, first + block)
            own = None if gaps is None else gaps[steps]
            moves = model.step_transitions(own, conditions.given[steps])
            moves[~conditions.moving[steps]] = model.initial
            yield steps, moves
