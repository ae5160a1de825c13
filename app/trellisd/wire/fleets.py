"""What a fleet is given and what it answers. They are plain dicts, with or without a server."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from msgspec import Meta

from trellisd.wire.models import Model
from trellisd.wire.schema import Count, Positive, Reply, Request, Time, Weight, about
from trellisd.wire.settings import ModelOrName

MOST_LISTED = 10_000  # devices or events in a page
MOST_WAIT = 30  # seconds

Status = Literal["online", "offline", "unusual"]
EventType = Literal["change", "offline", "online", "unusual", "usual", "deleted"]


class Refusal(TypedDict):
    row: Count
    detail: str


class Receipt(TypedDict):
    """What became of the rows of one call. Rows count from 0."""

    taken: Count
    repeats: Annotated[Count, about("Dropped, as the same time and readings were taken before.")]
    late: Annotated[Count, about("Not decoded, as they are older than the last commit.")]
    late_rows: list[Count]
    refused: list[Refusal]


class Event(TypedDict):
    """Something that happened to a device."""

    id: Annotated[str, about("Pass it as `after` to read on from here.")]
    type: EventType
    device: str
    time: Annotated[
        Time,
        about("The reading's, as given. For `offline`, `online` and `deleted`, the server's."),
    ]
    state_id: Annotated[str | None, about("The device's last commit.")]
    previous: NotRequired[Annotated[str | None, about("In a `change`: the state before.")]]
    confidence: NotRequired[Annotated[float, about("In a `change`, with that setting.")]]
    missing: NotRequired[
        Annotated[str | None, about("In `unusual`: the feature that has stopped, if that is why.")]
    ]


class EventPage(TypedDict):
    events: list[Event]
    next: Annotated[str, about("Pass it as `after`, until a page is empty.")]


class Device(TypedDict):
    device: str
    state_id: Annotated[str | None, about("The last commit.")]
    since: Annotated[Time | None, about("The time of the first reading in that state.")]
    guess: Annotated[str | None, about("The best state at the newest reading.")]
    last_time: Annotated[Time | None, about("Of the newest reading.")]
    status: Status
    readings: Annotated[Count, about("The rows taken.")]
    late: Annotated[Count, about("The rows that came too late.")]


class DevicePage(TypedDict):
    """Devices in order of their ids."""

    devices: list[Device]
    next: Annotated[str | None, about("Pass it as `after`. It is null on the last page.")]


class Counts(TypedDict):
    devices: Count
    by_state: Annotated[dict[str, Count], about("A device with no commit yet is in none.")]
    by_status: dict[Status, Count]


type Row = dict[str, Any]

# The rest is only for the server's calls.

_Limit = Annotated[Positive, about(f"The most in a page, which never holds over {MOST_LISTED:,}.")]


class FleetRequest(Request, kw_only=True):
    """This type only describes a definition: `fleets.Definition` checks."""

    model: ModelOrName
    lag: Annotated[Count, about("Commit each reading when this many more have arrived.")]
    by: Annotated[str, about("The field of a row that names its device.")] = "device"
    time: Annotated[str | None, about("The field with its time. Null stamps it on arrival.")] = (
        "time"
    )
    time_unit: Literal["s", "ms", "us", "ns"] = "s"
    timezone: Annotated[str | None, about("Of times with no offset. By default UTC.")] = None
    max_ahead: Annotated[Weight, about("Seconds that a time may be ahead of the server's.")] = 300
    max_wait: Annotated[Weight | None, about("Seconds until a waiting reading is flushed.")] = None
    offline_after: Annotated[Weight | None, about("Seconds of silence until `offline`.")] = None
    keep_days: Annotated[Weight | None, about("How long events are kept.")] = None
    transition_weight: Weight = 1
    pin_commits: bool = False
    on_break: Literal["error", "restart"] | None = None
    early_commit: bool = False
    confidence: bool = False
    min_duration: Positive = 1
    max_gap: Weight | None = None


class ListedFleet(Counts):
    """It also has each field of its definition, but `model`."""

    name: str
    model_version: str


class Fleet(ListedFleet):
    """It also has each field of its definition."""

    model: Model


class FleetList(TypedDict):
    fleets: list[ListedFleet]


class ReceiptMessage(Receipt):
    type: Literal["receipt"]


class FleetStartMessage(Request, tag="start"):
    api_key: str | None = None


class FleetReadyMessage(Reply, tag="ready"):
    pass


class NoQuery(Request):
    pass


class DevicesQuery(Request):
    state: Annotated[str | None, about("Only those whose last commit is this state.")] = None
    status: Status | None = None
    search: Annotated[str | None, about("Only those with this text in their id.")] = None
    after: Annotated[str | None, about("The `next` of the page before.")] = None
    limit: _Limit = 100


class DeviceQuery(Request):
    id: Annotated[
        str | None, about("With none in the path, the device. No path can hold `.` or `..`.")
    ] = None


class EventsQuery(Request):
    after: Annotated[str | None, about("An id, or `now`. By default, from the oldest kept.")] = None
    device: Annotated[str | None, about("Only this device's.")] = None
    limit: _Limit = 1000
    newest: Annotated[bool, about("The last `limit` events, still oldest first.")] = False
    wait: Annotated[
        float, Meta(ge=0), about(f"Seconds, up to {MOST_WAIT}, to wait if there is none yet.")
    ] = 0


class SocketQuery(Request):
    after: Annotated[str, about("The id of the last event seen.")] = "now"
    events: Annotated[bool, about("Whether to send events.")] = True


class CursorRequest(Request):
    """Takes or renews the lease on a named place among the events, and may move that place."""

    holder: Annotated[str, Meta(min_length=1, max_length=256), about("Who asks.")]
    seconds: Annotated[float, Meta(ge=0, le=86_400), about("Of the lease. 0 gives it up.")]
    after: Annotated[str | None, about("The id of the last event dealt with.")] = None


class Lease(TypedDict):
    held: Annotated[bool, about("False if another holder has the cursor.")]
    after: str | None


class Flushed(TypedDict):
    events: Annotated[Count, about("How many the flush brought.")]


class Access(TypedDict):
    """What the caller's key may do."""

    send: bool
    read: bool
    write: bool
