"""One fleet in this process's memory, kept in step with the database."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial

from sqlalchemy import Connection

from trellisd.errors import Busy, NotFound
from trellisd.fleets.engine import Engine, Outcome, Undo
from trellisd.fleets.entries import Define, Entry, Flush, Pause, Take, Tick, pack, unpack
from trellisd.fleets.snapshots import read_pieces
from trellisd.store.database import Database
from trellisd.store.engines import now
from trellisd.store.fleets import catalogue, events, history
from trellisd.store.fleets.catalogue import Standing
from trellisd.store.fleets.history import STRETCH, Commit, Place

type Decide = Callable[[Engine, float], Iterable[Entry | None]]

_TRIES = 5
_ENTRY_WEIGHT = 100  # rows that take as long to replay as an entry with none


class _Behind(Exception):
    """There is too much to replay while others wait for the lock."""


class Replica:
    """Blocking, and for one thread at a time. Between calls it holds only what is committed."""

    def __init__(self, database: Database, name: str) -> None:
        self._database, self.name = database, name
        self.engine: Engine | None = None
        self.place = Place(0, 0)
        self.written_at = 0.0  # this replica's last write, by `clock`
        self._skew = 0.0

    def clock(self) -> float:
        """About the database's time."""
        return time.time() + self._skew

    def current(self) -> Engine:
        """With the effect of every call that any replica has answered."""
        goal = None
        for _ in range(_TRIES):
            standing, commits = self._ask(self._read_on)
            goal = standing.position if goal is None else goal
            while commits:
                self._replay(commits)
                done = self.place.position >= goal
                standing, commits = (standing, []) if done else self._ask(self._read_on)
            if self.engine and commits is not None:
                return self.engine
            self._load(standing)
        raise self._too_busy()

    def write(self, decide: Decide, patience: float = 0.0) -> list[Outcome]:
        """Apply and store the entries that `decide` gives. If that fails, nothing has changed."""
        for _ in range(_TRIES):
            try:
                return self._try_write(decide, patience)
            except _Behind:
                self.current()
        raise self._too_busy()

    def _ask[Result](self, work: Callable[[Connection], Result]) -> Result:
        try:
            return self._database.read(work)
        except NotFound:
            self.engine = None
            raise

    def _read_on(
        self, connection: Connection, lock: bool = False
    ) -> tuple[Standing, list[Commit] | None]:
        standing = catalogue.find(connection, self.name, lock)
        if not self.engine or (lock and standing.position > self.place.position + STRETCH):
            return standing, None
        return standing, history.since(connection, standing, self.place)

    def _load(self, standing: Standing) -> None:
        self.engine = None
        if pieces := history.read_snapshot(self._database, standing):
            self.engine = read_pieces(pieces)
            self.place = Place(standing.snapshot_position, standing.snapshot_mark)

    def _replay(self, commits: list[Commit]) -> None:
        engine = self.engine
        assert engine
        try:
            for commit in commits:
                for entry in unpack(commit.entries, list[Entry]):
                    engine.apply(entry, quietly=True)
                self.place = commit.after
        except BaseException:
            self.engine = None
            raise

    def _try_write(self, decide: Decide, patience: float) -> list[Outcome]:
        # A transaction that times out is left running. It must not touch the engine after that.
        turn, abandoned = threading.Lock(), threading.Event()
        undo: Undo = []

        def work(connection: Connection) -> tuple[list[Outcome], Place, float]:
            standing, missed = self._read_on(connection, lock=True)
            clock = now(connection)
            self._skew = clock - time.time()
            with turn:
                if missed is None or abandoned.is_set():
                    raise _Behind
                self._replay(missed)
                entries, outcomes, weight = self._apply(decide, standing, clock, undo)
                before = after = self.place
            told = [event for outcome in outcomes for event in outcome.events]
            if entries:
                after = Place(before.position + weight, catalogue.new_mark())
                history.append(connection, standing.id, Commit(before, after, pack(entries)))
                events.add(connection, standing, told, clock)
            last_event = standing.last_event + len(told)
            moved = after._asdict() | {"last_event": last_event, "written_at": clock}
            catalogue.change(connection, standing.id, **moved)
            return outcomes, after, clock

        try:
            outcomes, self.place, self.written_at = self._database.write(work, False, patience)
        except BaseException:
            with turn:
                abandoned.set()
                for step in reversed(undo):
                    step()
            raise
        return outcomes

    def _apply(
        self, decide: Decide, standing: Standing, clock: float, undo: Undo
    ) -> tuple[list[Entry], list[Outcome], int]:
        """Gives what to log, the outcomes of what was decided, and the positions to advance."""
        engine = self.engine
        assert engine
        entries: list[Entry] = []
        outcomes, weight = [], 0
        if (gap := clock - standing.written_at) > outage_seconds(engine):
            engine.apply(pause := Pause(gap), undo)
            entries.append(pause)
        for entry in filter(None, decide(engine, clock)):
            match entry:
                case Take():
                    weight += max(len(entry.batch.rows), len(entry.batch.devices))
                case Tick():
                    weight += len(entry.devices)
                case Flush() | Define():  # undone by loading the fleet again
                    undo.append(partial(setattr, self, "engine", None))
                    weight += 2 * len(engine.devices)
            entries.append(entry)
            outcomes.append(engine.apply(entry, undo))
        return entries, outcomes, weight + _ENTRY_WEIGHT * len(entries)

    def _too_busy(self) -> Busy:
        return Busy("This replica is still catching up with the fleet. Try again.")


def beat_seconds(engine: Engine) -> float:
    """How often a replica writes at least, to show that it could take rows."""
    offline_after = engine.definition.offline_after
    return math.inf if offline_after is None else min(max(offline_after / 10, 0.2), 5.0)


def outage_seconds(engine: Engine) -> float:
    """With no write for longer than this, there was an outage."""
    return 2 * beat_seconds(engine) + 0.5
