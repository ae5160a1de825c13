"""What differs between SQLite and PostgreSQL: connecting, time limits and encodings."""

import json
import math
import re
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, QueuePool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from trellisd.errors import InvalidRequest

_NOT_ASCII = re.compile(r"[^\0-\x7f]+")


def open_engine(text: str, timeout: float, connections: int) -> Engine:
    """Checks the URL and the driver, but does not connect."""
    try:
        url = make_url(text)
        if url.get_backend_name() == "sqlite":
            return _sqlite(url, timeout)
        if url.get_backend_name() in ("postgres", "postgresql"):
            return _postgresql(url.set(drivername="postgresql+psycopg"), timeout, connections)
        raise ArgumentError
    except (ArgumentError, ValueError):
        raise InvalidRequest(  # without the URL, which may hold a password
            "The database URL must look like sqlite:///models.db or "
            "postgresql://user:password@host/database."
        ) from None
    except ImportError as error:
        raise InvalidRequest(
            f"The database driver is missing ({error}). Install trellisd[postgres]."
        ) from None


def storable(text: str, connection: Connection) -> str:
    """`text` itself, or with JSON's escapes if the database's encoding lacks a character of it."""
    if connection.dialect.name == "postgresql":
        driver: Any = connection.connection.driver_connection
        try:
            text.encode(driver.info.encoding)
        except UnicodeEncodeError:
            return _NOT_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text)
    return text


def _sqlite(url: URL, timeout: float) -> Engine:
    options = {"timeout": timeout, "check_same_thread": False}
    if url.database in (None, "", ":memory:"):  # it lives in its one connection
        return create_engine(
            url, connect_args=options, poolclass=QueuePool, pool_size=1, max_overflow=0
        )
    # A connection that was kept would go on using a file that has been deleted or replaced.
    return create_engine(url, connect_args=options, poolclass=NullPool)


def _postgresql(url: URL, timeout: float, connections: int) -> Engine:
    patience = {"connect_timeout": "2", "tcp_user_timeout": "10000", "keepalives_idle": "10"}
    engine = create_engine(
        url.set(query={**patience, **url.query}),
        pool_size=connections,
        max_overflow=0,
        pool_pre_ping=True,  # a restart of the server costs no failed call
    )
    milliseconds = min(math.ceil(1000 * timeout), 2**31 - 1)

    @event.listens_for(engine, "connect", insert=True)
    def match_encoding(driver: Any, _: object) -> None:
        """So `storable` sees what the database can hold. SQL_ASCII holds any bytes."""
        own = driver.info.parameter_status("server_encoding").replace("SQL_ASCII", "UTF8")
        driver.execute("SELECT set_config('client_encoding', %s, false)", [own])
        driver.commit()

    @event.listens_for(engine, "begin")
    def limit_time(connection: Connection) -> None:
        """The server must end what a frozen client began, or that client's locks would stay.

        The limits are local to the transaction, so a pooler such as PgBouncer passes them on.
        """
        limits = ["lock", "statement", "idle_in_transaction_session"]
        if (connection.dialect.server_version_info or ()) >= (17,):
            limits.append("transaction")
        settings = (f"set_config('{limit}_timeout', '{milliseconds}', true)" for limit in limits)
        connection.exec_driver_sql(f"SELECT {', '.join(settings)}")

    return engine
