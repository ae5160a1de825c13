"""What a fleet is given and what it answers. They are plain dicts, with or without a server."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from trellisd.wire.schema import Count, Time, about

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
