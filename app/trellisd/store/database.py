"""Transactions that end in bounded time: with a result, or with `Busy`. No table is known here."""

import logging
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from time import monotonic

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from trellisd.errors import Busy
from trellisd.store import schema
from trellisd.store.engines import exists, open_engine

DEFAULT_URL = "sqlite:///trellisd.db"
_READERS, _WRITERS = 8, 4  # connections. Writers take turns, but one may be left hanging.
_REST = 1.0  # seconds for which a lane's calls fail at once after one has timed out
_NO_ANSWER = "The database is not available. Try again"

_log = logging.getLogger("trellisd.store")


class Database:
    """Connects on first use, so that an outage fails only the calls that need the database.

    Every transaction checks the stored format, as the database may be replaced at any time.
    """

    def __init__(self, url: str | None, timeout: float, otherwise: str = "") -> None:
        """`otherwise` ends the sentence that says to try again."""
        self._no_answer = f"{_NO_ANSWER}{otherwise}."
        self._engine = open_engine(url or DEFAULT_URL, timeout, _READERS + _WRITERS)
        # A transaction that was left behind may give its connection back after `close`.
        weakref.finalize(self, self._engine.dispose).atexit = False
        self._timeout = timeout
        # Apart, so that writes that wait for a lock hold up no read.
        self._reads = _Lane(_READERS, timeout, self._no_answer)
        self._writes = _Lane(_WRITERS, timeout, self._no_answer)
        self._writer = threading.Lock()  # SQLite's own waiting is a slow and unfair poll

    def exists(self) -> bool:
        return exists(self._engine)

    def read[Result](self, work: Callable[[Connection], Result]) -> Result:
        def transaction(deadline: float) -> Result:
            with self._engine.connect() as connection:
                schema.prepare(connection)
                return work(connection)

        return self._reads.run(transaction)

    def write[Result](
        self, work: Callable[[Connection], Result], alone: bool = True, patience: float = 0.0
    ) -> Result:
        """Run `work` in a transaction, which is durable on return.

        If `alone`, no other such writer runs meanwhile, in any process. If not, `work` takes the
        locks that it needs. It gets `patience` seconds more than usual.
        """

        def transaction(deadline: float) -> Result:
            with self._engine.connect().execution_options(patience=patience) as connection:
                schema.prepare(connection)
                if alone:
                    schema.lock(connection)
                result = work(connection)
                if monotonic() > deadline:  # the caller was told that it failed
                    raise Busy(self._no_answer)
                connection.commit()
                return result

        if not alone and self._engine.dialect.name != "sqlite":
            return self._writes.run(transaction, patience)
        if not self._writer.acquire(timeout=self._timeout):
            raise Busy(self._no_answer)
        try:
            return self._writes.run(transaction, patience)
        finally:
            self._writer.release()

    def close(self) -> None:
        self._engine.pool.dispose()


class _Lane:
    """Runs up to `width` transactions at once, and gives each its deadline.

    No driver times out on a server that takes bytes and never answers. So each runs on a thread
    that can be left behind, and that does not hold up the process's exit.
    """

    def __init__(self, width: int, timeout: float, no_answer: str) -> None:
        self._places = threading.Semaphore(width)
        self._timeout, self._no_answer = timeout, no_answer
        self._resting_until = 0.0

    def run[Result](self, transaction: Callable[[float], Result], patience: float = 0.0) -> Result:
        deadline = monotonic() + self._timeout + patience
        outcome: Future[Result] = Future()

        def attempt() -> None:
            try:
                outcome.set_result(transaction(deadline))
            except Exception as error:
                outcome.set_exception(error)
            finally:
                self._places.release()

        if monotonic() < self._resting_until:
            raise Busy(self._no_answer)
        try:
            if self._places.acquire(timeout=self._timeout):
                thread = self._start(attempt)
                if outcome.exception(deadline - monotonic()):
                    thread.join()  # the error refers to it, and would keep its stack mapped
            return outcome.result(deadline - monotonic())
        except TimeoutError:
            self._resting_until = monotonic() + _REST
            _log.warning("The database gave no answer in %g s", self._timeout)
        except SQLAlchemyError as error:
            # The reason names hosts and users, so it goes to the log and not to the client.
            _log.warning("The database failed: %s", getattr(error, "orig", error))
        raise Busy(self._no_answer)

    def _start(self, attempt: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=attempt, name="trellisd-store", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            self._places.release()
            raise Busy("The server is short of memory or threads. Try again.") from None
        return thread
