"""The table of fleets: finding, locking, making and deleting them."""

import secrets
import time
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, bindparam, delete, func, insert, select, tuple_, update

from trellisd.errors import NotFound, TooLarge, shown
from trellisd.store import schema
from trellisd.store.database import Database
from trellisd.store.engines import now, storable
from trellisd.store.naming import is_name, unescaped
from trellisd.store.schema import counters, cursors, events, fleets, log, pieces


class Standing(NamedTuple):
    """A fleet's row; see `schema.fleets`."""

    id: int
    name: str | None
    position: int
    mark: int
    last_event: int
    last_dropped: int
    before_first_event: int
    written_at: float
    snapshot: int
    snapshot_position: int
    snapshot_mark: int
    snapshot_pieces: int
    snapshot_claimed_at: float


_named = fleets.c.name == bindparam("wanted")
_FIND = select(fleets).where(_named)
_LOCK = update(fleets).where(_named).values(mark=fleets.c.mark).returning(fleets)
_CHANGE = update(fleets).where(fleets.c.id == bindparam("fleet"))
# How many rows to delete in one transaction, so that it holds up no other writer for long.
_AT_A_TIME = {events: 10_000, log: 50, pieces: 32, cursors: 1000}


def new_mark() -> int:
    return secrets.randbits(62)


def find(connection: Connection, name: str, lock: bool = False) -> Standing:
    """With `lock`, the fleet's other writers wait until this transaction ends."""
    if schema.has_fleets(connection) and is_name(name):
        found = connection.execute(_LOCK if lock else _FIND, {"wanted": storable(name, connection)})
        if rows := found.all():
            return Standing(*rows[0])
    raise NotFound(
        f"There is no fleet {shown(name)}. GET /v1/fleets lists them, and PUT /v1/fleets/{{name}} "
        "makes one."
    )


def change(connection: Connection, fleet: int, **columns: Any) -> None:
    connection.execute(_CHANGE, {"fleet": fleet, **columns})


def list_all(connection: Connection) -> list[Standing]:
    """Also those that are deleted, but not yet purged."""
    rows = connection.execute(select(fleets)).all() if schema.has_fleets(connection) else []
    return [Standing(*row)._replace(name=row.name and unescaped(row.name)) for row in rows]


def create(connection: Connection, name: str, first_piece: bytes, most: int) -> bool:
    """Make a fleet with no devices, unless the name is taken. No other writer may be `alone`."""
    schema.migrate(connection)
    name = storable(name, connection)
    if connection.execute(_FIND, {"wanted": name}).all():
        return False
    if connection.execute(select(func.count(fleets.c.name))).scalar_one() >= most:
        raise TooLarge(
            f"There are {most:,} fleets, which is the limit. Delete one, or raise "
            "TRELLISD_MAX_FLEETS."
        )
    counted = (
        update(counters)
        .values(fleet=counters.c.fleet + 1)
        .returning(counters.c.fleet, counters.c.event)
    )
    ((fleet, event),) = connection.execute(counted).all()
    mark = new_mark()
    row = Standing(fleet, name, 0, mark, event, event, event, now(connection), 0, 0, mark, 1, 0.0)
    connection.execute(insert(fleets).values(row._asdict()))
    connection.execute(insert(pieces).values((fleet, 0, 0, 0, first_piece)))
    return True


def remove(connection: Connection, name: str) -> None:
    """Free the name at once. `purge` frees the space."""
    standing = find(connection, name, lock=True)
    change(connection, standing.id, name=None)
    passed = counters.c.event <= standing.last_event
    connection.execute(update(counters).where(passed).values(event=standing.last_event + 1))


def purge(database: Database, fleet: int) -> None:
    """Delete what a removed fleet has left."""
    for table in _AT_A_TIME:
        delete_all(database, table, fleet)
    last = delete(fleets).where(fleets.c.id == fleet, fleets.c.name.is_(None))
    database.write(lambda connection: connection.execute(last), alone=False)


def delete_all(database: Database, table: Table, fleet: int, *conditions: Any) -> None:
    """A fleet's rows that meet the conditions, oldest first and a few at a time."""
    own, key, most = table.c.fleet == fleet, list(table.primary_key)[1:], _AT_A_TIME[table]
    some = select(*key).where(own, *conditions).order_by(*key).limit(most)
    query = delete(table).where(own, tuple_(*key).in_(some))
    while database.write(lambda connection: connection.execute(query).rowcount, False) == most:
        time.sleep(0.002)  # a turn for the other writers
