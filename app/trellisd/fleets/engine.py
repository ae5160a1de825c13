"""A fleet's state, and how each entry changes it. `Fleet` and the server both drive this."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from trellisd.compiled import Ints, Sizes
from trellisd.fleets import events
from trellisd.fleets.decoding import Decoder
from trellisd.fleets.definition import Definition
from trellisd.fleets.devices import Devices
from trellisd.fleets.entries import Define, Entry, Flush, Forget, Pause, Take, Tick
from trellisd.fleets.reading import Batch
from trellisd.fleets.records import (
    ARRIVED,
    COMMITTED,
    HEARD,
    OFFLINE,
    OLDEST,
    READINGS,
    STATE,
    Held,
)
from trellisd.fleets.remodelling import Remodelling, check_change
from trellisd.fleets.taking import take
from trellisd.wire.fleets import Event

_PIECE_BYTES = 4 << 20  # of devices at a time, in work that goes over them all

# Once glibc has freed one large block, it keeps the memory of smaller ones. Otherwise every call
# would fault its working arrays in anew, which takes a third of its time.
np.empty(30 << 20, np.uint8)

type Undo = list[Callable[[], object]]  # to be called last to first


class Outcome(NamedTuple):
    events: list[Event]
    verdicts: Ints = np.empty(0, np.int32)  # of a `Take`


class Engine:
    def __init__(self, definition: Definition, baseline: Any = None) -> None:
        self.paused = 0.0  # seconds of outage so far
        self._install(Decoder(definition, baseline))

    def _install(self, decoder: Decoder) -> None:
        self.decoder, self.definition = decoder, decoder.definition
        usual_rows = (self.definition.settings.lag or 0) + decoder.depth
        self.devices = Devices(decoder.head.fresh(), decoder.stamp_at + 1, usual_rows)
        self._due = -math.inf  # no timer is due sooner

    def apply(self, entry: Entry, undo: Undo | None = None, quietly: bool = False) -> Outcome:
        """Entries that go over all devices, `Flush` and `Define`, cannot be undone.

        A replay may go `quietly`, without the work of telling events.
        """
        undo = [] if undo is None else undo
        match entry:
            case Take():
                return self._take(entry, undo, quietly)
            case Tick():
                return Outcome(self._tick(entry, undo))
            case Forget():
                return Outcome(self._forget(entry, undo))
            case Pause():
                undo.append(partial(setattr, self, "paused", self.paused))
                self.paused += entry.seconds
                return Outcome([])
            case Flush():
                return Outcome(self._flush())
            case Define():
                return Outcome(self._define(entry))

    def redefinition(self, definition: Definition) -> Define | None:
        """The entry that makes this the fleet's definition, unless it is already."""
        check_change(self.definition, definition)
        if (document := definition.to_dict()) == self.definition.to_dict():
            return None
        same_model = definition.model == self.definition.model
        watch = (self.decoder if same_model else Decoder(definition)).watch
        return Define(document, watch.baseline())

    def next_due(self) -> float:
        """When the first timer fires."""
        self._due = float(self._deadlines().min(initial=math.inf))
        return self._due

    def may_be_due(self, now: float) -> bool:
        """Far quicker than `next_due`, but sometimes true too soon."""
        return now >= self._due

    def due(self, now: float, most: int | None = None) -> Tick | None:
        """The entry that fires the timers which are due, of up to `most` devices."""
        if not self.may_be_due(now):
            return None
        deadlines = self._deadlines()
        self._due = float(deadlines.min(initial=math.inf))
        slots = np.flatnonzero(deadlines <= now)[:most].tolist()
        return Tick(now, sorted(map(self.devices.ids.__getitem__, slots))) if slots else None

    def seconds_for(self, batch: Batch, negligible: float) -> float:
        """The estimated work of taking it. Up to `negligible`, a bound will do."""
        seconds = len(batch.rows) * self.decoder.row_seconds
        if (bound := seconds + self.seconds_over(len(batch.devices))) <= negligible:
            return bound
        held = self.devices.count_rows(self.devices.find(batch.devices))
        return seconds + held * self.decoder.held_row_seconds

    def bytes_for(self, batch: Batch) -> float:
        """The estimated memory for taking it. A device's rows are all decoded at once."""
        window = int(np.bincount(batch.owners).max(initial=0)) * self.decoder.row_bytes
        return window + 3 * 8 * self.decoder.head.width * len(batch.devices)  # heads are copied

    def seconds_over(self, devices: int) -> float:
        """About the most that it takes to go over the rows which this many devices hold."""
        return devices * self.devices.most_rows * self.decoder.row_seconds

    def pieces(self, slots: Sizes) -> Iterator[tuple[list[str], Sizes]]:
        """These devices, a few megabytes at a time."""
        size = max(_PIECE_BYTES // self.devices.bytes_each, 1)
        ids = self.devices.ids
        for first in range(0, len(slots), size):
            piece = slots[first : first + size]
            yield list(map(ids.__getitem__, piece.tolist())), piece

    def _deadlines(self) -> Any:
        heads, max_wait = self.devices.heads, self.definition.max_wait
        deadlines = self._silences(heads)
        return deadlines if max_wait is None else np.minimum(deadlines, heads[:, OLDEST] + max_wait)

    def _silences(self, heads: Any) -> Any:
        """When each device goes offline."""
        if (offline_after := self.definition.offline_after) is None:
            return np.full(len(heads), math.inf)
        heard = (heads[:, READINGS] > 0) & (heads[:, OFFLINE] == 0)
        return np.where(heard, heads[:, HEARD] + offline_after + self.paused, math.inf)

    def _take(self, entry: Take, undo: Undo, quietly: bool) -> Outcome:
        ids = entry.batch.devices
        slots = self.devices.find(ids)
        old = self.devices.read(slots)
        verdicts, merged, decoded = take(self.decoder, old, entry)
        after, woken = decoded.held, np.flatnonzero(old.heads[:, OFFLINE])
        after.heads[:, HEARD], after.heads[:, OFFLINE] = entry.now - self.paused, False
        told = [] if quietly else events.tell(self.decoder, ids, merged, decoded, entry.now, woken)

        if (unknown := slots < 0).any():
            known, new = slots >= 0, np.flatnonzero(unknown & (after.counts > 0))
            undo.append(partial(self._restore, slots[known], old.only(known)))
            slots[new] = self.devices.add([ids[g] for g in new.tolist()])
            undo.append(partial(self.devices.remove, slots[new]))
            slots, after = slots[slots >= 0], after.only(slots >= 0)
        else:
            undo.append(partial(self._restore, slots, old))
        self.devices.write(slots, after)
        for timer in self.definition.max_wait, self.definition.offline_after:
            self._due = self._due if timer is None else min(self._due, entry.now + timer - 1e-3)
        return Outcome(told, verdicts)

    def _restore(self, slots: Sizes, held: Held) -> None:
        self.devices.write(slots, held)
        self._due = -math.inf

    def _tick(self, entry: Tick, undo: Undo) -> list[Event]:
        told, max_wait = [], self.definition.max_wait
        for ids, slots in self.pieces(self.devices.find(entry.devices)):
            held = self.devices.read(slots)
            undo.append(partial(self._restore, slots, held))
            silent = np.flatnonzero(self._silences(held.heads) <= entry.now)
            through = np.zeros(len(ids), np.int64)  # each device's rows, up to the last that is due
            if max_wait is not None:
                due = np.flatnonzero(held.rows[:, ARRIVED] + max_wait <= entry.now)
                owners = held.starts.searchsorted(due, "right") - 1
                np.maximum.at(through, owners, due + 1 - held.starts[owners])
            through[silent] = held.counts[silent]
            decoded = self.decoder.decode_taken(
                held, through - held.heads[:, COMMITTED].astype(int)
            )
            decoded.held.heads[silent, OFFLINE] = True
            self.devices.write(slots, decoded.held)
            told += events.tell(self.decoder, ids, held, decoded, entry.now, silent=silent)
        return told

    def _flush(self) -> list[Event]:
        told, slots = [], self.devices.in_order()
        for ids, piece in self.pieces(slots[self.devices.heads[slots, OLDEST] < math.inf]):
            held = self.devices.read(piece)
            waiting = held.counts - held.heads[:, COMMITTED].astype(int)
            decoded = self.decoder.decode_taken(held, waiting)
            self.devices.write(piece, decoded.held)
            told += events.tell(self.decoder, ids, held, decoded)
        return told

    def _forget(self, entry: Forget, undo: Undo) -> list[Event]:
        slots = self.devices.find([entry.device])
        held = self.devices.read(slots)
        self.devices.remove(slots)
        undo.append(lambda: self._restore(self.devices.add([entry.device]), held))
        state = [*self.definition.model.states, None][int(held.heads[0, STATE])]
        return [events.notice("deleted", entry.device, events.clock_text(entry.now), state)]

    def _define(self, entry: Define) -> list[Event]:
        decoder = Decoder(Definition.from_dict(entry.definition, stored=True), entry.baseline)
        remodelling = Remodelling(self.decoder, decoder)
        told = self._flush() if remodelling.needs_flush else []
        old, pieces = self.devices, list(self.pieces(self.devices.in_order()))
        self._install(decoder)
        for ids, slots in pieces:
            held = remodelling.carry(old.read(slots))
            decoded = decoder.decode_taken(held, np.zeros(len(ids), np.int64))
            self.devices.write(self.devices.add(ids), decoded.held)
            told += events.tell(decoder, ids, held, decoded)
        return told
