"""When a stream with `max_wait` flushes. No I/O; times are seconds on the monotonic clock."""

from collections import deque
from typing import NamedTuple

from trellisd.checks import read_amount


class Flush(NamedTuple):
    position: int  # how many steps the server must hold when it gets the flush
    through: int


class Flushes:
    """A flush keeps its place among the steps until it is answered, so a resume repeats it.

    Its answer brings a checkpoint, after which no resume goes back to before it.
    """

    def __init__(self, max_wait: float | None) -> None:
        self.planned: Flush | None = None
        self._max_wait = None if max_wait is None else read_amount(max_wait, "max_wait")
        self._deadlines: deque[tuple[int, float]] = deque()  # for the steps up to each index

    def arrived(self, last: int, now: float) -> None:
        """The steps up to `last` have come from the source. Its thread may call this."""
        if self._max_wait is not None:
            self._deadlines.append((last, now + self._max_wait))

    def plan(self, read: int, committed: int, now: float) -> float | None:
        """Plan a flush if one is due. Otherwise, gives the seconds until one may be."""
        deadlines, through = self._deadlines, -1
        while deadlines and not self.planned and deadlines[0][0] < read:
            last, deadline = deadlines[0]
            if last >= committed and deadline > now:
                if through < committed:
                    return deadline - now
                break
            through = deadlines.popleft()[0]
        if through >= committed:
            self.planned = Flush(read, through)
        return None
