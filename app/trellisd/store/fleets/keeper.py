"""What can be done to one stored fleet: calls, timers and snapshots."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from trellisd.compiled import Ints
from trellisd.errors import Busy, TooLarge
from trellisd.fleets import Definition, queries
from trellisd.fleets.engine import Engine, Outcome
from trellisd.fleets.entries import Flush, Forget, Take
from trellisd.fleets.snapshots import write_pieces
from trellisd.fleets.taking import receipts
from trellisd.store.database import Database
from trellisd.store.fleets import history
from trellisd.store.fleets.catalogue import Standing
from trellisd.store.fleets.history import Place
from trellisd.store.fleets.parcel import Parcel
from trellisd.store.fleets.replica import Decide, Replica, beat_seconds, outage_seconds
from trellisd.wire.fleets import Receipt

_TIMERS_AT_A_TIME = 20_000  # devices
_SECONDS_AN_EVENT = 50e-6  # to store one, on a slow day


class Limits(NamedTuple):
    devices: int  # in one fleet
    free_bytes: Callable[[], int]  # of the memory that all fleets share
    seconds: float  # of estimated work in one call
    call_bytes: int  # of estimated memory to work in


class Keeper:
    """Blocking, and for one thread at a time."""

    def __init__(self, database: Database, name: str, limits: Limits) -> None:
        self.replica, self._database, self._limits = Replica(database, name), database, limits
        self.rows: Counter[str] = Counter(taken=0, repeats=0, late=0, refused=0)
        self.events = 0
        self.statuses: dict[Any, int] = {}  # counted now and then, as that takes time
        self._counted = Place(0, 0), -math.inf
        self._failing_until = -math.inf

    @property
    def nbytes(self) -> int:
        engine = self.replica.engine
        return engine.devices.nbytes if engine else 0

    @property
    def claimed_bytes(self) -> int:
        """With the rows that its devices have yet to fill, and less the slots that are free."""
        if (engine := self.replica.engine) is None:
            return 0
        devices = engine.devices
        beyond = devices.nbytes - len(devices.ids) * devices.bytes_each
        return len(devices) * devices.bytes_each + max(beyond, 0)

    def take(self, parcels: list[Parcel]) -> list[Receipt]:
        """In one commit. Gives a receipt for each of their calls."""
        engine = self.replica.engine or self.replica.current()
        # Rows are read before the lock, which others wait for.
        batches = [parcel.read(engine.definition).batch for parcel in parcels]
        seconds = sum(engine.seconds_for(batch, self._limits.seconds / 10) for batch in batches)
        if seconds > self._limits.seconds:
            raise TooLarge(
                f"The call's estimated work in CPU seconds is {seconds:.3g}, over the limit of "
                f"{self._limits.seconds:g}. Send fewer rows at a time, or raise "
                "TRELLISD_MAX_MESSAGE_SECONDS."
            )
        if (size := max(map(engine.bytes_for, batches))) > self._limits.call_bytes:
            raise TooLarge(
                f"Decoding the call would take about {size:,.0f} bytes, over the limit of "
                f"{self._limits.call_bytes:,}. Send fewer rows at a time, or raise "
                "TRELLISD_MAX_STREAM_BYTES."
            )
        answerers: list[Callable[[Ints], list[Receipt]]] = []

        def decide(engine: Engine, now: float) -> Iterator[Take]:
            for parcel in parcels:
                reading, (room, no_room) = parcel.read(engine.definition), self._room(engine)
                answerers.append(
                    partial(receipts, engine.definition, reading, parcel.sizes, no_room)
                )
                yield Take(now, reading.batch, room)

        try:
            outcomes = self._write(decide, seconds, sum(map(len, parcels)))
        except Busy:  # then this replica is no proof that rows could be taken
            if engine.definition.offline_after is not None:
                self._failing_until = monotonic() + 2 * outage_seconds(engine)
            raise
        self._failing_until = -math.inf
        answers = [
            answer
            for answerer, outcome in zip(answerers, outcomes, strict=True)
            for answer in answerer(outcome.verdicts)
        ]
        for count in "taken", "repeats", "late":
            self.rows[count] += sum(answer[count] for answer in answers)
        self.rows["refused"] += sum(len(answer["refused"]) for answer in answers)
        return answers

    def flush(self) -> int:
        return len(self._write_all(lambda engine, now: [Flush()])[0].events)

    def redefine(self, definition: Definition) -> None:
        engine = self.replica.current()
        # Calibrating a wide model takes seconds, so it is done before the lock.
        if (entry := engine.redefinition(definition)) is None:
            return
        growth = Engine(definition, entry.baseline).devices.bytes_each - engine.devices.bytes_each
        if growth * len(engine.devices) > max(self._limits.free_bytes(), 0):
            raise TooLarge(
                "Under these settings the fleet's devices would not fit in memory. Use a shorter "
                "lag or fewer states, or raise TRELLISD_MAX_FLEET_BYTES."
            )
        was = engine.definition
        self._write_all(
            lambda engine, now: [
                entry if engine.definition is was else engine.redefinition(definition)
            ]
        )

    def forget(self, device: str) -> None:
        self._write(lambda engine, now: [Forget(now, queries.known_id(engine, device))])

    def summary(self) -> dict[str, Any]:
        engine = self.replica.current()
        named = {"name": self.replica.name, "model_version": engine.definition.model.version}
        return named | engine.definition.to_dict() | dict(queries.count_devices(engine))

    def has_timer_due(self) -> bool:
        """Quick, and safe on any thread."""
        engine, clock = self.replica.engine, self.replica.clock()
        if engine is None or monotonic() < self._failing_until:
            return False
        return engine.may_be_due(clock) or self._is_beat_due(engine)

    def fire_timers(self) -> None:
        engine = self.replica.engine
        if engine and (self._is_beat_due(engine) or engine.next_due() <= self.replica.clock()):
            most = min(len(engine.devices), _TIMERS_AT_A_TIME)
            self._write(
                lambda engine, now: [engine.due(now, most)], engine.seconds_over(most), most
            )

    def keep_up(self, standing: Standing) -> tuple[Place, list[bytes]] | None:
        """Follow the other replicas. Gives a snapshot to store, if one is due."""
        replica = self.replica
        engine = replica.engine if replica.place.mark == standing.mark else None
        engine = engine or replica.current()
        place, when = self._counted
        if place != replica.place and monotonic() - when > 1 + len(engine.devices) / 100_000:
            self.statuses = dict(queries.count_devices(engine)["by_status"])
            self._counted = replica.place, monotonic()
        claim = partial(history.claim_snapshot, name=replica.name, devices=len(engine.devices))
        due = history.is_snapshot_due(standing, len(engine.devices), replica.clock())
        if due and self._database.write(claim, alone=False):
            return replica.place, list(write_pieces(engine))
        return None

    def _is_beat_due(self, engine: Engine) -> bool:
        return abs(self.replica.clock() - self.replica.written_at) >= beat_seconds(engine)

    def _room(self, engine: Engine) -> tuple[int, str]:
        """For new devices, and what to tell one that finds none."""
        by_count = self._limits.devices - len(engine.devices)
        by_memory = self._limits.free_bytes() // engine.devices.bytes_each
        what, setting = f"The fleet has {len(engine.devices):,} devices, its limit", "DEVICES"
        if by_memory < by_count:
            what, setting = "Fleets hold all the memory that they may", "FLEET_BYTES"
        advice = f"{what}, so it takes no new device. Delete some, or raise TRELLISD_MAX_{setting}."
        return max(min(by_count, by_memory), 0), advice

    def _write_all(self, decide: Decide) -> list[Outcome]:
        engine = self.replica.current()
        devices = len(engine.devices)
        return self._write(decide, 2 * engine.seconds_over(devices), devices)

    def _write(self, decide: Decide, seconds: float = 0.0, events: int = 1) -> list[Outcome]:
        """Given about how long the work takes, and how many events it may bring."""
        outcomes = self.replica.write(decide, 3 * seconds + events * _SECONDS_AN_EVENT)
        self.events += sum(len(outcome.events) for outcome in outcomes)
        return outcomes
