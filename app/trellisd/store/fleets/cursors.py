"""Named places among a fleet's events, each leased to one holder at a time."""

from typing import Any

from sqlalchemy import Connection, func, insert, select, update

from trellisd.errors import TooLarge
from trellisd.store.engines import now, storable
from trellisd.store.fleets import catalogue
from trellisd.store.fleets.events import read_id
from trellisd.store.schema import cursors

MOST_CURSORS = 1000  # of a fleet


def lease(
    connection: Connection, name: str, cursor: str, holder: str, seconds: float, after: str | None
) -> dict[str, Any]:
    """Take or renew the lease, if it is free or the holder's, and then move to any `after`."""
    standing, clock = catalogue.find(connection, name, lock=True), now(connection)
    key = {"fleet": standing.id, "name": storable(cursor, connection)}
    taken = {"holder": holder.encode(errors="surrogatepass"), "held_until": clock + seconds}
    if after is not None:
        taken["event"] = read_id(standing, after)
    old = connection.execute(select(cursors).filter_by(**key)).first()
    held = old is None or old.holder == taken["holder"] or old.held_until <= clock
    if old is None:
        own = select(func.count()).where(cursors.c.fleet == standing.id)
        if connection.execute(own).scalar_one() >= MOST_CURSORS:
            raise TooLarge(f"The fleet has {MOST_CURSORS:,} cursors. Use one of their names.")
        connection.execute(insert(cursors).values(key | taken))
    elif held:
        connection.execute(update(cursors).filter_by(**key).values(taken))
    event = taken["event"] if held and after is not None else old and old.event
    return {"held": held, "after": None if event is None else str(event)}
