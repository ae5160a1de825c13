"""`trellisd fleets send`: a file or a live feed, to a fleet."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from trellisd.cli import options
from trellisd.cli.documents import Server
from trellisd.cli.terminal import progress_bar, say
from trellisd.errors import InvalidRequest, Unauthorized
lazy from trellisd import tables
lazy from trellisd.cli.inputs import hints_from, opened_input, roles_from
lazy from trellisd.client import Client
lazy from trellisd.client.sending import ROWS_IN_A_CALL
lazy from trellisd.tables.fleet_rows import FleetRows, RowReader
lazy from trellisd.tables.sequences import Roles

_MOST_NAMED = 20  # late lines in one note


@click.command(short_help="Send a file or standard input to a fleet.")
@click.argument("name")
@click.argument("file", type=options.INPUT, default="-")
@click.option("--flush", is_flag=True, help="At the end, commit every device's waiting readings.")
@options.roles
@options.layout
@options.server
def send(
    name: str,
    file: Path,
    flush: bool,
    roles: dict[str, Any],
    layout: dict[str, Any],
    server: Server,
) -> None:
    """Send the rows of FILE, or of standard input as they come, to the fleet NAME.

    Prints the counts of rows as JSON. Refused and late rows are named by their lines, and the
    others are taken. --by, --time, --columns and the clock say how the file differs from the fleet.
    """
    with opened_input(file) as source, server.connect() as client:
        fleet, live = _find_fleet(client, name, roles), not source.seekable()
        sender = _Sender(client, name, fleet["time"] if "model" in fleet else roles["time"])
        hints = replace(hints_from(layout), json_list=True, refuse=sender.refuse)
        reader = RowReader(fleet, hints, _roles_in_file(fleet, roles, live), say, sender.refuse)
        if live:
            pieces = tables.read_pieces(source, reader.hints, live)
        else:
            pieces = iter([tables.read_file(source, reader.hints)])
        for table in pieces:
            say(*table.notes)
            sender.send(reader.read(table), live)
        if flush:
            client.flush_fleet(name)
    print(json.dumps(sender.counts), flush=True)
    if refused := sender.counts["refused"]:
        raise InvalidRequest(f"Rows refused: {refused:,}. The others were sent.")


def _find_fleet(client: Client, name: str, roles: dict[str, Any]) -> dict[str, Any]:
    try:
        return client.get_fleet(name)
    except Unauthorized:  # a key that may only send: the options stand in for the definition
        client.send_rows(name, [], retry_seconds=0)
        return {"by": roles["by"] or "device", "time": roles["time"] or "time"}


def _roles_in_file(fleet: dict[str, Any], given: dict[str, Any], live: bool) -> Roles:
    chosen = dict(given)
    time = given["time"] or fleet["time"]
    if fleet["time"]:
        # Seconds are only the default, so numbers that look like another unit are still noticed.
        unit = fleet.get("time_unit")
        chosen["time_unit"] = given["time_unit"] or (None if unit == "s" else unit)
        chosen["timezone"] = given["timezone"] or fleet.get("timezone")
    roles = roles_from(chosen | {"time": time and (given["time"] or "time"), "streamed": live})
    if len(roles.by) > 1:
        raise InvalidRequest("A fleet tells devices apart by one column. Give one to --by.")
    times = roles.time if given["time"] or not time else [time]
    return replace(roles, by=roles.by or [fleet["by"]], time=times)


class _Sender:
    def __init__(self, client: Client, fleet: str, time: str | None) -> None:
        self._client, self._fleet, self._time = client, fleet, time
        self.counts = Counter(taken=0, repeats=0, late=0, refused=0)

    def refuse(self, *details: str) -> None:
        self.counts["refused"] += len(details)
        say(*details)

    def send(self, rows: FleetRows, live: bool) -> None:
        late, done = [], 0
        with progress_bar("Sending", not live) as show:
            for part, lines in rows.parts(ROWS_IN_A_CALL):
                receipt = self._client.send_rows(self._fleet, part, time=self._time)
                self.counts.update(
                    {count: receipt[count] for count in ("taken", "repeats", "late")}
                )
                late += [lines[row] for row in receipt["late_rows"]]
                self.refuse(*(f"Line {lines[r['row']]}: {r['detail']}" for r in receipt["refused"]))
                show("Sending", done := done + len(part), len(rows.lines))
        if late:
            named = ", ".join(map(str, sorted(late)[:_MOST_NAMED]))
            more = f" and {len(late) - _MOST_NAMED:,} more" * (len(late) > _MOST_NAMED)
            say(f"Late, as older than the device's last commit: line {named}{more}.")
