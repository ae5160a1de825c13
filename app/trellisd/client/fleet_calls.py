"""A fleet's HTTP calls, with no I/O. Answers are plain dicts, as a local `Fleet` gives them."""

from typing import Any
from urllib.parse import urlencode

from msgspec.json import decode

from trellisd.client.calls import Call, path_of
from trellisd.client.encoding import document, fields, write_json
from trellisd.data.cells import id_of
from trellisd.errors import InvalidRequest, shown
from trellisd.wire.fleets import Device, DevicePage, EventPage, Receipt, Status

_TIMEOUT = 30.0  # a server that is silent for longer is frozen or gone, and another may answer


def _call(
    method: str, fleet: str, below: str = "", body: Any = None, wait: float = 0, **query: Any
) -> Call[Any]:
    given = urlencode(fields(wait=wait or None, **query), errors="surrogatepass")
    path = f"/v1{path_of('fleet', fleet)}{below}{'?' * bool(given)}{given}"
    read = (lambda _: None) if method == "DELETE" else decode
    sent = None if body is None else write_json(body)
    return Call(method, path, read, sent, timeout=_TIMEOUT, wait=wait)


def _device_call(method: str, fleet: str, device: str | int) -> Call[Any]:
    if not (text := id_of(device)):
        raise InvalidRequest(f"{shown(device)} is no device id. Use text or a whole number.")
    # Not in the path, where a proxy may resolve dots and slashes even if they are escaped.
    return _call(method, fleet, "/devices/", id=text)


def put_fleet(name: str, model: Any, **definition: Any) -> Call[dict[str, Any]]:
    """Create a fleet, or give it a new model or settings. `time=None` stamps rows on arrival."""
    body = write_json({"model": document(model), **definition})
    return Call("PUT", "/v1" + path_of("fleet", name), decode, body)


def get_fleet(name: str) -> Call[dict[str, Any]]:
    """A fleet's definition, and its counts of devices by state and by status."""
    return _call("GET", name)


def list_fleets() -> Call[list[dict[str, Any]]]:
    """The same for every fleet, without the models."""
    return Call("GET", "/v1/fleets", lambda reply: decode(reply)["fleets"])


def delete_fleet(name: str) -> Call[None]:
    """Delete a fleet with its devices and events."""
    return Call("DELETE", "/v1" + path_of("fleet", name), lambda _: None)


def flush_fleet(name: str) -> Call[int]:
    """Commit every device's waiting readings. Gives the number of events that this brought."""
    path = f"/v1{path_of('fleet', name)}/flush"
    return Call("POST", path, lambda reply: decode(reply)["events"])


def post_rows(fleet: str, rows: list[Any]) -> Call[Receipt]:
    return _call("POST", fleet, "/readings", rows)


def get_device(fleet: str, device: str | int) -> Call[Device]:
    """One device's state."""
    return _device_call("GET", fleet, device)


def forget_device(fleet: str, device: str | int) -> Call[None]:
    """Forget a device. Its next row begins it anew."""
    return _device_call("DELETE", fleet, device)


def list_devices(
    fleet: str,
    *,
    state: str | None = None,
    status: Status | None = None,
    search: str | None = None,
    after: str | None = None,
    limit: int | None = None,
) -> Call[DevicePage]:
    """One page of devices, in order of their ids. `search` is a part of an id."""
    query: dict[str, Any] = {"state": state, "status": status, "search": search}
    return _call("GET", fleet, "/devices", after=after, limit=limit, **query)


def list_events(
    fleet: str,
    *,
    after: str | None = None,
    device: str | int | None = None,
    limit: int | None = None,
    newest: bool = False,
    wait: float = 0,
) -> Call[EventPage]:
    """One page of events: the first after an id, or the `newest`. It may `wait` for one to come."""
    query: dict[str, Any] = {"device": device, "newest": "true" if newest else None}
    return _call("GET", fleet, "/events", wait=wait, after=after, limit=limit, **query)


def lease_cursor(
    fleet: str, cursor: str, holder: str, seconds: float, after: str | None = None
) -> Call[dict[str, Any]]:
    """Take or renew a named place among the events, and move it to `after`. 0 s gives it up."""
    body = fields(holder=holder, seconds=seconds, after=after)
    return _call("PUT", fleet, path_of("cursor", cursor), body)


def get_access() -> Call[dict[str, bool]]:
    """Whether the client's key may `send`, `read` and `write`."""
    return Call("GET", "/v1/access", decode, timeout=_TIMEOUT)
