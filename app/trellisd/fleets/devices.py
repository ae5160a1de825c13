"""Every device of a fleet, in a few flat arrays."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from trellisd.compiled import (
    Floats,
    Matrix,
    OutMatrix,
    OutSizes,
    OutSizeTable,
    Sizes,
    inline,
    kernel,
    simd,
)
from trellisd.fleets.records import Held, copy_row, starts_of
from trellisd.trellis.kernels.rows import copy

_START, _COUNT, _ROOM = range(3)  # the columns of a span of rows
_AHEAD = 6  # devices, whose memory is asked for before it is needed
_COPIED_AT_ONCE = 1 << 16  # rows
_FIRST_ROOM = 32  # rows, so that a long lag costs memory only once it is used


class Devices:
    """Each has a *slot*: its place among `ids` and `heads`. Its rows lie in one shared array."""

    def __init__(self, fresh: Floats, row_width: int, usual_rows: int) -> None:
        self.slots: dict[str, int] = {}
        self.ids: list[str] = []  # by slot; "" where a device was removed
        self._fresh, self._usual_rows = fresh, usual_rows
        self._heads, self._rows = np.empty((0, len(fresh))), np.empty((0, row_width))
        self._spans = np.empty((0, 3), np.int64)
        self._rows_used = 0
        self.most_rows = 0  # that any device has held
        self._free: list[int] = []
        self._order = np.empty(0, np.int64)  # the slots in order of id, when last asked for
        self._in_order = True

    def __len__(self) -> int:
        return len(self.slots)

    @property
    def heads(self) -> Matrix:
        """By slot, and fresh in a free one. The next `write` makes this view invalid."""
        return self._heads[: len(self.ids)]

    @property
    def nbytes(self) -> int:
        return (8 * len(self._fresh) + 200) * len(self.ids) + self._rows_used * self._rows.strides[
            0
        ]

    @property
    def bytes_each(self) -> int:
        """What one more device comes to."""
        return 8 * (len(self._fresh) + self._usual_rows * (self._rows.shape[1] + 3)) + 200

    def find(self, ids: Sequence[str]) -> OutSizes:
        """Their slots, with -1 for an unknown one."""
        return np.fromiter(map(self.slots.get, ids, repeat(-1)), np.int64, len(ids))

    def count_rows(self, slots: Sizes) -> int:
        return int(self._spans[slots[slots >= 0], _COUNT].sum())

    def in_order(self) -> Sizes:
        """All slots, by id."""
        if not self._in_order:  # sorting is quick when most are in order already
            slots = [*self._order.tolist(), *range(len(self._order), len(self.ids))]
            self._order = np.array(sorted(slots, key=self.ids.__getitem__), np.int64)
            self._in_order = True
        return self._order[len(self._free) :]

    def read(self, slots: Sizes) -> Held:
        """A copy, with the rows end to end. Slot -1 gives a fresh device."""
        heads, spans = np.empty((len(slots), len(self._fresh))), np.zeros((2, len(slots)), np.int64)
        _read_heads(self._heads, self._spans, self._fresh, slots, heads, spans[0], spans[1])
        sources, counts = spans
        held = Held(heads, np.empty((counts.sum(), self._rows.shape[1])), starts_of(counts), counts)
        _move_rows(self._rows, sources, counts, held.rows, held.starts)
        return held

    def add(self, ids: Sequence[str]) -> OutSizes:
        """Slots for new devices, which the caller then writes."""
        slots = [self._free.pop() for _ in range(min(len(ids), len(self._free)))]
        for slot, device in zip(slots, ids, strict=False):
            self.ids[slot] = device
        first = len(self.ids)
        self.ids += ids[len(slots) :]
        slots += range(first, len(self.ids))
        self.slots.update(zip(ids, slots, strict=True))
        self._heads = _grown(self._heads, len(self.ids))
        self._spans = _grown(self._spans, len(self.ids))
        self._in_order = False
        return np.array(slots, np.int64)

    def remove(self, slots: Sizes) -> None:
        for slot in slots.tolist():
            del self.slots[self.ids[slot]]
            self.ids[slot] = ""
            self._free.append(slot)
        self._heads[slots], self._spans[slots, _COUNT] = self._fresh, 0
        self._in_order = False

    def write(self, slots: Sizes, held: Held) -> None:
        targets = np.empty(len(slots), np.int64)
        self._rows_used = _make_room(
            self._spans, slots, held.counts, self._usual_rows, self._rows_used, targets
        )
        self._rows = _grown(self._rows, self._rows_used, held.rows.shape[1])
        _move_rows(held.rows, held.starts, held.counts, self._rows, targets)
        self._heads[slots] = held.heads
        self.most_rows = int(held.counts.max(initial=self.most_rows))


def _grown(array: Any, length: int, width: int = 0) -> Any:
    """Padded with zeros, which take no memory until they are written.

    A new array gets huge pages, unlike one that grows in place. The old one is given back as it is
    copied, so that they never take twice the memory.
    """
    if length <= len(array) and width <= array.shape[1]:
        return array
    grown = np.zeros((2 * length, max(width, array.shape[1])), array.dtype)
    array.resize((min(len(array), length), array.shape[1]), refcheck=False)
    for first in reversed(range(0, len(array), _COPIED_AT_ONCE)):
        grown[first : len(array), : array.shape[1]] = array[first:]
        array.resize((first, array.shape[1]), refcheck=False)
    return grown


@inline
def _fetch(rows: Matrix, first: int, count: int) -> None:
    """Have some rows on their way to the cache. A call's devices lie anywhere in memory."""
    for at in range(0, min(count * rows.shape[1], 128), 8):
        simd.prefetch(rows[0], first * rows.shape[1] + at)


@kernel
def _read_heads(
    all_heads: Matrix,
    spans: OutSizeTable,
    fresh: Floats,
    slots: Sizes,
    heads: OutMatrix,
    starts: OutSizes,
    counts: OutSizes,
) -> None:
    for g, slot in enumerate(slots):
        if g + _AHEAD < len(slots):
            _fetch(all_heads, slots[g + _AHEAD], 1)
        if slot < 0:
            copy(fresh, heads[g])
        else:
            copy_row(all_heads, slot, heads, g)
            starts[g], counts[g] = spans[slot, _START], spans[slot, _COUNT]


@kernel
def _make_room(
    spans: OutSizeTable, slots: Sizes, counts: Sizes, usual: int, used: int, starts: OutSizes
) -> int:
    """Rows that outgrow their span get a larger one at the end. Gives the rows in use."""
    for g, slot in enumerate(slots):
        count = counts[g]
        if count > spans[slot, _ROOM]:
            room = min(usual, max(4 * count, _FIRST_ROOM)) if count <= usual else 2 * count
            spans[slot, _START], spans[slot, _ROOM] = used, room
            used += room
        starts[g], spans[slot, _COUNT] = spans[slot, _START], count
    return used


@kernel
def _move_rows(source: Matrix, starts: Sizes, counts: Sizes, target: OutMatrix, to: Sizes) -> None:
    for g in range(len(counts)):
        later = g + _AHEAD
        if later < len(counts):
            _fetch(source, starts[later], counts[later])
            _fetch(target, to[later], counts[later])
        for row in range(counts[g]):
            copy_row(source, starts[g] + row, target, to[g] + row)
