"""From a broker's messages to rows that a fleet has stored."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import Any

from pydantic_core import from_json

from trellisd.client import Client
from trellisd.connectors.running import Bridge
from trellisd.data.times import PER_SECOND
from trellisd.errors import InvalidRequest
from trellisd.wire.models import features_of

LARGEST_MESSAGE = 2**20
_STALE_SECONDS = 2  # after which the fleet is looked up again, as it may have a new model

# A payload, and the device and the Unix time in microseconds that the broker gave it, if any.
type Message = tuple[bytes | None, str | None, int | None]


class Intake:
    def __init__(self, bridge: Bridge, fleet: str, sender: Client, reader: Client) -> None:
        self._bridge, self._fleet, self._sender, self._reader = bridge, fleet, sender, reader
        self._look_up()
        bridge.until_answered(lambda: self._send([]))  # a wrong key shows at once

    def store(self, messages: Iterable[Message], where: Callable[[int], str]) -> None:
        """When this returns, each message is stored or broken, and may be acknowledged."""
        if monotonic() > self._fresh_until:
            self._look_up()
        rows, places = [], []
        by, time, per_unit = self._by, self._time, self._microseconds_in_unit
        for at, (payload, device, stamp) in enumerate(messages):
            try:
                row = self._read(payload)
            except InvalidRequest as error:
                self._bridge.broken(where(at), error.detail)
                continue
            if device:
                row[by] = device
            if time and row.get(time) is None and stamp is not None:
                row[time] = stamp / per_unit
            rows.append(row)
            places.append(at)
        if rows:
            receipt = self._bridge.until_answered(lambda: self._send(rows))
            self._bridge.counts.update(
                {name: receipt[name] for name in ("taken", "repeats", "late")}
            )
            for refusal in receipt["refused"]:
                self._bridge.broken(where(places[refusal["row"]]), refusal["detail"])

    def _send(self, rows: Sequence[Any]) -> Any:
        return self._sender.send_rows(self._fleet, rows, time=self._time, retry_seconds=0)

    def _look_up(self) -> None:
        fleet = self._bridge.until_answered(lambda: self._reader.get_fleet(self._fleet))
        self._by, self._time = fleet["by"], fleet["time"]
        self._microseconds_in_unit = 10**6 / PER_SECOND[fleet["time_unit"]]
        self._features = features_of(fleet["model"])[0] or ["value"]
        self._fresh_until = monotonic() + _STALE_SECONDS

    def _read(self, payload: bytes | None) -> dict[str, Any]:
        if not payload or len(payload) > LARGEST_MESSAGE:
            raise InvalidRequest(f"It is empty, or has over {LARGEST_MESSAGE:,} bytes.")
        try:
            value = from_json(payload.removeprefix(BOM_UTF8))
        except ValueError as error:
            raise InvalidRequest(f"It is not JSON: {error}.") from None
        if type(value) is dict:
            return value
        if isinstance(value, int | float | str) and len(self._features) == 1:
            return {self._features[0]: value}
        raise InvalidRequest(f"Send a JSON object with the fields {', '.join(self._features)}.")
