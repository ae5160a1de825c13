"""All stored fleets, as one replica serves them."""

import asyncio
import builtins
import logging
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

from sqlalchemy import Connection

from trellisd.errors import Busy, NotFound
from trellisd.fleets import Definition, queries
from trellisd.fleets.engine import Engine
from trellisd.fleets.snapshots import write_pieces
from trellisd.store.database import Database
from trellisd.store.fleets import catalogue, cursors, events, history
from trellisd.store.fleets.catalogue import Standing
from trellisd.store.fleets.desk import Desk
from trellisd.store.fleets.events import Events
from trellisd.store.fleets.keeper import Keeper, Limits
from trellisd.store.naming import check_name
from trellisd.wire.fleets import Device, DevicePage, Receipt

_TICK_SECONDS = 0.1  # between looks at the timers
_TICKS_A_ROUND = 5  # between looks at what other replicas have done
_POLL_SECONDS = 0.05  # between looks for their events, while someone waits for one
_REST_SECONDS = 1.0  # after upkeep has failed

_log = logging.getLogger("trellisd.store")


class FleetStore:
    """For one event loop. A call that the database fails raises `Busy`, and changes nothing."""

    def __init__(
        self,
        url: str | None = None,
        timeout: float = 3.0,
        max_fleets: int = 100,
        max_devices: int = 2_000_000,
        max_bytes: int = 4 << 30,
        max_seconds: float = 5.0,
        max_call_bytes: int = 1 << 30,
    ) -> None:
        self._database, self._max_fleets = Database(url, timeout), max_fleets
        self._limits = Limits(
            max_devices, lambda: max_bytes - self._bytes(), max_seconds, max_call_bytes
        )
        self._desks: dict[str, Desk] = {}
        self._threads = ThreadPoolExecutor(32, "trellisd-fleets")
        self._news: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._duties: dict[object, asyncio.Task[None]] = {}

    async def put(self, name: str, definition: Definition) -> dict[str, Any]:
        check_name(name, "a fleet")
        with suppress(NotFound), self._desk(name) as desk:
            await desk.run(desk.keeper.redefine, definition)
            return await desk.run(desk.keeper.summary)
        (piece,) = await self._blocking(lambda: list(write_pieces(Engine(definition))))
        create = partial(catalogue.create, name=name, first_piece=piece, most=self._max_fleets)
        made = await self._blocking(self._database.write, create)
        return await (self.get(name) if made else self.put(name, definition))

    async def get(self, name: str) -> dict[str, Any]:
        return await self._run(name, Keeper.summary)

    async def list(self) -> builtins.list[dict[str, Any]]:
        summaries = []
        for name in sorted(each.name for each in await self._standings() if each.name):
            with suppress(NotFound):
                summaries.append(await self.get(name))
                del summaries[-1]["model"]
        return summaries

    async def delete(self, name: str) -> None:
        await self._blocking(self._database.write, partial(catalogue.remove, name=name))
        self._announce(name)

    async def definition(self, name: str) -> Definition:
        return await self._run(name, lambda keeper: keeper.replica.current().definition)

    async def take(self, name: str, rows: builtins.list[Any]) -> Receipt:
        with self._desk(name) as desk:
            return await desk.take(rows)

    async def flush(self, name: str) -> int:
        return await self._run(name, Keeper.flush)

    async def devices(
        self,
        name: str,
        state: str | None = None,
        status: str | None = None,
        search: str | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> DevicePage:
        query = state, status, search, after, limit
        return await self._run(name, lambda k: queries.list_devices(k.replica.current(), *query))

    async def device(self, name: str, device: str) -> Device:
        return await self._run(name, lambda k: queries.one_device(k.replica.current(), device))

    async def forget(self, name: str, device: str) -> None:
        await self._run(name, lambda keeper: keeper.forget(device))

    async def events(
        self,
        name: str,
        after: str | None = None,
        device: str | None = None,
        limit: int = 1000,
        wait: float = 0.0,
        newest: bool = False,
    ) -> Events:
        """An empty page is put off for up to `wait` seconds. `after` may also be "now"."""
        deadline = monotonic() + wait
        while True:
            news = self._news.setdefault(name, asyncio.Event())
            query: dict[str, Any] = {
                "after": after,
                "device": device,
                "limit": limit,
                "newest": newest,
            }
            page = await self._read(partial(events.page, name=name, **query))
            if page.ids or (left := deadline - monotonic()) <= 0:
                return page
            after = page.next
            with suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), min(left, _POLL_SECONDS))

    async def cursor(
        self, name: str, cursor: str, holder: str, seconds: float, after: str | None = None
    ) -> dict[str, Any]:
        check_name(cursor, "a cursor")
        return await self._blocking(
            self._database.write,
            lambda connection: cursors.lease(connection, name, cursor, holder, seconds, after),
            False,
        )

    def stats(self) -> dict[str, dict[str, Any]]:
        """The rows and events are those that came through this replica."""
        keepers = {name: desk.keeper for name, desk in self._desks.items()}
        return {
            name: {
                "devices": k.statuses,
                "bytes": k.nbytes,
                "rows": dict(k.rows),
                "events": k.events,
            }
            for name, k in keepers.items()
            if k.replica.engine
        }

    async def run(self) -> None:
        """Fire timers, follow other replicas, take snapshots and drop what is old, for ever."""
        try:
            for tick in count():
                if tick % _TICKS_A_ROUND == 0:
                    self._begin("round", self._round)
                for name, desk in self._desks.items():
                    if desk.keeper.has_timer_due():
                        self._begin(("timers", name), self._run, name, Keeper.fire_timers)
                await asyncio.sleep(_TICK_SECONDS)
        finally:
            for duty in self._duties.values():
                duty.cancel()

    def close(self) -> None:
        for desk in self._desks.values():
            desk.close()
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._database.close()

    async def _round(self) -> None:
        standings = await self._standings()
        for each in standings:
            if each.name is None:
                self._begin(each.id, self._blocking, catalogue.purge, self._database, each.id)
            else:
                self._begin(("follow", each.name), self._keep_up, each.name, each)
        for name in self._desks.keys() - {each.name for each in standings}:
            self._begin(("follow", name), self.definition, name)  # which finds it gone

    async def _keep_up(self, name: str, standing: Standing) -> None:
        if snapshot := await self._run(name, lambda keeper: keeper.keep_up(standing)):
            await self._blocking(history.write_snapshot, self._database, name, *snapshot)
        engine = self._desks[name].keeper.replica.engine if name in self._desks else None
        if (
            days := engine
            and standing.last_event > standing.last_dropped
            and engine.definition.keep_days
        ):
            self._begin(("drop", name), self._blocking, events.drop_old, self._database, name, days)

    def _begin(
        self, key: object, duty: Callable[..., Coroutine[Any, Any, Any]], *arguments: Any
    ) -> None:
        """Unless the same duty is under way."""

        async def attend() -> None:
            try:
                await duty(*arguments)
            except NotFound:
                pass
            except Exception as error:
                if not isinstance(error, Busy):  # which the database has logged
                    _log.exception("The upkeep of fleets failed")
                await asyncio.sleep(_REST_SECONDS)

        if key not in self._duties:
            self._duties[key] = task = asyncio.create_task(attend())
            task.add_done_callback(lambda _: self._duties.pop(key))

    @contextmanager
    def _desk(self, name: str) -> Iterator[Desk]:
        """A desk stays only while it holds a fleet, so unknown names leave nothing behind."""
        if (desk := self._desks.get(name)) is None:
            keeper = Keeper(self._database, name, self._limits)
            desk = self._desks[name] = Desk(keeper, partial(self._announce, name))
        desk.users += 1
        try:
            yield desk
        finally:
            desk.users -= 1
            if not desk.users and desk.keeper.replica.engine is None:
                self._desks.pop(name).close()
                with suppress(RuntimeError):  # the store is closed
                    self._threads.submit(desk.close, wait=True)

    async def _run[Result](self, name: str, work: Callable[[Keeper], Result]) -> Result:
        with self._desk(name) as desk:
            return await desk.run(work, desk.keeper)

    async def _standings(self) -> builtins.list[Standing]:
        return await self._read(catalogue.list_all) if self._database.exists() else []

    async def _read[Result](self, work: Callable[[Connection], Result]) -> Result:
        return await self._blocking(self._database.read, work)

    async def _blocking[Result](self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.wrap_future(self._threads.submit(work, *arguments))

    def _announce(self, name: str) -> None:
        if (news := self._news.pop(name, None)) is not None:
            news.set()

    def _bytes(self) -> int:
        return sum(desk.keeper.claimed_bytes for desk in builtins.list(self._desks.values()))
