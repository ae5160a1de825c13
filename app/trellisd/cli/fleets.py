"""The commands that manage a server's fleets and read from them."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import click
from click import Choice

from trellisd.cli import options
from trellisd.cli.documents import Server
from trellisd.cli.options import flag, value
from trellisd.cli.outputs import check_outputs, write_table
from trellisd.cli.send import send
from trellisd.cli.terminal import printable, say
from trellisd.errors import InvalidRequest
lazy from trellisd import tables
lazy from trellisd.wire.codec import indented_json

_STATUSES = ["online", "offline", "unusual"]
_DEVICE = ["device", "state_id", "since", "guess", "last_time", "status", "readings", "late"]
_EVENT = ["id", "type", "device", "time", "state_id", "previous", "confidence", "missing"]


@click.group(commands=[send])
def fleets() -> None:
    """Create, feed and watch the fleets on a server."""


def _timer(name: str, help: str, unit: str = "SECONDS") -> click.Option:
    return value(name, unit, help, type=float)


@fleets.command()
@click.argument("name")
@click.option("--model", metavar="NAME_OR_FILE", required=True, help=options.MODEL_HELP)
@options.lag(required=True)
@options.group(
    "fields",
    value("--by", "COLUMN", "The field that names a row's device. Default: device."),
    value("--time", "COLUMN", "The field with a row's time. Default: time."),
    flag("--no-time", "Stamp each row as it arrives. A row sent twice then counts twice."),
    *options.clock_options(),
    _timer("--max-ahead", "How far a time may be ahead of the server's clock. Default: 300."),
    _timer("--max-wait", "Commit a reading that has waited so long."),
    _timer("--offline-after", "The silence after which a device is offline."),
    _timer("--keep-days", "How long events are kept. Default: for ever.", "DAYS"),
    flag("--confidence", "Add the probability of the new state to each change."),
)
@options.search
@options.server
def create(
    name: str, model: str, lag: int, fields: dict[str, Any], search: dict[str, Any], server: Server
) -> None:
    """Create the fleet NAME, or give it a new model or settings."""
    definition = {field: given for field, given in (fields | search).items() if given is not None}
    if definition.pop("no_time") and definition.setdefault("time", None):
        raise InvalidRequest("Give --time or --no-time, and not both.")
    with server.connect() as client:
        fleet = client.put_fleet(name, server.find_model(model)[0], lag=lag, **definition)
    say(f"The fleet {name} is ready, with {fleet['devices']:,} devices.")


@fleets.command("list")
@options.server
def list_fleets(server: Server) -> None:
    """Print each fleet's name and counts of devices as CSV."""
    with server.connect() as client:
        found = [fleet | fleet["by_status"] for fleet in client.list_fleets()]
    _print_csv(["name", "devices", *_STATUSES, "lag", "model_version"], [found])


@fleets.command()
@click.argument("name")
@click.argument("device", required=False)
@options.server
def show(name: str, device: str | None, server: Server) -> None:
    """Print a fleet, or one DEVICE of it, as JSON."""
    with server.connect() as client:
        found = client.get_fleet(name) if device is None else client.get_device(name, device)
    print(_escaped(indented_json(found).decode()), end="")


@fleets.command()
@click.argument("name")
@click.option("--state", metavar="ID", help="Only those in this state.")
@click.option("--status", type=Choice(_STATUSES), help="Only those with this status.")
@click.option("--search", metavar="TEXT", help="Only those with this in their id.")
@options.output
@options.server
def devices(name: str, output: Path | None, server: Server, **chosen: Any) -> None:
    """Print each device's state as CSV."""
    check_outputs([output], [])
    with server.connect() as client:
        found = client.devices(name, **chosen)
        if output:
            write_table(output, _DEVICE, _columns(_DEVICE, list(found)))
        else:
            _print_csv(_DEVICE, batched(found, 1000, strict=False))


@fleets.command()
@click.argument("name")
@click.option("--follow", "-f", is_flag=True, help="Wait for more, through any outage.")
@click.option("--after", metavar="ID", help="An event's id, or now. Default: from the oldest.")
@click.option("--device", metavar="ID", help="Only this device's.")
@click.option("--csv", is_flag=True, help="Print CSV.")
@options.server
def events(name: str, csv: bool, server: Server, **chosen: Any) -> None:
    """Print a fleet's events as JSON Lines."""
    with server.connect() as client:
        found = client.events(name, **chosen)
        if csv:
            _print_csv(_EVENT, batched(found, 1 if chosen["follow"] else 1000, strict=False))
        else:
            for event in found:
                print(_escaped(json.dumps(event, ensure_ascii=False)), flush=chosen["follow"])
    sys.stdout.flush()  # here, a closed pipe is still Click's to handle


@fleets.command()
@click.argument("name")
@options.server
def flush(name: str, server: Server) -> None:
    """Commit every device's waiting readings."""
    with server.connect() as client:
        say(f"Flushed {name}, which brought {client.flush_fleet(name):,} events.")


@fleets.command()
@click.argument("name")
@click.argument("device")
@options.server
def forget(name: str, device: str, server: Server) -> None:
    """Forget one device of a fleet."""
    with server.connect() as client:
        client.forget_device(name, device)
    say(f"Forgot {device}.")


@fleets.command()
@click.argument("name")
@options.server
def delete(name: str, server: Server) -> None:
    """Delete a fleet with its devices and events."""
    with server.connect() as client:
        client.delete_fleet(name)
    say(f"Deleted {name}.")


def _escaped(json_text: str) -> str:
    """JSON itself escapes only some of the characters that steer a terminal or end a line."""
    return re.sub("[\x7f-\x9f\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", json_text)


def _columns(names: list[str], rows: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
    columns = [[row.get(name) for row in rows] for name in names]
    return [
        [None if cell is None else str(cell) for cell in cells]
        if len(set(map(type, cells)) - {type(None)}) > 1  # times, as each device gave them
        else cells
        for cells in columns
    ]


def _print_csv(names: list[str], parts: Iterable[Sequence[Mapping[str, Any]]]) -> None:
    header = ",".join(names) + "\n"  # it waits, in case the first call is refused
    for rows in filter(None, parts):
        lines = tables.csv_rows(_columns(names, rows))
        if sys.stdout.isatty():
            lines = [printable(line).replace("\n", r"\n") for line in lines]
        print(header + "\n".join(lines), flush=True)
        header = ""
    print(header, end="", flush=True)
