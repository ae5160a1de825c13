"""A fleet's newest events, read once for all its watchers in this worker."""

import asyncio
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from functools import cached_property
from itertools import batched

import msgspec

from trellisd.errors import Busy, TrellisError
from trellisd.service.fleets.channel import EventBatch

ReadEvents = Callable[..., Awaitable[EventBatch]]

TICK_SECONDS = 5  # the longest that a feed leaves its watchers without a turn
RETRY_SECONDS = 0.5
_RESET_SECONDS = 0.05
_PAGE_EVENTS = 1000
_RING_BYTES = 4 << 20
_EVENT_BYTES, _PAGE_BYTES = 200, 1000  # of the objects around their text
# Waking a watcher takes as long as many events do, so a larger crowd gets them in fewer pages.
_PAUSE_SECONDS, _PAUSE_A_WATCHER = 0.002, 30e-6
_WOKEN_A_ROUND = 10


class _Owner(msgspec.Struct):
    device: str


_read_owner = msgspec.json.Decoder(_Owner).decode


class Page:
    """Consecutive events. What watchers make of them is made once."""

    def __init__(self, batch: EventBatch) -> None:
        self.ids, self.bodies, self.next = batch

    @cached_property
    def text(self) -> bytes:
        """As server-sent events."""
        pairs = zip(self.ids, self.bodies, strict=True)
        return b"".join([b"id: %b\ndata: %b\n\n" % (id.encode(), body) for id, body in pairs])

    @cached_property
    def nbytes(self) -> int:
        return _PAGE_BYTES + _EVENT_BYTES * len(self.ids) + 2 * sum(map(len, self.bodies))

    def part(self, after: int, device: str | None) -> Page:
        first = bisect_right(self.ids, after, key=int)
        if device is None and not first:
            return self
        places = range(len(self.ids)) if device is None else self._places.get(device, [])
        kept = [at for at in places if at >= first]
        ids, bodies = [self.ids[at] for at in kept], [self.bodies[at] for at in kept]
        return Page(EventBatch(ids, bodies, self.next))

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for at, body in enumerate(self.bodies):
            places[_read_owner(body).device].append(at)
        return places


class Feed:
    """Its ring holds every event after the id `floor`. It never waits for a watcher."""

    def __init__(self, read: ReadEvents) -> None:
        self.watchers = 0
        self.floor: int | None = None  # until it has begun
        self.resets = 0  # how often it has lost its place, as when the fleet was deleted
        self._read = read
        self._ring: deque[Page] = deque()
        self._bytes = 0
        self._waiting: list[asyncio.Future[None]] = []

    def turn(self) -> asyncio.Future[None]:
        """Done when there may be news."""
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        return turn

    def page_after(self, after: int) -> Page | None:
        """The one that holds the next event, if that has come."""
        if not self._ring or int(self._ring[-1].next) <= after:
            return None
        return self._ring[bisect_right(self._ring, after, key=lambda page: int(page.next))]

    async def run(self) -> None:
        """Until it has no watchers."""
        after = "now"
        while self.watchers:
            pause = _PAUSE_SECONDS + _PAUSE_A_WATCHER * self.watchers
            try:
                wait = 0 if self.floor is None else TICK_SECONDS
                page = Page(await self._read(after=after, limit=_PAGE_EVENTS, wait=wait))
            except Busy:
                pause = RETRY_SECONDS
            except TrellisError, RuntimeError:
                self._ring.clear()
                self.floor, self._bytes, self.resets = None, 0, self.resets + 1
                after, pause = "now", pause + _RESET_SECONDS
            else:
                self._keep(page)
                after, pause = page.next, pause * (len(page.ids) < _PAGE_EVENTS)
            await self._wake()
            await asyncio.sleep(pause)

    async def _wake(self) -> None:
        """A few in each round of the loop, so that a crowd holds up no stream or sender."""
        waiting, self._waiting = self._waiting, []
        for some in batched(waiting, _WOKEN_A_ROUND, strict=False):
            for turn in some:
                if not turn.cancelled():
                    turn.set_result(None)
            await asyncio.sleep(0)

    def _keep(self, page: Page) -> None:
        if self.floor is None:
            self.floor = int(page.next)
        elif page.ids:
            self._ring.append(page)
            self._bytes += page.nbytes
            while self._bytes > _RING_BYTES and len(self._ring) > 1:
                oldest = self._ring.popleft()
                self._bytes, self.floor = self._bytes - oldest.nbytes, int(oldest.next)
