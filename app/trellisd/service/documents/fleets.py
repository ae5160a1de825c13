"""What the API documents say of fleets."""

from typing import Any

from trellisd.service.documents.examples import WEATHER
from trellisd.wire import fleets

# By call: its summary, and the types of its request and its reply.
ABOUT: dict[str, tuple[str, Any, Any]] = {
    "send_readings": ("Send a fleet rows", None, fleets.Receipt),
    "list_fleets": ("List the fleets", None, fleets.FleetList),
    "put_fleet": ("Make a fleet, or give it a new model", fleets.FleetRequest, fleets.Fleet),
    "get_fleet": ("Get a fleet's definition and counts", None, fleets.Fleet),
    "delete_fleet": ("Delete a fleet with its devices and events", None, None),
    "flush_fleet": ("Commit every waiting reading", None, fleets.Flushed),
    "list_devices": ("List a fleet's devices", None, fleets.DevicePage),
    "get_device": ("Get a device's state", None, fleets.Device),
    "delete_device": ("Forget a device", None, None),
    "list_events": ("Read or follow a fleet's events", None, fleets.EventPage),
    "put_cursor": ("Lease and move a place among the events", fleets.CursorRequest, fleets.Lease),
}
FOLLOWING = (
    "With `Accept: text/event-stream`, the reply follows the events live. Each has an `id` line "
    "and a `data` line. The header `Last-Event-ID` takes the place of `after`."
)

_ROW = {"device": "ann", "time": "2026-01-04T08:15:00Z", "value": "happy"}
_ONE_ROW = {
    "type": "object",
    "description": "A device, a time, and the model's features and covariates by name. If the "
    "model names none, the reading is `value`.",
}
ROWS = {"anyOf": [{"type": "array", "items": _ONE_ROW}, _ONE_ROW]}
PATH_EXAMPLES = {"name": "weather", "id": "ann", "cursor": "bridge"}
# By call and media type.
BODIES: dict[str, dict[str, Any]] = {
    "put_fleet": {"application/json": {"model": WEATHER, "lag": 0, "offline_after": 600}},
    "put_cursor": {"application/json": {"holder": "first", "seconds": 30}},
    "send_readings": {
        "application/json": [_ROW],
        "application/x-ndjson": '{"device": "bo", "time": 1767514500, "value": "happy"}\n',
        "text/csv": "device,time,value\n007,2026-01-04T08:15:00Z,grumpy\n",
    },
}

# The socket's messages, by name: a summary, a type or a schema, and an example.
_RECEIPT = {"type": "receipt", "taken": 1, "repeats": 0, "late": 0, "late_rows": [], "refused": []}
_EVENT = {"id": "1", "type": "change", "state_id": "sunny", "previous": None}
MESSAGES: dict[str, tuple[str, Any, Any]] = {
    "rows": ("Rows for any number of devices.", ROWS, [_ROW]),
    "receipt": ("The answer to rows, once they are stored.", fleets.ReceiptMessage, _RECEIPT),
    "event": (
        "Something that happened to a device. It may come between any two replies.",
        fleets.Event,
        _EVENT | {"device": _ROW["device"], "time": _ROW["time"]},
    ),
    "fleet_start": (
        "Brings the key of a client that cannot send a header. It must then come first.",
        fleets.FleetStartMessage,
        {"type": "start", "api_key": "secret"},
    ),
    "fleet_ready": ("The answer to `start`.", fleets.FleetReadyMessage, {"type": "ready"}),
}
