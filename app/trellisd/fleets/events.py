"""What happened to devices, as events. They get their ids where they are kept."""

from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

import numpy as np

from trellisd.compiled import Sizes
from trellisd.fleets.decoding import Decoded, Decoder
from trellisd.fleets.records import STATE, Held, read_stamps
from trellisd.fleets.resuming import SAME
from trellisd.fleets.watch import MISSING, USUAL
from trellisd.wire.fleets import Event, EventType

type _Placed = tuple[int, float, Any]  # a device's place, when in its call, and the event


def clock_text(now: float) -> str:
    text = datetime.fromtimestamp(now, UTC).isoformat(timespec="milliseconds")
    return text.removesuffix("+00:00") + "Z"


def notice(kind: EventType, device: str, time: Any, state_id: str | None = None) -> Event:
    return {"id": "", "type": kind, "device": device, "time": time, "state_id": state_id}


def tell(
    decoder: Decoder,
    devices: list[str],
    before: Held,
    decoded: Decoded,
    now: float = 0.0,
    woken: Sizes | None = None,
    silent: Sizes | None = None,
) -> list[Event]:
    """Each device's events together, in the order in which single rows would have brought them."""
    names = [*decoder.definition.model.states, None]  # so that -1 is none
    events = _changes(decoder, devices, before, decoded, names)
    others = _alarms(decoder, devices, before, decoded)
    for kind, chosen, when in ("online", woken, -np.inf), ("offline", silent, np.inf):
        if chosen is not None and len(chosen):
            time = clock_text(now)
            others += [(g, when, notice(kind, devices[g], time)) for g in chosen.tolist()]  # type: ignore[arg-type]
    if others:
        events = sorted(events + others, key=itemgetter(0, 1))
        device, state = -1, None
        for g, _, event in events:
            if g != device:
                device, state = g, names[int(before.heads[g, STATE])]
            state = event["state_id"] = event["state_id"] if "previous" in event else state
    return [event for _, _, event in events]


def _locate(decoder: Decoder, held: Held, rows: Sizes) -> tuple[list[int], list[Any]]:
    """The device and the time of each of these rows."""
    owners = held.starts.searchsorted(rows, "right") - 1
    return owners.tolist(), read_stamps(held.rows[rows, decoder.stamp_at :])


def _changes(
    decoder: Decoder, devices: list[str], held: Held, decoded: Decoded, names: list[str | None]
) -> list[_Placed]:
    if not len(rows := np.flatnonzero(decoded.previous != SAME)):
        return []
    settings = decoder.definition.settings
    lag = 0 if settings.early_commit else settings.lag or 0
    columns = (rows + lag).tolist(), decoded.states[rows].tolist(), decoded.previous[rows].tolist()
    changes: list[_Placed] = [
        (g, due, notice("change", devices[g], time, names[state]) | {"previous": names[previous]})
        for g, time, due, state, previous in zip(
            *_locate(decoder, held, rows), *columns, strict=True
        )
    ]
    if settings.confidence:
        for (_, _, event), each in zip(changes, decoded.confidences[rows].tolist(), strict=True):
            event["confidence"] = each
    return changes


def _alarms(decoder: Decoder, devices: list[str], held: Held, decoded: Decoded) -> list[_Placed]:
    if not len(rows := np.flatnonzero(decoded.alarms)):
        return []
    alarms: list[_Placed] = []
    for g, time, row in zip(*_locate(decoder, held, rows), rows.tolist(), strict=True):
        alarm = decoded.alarms.item(row)
        event = notice("usual" if alarm == USUAL else "unusual", devices[g], time)
        if alarm >= MISSING:
            event["missing"] = decoder.emission.columns.name(alarm - MISSING) or "value"
        alarms.append((g, row, event))
    return alarms
