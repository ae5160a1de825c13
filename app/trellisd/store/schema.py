"""The stored format. A change to it needs a new `FORMAT`, a migration and a new test fixture."""

import logging

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Integer,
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

FORMAT = 1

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

_FORMAT = select(header.c.format)
_LOCK = update(header).values(id=1)


def prepare(connection: Connection) -> None:
    """Create the tables in an empty database, and refuse a database in another format."""
    try:
        found = connection.scalar(_FORMAT)
    except DBAPIError:  # if that was not for want of tables, it happens again below
        found = None
    if found is None:
        try:
            found = _create(connection)
        except IntegrityError, ProgrammingError:  # another process did so at the same moment
            found = _create(connection)
    if found != FORMAT:
        raise Busy(
            f"The database is in format {found}, but this trellisd reads format {FORMAT}. "
            "Upgrade trellisd, or point TRELLISD_DATABASE_URL at another database."
        )


def lock(connection: Connection) -> None:
    """Keep all other writers waiting until this transaction ends."""
    connection.execute(_LOCK)


def _create(connection: Connection) -> int:
    connection.rollback()
    if inspect(connection).has_table(header.name) and (found := connection.scalar(_FORMAT)):
        return int(found)
    for table in _metadata.tables.values():
        connection.execute(CreateTable(table, if_not_exists=True))
    connection.execute(insert(header).values(id=1, format=FORMAT))
    connection.commit()
    logging.getLogger("trellisd.store").info("created the tables in an empty database")
    return FORMAT
