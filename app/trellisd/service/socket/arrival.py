"""A large message on its way in, which takes memory and must not take for ever."""

import asyncio
from collections.abc import Callable

from trellisd.errors import Busy
from trellisd.service.http.problems import count_error
from trellisd.service.limits import Budget, Share


class Arrival:
    """Holds a share of `budget` until `release`. `fail` gets the code and reason to close with."""

    def __init__(self, budget: Budget, seconds: float, fail: Callable[[int, str], None]) -> None:
        self._budget, self._share, self._fail = budget, Share(budget), fail
        self._expiry = asyncio.get_running_loop().call_later(seconds, self._expire)

    def grow(self, size: int) -> None:
        try:  # a lone message always has room, or no retry could succeed
            self._share.resize(size, force=self._budget.used == self._share.held)
        except Busy:
            count_error("stream", "busy")
            self._fail(1013, "Large messages hold all of TRELLISD_MAX_BUFFERED_BYTES.")

    def complete(self) -> None:
        self._expiry.cancel()

    def release(self) -> None:
        self._expiry.cancel()
        self._share.resize(0)

    def _expire(self) -> None:
        count_error("stream", "timeout")
        self._fail(1001, "A message took over TRELLISD_TRANSFER_SECONDS.")
