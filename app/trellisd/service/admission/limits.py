"""How much one request or stream may ask for, and the memory that they share."""

import threading
from functools import cached_property

from pydantic import BaseModel, PositiveFloat, PositiveInt

from trellisd.errors import Busy, TooLarge

MIB = 2**20
QUICK_WORK = 1e6  # nanoseconds that one message or call may hold the event loop
QUICK_BYTES = 256 * 1024  # memory that can be filled in that time


class Limits(BaseModel):
    """Each is a `TRELLISD_*` setting, and holds for one server process."""

    max_body_bytes: PositiveInt = 80 * MIB
    max_states: PositiveInt = 1_000_000
    max_cells: PositiveInt = 200_000_000
    max_generated_values: PositiveInt = 10_000_000
    max_work_seconds: PositiveFloat = 120
    max_job_bytes: PositiveInt = 2048 * MIB

    max_rows: PositiveInt = 100_000

    max_message_bytes: PositiveInt = 16 * MIB
    max_message_steps: PositiveInt = 100_000
    max_message_seconds: PositiveFloat = 5
    max_window_cells: PositiveInt = 20_000_000
    max_streams: PositiveInt = 20_000
    max_stream_bytes: PositiveInt = 1024 * MIB
    start_seconds: PositiveFloat = 10
    idle_seconds: PositiveFloat = 86_400

    @cached_property  # and not a private field, which pydantic is slow to read
    def request_bytes(self) -> int:
        """In a job process, what the request in hand holds of `max_job_bytes`."""
        return 0

    @property
    def max_resume_bytes(self) -> int:
        """A `start` with a checkpoint may be as large as any message that the socket lets in."""
        return 2 * self.max_message_bytes

    @property
    def free_job_bytes(self) -> int:
        return self.max_job_bytes - self.request_bytes

    def hold_request(self, size: int) -> None:
        """Count a request's own memory in the checks of `max_job_bytes`, until the next one."""
        self.request_bytes = 0
        self.check("max_job_bytes", size)
        self.request_bytes = size

    def check(self, name: str, amount: float) -> None:
        if name == "max_job_bytes":
            amount += self.request_bytes
        if amount > getattr(self, name):
            what, remedy = _WORDS[name]
            setting = "max_message_bytes" if name == "max_resume_bytes" else name
            raise TooLarge(
                f"{what} is {_figure(amount)}, over the limit of {_figure(getattr(self, name))}. "
                f"{remedy}, or raise TRELLISD_{setting.upper()}."
            )

    def of_a_stream(self) -> dict[str, float]:
        """The limits that `ready` states."""
        return {name: getattr(self, name) for name in _STREAM_LIMITS}


_WORDS = {
    "max_body_bytes": ("The body's size in bytes", "Split the input, pack it or stream it"),
    "max_states": ("The number of states in a step", "Offer fewer"),
    "max_cells": ("Steps x states", "Split the input or stream it"),
    "max_generated_values": ("The number of values to generate", "Ask for fewer steps"),
    "max_work_seconds": (
        "The estimated work in CPU seconds",
        "Use fewer steps or states at a time",
    ),
    "max_job_bytes": (
        "The estimated memory in bytes",
        "Use fewer steps or states, pack them, leave out the records with explain: false",
    ),
    "max_rows": ("The number of rows", "Send fewer at a time"),
    "max_message_bytes": (
        "The message's size in bytes",
        "Send fewer steps at a time, store a large model under a name",
    ),
    "max_resume_bytes": (
        "The size in bytes of the message that would resume this stream",
        "Use fewer states or a shorter min_duration, leave out confidence",
    ),
    "max_message_steps": ("The number of steps in the message", "Send fewer at a time"),
    "max_message_seconds": (
        "The message's estimated work in CPU seconds",
        "Send fewer steps at a time, use fewer states",
    ),
    "max_window_cells": ("Lag x states (squared, if moves vary by step)", "Use a shorter lag"),
    "max_stream_bytes": ("The stream's memory in bytes", "Use a shorter lag or fewer states"),
}
_STREAM_LIMITS = [
    "max_message_bytes",
    "max_message_steps",
    "max_message_seconds",
    "max_states",
    "max_window_cells",
    "max_streams",
    "max_stream_bytes",
    "idle_seconds",
]


def _figure(amount: float) -> str:
    if amount >= 1e18:
        return "more than 10^18"
    return f"{round(amount):,}" if amount >= 1000 else f"{amount:g}"


class Budget:
    """An amount that many users draw on, from any thread."""

    def __init__(self, total: int, refusal: str) -> None:
        self.total = total
        self.used = 0
        self._refusal = refusal
        self._lock = threading.RLock()
        self._joint: dict[object, tuple[int, int]] = {}  # users and amount

    def change(self, amount: int, force: bool = False) -> None:
        with self._lock:
            if amount > 0 and self.used + amount > self.total and not force:
                raise Busy(self._refusal)
            self.used += amount

    def join(self, thing: object, amount: int) -> None:
        """Use a thing that counts once, however many use it."""
        with self._lock:
            users, _ = self._joint.get(thing, (0, 0))
            self.change(0 if users else amount)
            self._joint[thing] = users + 1, amount

    def leave(self, thing: object) -> None:
        with self._lock:
            users, amount = self._joint.pop(thing)
            if users > 1:
                self._joint[thing] = users - 1, amount
            else:
                self.used -= amount


class Share:
    """What one user holds of a budget. Leaving the `with` block gives it back."""

    __slots__ = ("_budget", "held")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.held = 0

    def resize(self, amount: int, force: bool = False) -> None:
        """Hold `amount`, or raise `Busy`. `force` is for memory that is in use already."""
        if amount != self.held:
            self._budget.change(amount - self.held, force)
            self.held = amount

    def __enter__(self) -> Share:
        return self

    def __exit__(self, *_: object) -> None:
        self.resize(0)
