"""A socket's unanswered messages. They take memory, and one must not take for ever to arrive."""

import asyncio
from collections import deque
from collections.abc import Callable

from trellisd.errors import Busy
from trellisd.service.admission.limits import Budget, Share
from trellisd.service.http.problems import count_error

_SMALL_BYTES = 32 * 1024  # a message of this size may arrive without counting
_ENTRY_BYTES = 64


class Inbox:
    """A message draws on `budget` until it is answered.

    A large one has `seconds` to arrive, and `most` bytes may wait their turn. `fail` gets the code
    and reason to close with.
    """

    def __init__(
        self, budget: Budget, most: int, seconds: float, fail: Callable[[int, str], None]
    ) -> None:
        self.waiting: deque[bytes | None] = deque()  # the first may be in hand
        self.arrived = 0  # bytes of the message that is on its way in
        self._budget, self._share = budget, Share(budget)
        self._most, self._seconds, self._fail = most, seconds, fail
        self._held = 0  # by the messages that wait
        self._expiry: asyncio.TimerHandle | None = None

    def is_arriving_on(self, budget: Budget) -> bool:
        """Whether a large message is on its way in, drawing on `budget`."""
        return self._expiry is not None and self._budget is budget

    def draw_on(self, budget: Budget) -> None:
        self._share.resize(0)
        self._budget, self._share = budget, Share(budget)
        self._account()

    def has_room(self, size: int) -> bool:
        """To read ahead of the message in hand. Half the budget is kept for those that are due."""
        budget = self._budget
        fits = self._held + size <= self._most and budget.used + size <= budget.total // 2
        return fits or self.arrived > 0

    def grow(self, size: int) -> None:
        self.arrived += size
        if self.arrived <= _SMALL_BYTES:
            return
        if self._expiry is None:
            self._expiry = asyncio.get_running_loop().call_later(self._seconds, self._expire)
        try:  # a lone message always has room, or no retry could succeed
            is_alone = self._budget.used == self._share.held
            self._share.resize(self._held + self.arrived, force=is_alone)
        except Busy:
            count_error("stream", "busy")
            self._fail(1013, "Large messages hold all of TRELLISD_MAX_BUFFERED_BYTES.")

    def put(self, message: bytes | None) -> None:
        """Add a whole message, which ends any that was arriving."""
        self.waiting.append(message)
        self._held += _size(message)
        self._end_arrival()

    def remove_first(self) -> None:
        self._held -= _size(self.waiting.popleft())
        self._account()

    def clear(self) -> None:
        self.waiting.clear()
        self._held = 0
        self._end_arrival()

    def _end_arrival(self) -> None:
        if self._expiry:
            self._expiry.cancel()
        self._expiry, self.arrived = None, 0
        self._account()

    def _account(self) -> None:
        self._share.resize(self._held + (self.arrived if self._expiry else 0), force=True)

    def _expire(self) -> None:
        count_error("stream", "timeout")
        self._fail(1001, "A message took over TRELLISD_TRANSFER_SECONDS.")


def _size(message: bytes | None) -> int:
    return len(message or b"") + _ENTRY_BYTES
