"""The calls on fleets, and reading their URLs."""

import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from starlette.types import Scope

from trellisd.errors import InvalidRequest
from trellisd.service.keys import Right
from trellisd.wire.fleets import DeviceQuery, DevicesQuery, EventsQuery, NoQuery, SocketQuery
from trellisd.wire.schema import Request

PREFIX = "/v1/fleets"


class FleetCall(NamedTuple):
    method: str
    path: str
    needs: Right
    query: type[Request] = NoQuery


_FLEET = PREFIX + "/{name}"
_DEVICE = _FLEET + "/devices/{id}"
# Each is named after its method of `FleetCalls`. The busiest comes first.
FLEET_CALLS = {
    "send_readings": FleetCall("POST", _FLEET + "/readings", "send"),
    "list_fleets": FleetCall("GET", PREFIX, "read"),
    "put_fleet": FleetCall("PUT", _FLEET, "write"),
    "get_fleet": FleetCall("GET", _FLEET, "read"),
    "delete_fleet": FleetCall("DELETE", _FLEET, "write"),
    "flush_fleet": FleetCall("POST", _FLEET + "/flush", "write"),
    "list_devices": FleetCall("GET", _FLEET + "/devices", "read", DevicesQuery),
    "get_device": FleetCall("GET", _DEVICE, "read", DeviceQuery),
    "delete_device": FleetCall("DELETE", _DEVICE, "write", DeviceQuery),
    "list_events": FleetCall("GET", _FLEET + "/events", "read", EventsQuery),
    "put_cursor": FleetCall("PUT", _FLEET + "/cursors/{cursor}", "read"),
}
SOCKET = FleetCall("GET", _FLEET + "/stream", "send", SocketQuery)


def _pattern(path: str) -> re.Pattern[bytes]:
    """A device's id is the whole rest of the path, as a proxy may have unescaped its slashes."""
    pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path.replace("{id}", "(?P<id>.*)"))
    return re.compile(pattern.encode())


_PATTERNS = {call.path: _pattern(call.path) for call in [*FLEET_CALLS.values(), SOCKET]}


def find_path(scope: Scope) -> str | None:
    """Which of the calls' paths a request has. It goes by the escaped one, where %2F is text."""
    raw = scope["raw_path"]
    return next((path for path, pattern in _PATTERNS.items() if pattern.fullmatch(raw)), None)


def read_url(call: FleetCall, scope: Scope) -> dict[str, Any]:
    """The fields of a request's path and query. An empty one counts as absent."""
    found = _PATTERNS[call.path].fullmatch(scope["raw_path"])
    assert found
    try:
        path = {name: unquote(part, errors="strict") for name, part in found.groupdict().items()}
        query = scope["query_string"].decode()
        given = dict(parse_qsl(query, errors="strict")) if query else {}
    except UnicodeError:
        raise InvalidRequest("The URL's escapes must spell UTF-8, as %C3%A9 spells é.") from None
    if not given:
        return path
    checked = call.query.read(given, "The query", strict=False)
    return path | {name: getattr(checked, name) for name in given if not path.get(name)}
