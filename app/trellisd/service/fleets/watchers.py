"""Following a fleet's events from any id, each once.

A watcher is only a place among the events, and asks for a page when it has sent the last. One
that keeps up gets its pages from the fleet's feed, and one that is behind from the database.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from trellisd.errors import Busy
from trellisd.service.admission.limits import Budget, Share
from trellisd.service.fleets.channel import EventBatch
from trellisd.service.fleets.feed import RETRY_SECONDS, Feed, Page, ReadEvents
from trellisd.service.fleets.process import FleetProcess
from trellisd.service.logs import give_up_if_failed

BACKLOG_EVENTS = 500  # in a page of a watcher's own
_BACKLOG_READS = 2  # at once, so that watchers who are behind leave the database to the senders


class Watchers:
    def __init__(self, process: FleetProcess, most: int) -> None:
        self.places = Budget(
            most,
            "The server has all the watchers that TRELLISD_MAX_WATCHERS allows. Retry shortly.",
        )
        self._process = process
        self._feeds: dict[str, Feed] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._backlog = asyncio.Semaphore(_BACKLOG_READS)

    async def read(self, name: str, **query: Any) -> EventBatch:
        batch: EventBatch = await self._process.ask("list_events", {"name": name, **query})
        return batch

    @contextmanager
    def watch(self, name: str, after: str, device: str | None = None) -> Iterator[Watcher]:
        """`after` is an id that the store has given or accepted."""
        with Share(self.places) as place:
            place.resize(1)
            feed = self._feed(name)
            feed.watchers += 1
            try:
                yield Watcher(feed, partial(self._read_backlog, name), after, device)
            finally:
                feed.watchers -= 1

    async def _read_backlog(self, name: str, **query: Any) -> EventBatch:
        async with self._backlog:
            return await self.read(name, limit=BACKLOG_EVENTS, **query)

    def _feed(self, name: str) -> Feed:
        if (feed := self._feeds.get(name)) is None:
            feed = self._feeds[name] = Feed(partial(self.read, name))
            self._tasks.add(task := asyncio.create_task(self._run(name, feed)))
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(give_up_if_failed)
        return feed

    async def _run(self, name: str, feed: Feed) -> None:
        await feed.run()
        del self._feeds[name]


class Watcher:
    def __init__(self, feed: Feed, read: ReadEvents, after: str, device: str | None) -> None:
        self.after = after
        self._feed, self._read, self._device = feed, read, device
        self._resets = feed.resets

    async def next_page(self) -> Page:
        """It may be empty, and one comes every few seconds. An outage only delays the events."""
        if (page := await self._at_hand()) is None:
            await self._feed.turn()
            page = await self._at_hand() or _empty(self.after)
        self.after = page.next
        return page

    async def _at_hand(self) -> Page | None:
        """After a reset of the feed, only the database can tell if this place still exists."""
        feed, after, resets = self._feed, int(self.after), self._feed.resets
        if resets == self._resets and after >= (feed.floor or 0):
            page = feed.page_after(after)
            return page and page.part(after, self._device)
        try:
            page = Page(await self._read(after=self.after, device=self._device))
        except Busy:
            await asyncio.sleep(RETRY_SECONDS)
            return _empty(self.after)
        self._resets = resets
        return page


def _empty(after: str) -> Page:
    return Page(EventBatch([], [], after))
