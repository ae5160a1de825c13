"""What differs between SQLite and PostgreSQL: connecting, clocks, time limits and bulk inserts."""

import json
import math
import os
import re
import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    QueuePool,
    Table,
    create_engine,
    event,
    make_url,
)
from sqlalchemy.exc import ArgumentError, DisconnectionError, OperationalError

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


def now(connection: Connection) -> float:
    """Unix time by the clock that all replicas share."""
    if connection.dialect.name == "sqlite":
        return time.time()
    query = "SELECT extract(epoch FROM clock_timestamp())::float8"
    return float(connection.exec_driver_sql(query).scalar_one())


def insert_many(connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Rows with every column, in order, by the quickest way that the driver has."""
    if connection.dialect.name == "sqlite":
        marks = ", ".join("?" * len(table.columns))
        connection.exec_driver_sql(f"INSERT INTO {table.name} VALUES ({marks})", list(rows))
        return
    driver: Any = connection.connection.driver_connection
    statement = f"COPY {table.name} FROM STDIN (FORMAT BINARY)"
    try:
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            copy.set_types(
                [each.type.compile(connection.dialect).lower() for each in table.columns]
            )
            for row in rows:
                copy.write_row(row)
    except driver.Error as error:
        raise OperationalError(statement, None, error) from error


def exists(engine: Engine) -> bool:
    """False for an SQLite file that has not been made yet."""
    path = engine.url.database if engine.dialect.name == "sqlite" else None
    return not path or path == ":memory:" or "uri" in engine.url.query or os.path.exists(path)


def _sqlite(url: URL, timeout: float, connections: int) -> Engine:
    in_memory = url.database in (None, "", ":memory:")  # it lives in its one connection
    engine = create_engine(
        url,
        connect_args={"timeout": timeout, "check_same_thread": False},
        poolclass=QueuePool,
        pool_size=1 if in_memory else connections,
        max_overflow=0,
        pool_use_lifo=True,
    )
    if in_memory:
        return engine

    @event.listens_for(engine, "do_connect")
    def note_file(_: object, record: Any, arguments: list[str], __: object) -> None:
        record.info.update(path=arguments[0], stamp=_stamp(arguments[0]), new=True, changes=0)

    @event.listens_for(engine, "connect")
    def spare_free_pages(driver: Any, _: object) -> None:
        """Some builds overwrite what is deleted, so a fleet's log would be written thrice."""
        driver.execute("PRAGMA secure_delete = FAST")

    @event.listens_for(engine, "checkout")
    def follow_file(_: object, record: Any, __: object) -> None:
        """A connection would go on using a file that has been deleted or replaced."""
        stamp = _stamp(record.info["path"])
        if not record.info.pop("new", False) and (not stamp or stamp != record.info["stamp"]):
            raise DisconnectionError  # on which the pool opens another

    @event.listens_for(engine, "checkin")
    def note_own_write(driver: Any, record: Any) -> None:
        """That is no reason to connect again, which would cost more than a small commit."""
        if driver and driver.total_changes != record.info["changes"]:
            before, stamp = record.info["stamp"], _stamp(record.info["path"])
            if before and stamp and before[0] == stamp[0]:
                record.info.update(stamp=stamp, changes=driver.total_changes)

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
        seconds = timeout + connection.get_execution_options().get("patience", 0)
        milliseconds = min(math.ceil(1000 * seconds), 2**31 - 1)
        limits = ["lock", "statement", "idle_in_transaction_session"]
        if (connection.dialect.server_version_info or ()) >= (17,):
            limits.append("transaction")
        settings = (f"set_config('{limit}_timeout', '{milliseconds}', true)" for limit in limits)
        connection.exec_driver_sql(f"SELECT {', '.join(settings)}")

    return engine
