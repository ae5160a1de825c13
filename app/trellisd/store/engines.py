"""What differs between SQLite and PostgreSQL: connecting, time limits and encodings."""

import json
import math
import os
import re
from typing import Any

from sqlalchemy import URL, Connection, Engine, QueuePool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DisconnectionError

from trellisd.errors import InvalidRequest

_NOT_ASCII = re.compile(r"[^\0-\x7f]+")


def open_engine(text: str, timeout: float, connections: int) -> Engine:
    """Checks the URL and the driver, but does not connect."""
    try:
        url = make_url(text)
        if url.get_backend_name() == "sqlite":
            return _sqlite(url, timeout, connections)
        if url.get_backend_name() in ("postgres", "postgresql"):
            return _postgresql(url.set(drivername="postgresql+psycopg"), timeout, connections)
        raise ArgumentError
    except ArgumentError, ValueError:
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


def _sqlite(url: URL, timeout: float, connections: int) -> Engine:
    in_memory = url.database in (None, "", ":memory:")  # it lives in its one connection
    engine = create_engine(
        url,
        connect_args={"timeout": timeout, "check_same_thread": False},
        poolclass=QueuePool,
        pool_size=1 if in_memory else connections,
        max_overflow=0,
    )
    if in_memory:
        return engine

    @event.listens_for(engine, "do_connect")
    def note_file(_: object, record: Any, arguments: list[str], __: object) -> None:
        record.info.update(path=arguments[0], stamp=_stamp(arguments[0]), new=True)

    @event.listens_for(engine, "checkout")
    def follow_file(_: object, record: Any, __: object) -> None:
        """A connection would go on using a file that has been deleted or replaced."""
        stamp = _stamp(record.info["path"])
        if not record.info.pop("new", False) and (not stamp or stamp != record.info["stamp"]):
            raise DisconnectionError  # on which the pool opens another

    return engine


def _stamp(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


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
