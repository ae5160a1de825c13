"""What a fleet is: its model and decoder, the fields of its rows, and its timers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trellisd.checks import read_amount, read_fields
from trellisd.data import Clock, Columns
from trellisd.errors import InvalidRequest, shown
from trellisd.hmm import HMM
from trellisd.trellis.settings import NAMES, Settings

# The settings that decide a fleet's commits and events.
DECODER = (
    "lag",
    "transition_weight",
    "pin_commits",
    "on_break",
    "early_commit",
    "confidence",
    "min_duration",
    "max_gap",
)
_TIMERS = ("max_wait", "offline_after", "keep_days")
_OWN = ("by", "time", "time_unit", "timezone", "max_ahead", *_TIMERS)


@dataclass(frozen=True, eq=False)
class Definition:
    model: HMM
    columns: Columns  # the model's features, and then its covariates
    settings: Settings
    by: str
    time: str | None  # None if each row is stamped as it arrives
    clock: Clock
    max_ahead: float
    max_wait: float | None
    offline_after: float | None
    keep_days: float | None

    @classmethod
    def from_dict(cls, document: Any, stored: bool = False) -> Definition:
        """A `stored` one may name a field "", as earlier releases allowed."""
        optional = [name for name in NAMES if name not in ("model", "lag")]
        read_fields(document, "A fleet", ["model", "lag"], [*_OWN, *optional])
        model = document["model"]
        model = HMM.from_dict(model) if isinstance(model, Mapping) else model
        if not isinstance(model, HMM):
            raise InvalidRequest(f"model is {shown(model)}. Use an HMM, or its JSON form.")
        if not model.emission or not model.columns:
            raise InvalidRequest("A fleet takes readings, so its model needs an emission. Add one.")
        given = {name: document[name] for name in NAMES if name in document}
        settings = Settings.from_dict(given | {"model": model, "explain": False})
        if settings.lag is None:
            raise InvalidRequest("A fleet needs a lag. Set lag to a whole number, 0 or more.")
        if settings.segments:
            raise InvalidRequest("segments needs a whole sequence. A fleet's changes mark them.")

        by, time = document.get("by", "device"), document.get("time", "time")
        if not isinstance(by, str) or not (by or stored):
            raise InvalidRequest(f"by is {shown(by)}. Name the field that holds a row's device.")
        if not isinstance(time, str | None) or time == by or (time == "" and not stored):
            raise InvalidRequest(
                f"time is {shown(time)}. Name the field that holds a row's time, or use null to "
                "stamp each row as it arrives."
            )
        unit = document.get("time_unit")
        clock = Clock(document.get("timezone"), "s" if unit is None else unit)
        if model.per_second is False and (time is None or clock.time_unit != "s"):
            raise InvalidRequest(
                "The model was fitted on numbers of no known unit, so rows must bring their times "
                "in that unit. Name their time field and leave time_unit out, or fit again with "
                "a time_unit."
            )
        timers = {name: _read_timer(document.get(name), name) for name in _TIMERS}
        max_ahead = read_amount(document.get("max_ahead", 300), "max_ahead")
        return cls(model, model.columns, settings, by, time, clock, max_ahead, **timers)

    def to_dict(self) -> dict[str, Any]:
        fields = {name: getattr(self.settings, name) for name in DECODER}
        fields |= {
            name: getattr(self.clock if name in vars(self.clock) else self, name) for name in _OWN
        }
        return {"model": self.model.to_dict(), **fields}

    def decodes_like(self, other: Definition) -> bool:
        """Whether the decoder's settings are the same, whatever the models."""
        names = ["restarts" if name == "on_break" else name for name in DECODER]
        return all(getattr(self.settings, name) == getattr(other.settings, name) for name in names)


def _read_timer(value: Any, name: str) -> float | None:
    if value is None:
        return None
    if (amount := read_amount(value, name)) == 0 and name != "max_wait":
        raise InvalidRequest(f"{name} is 0. Use a number above 0, or leave it out.")
    return amount
