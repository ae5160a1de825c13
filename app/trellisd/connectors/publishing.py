"""From a fleet's events to a broker, by the one bridge that holds their cursor's lease."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import batched
from time import monotonic
from typing import Any, Protocol

from trellisd.client import Client
from trellisd.client.plans import PASSING
from trellisd.connectors.running import Bridge, BrokerAway, logger
from trellisd.errors import InvalidRequest, TrellisError
from trellisd.wire.fleets import Device, Event

LEASE_SECONDS = 10
_WAIT_SECONDS = 1  # for an event, between renewals
_PAGE = 2000
_DEVICES_AT_ONCE = 50  # whose states are looked up while new events wait


class Outlet(Protocol):
    """One connection to a broker. Any call may raise `BrokerAway`, which ends it."""

    def publish(self, events: Sequence[Event]) -> None:
        """Returns when the broker has them all."""

    def finish_states(self) -> None:
        """Every device's state has been published through this connection."""

    def close(self) -> None: ...


class _LeaseLost(Exception):
    """Another bridge holds the cursor."""


class _EventsLost(Exception):
    """Those after the cursor are no longer kept."""


class Publisher:
    def __init__(
        self,
        bridge: Bridge,
        client: Client,
        fleet: str,
        cursor: str,
        holder: str,
        connect: Callable[[], Outlet],
    ) -> None:
        self._bridge, self._client, self._fleet = bridge, client, fleet
        self._cursor, self._holder, self._connect = cursor, holder, connect
        self._after: str | None = None  # the broker has every event up to this one
        self._unknown_id: str | None = None  # a cursor that the fleet has refused
        self._held_until = 0.0

    def run(self) -> None:
        while True:
            try:
                self._renew()
                with closing(self._connect()) as outlet:
                    logger.info("Publishing the events, under the cursor %s.", self._cursor)
                    self._publish_states(outlet)
                    while True:
                        self._publish_page(outlet, _WAIT_SECONDS)
            except _LeaseLost:
                self._bridge.warn("Another bridge publishes the events. Standing by.")
            except _EventsLost:
                continue  # a new connection publishes every state again
            except BrokerAway as error:
                self._bridge.warn(f"{error.detail} Trying again.")
            finally:
                self._release()
            self._bridge.pause()

    def _lease(self, seconds: float) -> dict[str, Any]:
        # Past the lease, another bridge may have moved the cursor on, and must not be undone.
        after = self._after if monotonic() < self._held_until else None
        ask = partial(self._client.lease_cursor, self._fleet, self._cursor, self._holder, seconds)
        try:
            return ask(after)
        except InvalidRequest:  # the database may be back at a time before that event
            return ask()

    def _renew(self) -> None:
        """It stores how far publishing has got, too."""
        self._bridge.pause(0)
        asked, lease = self._bridge.until_answered(
            lambda: (monotonic(), self._lease(LEASE_SECONDS))
        )
        self._held_until = asked + LEASE_SECONDS if lease["held"] else 0
        self._after = None if lease["after"] == self._unknown_id else lease["after"]
        if not lease["held"]:
            raise _LeaseLost

    def _release(self) -> None:
        if self._held_until:
            with suppress(TrellisError):
                self._lease(0)
        self._held_until = 0

    def _publish(self, outlet: Outlet, events: Sequence[Event]) -> bool:
        """False if the lease ran out meanwhile, as when the server was away or this one frozen."""
        if is_held := monotonic() < self._held_until:
            outlet.publish(events)
            self._bridge.counts["published"] += len(events)
        return is_held

    def _publish_page(self, outlet: Outlet, wait: float) -> list[Event] | None:
        """The events that it published, or None if it could not tell whether there are any."""
        self._renew()
        try:
            page = self._client.list_events(self._fleet, after=self._after, limit=_PAGE, wait=wait)
        except PASSING as error:
            self._bridge.wait_out(error)
            return None
        except InvalidRequest as error:
            if self._after is None:
                raise
            logger.warning("%s Going on from the oldest event that is kept.", error.detail)
            self._unknown_id = self._after
            raise _EventsLost from None
        if not self._publish(outlet, page["events"]):
            return None
        self._after = page["next"]
        return page["events"]

    def _publish_states(self, outlet: Outlet) -> None:
        """Each device's last change again, in case the broker has lost it. New events go first."""
        for devices in batched(self._devices(), _DEVICES_AT_ONCE, strict=False):
            changes = {device["device"]: self._last_change(device) for device in devices}
            is_done = False
            while not is_done:
                # A change may go only when all before it have gone, and none after it.
                events = self._publish_page(outlet, 0)
                for event in events or ():
                    if event["type"] in ("change", "deleted"):
                        changes.pop(event["device"], None)
                if events is not None and len(events) < _PAGE:
                    is_done = self._publish(outlet, list(changes.values()))
        outlet.finish_states()

    def _devices(self) -> Iterator[Device]:
        after = None
        while True:
            call = partial(self._client.list_devices, self._fleet, after=after, limit=_PAGE)
            page = self._bridge.until_answered(call)
            yield from (device for device in page["devices"] if device["state_id"] is not None)
            if (after := page["next"]) is None:
                return

    def _last_change(self, device: Device) -> Event:
        """Or its deletion. One that is no longer kept is made anew, with no id."""
        name = device["device"]
        for limit in 20, _PAGE:
            call = partial(self._client.list_events, self._fleet, device=name, newest=True)
            events = self._bridge.until_answered(partial(call, limit=limit))["events"]
            for event in reversed(events):
                if event["type"] in ("change", "deleted"):
                    return event
            if len(events) < limit:
                break
        change: Any = {"id": None, "type": "change", "device": name, "time": device["since"]}
        return change | {"state_id": device["state_id"], "previous": None}  # type: ignore[no-any-return]
