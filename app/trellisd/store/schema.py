"""The stored format. A change to it needs a new `FORMAT`, a migration and a new test fixture."""

from sqlalchemy import (
    BigInteger,
    Column,
    Engine,
    Integer,
    MetaData,
    Table,
    Text,
    insert,
    select,
)
from sqlalchemy.exc import IntegrityError, ProgrammingError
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


def prepare(engine: Engine) -> None:
    """Create the tables in a new database, and refuse a database in another format."""
    try:
        found = _create(engine)
    except (IntegrityError, ProgrammingError):  # another process created them at the same moment
        found = _create(engine)
    if found != FORMAT:
        raise Busy(
            f"The model store is in format {found}, but this trellisd reads format {FORMAT}. "
            "Upgrade trellisd, or point TRELLISD_DATABASE_URL at another database."
        )


def _create(engine: Engine) -> int:
    with engine.begin() as connection:
        if engine.dialect.has_table(connection, header.name) and (
            found := connection.scalar(select(header.c.format))
        ):
            return int(found)
        for table in (header, names, versions):
            connection.execute(CreateTable(table, if_not_exists=True))
        connection.execute(insert(header).values(id=1, format=FORMAT))
    return FORMAT
