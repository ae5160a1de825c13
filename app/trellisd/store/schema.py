"""The stored format. A change to it needs a new `FORMAT`, a migration and a new test fixture."""

import logging

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    insert,
    inspect,
    select,
    update,
)
from sqlalchemy.exc import DBAPIError, IntegrityError, ProgrammingError
from sqlalchemy.schema import CreateTable

from trellisd.errors import Busy

FORMAT = 2
WITH_FLEETS = 2  # the first format that holds them

_metadata = MetaData()

# One row. Every writer updates it first, which makes writers take turns on any database.
header = Table(
    "trellisd_store",
    _metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("format", Integer, nullable=False),
)

# Each name's current version, and the count and size of all its versions.
names = Table(
    "trellisd_names",
    _metadata,
    Column("name", Text, primary_key=True),
    Column("version", Text, nullable=False),
    Column("versions", Integer, nullable=False),
    Column("bytes", BigInteger, nullable=False),
)

versions = Table(
    "trellisd_versions",
    _metadata,
    Column("name", Text, primary_key=True),
    Column("version", Text, primary_key=True),
    Column("document", Text, nullable=False),
)

# One row: the last id given to a fleet, and the last of any deleted fleet's events. Neither is
# given again, so an id from an earlier fleet of the same name is never mistaken.
counters = Table(
    "trellisd_fleet_counters",
    _metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("fleet", BigInteger, nullable=False),
    Column("event", BigInteger, nullable=False),
)

# A fleet's writers take turns on its row. A position measures its log, in about one for each row
# taken. A mark is a random number that tells this history from any other, as after a restore.
fleets = Table(
    "trellisd_fleets",
    _metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("name", Text, unique=True),  # null once deleted, until its rows elsewhere are gone
    Column("position", BigInteger, nullable=False),
    Column("mark", BigInteger, nullable=False),
    Column("last_event", BigInteger, nullable=False),
    Column("last_dropped", BigInteger, nullable=False),  # events up to this one are not kept
    Column("before_first_event", BigInteger, nullable=False),
    Column("written_at", Double, nullable=False),
    Column("snapshot", BigInteger, nullable=False),
    Column("snapshot_position", BigInteger, nullable=False),
    Column("snapshot_mark", BigInteger, nullable=False),
    Column("snapshot_pieces", Integer, nullable=False),
    Column("snapshot_claimed_at", Double, nullable=False),
)

log = Table(
    "trellisd_fleet_log",
    _metadata,
    Column("fleet", BigInteger, primary_key=True),
    Column("from_position", BigInteger, primary_key=True),
    Column("from_mark", BigInteger, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("mark", BigInteger, nullable=False),
    Column("entries", LargeBinary, nullable=False),
)

pieces = Table(
    "trellisd_fleet_snapshots",
    _metadata,
    Column("fleet", BigInteger, primary_key=True),
    Column("snapshot", BigInteger, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("position", BigInteger, nullable=False),
    Column("piece", LargeBinary, nullable=False),
)

# The index by device starts anew for each volume of ids. So a commit adds to a few of its last
# pages, where a plain index would have it rewrite a page for each event.
events = Table(
    "trellisd_fleet_events",
    _metadata,
    Column("fleet", BigInteger, primary_key=True),
    Column("id", BigInteger, primary_key=True),
    Column("volume", BigInteger, nullable=False),
    Column("device", LargeBinary, nullable=False),  # UTF-8, whatever the database's encoding
    Column("written_at", Double, nullable=False),
    Column("event", LargeBinary, nullable=False),  # JSON
    Index("trellisd_fleet_events_by_device", "fleet", "volume", "device", "id"),
    sqlite_with_rowid=False,
)

cursors = Table(
    "trellisd_fleet_cursors",
    _metadata,
    Column("fleet", BigInteger, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("holder", LargeBinary, nullable=False),
    Column("held_until", Double, nullable=False),
    Column("event", BigInteger),
)

_FORMAT = select(header.c.format)
_LOCK = update(header).values(id=1)


def prepare(connection: Connection) -> None:
    """Create format 1 in an empty database, and refuse a database in a later format than ours."""
    try:
        found = connection.scalar(_FORMAT)
    except DBAPIError:  # if that was not for want of tables, it happens again below
        found = None
    if found is None:
        try:
            found = _create(connection)
        except IntegrityError, ProgrammingError:  # another process did so at the same moment
            found = _create(connection)
    connection.info["format"] = found
    if found > FORMAT:
        raise Busy(
            f"The database is in format {found}, but this trellisd reads format {FORMAT}. "
            "Upgrade trellisd, or point TRELLISD_DATABASE_URL at another database."
        )


def lock(connection: Connection) -> None:
    """Keep all other writers waiting until this transaction ends."""
    connection.execute(_LOCK)


def has_fleets(connection: Connection) -> bool:
    return bool(connection.info["format"] >= WITH_FLEETS)


def migrate(connection: Connection) -> None:
    """Bring the format up to date, under `lock`.

    That waits for the first fleet. Until then, earlier releases can share the database.
    """
    found = connection.execute(_FORMAT).scalar_one()
    for target in range(found + 1, FORMAT + 1):
        _MIGRATIONS[target](connection)
        connection.execute(update(header).values(format=target))
    connection.info["format"] = FORMAT


def _add_fleets(connection: Connection) -> None:
    _metadata.create_all(connection, [counters, fleets, log, pieces, events, cursors])
    connection.execute(insert(counters).values(id=1, fleet=0, event=0))
    if connection.dialect.name == "postgresql":  # these are compressed already
        for column in log.c.entries, pieces.c.piece:
            change = f"ALTER TABLE {column.table.name} ALTER {column.name} SET STORAGE EXTERNAL"
            connection.exec_driver_sql(change)


_MIGRATIONS = {2: _add_fleets}  # by the format that each leads to


def _create(connection: Connection) -> int:
    connection.rollback()
    if inspect(connection).has_table(header.name) and (found := connection.scalar(_FORMAT)):
        return int(found)
    for table in header, names, versions:
        connection.execute(CreateTable(table, if_not_exists=True))
    connection.execute(insert(header).values(id=1, format=1))
    connection.commit()
    logging.getLogger("trellisd.store").info("created the tables in an empty database")
    return 1
