"""What the two directions of a bridge share: counts, retries, and the signal to stop."""

import logging
import threading
from collections import Counter
from collections.abc import Callable
from time import monotonic

from trellisd.client.plans import PASSING
from trellisd.errors import TrellisError

logger = logging.getLogger("trellisd.bridge")

_RETRY_SECONDS = 0.5  # short, as a broker's queue fills while a bridge waits
_REPORT_SECONDS = 60
_MOST_WARNINGS = 20  # between reports. The rest are only counted
_COUNTS = ("taken", "repeats", "late", "broken", "published")


class Stopped(Exception):
    """The bridge was asked to stop."""


class BrokerAway(TrellisError):
    """The broker cannot be reached, or refuses for now."""

    code = "unreachable"


class Bridge:
    """Runs its parts on threads, until one fails or the main thread is interrupted."""

    def __init__(self) -> None:
        self.counts = Counter(dict.fromkeys(_COUNTS, 0))
        self.stopping = threading.Event()
        self._failure: BaseException | None = None
        self._warned: set[str] = set()
        self._broken_before = 0  # the last report

    def run(self, *parts: Callable[[], None]) -> None:
        threads = [threading.Thread(target=self._guard, args=[p], daemon=True) for p in parts]
        for thread in threads:
            thread.start()
        try:
            reported = self.counts.copy()
            while not self.stopping.wait(_REPORT_SECONDS):
                self._warned, self._broken_before = set(), self.counts["broken"]
                if reported != (reported := self.counts.copy()):
                    self._report()
        finally:
            self.stopping.set()
            deadline = monotonic() + 5  # to acknowledge what is stored, and give up the lease
            for thread in threads:
                thread.join(max(deadline - monotonic(), 0))
            self._report()
        if self._failure:
            raise self._failure

    def _guard(self, part: Callable[[], None]) -> None:
        try:
            part()
        except Stopped:
            pass
        except BaseException as error:
            self._failure = self._failure or error
        self.stopping.set()

    def _report(self) -> None:
        logger.info("So far: %s.", ", ".join(f"{n} {name}" for name, n in self.counts.items()))

    def broken(self, where: str, detail: str) -> None:
        self.counts["broken"] += 1
        if self.counts["broken"] - self._broken_before <= _MOST_WARNINGS:
            logger.warning("Skipped a broken message on %s. %s", where, detail)

    def warn(self, text: str) -> None:
        """The same warning comes once between reports."""
        if text not in self._warned:
            self._warned.add(text)
            logger.warning("%s", text)

    def pause(self, seconds: float = _RETRY_SECONDS) -> None:
        if self.stopping.wait(seconds):
            raise Stopped

    def wait_out(self, error: TrellisError) -> None:
        self.warn(f"{error.detail} Trying again.")
        self.pause()

    def until_answered[Result](self, call: Callable[[], Result]) -> Result:
        while True:
            try:
                return call()
            except PASSING as error:
                self.wait_out(error)
