"""The fixed-lag decoder as a state machine: steps in, commits out, and no I/O."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from trellisd.checks import read_count
from trellisd.errors import InvalidRequest, NoPath
from trellisd.trellis import checkpoint as tokens
from trellisd.trellis.candidates import Candidate
from trellisd.trellis.checkpoint import Checkpoint, Snapshot
from trellisd.trellis.committer import UNLIMITED, Committer
from trellisd.trellis.cost import Estimate
from trellisd.trellis.estimate import estimate
from trellisd.trellis.forward_backward.surprise import Filter, listed
from trellisd.trellis.history import History
from trellisd.trellis.kernels.records import SLOT
from trellisd.trellis.lattice import Lattice, as_candidates
from trellisd.trellis.layout import fixed_layout
from trellisd.trellis.path import NO_RECORDS, read_breaks, read_records
from trellisd.trellis.settings import Settings
from trellisd.trellis.steps import Form, is_float_row, read_steps
from trellisd.trellis.timeline import Trail
from trellisd.wire.messages import Commits
from trellisd.wire.replies import Record

_KEPT_BYTES = 1 << 18


def _alone(step: Any) -> Any:
    return step[np.newaxis] if type(step) is np.ndarray else [step]


class FixedLagDecoder:
    """Commits step `t - lag` when step `t` arrives, and never revises it.

    A call that raises leaves the decoder as it was. Use one decoder from one thread at a time.
    """

    def __init__(self, lag: int, *, checkpoint: str | None = None, **settings: Any) -> None:
        self._open(Settings.from_dict({"lag": lag, **settings}), checkpoint)

    @classmethod
    def from_settings(cls, settings: Settings, checkpoint: str | None = None) -> Self:
        decoder = cls.__new__(cls)
        decoder._open(settings, checkpoint)
        return decoder

    def _open(self, settings: Settings, checkpoint: str | None) -> None:
        if settings.lag is None:
            raise InvalidRequest("A stream needs a lag. Set lag to a whole number, 0 or more.")
        if settings.segments:
            raise InvalidRequest("segments needs a whole sequence. Leave it out of a stream.")
        self.settings = settings
        self.first_index = 0  # the first step not committed
        self.next_index = 0  # the number of steps taken in
        self._committer: Committer | None = None  # made for the form of the first step
        self._width = len(settings.state_set.ids) if settings.state_set else 0
        scorer = settings.scorer
        self._history = History(scorer) if scorer and scorer.history else None
        self._filter = Filter(settings.model) if settings.surprise and settings.model else None
        self._trail: Trail | None = None  # made once steps have times or covariates
        self._last_taken = 1
        # Set while each step that is pushed commits one, and nothing else keeps track of steps.
        self._steady: Committer | None = None
        self._may_steady = not (
            self._history or self._filter or settings.by_step or settings.early_commit
        )
        valued = settings.state_set and settings.state_set.values
        self._bare = not (valued or settings.confidence or settings.preview)  # of its commits
        self._finished = False
        if checkpoint is not None:
            self._resume(tokens.read_token(checkpoint))

    @property
    def total_score(self) -> float:
        """Of the commits so far."""
        tip = self._committer and self._committer.tip
        return tip.total + tip.carry if tip else 0.0

    @property
    def nbytes(self) -> int:
        """The memory that this decoder holds, apart from what its settings share."""
        if self._committer is None:
            return 0
        layout = self._committer.layout
        own = layout.nbytes if isinstance(layout, Lattice) else 0
        kept = sum(each.nbytes for each in (self._history, self._filter, self._trail) if each)
        return self._committer.nbytes + own + kept

    def estimate(self, steps: Any, form: Form | None = None, times: Any = None) -> Estimate:
        """What `extend` would take, at most."""
        held = self.next_index - self.first_index
        layout = self._committer and self._committer.layout
        width = self._width
        if isinstance(layout, Lattice) and self._committer:
            width = self._committer.widest
        return estimate(self.settings, steps, form, times, held=held, width=width)

    def push(self, step: Any, form: Form | None = None, *, time: Any = None) -> Commits:
        """Take in one step: a list of candidates, a row of scores or a reading."""
        if (committer := self._steady) and time is None and self._fill(committer.row, step, form):
            slot, score, cost, total, _, is_break = committer.take_row()
            self.next_index += 1
            if is_break or not self._bare:
                return self._report(committer.record, bool(is_break))
            first, state = self.first_index, committer.layout.ids[int(slot)]
            self.first_index += 1
            records = [Record(first, state, score, cost, total)] if self.settings.explain else None
            return Commits(first, [state], [], self.next_index, records)
        return self.extend(_alone(step), form, UNLIMITED, None if time is None else [time])

    def _fill(self, row: NDArray[np.float64], step: Any, form: Form | None) -> bool:
        """Put the step's scores in `row`, if it is a reading or plainly a row of numbers."""
        settings = self.settings
        if settings.scorer and settings.model and form in (None, "observations"):
            readings, _ = settings.model.read(_alone(step), self.next_index)
            step = settings.scorer.score(readings.values)
        elif form is not None and form != "scores":
            return False
        elif type(step) is np.ndarray:
            if step.shape != row.shape or step.dtype.kind not in "fiu":
                return False
        elif not is_float_row(step, len(row)):
            return False
        row[...] = step
        return True

    def extend(
        self, steps: Any, form: Form | None = None, max_redone: int = UNLIMITED, times: Any = None
    ) -> Commits:
        """Take in many steps. How a stream is cut into calls never changes its commits.

        Bridges, pins and paths that never merge make the decoder go over its window again. Past
        `max_redone` such steps, the call is refused as `TooLarge`.
        """
        if self._finished:
            raise InvalidRequest("The stream has ended. Start another for more steps.")
        settings, readings, width = self.settings, None, self._width
        trail, index = self._trail, self.next_index
        form, steps, timeline = read_steps(settings, steps, form, times, width, index, trail)
        if not (taken := len(steps)):
            return self._report(NO_RECORDS, False)
        anew: Sequence[int] = timeline.anew if timeline else ()
        if timeline or trail:
            trail = trail or Trail()
            given = trail.check(timeline.times if timeline else None, index)
        if form == "observations" and settings.scorer:
            readings, history = steps.values, self._history
            steps = history.score(readings, anew) if history else settings.scorer.score(readings)
        if form != "steps":
            scores, width = steps, steps.shape[1]

        if form == "steps" or callable(settings.transition):
            committer = self._committer or Committer(settings, Lattice(settings))
            if not isinstance(committer.layout, Lattice):
                raise self._wrong_form("scores or observations", "candidates")
            if form != "steps":
                steps = as_candidates(scores, settings.state_set)
            scores = committer.layout.write(steps, committer.window.end, self.next_index)
        else:
            committer = self._committer or Committer(settings, fixed_layout(settings, width))
            if not committer.layout.moves.width:
                raise self._wrong_form("candidates", form)

        breaks, self._steady = committer.tip.breaks, None
        try:
            table = committer.take(scores.ravel(), taken, max_redone, timeline)
            self._committer, self._width = committer, width
            self.next_index += taken
            waiting = self.next_index - self.first_index - len(table)
            if timeline and trail:
                trail.add(timeline, given, waiting)
                self._trail = trail
            commits = self._report(table, committer.tip.breaks > breaks)
            if self._filter:
                end = committer.window.end
                scores = committer.layout.by_state(scores.ravel(), end - taken, end)
                commits.surprise = listed(self._filter.take(scores, timeline, waiting))
        finally:
            # Keep the room for a message only while the client sends more of that size.
            if taken != self._last_taken or (taken > 1 and committer.nbytes > _KEPT_BYTES):
                committer.shrink()
            self._last_taken = taken
        if self._history:
            self._history.add(readings, taken, waiting, anew)
        if taken == 1 and waiting == settings.lag and self._may_steady and not trail:
            self._steady = committer if len(committer.row) else None
        return commits

    def flush(self, through: int | None = None) -> Commits:
        """Commit the waiting steps, or those up to step `through`, as `finish` would, and go on."""
        stop = self.next_index if through is None else read_count(through, "through") + 1
        if not self._committer or stop <= self.first_index:
            return self._report(NO_RECORDS, False)
        self._steady = None
        return self._report(self._committer.flush(stop - self.first_index), True)

    def finish(self) -> Commits:
        """End the stream, and commit the remaining steps together."""
        table = self._committer.finish() if self._committer else NO_RECORDS
        self._finished, self._steady = True, None
        return self._report(table, True)

    def _wrong_form(self, began: str, sent: str) -> InvalidRequest:
        return InvalidRequest(
            f"This stream began with {began}, so it cannot take {sent}. Keep to one form.",
            self.next_index,
        )

    def _report(self, table: NDArray[np.float64], may_break: bool) -> Commits:
        settings, first, committer = self.settings, self.first_index, self._committer
        ids: list[str] = []
        records: list[Record] | None = [] if settings.explain else None
        breaks = read_breaks(table, first) if may_break else []
        if committer and len(table):
            times = self._trail.commit(len(table)) if self._trail else []
            if settings.explain:
                ids, records = read_records(
                    committer.layout, table, first, breaks, settings.confidence, times
                )
            else:
                ids = committer.layout.names(table[:, SLOT])
            self.first_index += len(ids)
        preview = None
        if settings.preview:
            preview = committer.layout.names(committer.preview()[:, SLOT]) if committer else []
        surprise: Any = [] if self._filter else None
        return Commits(first, ids, breaks, self.next_index, records, preview, surprise)

    def checkpoint(self) -> Checkpoint:
        """A token from which any process, under the same settings, continues bit for bit."""
        snapshot, committer = tokens.blank_snapshot(self.settings), self._committer
        if committer and self.first_index:
            layout, window, tip = committer.layout, committer.window, committer.tip
            layers, t = layout.moves.layers, window.first - 1
            nodes = slice(layout.start(t) * layers, layout.start(t + 1) * layers)
            snapshot.next_index, snapshot.node = self.first_index, tip.node
            snapshot.total, snapshot.carry = tip.total, tip.carry
            snapshot.row = tokens.pack(window.rows[nodes])
            if window.confident:
                snapshot.sums = tokens.pack(window.alpha[nodes])
            waiting = self.next_index - self.first_index
            if self._history:
                snapshot.readings = tokens.pack(self._history.before(waiting))
            if self._trail:
                snapshot.conditions = tokens.pack(self._trail.before(waiting))
                snapshot.dated = bool(self._trail.dated)
            if self._filter:
                snapshot.belief = tokens.pack(self._filter.row_before(waiting))
            if isinstance(layout, Lattice):
                snapshot.candidates = [(c.id, c.score, c.value) for c in layout.step(t)]
        return Checkpoint(snapshot.next_index, tokens.write_token(snapshot))

    def _resume(self, snapshot: Snapshot) -> None:
        settings = self.settings
        if snapshot.settings != tokens.blank_snapshot(settings).settings:
            raise InvalidRequest(
                "The checkpoint was made under other settings, or another version of the model. "
                "Send the settings that the stream started with."
            )
        if not snapshot.next_index:
            return
        row, alpha = tokens.unpack(snapshot.row), tokens.unpack(snapshot.sums)
        width, uneven = divmod(len(row), settings.min_duration)
        listed = snapshot.candidates
        if (
            uneven
            or snapshot.node >= len(row)
            or len(alpha) != len(row) * settings.confidence
            or any(len(each) and each.max() != 0 for each in (row, alpha))
            or not math.isfinite(snapshot.total + snapshot.carry)
            or width != (self._width or width if listed is None else len(listed))
            or (listed is None and callable(settings.transition))
        ):
            raise tokens.damaged()
        try:
            if listed is None:
                committer, self._width = Committer(settings, fixed_layout(settings, width)), width
            else:
                committer = Committer(settings, lattice := Lattice(settings))
                lattice.write([[Candidate(*candidate) for candidate in listed]], 0, 0)
        except InvalidRequest, NoPath:
            raise tokens.damaged() from None
        if self._history and not self._history.restore(tokens.unpack(snapshot.readings)):
            raise tokens.damaged()
        if self._filter and not self._filter.restore(tokens.unpack(snapshot.belief)):
            raise tokens.damaged()
        if snapshot.conditions or settings.by_step:
            self._trail = Trail()
            if not self._trail.restore(
                settings, tokens.unpack(snapshot.conditions), snapshot.dated
            ):
                raise tokens.damaged()
        committer.restore(snapshot, row, alpha)
        self._committer = committer
        self.first_index = self.next_index = snapshot.next_index
