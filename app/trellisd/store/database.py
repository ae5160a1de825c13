"""Transactions that end in bounded time: with a result, or with `Busy`."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, QueuePool, create_engine, make_url, update
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from trellisd.errors import Busy, InvalidRequest
from trellisd.store import schema

Result = TypeVar("Result")

DEFAULT_URL = "sqlite:///trellisd.db"
_CONNECTIONS = 8
_REST = 1.0  # seconds for which calls fail at once after one has timed out
_DRIVERS = {"postgres": "postgresql+psycopg", "postgresql": "postgresql+psycopg"}
_NO_ANSWER = "The model store's database is not available. Try again, or send the model inline."

_log = logging.getLogger("trellisd.store")


class Database:
    """Connects on first use, so that an outage fails only the calls that need the database."""

    def __init__(self, url: str | None, timeout: float) -> None:
        self._engine = _create_engine(url or DEFAULT_URL, timeout)
        self._timeout = timeout
        self._prepared = False
        self._resting_until = 0.0
        self._threads = threading.Semaphore(_CONNECTIONS)
        self._writer = threading.Lock()  # SQLite's own waiting is a slow and unfair poll

    def read(self, work: Callable[[Connection], Result]) -> Result:
        def transaction(deadline: float) -> Result:
            with self._engine.connect() as connection:
                return work(connection)

        return self._run(transaction)

    def write(self, work: Callable[[Connection], Result]) -> Result:
        """Run `work` while no other writer runs, in any process. It is durable on return."""

        def transaction(deadline: float) -> Result:
            with self._engine.begin() as connection:
                connection.execute(update(schema.header).values(id=1))
                result = work(connection)
                if time.monotonic() > deadline:  # the caller was told that it failed
                    raise Busy(_NO_ANSWER)
                return result

        if not self._writer.acquire(timeout=self._timeout):
            raise Busy(_NO_ANSWER)
        try:
            return self._run(transaction)
        finally:
            self._writer.release()

    def close(self) -> None:
        self._engine.dispose()

    def _run(self, transaction: Callable[[float], Result]) -> Result:
        # No driver times out on a server that takes bytes and never answers. So the call runs on
        # a thread that can be left behind, and that does not hold up the process's exit.
        deadline = time.monotonic() + self._timeout
        outcome: Future[Result] = Future()

        def attempt() -> None:
            try:
                if not self._prepared:
                    schema.prepare(self._engine)
                    self._prepared = True
                outcome.set_result(transaction(deadline))
            except Exception as error:
                outcome.set_exception(error)
            finally:
                self._threads.release()

        if time.monotonic() < self._resting_until:
            raise Busy(_NO_ANSWER)
        try:
            if self._threads.acquire(timeout=self._timeout):
                threading.Thread(target=attempt, name="trellisd-store", daemon=True).start()
            return outcome.result(deadline - time.monotonic())
        except TimeoutError:
            self._resting_until = time.monotonic() + _REST
            _log.warning("The database gave no answer in %g s", self._timeout)
        except SQLAlchemyError as error:
            # The reason names hosts and users, so it goes to the log and not to the client.
            _log.warning("The database failed: %s", getattr(error, "orig", error))
        raise Busy(_NO_ANSWER)


def _create_engine(text: str, timeout: float) -> Engine:
    try:
        url = make_url(text)
        url = url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))
        options: dict[str, Any] = {"pool_size": _CONNECTIONS, "max_overflow": 0}
        if url.get_backend_name() == "sqlite":
            options["connect_args"] = {"timeout": timeout, "check_same_thread": False}
            if url.database in (None, "", ":memory:"):  # it lives in its one connection
                options["pool_size"] = 1
        elif url.get_backend_name() == "postgresql":
            options["pool_pre_ping"] = True  # a restart of the server costs no failed call
            patience = {"connect_timeout": "2", "tcp_user_timeout": "10000"}
            url = url.set(query={**patience, "keepalives_idle": "10", **url.query})
        else:
            raise ArgumentError
        return create_engine(url, poolclass=QueuePool, **options)
    except (ArgumentError, ValueError):
        raise InvalidRequest(  # without the URL, which may hold a password
            "The database URL must look like sqlite:///models.db or "
            "postgresql://user:password@host/database."
        ) from None
    except ImportError as error:
        raise InvalidRequest(
            f"The database driver is missing ({error}). Install trellisd[postgres]."
        ) from None
