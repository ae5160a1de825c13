"""A fleet's events in the database. Their ids rise by one, in the order of their commits."""

import re
from itertools import batched
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from trellisd.errors import InvalidRequest, shown
from trellisd.store.database import Database
from trellisd.store.engines import insert_many, now
from trellisd.store.fleets import catalogue
from trellisd.store.fleets.catalogue import Standing
from trellisd.store.schema import events
from trellisd.wire.codec import write_json
from trellisd.wire.fleets import Event

_VOLUME = 4096  # ids; see `schema.events`
_DAY = 86_400
_ID = re.compile(r"[0-9]{1,18}")

_own = select(events.c.id, events.c.event).where(events.c.fleet == bindparam("fleet"))
_SPAN = _own.where(events.c.id.between(bindparam("first"), bindparam("last"))).order_by(events.c.id)
_OF_DEVICE = _own.where(
    events.c.volume.in_(bindparam("volumes", expanding=True)),
    events.c.device == bindparam("device"),
    # The sum keeps the planner from walking all events by id.
    (events.c.id + 0).between(bindparam("first"), bindparam("last")),
)


class Events(NamedTuple):
    ids: list[str]
    bodies: list[bytes]  # JSON
    next: str


def add(connection: Connection, standing: Standing, told: list[Event], clock: float) -> None:
    ids = range(standing.last_event + 1, standing.last_event + 1 + len(told))
    for number, event in zip(ids, told, strict=True):
        event["id"] = str(number)
    rows = [
        (standing.id, number, number // _VOLUME, event["device"].encode(), clock, write_json(event))
        for number, event in zip(ids, told, strict=True)
    ]
    if rows:
        insert_many(connection, events, rows)


def read_id(standing: Standing, after: str) -> int:
    """An id that the fleet has given out. 0 stands before its first event."""
    if not _ID.fullmatch(after) or int(after) > standing.last_event:
        raise InvalidRequest(
            f"after is {shown(after)}, which is no id of this fleet's events. Pass the last id "
            "that you got, or leave it out."
        )
    return int(after) or standing.before_first_event


def page(
    connection: Connection,
    name: str,
    after: str | None,
    device: str | None,
    limit: int,
    newest: bool,
) -> Events:
    """The first `limit` events past `after`, or else the `newest`."""
    while True:
        standing = catalogue.find(connection, name)
        last = standing.last_event
        passed = standing.last_dropped
        if after is not None:
            passed = last if after == "now" else read_id(standing, after)
        if passed < standing.last_dropped:
            raise InvalidRequest(
                f"The events after {shown(after)} are not all kept any more. Read the devices' "
                "states, and go on with no `after`. Or raise keep_days."
            )
        if passed == last:
            return Events([], [], str(last))
        if device is None:
            first = max(passed + 1, last - limit + 1) if newest else passed + 1
            span = {"fleet": standing.id, "first": first, "last": min(first + limit - 1, last)}
            rows: list[Any] = list(connection.execute(_SPAN, span))
        else:
            rows = _of_device(connection, standing, passed + 1, device, limit, newest)
        again = catalogue.find(connection, name)
        if again.id == standing.id and again.last_dropped <= passed:  # none went meanwhile
            ids = [str(number) for number, _ in rows]
            more = len(rows) == limit and not newest
            return Events(ids, [body for _, body in rows], ids[-1] if more else str(last))


def _of_device(
    connection: Connection, standing: Standing, first: int, device: str, limit: int, newest: bool
) -> list[Any]:
    volumes = range(first // _VOLUME, standing.last_event // _VOLUME + 1)
    order = [column.desc() if newest else column for column in (events.c.volume, events.c.id)]
    given = {"fleet": standing.id, "first": first, "last": standing.last_event}
    rows: list[Any] = []
    for some in batched(reversed(volumes) if newest else volumes, 500, strict=False):
        query = _OF_DEVICE.order_by(*order).limit(limit - len(rows))
        wanted = {"volumes": some, "device": device.encode(errors="surrogatepass")}
        rows += connection.execute(query, given | wanted)
        if len(rows) == limit:
            break
    return rows[::-1] if newest else rows


def drop_old(database: Database, name: str, keep_days: float) -> None:
    """Readers learn first that they are gone, so none can miss one unawares."""

    def last_old(connection: Connection) -> tuple[int, int | None]:
        standing, cutoff = catalogue.find(connection, name), now(connection) - keep_days * _DAY
        old = select(func.max(events.c.id)).where(events.c.fleet == standing.id)
        old, first = old.where(events.c.written_at < cutoff), standing.last_dropped + 1
        if not connection.scalar(old.where(events.c.id == first)):
            return standing.id, None
        return standing.id, connection.scalar(
            old.where(events.c.id.between(first, first + 200_000))
        )

    def mark(connection: Connection) -> None:
        standing = catalogue.find(connection, name, lock=True)
        if standing.id == fleet and last and standing.last_dropped < last <= standing.last_event:
            catalogue.change(connection, fleet, last_dropped=last)

    fleet, last = database.read(last_old)
    if last is not None:
        database.write(mark, alone=False)
        catalogue.delete_all(database, events, fleet, events.c.id <= last)
