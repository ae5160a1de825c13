"""What the decoders return."""

from collections.abc import Sequence
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trellisd.data import Times
from trellisd.trellis.cost import Cost
from trellisd.trellis.forward_backward.surprise import listed
from trellisd.trellis.kernels.forward import OVERFLOW
from trellisd.trellis.kernels.records import (
    BREAK,
    COLUMNS,
    CONFIDENCE,
    SCORE,
    SLOT,
    PathTip,
    score_path,
)
from trellisd.trellis.layout import TrellisLayout
from trellisd.trellis.sequence import failure
from trellisd.trellis.settings import Settings
from trellisd.wire.replies import Record, Segment

NO_RECORDS = np.empty((0, COLUMNS))
_PIECE = 2048  # records made by one call, during which no other thread can run


def read_breaks(table: NDArray[np.float64], first: int) -> list[int]:
    return [first + int(t) for t in np.flatnonzero(table[:, BREAK])]


def read_records(
    layout: TrellisLayout,
    table: NDArray[np.float64],
    first: int,
    breaks: list[int],
    confident: bool,
    times: list[Any],
) -> tuple[list[str], list[Record]]:
    """The ids and records in a kernel's table, whose first row is step `first`."""
    values = layout.values
    if len(table) == 1:  # a stream's usual reply, for which whole columns would cost more
        ((slot, score, cost, total, _, _),) = table.tolist()
        ids = [layout.ids[int(slot)]]
        records = [Record(first, ids[0], score, cost, total)]
    else:
        ids = layout.names(table[:, SLOT])
        records = []
        for at in range(0, len(ids), _PIECE):
            columns = table[at : at + _PIECE, SCORE:CONFIDENCE].T.tolist()
            records.extend(map(Record, count(first + at), ids[at : at + _PIECE], *columns))
    if values:
        for record, slot in zip(records, table[:, SLOT].tolist(), strict=True):
            record.value = values[int(slot)]
    if confident:
        for record, confidence in zip(records, table[:, CONFIDENCE].tolist(), strict=True):
            record.confidence = confidence
    if times:
        for record, time in zip(records, times, strict=True):
            record.time = time
    for t in breaks:
        records[t - first].is_break = True
    return ids, records


def reply_cost(settings: Settings, steps: int) -> Cost:
    lists = settings.explain + settings.segments  # at worst, each step is a segment
    return Cost((500 * lists or 60) * steps, (400 * lists or 40) * steps)


class Path:
    """A decoded path. `indices` is a read-only array of each step's chosen candidate.

    The rest is built on first use, and does not depend on the caller's input staying unchanged.
    """

    alternatives: Sequence[Path] = ()
    confidences: NDArray[np.float64] | None = None
    surprises: NDArray[np.float64] | None = None  # `surprise` as an array, with NaN for None
    times: Times | None = None

    def __init__(
        self,
        settings: Settings,
        layout: TrellisLayout,
        indices: NDArray[np.int32],
        scores: NDArray[np.float64],
        first: int = 0,
    ) -> None:
        """`indices` must be read-only, as kernels trust it. Its scores are `scores[first:]`."""
        self.indices, self._scores, self._first = indices, scores, first
        self._settings, self._layout = settings, layout

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        return f"<Path of {len(self)} steps, total_score={self.total_score!r}>"

    def _score(self, table: NDArray[np.float64]) -> PathTip:
        tip = PathTip(node=-1)
        t = score_path(self._layout.moves, tip, self.indices, self._scores[self._first :], table)
        if t >= 0:
            raise failure(OVERFLOW, t)
        return tip

    @cached_property
    def _tip(self) -> PathTip:
        return self._score(NO_RECORDS)

    def _table(self) -> NDArray[np.float64]:
        table = np.empty((len(self), COLUMNS))
        table[:, CONFIDENCE] = 0.0 if self.confidences is None else self.confidences
        self._tip = self._score(table)
        return table

    def check_total(self) -> None:
        """Raise now if the total overflows."""
        self._tip = self._score(NO_RECORDS)

    @property
    def total_score(self) -> float:
        return self._tip.total + self._tip.carry

    @cached_property
    def state_ids(self) -> list[str]:
        return self._layout.names(self._layout.slots(self.indices))

    @cached_property
    def breaks(self) -> list[int]:
        """The steps where the path begins again."""
        return read_breaks(self._table(), 0) if self._tip.breaks else []

    @cached_property
    def steps(self) -> list[Record]:
        table, confident = self._table(), self.confidences is not None
        times = [] if self.times is None else self.times.tolist()
        return read_records(self._layout, table, 0, self.breaks, confident, times)[1]

    @cached_property
    def segments(self) -> list[Segment]:
        """The runs of one state. A break ends a run too."""
        layout, slots = self._layout, self._layout.slots(self.indices)
        states = slots if layout.moves.width else np.array(self.state_ids, object)
        begins = np.append(True, states[1:] != states[:-1])
        begins[self.breaks] = True
        firsts = np.flatnonzero(begins)
        lengths = np.diff(firsts, append=len(self))
        columns: list[Any] = [layout.names(slots[firsts]), firsts.tolist(), lengths.tolist()]
        if self.times is not None:
            columns += [self.times[firsts].tolist(), self.times[firsts + lengths - 1].tolist()]
        return list(map(Segment, *columns, strict=True))

    @cached_property
    def surprise(self) -> list[float | None] | None:
        """With that setting, -log p(step | earlier steps), or None where no path reaches a step."""
        return None if self.surprises is None else listed(self.surprises)

    def to_dict(self) -> dict[str, Any]:
        """The reply of `POST /v1/decode`. `msgspec.json.encode` writes its records."""
        records = {"steps": self.steps} if self._settings.explain else {}
        reply = {
            "state_ids": self.state_ids,
            "total_score": self.total_score,
            "breaks": self.breaks,
            **records,
        }
        if self._settings.n_best > 1:
            reply["alternatives"] = [
                {"state_ids": path.state_ids, "total_score": path.total_score}
                for path in self.alternatives
            ]
        if self.surprises is not None:
            reply["surprise"] = self.surprise
        if self._settings.segments:
            reply["segments"] = self.segments
        return reply
