"""The memory of a fixed-lag decoder: a window of steps that slides as they are committed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trellisd.compiled.unchecked import unchecked
from trellisd.trellis.checkpoint import Snapshot
from trellisd.trellis.cost import Cost, Shape
from trellisd.trellis.forward_backward import keeps_densities
from trellisd.trellis.kernels.commit import FINISH, FLUSH, PREVIEW, TAKE, UNDO, run
from trellisd.trellis.kernels.forward import HUGE, scratch_size
from trellisd.trellis.kernels.moves import ANEW, VARYING
from trellisd.trellis.kernels.records import COLUMNS, CONFIDENCE, SCORE, SLOT, PathTip
from trellisd.trellis.kernels.window import Window
from trellisd.trellis.layout import TrellisLayout
from trellisd.trellis.path import Path
from trellisd.trellis.sequence import failure
from trellisd.trellis.settings import Settings
from trellisd.trellis.timeline import Timeline

UNLIMITED = 2**62
_NO_SCORES = np.empty(0)
_SLACK = 256  # spare nodes, so that a short window need not slide at every step
_EARLY_WAIT = 200  # steps that are still open after an early commit, on weak evidence
_BETA_MEMORY = 50  # steps after which beta has forgotten where it began, on strong evidence
_CHUNK = 1 << 15  # nodes that a whole sequence passes through the window at a time

# The window's arrays, and what each has one entry for.
_STEP, _CELL, _NODE, _MOVE = range(4)
_Arrays = list[tuple[str, int, type]]
_ALWAYS: _Arrays = [
    ("scores", _CELL, np.float64),
    ("rows", _NODE, np.float64),
    ("path", _STEP, np.int32),
    ("detour", _STEP, np.int32),
]
_EARLY: _Arrays = [
    ("backpointers", _NODE, np.int32),
    ("children", _NODE, np.int32),
    ("alive", _STEP, np.int32),
]
_CONFIDENT: _Arrays = [("alpha", _NODE, np.float64), ("beta", _NODE, np.float64)]
_DENSITIES: _Arrays = [("densities", _CELL, np.float64)]
# These two are fields of `Moves`. A stream fills them as it goes, and a whole sequence brings them.
_INTO: _Arrays = [("into", _STEP, np.int32)]
_TABLES: _Arrays = [("costs", _MOVE, np.float64)]


class Committer:
    """Scores in, tables of records out. Steps are counted from the start of the stream."""

    def __init__(self, settings: Settings, layout: TrellisLayout, live: bool = True) -> None:
        """Unless the steps are `live`, the layout knows what leads into all of them."""
        self._by_step = live and settings.by_step
        self.layout = layout.unshared() if self._by_step else layout
        self.origin = 0  # the step at place 0 of the window
        self.tip = PathTip(node=-1)
        self.window = Window(
            lag=settings.lag,
            restart=settings.restarts,
            pinned=settings.pin_commits,
            early=settings.early_commit,
            confident=settings.confidence,
        )
        self._arrays = _ALWAYS + _EARLY * settings.early_commit + _CONFIDENT * settings.confidence
        self._arrays += _DENSITIES * (settings.confidence and keeps_densities(layout.moves))
        self._varying = layout.moves.kind == VARYING
        if self._by_step:
            self._arrays += _INTO + _TABLES * self._varying
        self._room = (0, 0, 0)  # steps, cells, and candidates in one step
        self._changing = not layout.moves.width
        sooner = settings.early_commit or settings.max_gap is not None
        self._least_wait = 0 if sooner else self.window.lag
        self.nbytes = 0
        self.row, self.record = np.empty(layout.moves.width), np.empty((1, COLUMNS))

    @property
    def widest(self) -> int:
        """No step in the window has more candidates."""
        return self._room[2]

    def restore(
        self, snapshot: Snapshot, row: NDArray[np.float64], alpha: NDArray[np.float64]
    ) -> None:
        """Begin just after a commit, whose step is the only one that the layout holds."""
        window, tip = self.window, self.tip
        self.slide(1)
        window.rows[: len(row)] = row
        if window.confident:
            window.alpha[: len(alpha)] = alpha
        window.first = window.end = 1
        tip.node, tip.total, tip.carry = snapshot.node, snapshot.total, snapshot.carry
        self.origin = snapshot.next_index - 1

    def take(
        self,
        scores: NDArray[np.float64],
        steps: int,
        allowance: int = UNLIMITED,
        timeline: Timeline | None = None,
    ) -> NDArray[np.float64]:
        """Take in steps that the layout already holds, going over at most `allowance` again."""
        window = self.window
        end = window.end + steps
        if end > self._room[0] or (self._changing and self._outgrown(end)):
            self.slide(steps)
        if timeline and self._by_step:
            self._lead_into(timeline, steps)
        due = window.end + steps - window.first - self._least_wait
        return self._run(TAKE, scores, steps, allowance, due if due > 0 else 0)

    def take_row(self) -> list[float]:
        """`take` for the scores in `row`, when one commit is certain. It fills `record`."""
        window, record = self.window, self.record
        if window.end >= self._room[0]:
            self.slide(1)
        moves, row = self.layout.moves, self.row
        try:
            t, outcome = unchecked(run)(TAKE, moves, window, self.tip, row, 1, UNLIMITED, record)
        except BaseException:
            self._undo()
            raise
        if outcome > HUGE:
            raise failure(outcome, self.origin + t)
        return record.tolist()[0]

    def _lead_into(self, timeline: Timeline, steps: int) -> None:
        """Each place in the window has a table of its own, so that the two slide together."""
        moves, at = self.layout.moves, self.window.end
        moves.into[at : at + steps] = np.arange(at, at + steps)
        for t in timeline.anew:
            moves.into[at + t] = ANEW
        if timeline.costs is not None:
            tables = self.layout.checked(timeline.costs)
            costs = (tables if len(tables) == steps else tables[timeline.into]).ravel()
            moves.costs[at * moves.stride**2 :][: len(costs)] = costs

    def _outgrown(self, end: int) -> bool:
        _, cells, widest = self._room
        return self.layout.start(end) > cells or self.layout.widest(self.window.end, end) > widest

    def preview(self) -> NDArray[np.float64]:
        waiting = self.window.end - self.window.first
        return self._run(PREVIEW, _NO_SCORES, waiting, UNLIMITED, waiting)

    def finish(self) -> NDArray[np.float64]:
        waiting = self.window.end - self.window.first
        return self._run(FINISH, _NO_SCORES, waiting, UNLIMITED, waiting)

    def flush(self, steps: int) -> NDArray[np.float64]:
        """Commit up to this many of the waiting steps."""
        waiting = self.window.end - self.window.first
        return self._run(FLUSH, _NO_SCORES, min(steps, waiting), UNLIMITED, waiting)

    def _run(
        self, action: int, scores: NDArray[np.float64], steps: int, allowance: int, rows: int
    ) -> NDArray[np.float64]:
        window, table = self.window, np.empty((rows, COLUMNS))
        first = window.first
        moves, tip = self.layout.moves, self.tip
        try:
            t, outcome = run(action, moves, window, tip, scores, steps, allowance, table)
        except BaseException:
            self._undo()
            raise
        if outcome > HUGE:
            raise failure(outcome, self.origin + t)
        done = window.first - first
        return table if done == rows or action == PREVIEW else table[:done]

    def _undo(self) -> None:
        """A kernel stops midway if memory runs out, or at Ctrl-C while a callee compiles."""
        if self.window.unfinished:
            moves, record = self.layout.moves, self.record
            run(UNDO, moves, self.window, self.tip, _NO_SCORES, 0, UNLIMITED, record)

    def shrink(self) -> None:
        """Give back the room that a long message took."""
        if self._room[0] > 2 * (self.window.end - self.window.first) + _SLACK // self.widest + 2:
            self.slide(0)

    def slide(self, steps: int) -> None:
        """Drop all committed steps but the last, and make room for `steps` more and some spare."""
        window, layout, layers = self.window, self.layout, self.layout.moves.layers
        drop, end = max(window.first - 1, 0), window.end
        low, high = layout.start(drop), layout.start(end)
        widest = max(layout.widest(drop, end + steps), 1)
        spare = max((end - drop) // 2, _SLACK // (widest * layers), 1)
        room_steps = end - drop + max(steps, spare)
        room_cells = layout.start(end + steps) - low + max(high - low, _SLACK // layers)
        if layout.moves.width:
            room_cells = room_steps * widest
        moves, pairs = layout.moves, layout.moves.stride**2
        holders = {"into": moves, "costs": moves}
        spans = {
            _STEP: (drop, end, room_steps),
            _CELL: (low, high, room_cells),
            _NODE: (low * layers, high * layers, room_cells * layers),
            _MOVE: (drop * pairs, end * pairs, room_steps * pairs),
        }
        # Allocate everything before changing anything, in case memory runs out.
        arrays: dict[str, NDArray[Any]] = {}
        resized = (room_steps, room_cells, widest) != self._room
        if widest != self.widest:
            arrays["anchor"] = np.empty(widest * layers * window.pinned)
            arrays["scratch"] = np.empty(scratch_size(widest * layers))
        for name, unit, dtype in self._arrays:
            first, last, room = spans[unit]
            if resized:
                arrays[name] = np.empty(room, dtype)
            if last:
                old = getattr(holders.get(name, window), name)
                arrays.get(name, old)[: last - first] = old[first:last]
        for name, array in arrays.items():
            setattr(holders.get(name, window), name, array)
        layout.drop(drop)
        if self._by_step:
            into = moves.into[: end - drop]
            into[into != ANEW] -= drop
        elif len(moves.into):
            moves.origin += drop
        window.first, window.end = window.first - drop, end - drop
        window.traced = max(window.traced - drop, 0)
        window.smoothed = max(window.smoothed - drop, 0)
        self.origin += drop
        if resized:
            self._room = room_steps, room_cells, widest
            self.nbytes = sum(getattr(array, "nbytes", 0) for array in vars(window).values())
            if self._by_step:
                self.nbytes += moves.into.nbytes + (moves.costs.nbytes if self._varying else 0)


def fixed_lag_path(
    settings: Settings, layout: TrellisLayout, scores: NDArray[np.float64], steps: int
) -> Path:
    """What a stream would commit for a whole sequence."""
    committer, width = Committer(settings, layout, live=False), layout.moves.width
    # A lattice goes in whole, since sliding would make it forget the steps that the path needs.
    chunk = max(_CHUNK // (width * layout.moves.layers), 1) if width else steps
    slots: NDArray[Any] = np.empty(steps, np.int32 if width else np.int64)
    picked, confidences, done = np.empty(steps), np.empty(steps if settings.confidence else 0), 0
    for first in range(0, steps + chunk, chunk):
        if first < steps:
            end = min(first + chunk, steps)
            table = committer.take(scores[layout.start(first) : layout.start(end)], end - first)
        else:
            table = committer.finish()
        span = slice(done, done := done + len(table))
        slots[span], picked[span] = table[:, SLOT], table[:, SCORE]
        if settings.confidence:
            confidences[span] = table[:, CONFIDENCE]
    if len(layout.moves.into):
        layout.moves.origin = 0
    indices = slots if width else (slots - layout.starts(steps)).astype(np.int32)
    indices.setflags(write=False)
    path = Path(settings, layout, indices, picked)
    if settings.confidence:
        path.confidences = confidences
    return path


def fixed_lag_cost(
    settings: Settings, shape: Shape, step_work: float, pass_work: float, held: int
) -> Cost:
    """As `full_path_cost`, with `held` steps in the window already."""
    steps, nodes, lag = shape.steps, shape.states * settings.min_duration, settings.lag or 0
    window = min(lag, held + steps) + 1
    by_node = 20 + 8 * settings.early_commit + 24 * settings.confidence
    memory = (2 * held + steps + 6) * (nodes * by_node + 12)
    # Each step that commits may go over the window again, and the end does so once. For a path that
    # is rare. For beta it is usual, unless the evidence is strong.
    redone = (max(held + steps - lag, 0) + 1) * window
    passes = max(redone, steps * min(window, _EARLY_WAIT) * settings.early_commit)
    work = steps * step_work + (passes + 2 * steps) * pass_work + 40 * window * settings.preview
    saved = max(passes - steps * _BETA_MEMORY - window, 0)
    return Cost(work, memory, redone * step_work, saved * pass_work)
