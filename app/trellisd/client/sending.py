"""Sending rows to a fleet: in order of time, cut into calls, and again until answered."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import inf
from typing import Any

import httpx
import numpy as np

from trellisd.client.backoff import Backoff
from trellisd.client.fleet_calls import get_fleet, post_rows
from trellisd.client.plans import PASSING, Plan, until_answered
from trellisd.data import Clock, is_table
from trellisd.data.times import parse_times
from trellisd.data.zones import both_readings
from trellisd.errors import Busy, InvalidRequest, TooLarge, TrellisError, Unauthorized, shown
from trellisd.wire.fleets import Receipt
lazy from trellisd.data.frames import frame_rows  # Narwhals is slow to import

ROWS_IN_A_CALL = 5000
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)


def send_rows(
    fleet: str, rows: Any, *, time: str | None = None, retry_seconds: float = inf
) -> Plan[Receipt]:
    """Send a dict, any number of them, or a frame. They are stored when this returns.

    A call is sent again for `retry_seconds`, unless its rows could then count twice. `time` names
    the fleet's field of times, for a key that may not look it up.
    """
    if is_table(rows):
        rows = frame_rows(rows)
    elif isinstance(rows, str | bytes) or not hasattr(rows, "__iter__"):
        raise InvalidRequest(f"rows is {shown(rows)}. Give a dict, a list of them or a frame.")
    rows = [rows] if isinstance(rows, Mapping) else list(rows)
    return _Sender(fleet, rows, time, retry_seconds).send()


class _Sender:
    def __init__(self, fleet: str, rows: list[Any], time: str | None, retry_seconds: float) -> None:
        self._fleet, self._rows, self._retry_seconds = fleet, rows, retry_seconds
        self._definition: dict[str, Any] | None = {"time": time} if time else None
        self._receipt = Receipt(taken=0, repeats=0, late=0, late_rows=[], refused=[])

    def send(self) -> Plan[Receipt]:
        order: Sequence[int] = range(len(self._rows))
        size, done, is_sorted = ROWS_IN_A_CALL, 0, False
        while True:
            if len(order) > size and not is_sorted:  # the server sorts only within a call
                order, is_sorted = (yield from self._in_order_of_time()), True
            part = order[done : done + size]
            try:
                self._add((yield from self._post([self._rows[at] for at in part])), part)
            except (TooLarge, InvalidRequest) as error:
                if len(part) > 1:  # past a limit, or one of them cannot be read
                    size = len(part) // 2
                    continue
                yield from self._post([])  # raises if no row is to blame
                self._receipt["refused"] += [{"row": at, "detail": error.detail} for at in part]
                size = ROWS_IN_A_CALL
            if (done := done + len(part)) == len(order):
                break
        self._receipt["late_rows"].sort()
        self._receipt["refused"].sort(key=lambda refusal: refusal["row"])
        return self._receipt

    def _add(self, answer: Receipt, part: Sequence[int]) -> None:
        for count in "taken", "repeats", "late":
            self._receipt[count] += answer[count]
        self._receipt["late_rows"] += [part[at] for at in answer["late_rows"]]
        for refusal in answer["refused"]:
            self._receipt["refused"].append(refusal | {"row": part[refusal["row"]]})

    def _post(self, rows: list[Any]) -> Plan[Receipt]:
        call, backoff = post_rows(self._fleet, rows), Backoff(self._retry_seconds)
        while True:
            try:
                answer: Receipt = yield call
                return answer
            except PASSING as error:
                yield backoff.delay_after(error)
                if rows and _may_be_stored(error) and not (yield from self._define())["time"]:
                    raise type(error)(
                        f"{error.detail} A call of {len(rows):,} rows may or may not have been "
                        f"stored, after {self._receipt['taken']:,} that were. It is not sent "
                        "again, as rows with no time would count twice."
                    ) from error

    def _define(self) -> Plan[dict[str, Any]]:
        """Asked for only when needed. A key that may only send has to go by the default."""
        if self._definition is None:
            try:
                call = get_fleet(self._fleet)
                self._definition = yield from until_answered(call, self._retry_seconds)
            except Unauthorized:
                timed = any(isinstance(row, Mapping) and "time" in row for row in self._rows)
                self._definition = {"time": "time" if timed else None}
        return self._definition

    def _in_order_of_time(self) -> Plan[Sequence[int]]:
        definition = yield from self._define()
        if (name := definition["time"]) is None:
            return range(len(self._rows))
        clock = Clock(time_unit=definition.get("time_unit") or "s")
        cells = [row.get(name) if isinstance(row, Mapping) else None for row in self._rows]
        seconds = _seconds(cells, clock)
        if zone := definition.get("timezone"):
            # Only their order tells apart the two passes of an hour that clocks repeat. Keep it.
            first, second = both_readings(np.nan_to_num(seconds), zone)
            seconds = np.where(first < second, seconds // 3600 * 3600, seconds)
        order: list[int] = np.argsort(seconds, kind="stable").tolist()
        return order


def _may_be_stored(error: TrellisError) -> bool:
    return not (isinstance(error, Busy) or isinstance(error.__cause__, _NEVER_SENT))


def _seconds(cells: list[Any], clock: Clock) -> Any:
    """NaN for a cell that is no time, which the server will refuse."""
    with suppress(InvalidRequest):
        return parse_times(cells, clock).values
    if len(cells) == 1:
        return np.array([np.nan])
    half = len(cells) // 2
    return np.concatenate([_seconds(cells[:half], clock), _seconds(cells[half:], clock)])
