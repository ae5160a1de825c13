"""Asking a fleet about its devices."""

from bisect import bisect_right
from itertools import islice
from typing import Any, get_args

import numpy as np

from trellisd.checks import read_count
from trellisd.compiled import Matrix, Sizes
from trellisd.data.cells import id_of
from trellisd.errors import InvalidRequest, NotFound, shown
from trellisd.fleets.engine import Engine
from trellisd.fleets.records import (
    ANCHOR,
    GUESS,
    LATE,
    OFFLINE,
    READINGS,
    SINCE,
    STATE,
    read_stamps,
)
from trellisd.wire.fleets import Counts, Device, DevicePage, Status

_STATUSES: tuple[Status, ...] = get_args(Status)
_ONLINE, _OFFLINE, _UNUSUAL = map(_STATUSES.index, ("online", "offline", "unusual"))


def known_id(engine: Engine, device: Any) -> str:
    if (text := id_of(device)) is None or text not in engine.devices.slots:
        raise NotFound(f"The fleet has no device {shown(device)}. Its first good row adds one.")
    return text


def one_device(engine: Engine, device: Any) -> Device:
    return _describe(engine, engine.devices.find([known_id(engine, device)]))[0]


def list_devices(
    engine: Engine,
    state: Any = None,
    status: str | None = None,
    search: str | None = None,
    after: str | None = None,
    limit: int = 100,
) -> DevicePage:
    devices, limit = engine.devices, read_count(limit, "limit", 1)
    slots, ids = devices.in_order(), devices.ids
    if after is not None:
        slots = slots[bisect_right(slots, after, key=ids.__getitem__) :]
    if state is not None:
        wanted = _place_of(id_of(state), engine.definition.model.states, "state")
        slots = slots[(devices.heads[:, STATE] == wanted)[slots]]
    if status is not None:
        wanted = _place_of(status, _STATUSES, "status")
        slots = slots[(_statuses(engine, devices.heads) == wanted)[slots]]
    if search:
        part = search.casefold()
        found = (slot for slot in slots.tolist() if part in ids[slot].casefold())
        slots = np.fromiter(islice(found, min(limit, len(slots)) + 1), np.int64)
    page = _describe(engine, slots[:limit])
    return DevicePage(devices=page, next=page[-1]["device"] if len(slots) > limit else None)


def count_devices(engine: Engine) -> Counts:
    devices, states = engine.devices, engine.definition.model.states
    by_state = np.bincount(devices.heads[:, STATE].astype(np.intp) + 1, minlength=len(states) + 1)
    by_status = np.bincount(_statuses(engine, devices.heads), minlength=len(_STATUSES))
    by_status[_ONLINE] -= len(devices.ids) - len(devices)  # free slots
    return Counts(
        devices=len(devices),
        by_state=dict(zip(states, by_state[1:].tolist(), strict=True)),
        by_status=dict(zip(_STATUSES, by_status.tolist(), strict=True)),
    )


def _place_of(value: str | None, choices: tuple[str, ...], what: str) -> int:
    if value not in choices:
        raise InvalidRequest(f"{what} is {shown(value)}. Use one of {shown(list(choices))}.")
    return choices.index(value)


def _statuses(engine: Engine, heads: Matrix) -> Sizes:
    heard = np.where(heads[:, engine.decoder.head.watch], _UNUSUAL, _ONLINE)
    return np.where(heads[:, OFFLINE], _OFFLINE, heard)


def _describe(engine: Engine, slots: Sizes) -> list[Device]:
    heads, rows, starts, counts = engine.devices.read(slots)
    names = [*engine.definition.model.states, None]  # so that -1 is none
    return [
        Device(
            device=engine.devices.ids[slot],
            state_id=names[state],
            since=since,
            guess=names[guess],
            last_time=last_time,
            status=_STATUSES[status],
            readings=readings,
            late=late,
        )
        for slot, (state, guess, readings, late), since, last_time, status in zip(
            slots.tolist(),
            heads[:, [STATE, GUESS, READINGS, LATE]].astype(np.int64).tolist(),
            read_stamps(heads[:, SINCE:ANCHOR]),
            read_stamps(rows[starts + counts - 1, engine.decoder.stamp_at :]),
            _statuses(engine, heads).tolist(),
            strict=True,
        )
    ]
