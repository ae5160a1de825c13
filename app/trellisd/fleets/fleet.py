"""A fleet for Python programs: rows in, events out, and no server."""

import time
from collections.abc import Iterable, Mapping
from typing import Any, Self

from trellisd.checks import read_amount
from trellisd.data import is_table
from trellisd.errors import InvalidRequest, shown
from trellisd.fleets import queries
from trellisd.fleets.definition import Definition
from trellisd.fleets.engine import Engine
from trellisd.fleets.entries import Entry, Flush, Forget, Pause, Take, pack, unpack
from trellisd.fleets.reading import read_rows
from trellisd.fleets.snapshots import read_pieces, write_pieces
from trellisd.fleets.taking import receipts
from trellisd.wire.fleets import Counts, Device, DevicePage, Event, Receipt
lazy from trellisd.data.frames import frame_rows  # Narwhals is slow to import

_LAST_TIME = 253_402_300_799  # the end of the year 9999


class Answer(Receipt):
    events: list[Event]


class Fleet:
    """Decodes many devices, each as a stream of its own would.

    `now` is always Unix time in seconds, and by default that of the computer's clock. Use one
    fleet from one thread at a time.
    """

    def __init__(self, model: Any, lag: int, **fields: Any) -> None:
        self._engine = Engine(Definition.from_dict({"model": model, "lag": lag, **fields}))
        self._last_event = 0

    @property
    def definition(self) -> Definition:
        return self._engine.definition

    def take(self, rows: Any, now: float | None = None) -> Answer:
        """Take a list of rows, one row, or a frame. A bad row is listed under `refused`."""
        rows = _listed(rows)
        reading = read_rows(self.definition, rows)
        events, verdicts = self._engine.apply(Take(_read_now(now), reading.batch, room=len(rows)))
        (receipt,) = receipts(self.definition, reading, [len(rows)], "", verdicts)
        return {**receipt, "events": self._numbered(events)}

    def flush(self) -> list[Event]:
        """Commit every waiting row."""
        return self._apply(Flush())

    def tick(self, now: float | None = None) -> list[Event]:
        """Fire the timers that are due: `max_wait` and `offline_after`."""
        return self._apply(self._engine.due(_read_now(now)))

    def next_due(self) -> float:
        """The first `now` at which `tick` has something to do, or infinity."""
        return self._engine.next_due()

    def pause(self, seconds: float) -> None:
        """Say that no rows could be taken for this long, which then is no silence."""
        self._apply(Pause(read_amount(seconds, "seconds")))

    def forget(self, device: str, now: float | None = None) -> list[Event]:
        return self._apply(Forget(_read_now(now), queries.known_id(self._engine, device)))

    def change(self, **fields: Any) -> list[Event]:
        """Go on with another model or other settings. Those left out stay as they are."""
        kept = self.definition.to_dict() | {"model": self.definition.model}
        return self._apply(self._engine.redefinition(Definition.from_dict(kept | fields)))

    def device(self, device: str) -> Device:
        return queries.one_device(self._engine, device)

    def devices(
        self,
        *,
        state: str | None = None,
        status: str | None = None,
        search: str | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> DevicePage:
        return queries.list_devices(self._engine, state, status, search, after, limit)

    def counts(self) -> Counts:
        return queries.count_devices(self._engine)

    def snapshot(self) -> bytes:
        """Everything that `restore` needs to go on exactly, the model included."""
        return pack((self._last_event, list(write_pieces(self._engine))))

    @classmethod
    def restore(cls, snapshot: bytes) -> Self:
        fleet = cls.__new__(cls)
        fleet._last_event, pieces = unpack(snapshot, tuple[int, list[bytes]])
        fleet._engine = read_pieces(pieces)
        return fleet

    def __reduce__(self) -> tuple[Any, ...]:
        return Fleet.restore, (self.snapshot(),)

    def _apply(self, entry: Entry | None) -> list[Event]:
        return [] if entry is None else self._numbered(self._engine.apply(entry).events)

    def _numbered(self, events: list[Event]) -> list[Event]:
        for number, event in enumerate(events, self._last_event + 1):
            event["id"] = str(number)
        self._last_event += len(events)
        return events


def _listed(rows: Any) -> list[Any]:
    if isinstance(rows, Mapping):
        return [rows]
    if is_table(rows):
        return frame_rows(rows)
    if isinstance(rows, str | bytes) or not isinstance(rows, Iterable):
        raise InvalidRequest(f"The rows are {shown(rows)}. Use a list of dicts, one, or a frame.")
    return list(rows)


def _read_now(now: Any) -> float:
    if (seconds := time.time() if now is None else read_amount(now, "now")) > _LAST_TIME:
        raise InvalidRequest(f"now is {shown(now)}. Use Unix time in seconds.")
    return seconds
