"""All of a fleet's devices or events, page after page."""

from math import inf

from trellisd.client.fleet_calls import list_devices, list_events
from trellisd.client.plans import Listing, until_answered
from trellisd.wire.fleets import Device, Event, Status

_PAGE = 1000
_WAIT_SECONDS = 20  # less than proxies let a request idle


def devices(
    fleet: str, *, state: str | None = None, status: Status | None = None, search: str | None = None
) -> Listing[Device]:
    """Yields each device, in order of their ids. `search` is a part of an id."""
    after = None
    while True:
        page = yield list_devices(
            fleet, state=state, status=status, search=search, after=after, limit=_PAGE
        )
        yield page["devices"]
        if (after := page["next"]) is None:
            return


def events(
    fleet: str,
    *,
    after: str | None = None,
    device: str | int | None = None,
    follow: bool = False,
    retry_seconds: float = inf,
) -> Listing[Event]:
    """Yields each event once: from the oldest kept, from `after` an id, or with "now" new ones.

    With `follow` it waits for more for ever. After the first answer, it outlasts an outage of
    `retry_seconds`, and reads on from the last id.
    """
    page = yield list_events(fleet, after=after, device=device, limit=_PAGE)
    wait = _WAIT_SECONDS if follow else 0
    while follow or page["events"]:
        yield page["events"]
        call = list_events(fleet, after=page["next"], device=device, limit=_PAGE, wait=wait)
        page = yield from until_answered(call, retry_seconds)
