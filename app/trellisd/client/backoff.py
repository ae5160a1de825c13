"""How long to wait before trying again, and when to give up."""

import logging
import random
from time import monotonic

from trellisd.client.problems import ServerFault
from trellisd.errors import TrellisError

logger = logging.getLogger("trellisd.client")

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 10.0
_MOST_FAULTS = 3  # with no headway between, after which a server's fault is taken to be lasting
_jitter = random.SystemRandom()  # a fleet that seeds `random` alike must still spread out


class Backoff:
    """Random waits under a ceiling that doubles, for `patience` seconds of failure."""

    def __init__(self, patience: float) -> None:
        self.patience = patience
        self.faults = 0
        self.end_outage()

    def end_outage(self) -> None:
        self._ceiling = _FIRST_DELAY
        self._failing_since: float | None = None

    def delay_after(self, error: TrellisError, level: int = logging.WARNING) -> float:
        """The seconds to wait. It raises the error when it is time to give up."""
        if self._failing_since is None:
            self._failing_since = monotonic()
        left = self._failing_since + self.patience - monotonic()
        self.faults += isinstance(error, ServerFault)
        if left <= 0 or self.faults == _MOST_FAULTS:
            raise error from error.__cause__
        delay = min(_jitter.uniform(0, self._ceiling), left)
        self._ceiling = min(2 * self._ceiling, _LONGEST_DELAY)
        logger.log(level, "%s Trying again in %.1f s.", error.detail, delay)
        return delay
