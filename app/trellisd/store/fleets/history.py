"""A fleet's log and snapshots, from which any replica can rebuild it."""

from functools import partial
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, func, insert, select

from trellisd.store.database import Database
from trellisd.store.engines import insert_many, now
from trellisd.store.fleets import catalogue
from trellisd.store.fleets.catalogue import Standing
from trellisd.store.schema import log, pieces

STRETCH = 200_000  # positions that are read at a time
_PIECES_AT_ONCE = 16
_CLAIM_SECONDS = 15  # after which another replica may try for a snapshot


class Place(NamedTuple):
    """A point in a fleet's history."""

    position: int
    mark: int


class Commit(NamedTuple):
    before: Place
    after: Place
    entries: bytes


_APPEND = insert(log)
_SINCE = (
    select(log)
    .where(log.c.fleet == bindparam("fleet"))
    .where(log.c.from_position.between(bindparam("first"), bindparam("last")))
    .order_by(log.c.from_position)
)


def append(connection: Connection, fleet: int, commit: Commit) -> None:
    row = fleet, *commit.before, *commit.after, commit.entries
    connection.execute(_APPEND, dict(zip(log.c.keys(), row, strict=True)))


def since(connection: Connection, standing: Standing, place: Place) -> list[Commit] | None:
    """The next stretch of commits. None if the log does not go on from this place."""
    if place.mark == standing.mark:
        return []
    bounds = {"fleet": standing.id, "first": place.position, "last": place.position + STRETCH}
    rows = connection.execute(_SINCE, bounds).all()
    commits = [Commit(Place(*row[1:3]), Place(*row[3:5]), row.entries) for row in rows]
    return commits if commits and commits[0].before == place else None


def read_snapshot(database: Database, standing: Standing) -> list[bytes] | None:
    """None if a newer one has taken its place meanwhile."""
    own = select(pieces.c.piece).where(*_of_snapshot(standing.id, standing.snapshot))
    found: list[bytes] = []
    for number in range(standing.snapshot_pieces):
        query = own.where(pieces.c.number == number)
        if (piece := database.read(partial(Connection.scalar, statement=query))) is None:
            return None
        found.append(piece)
    return found


def is_snapshot_due(standing: Standing, devices: int, clock: float) -> bool:
    """Once it costs little beside the rows since the last, or a restart would take too long."""
    most = min(50_000 + 20 * devices, 500_000 + devices)
    long = standing.position - standing.snapshot_position > most
    return long and abs(clock - standing.snapshot_claimed_at) > _CLAIM_SECONDS


def claim_snapshot(connection: Connection, name: str, devices: int) -> bool:
    """This only spares work. Two snapshots at once would do no harm."""
    standing, clock = catalogue.find(connection, name, lock=True), now(connection)
    if due := is_snapshot_due(standing, devices, clock):
        catalogue.change(connection, standing.id, snapshot_claimed_at=clock)
    return due


def write_snapshot(database: Database, name: str, place: Place, packed: list[bytes]) -> None:
    """Some pieces a transaction, so that rows are taken in between. Then drop what it replaces."""
    snapshot, fleet = catalogue.new_mark(), database.read(partial(catalogue.find, name=name)).id

    def add(connection: Connection, numbers: range) -> None:
        rows = [(fleet, snapshot, number, place.position, packed[number]) for number in numbers]
        insert_many(connection, pieces, rows)
        catalogue.find(connection, name, lock=True)  # so that a deleted fleet is left no piece

    def adopt(connection: Connection) -> Standing | None:
        old = catalogue.find(connection, name, lock=True)
        stored = connection.scalar(select(func.count()).where(*_of_snapshot(fleet, snapshot)))
        later = log.c.fleet == old.id, log.c.from_position >= old.snapshot_position
        on_log = connection.scalar(select(log.c.mark).where(*later, log.c.mark == place.mark))
        if stored != len(packed) or on_log is None:
            return None
        catalogue.change(
            connection,
            fleet,
            snapshot=snapshot,
            snapshot_position=place.position,
            snapshot_mark=place.mark,
            snapshot_pieces=len(packed),
            snapshot_claimed_at=0.0,
        )
        return old

    for first in range(0, len(packed), _PIECES_AT_ONCE):
        numbers = range(first, min(first + _PIECES_AT_ONCE, len(packed)))
        database.write(partial(add, numbers=numbers), alone=False)
    if (old := database.write(adopt, alone=False)) is None:
        return
    # The log stays back to the snapshot before, for replicas that are a little behind.
    catalogue.delete_all(database, log, fleet, log.c.from_position < old.snapshot_position)
    older = pieces.c.position <= place.position, pieces.c.snapshot != snapshot
    catalogue.delete_all(database, pieces, fleet, *older)


def _of_snapshot(fleet: int, snapshot: int) -> tuple[ColumnElement[bool], ...]:
    return pieces.c.fleet == fleet, pieces.c.snapshot == snapshot
