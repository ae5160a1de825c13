import logging
import signal
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from trellisd.cli import options
from trellisd.cli.documents import Server
from trellisd.cli.options import value
from trellisd.cli.terminal import showing_log
from trellisd.errors import InvalidRequest
lazy from trellisd.connectors.bridges import Route
lazy from trellisd.connectors.broker import Broker

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_LIBRARIES = {"mqtt": ("paho", "paho-mqtt"), "kafka": ("confluent_kafka", "confluent-kafka")}


def _from_environment(name: str, metavar: str, help: str, variable: str) -> click.Option:
    return value(name, metavar, help, envvar=f"TRELLISD_{variable}", show_envvar=True)


@click.command(short_help="Tie a fleet to an MQTT or Kafka broker.")
@click.argument("address", metavar="BROKER")
@options.group(
    "route",
    value("--fleet", "NAME", "The fleet that takes the readings.", required=True),
    value(
        "--topic", "TOPIC", "Of the readings. On MQTT, as in plant/{device}/data.", required=True
    ),
    value("--out", "TOPIC", "For the events. On MQTT, as in state/{device}. Default: none go out."),
    value("--client-id", "ID", "Tells bridges apart. On MQTT it names the session."),
    value(
        "--cursor", "NAME", "Bridges with one take turns to publish. Default: by BROKER and --out."
    ),
    click.Option(
        ["-X", "settings"], metavar="NAME=VALUE", multiple=True, help="A setting of librdkafka."
    ),
)
@options.group(
    "login",
    _from_environment("--username", "NAME", "At the broker.", "BROKER_USERNAME"),
    _from_environment("--password", "TEXT", "At the broker.", "BROKER_PASSWORD"),
    value("--ca-file", "FILE", "The authority to trust. Default: the system's.", type=_FILE),
    value("--cert-file", "FILE", "The bridge's own certificate.", type=_FILE),
    value("--key-file", "FILE", "Its private key.", type=_FILE),
)
@options.server
@options.group(
    "keys",
    _from_environment("--ingest-key", "KEY", "To send with. Default: --api-key.", "INGEST_KEY"),
    _from_environment("--read-key", "KEY", "To read with. Default: --api-key.", "READ_KEY"),
)
def bridge(
    address: str, route: dict[str, Any], login: dict[str, Any], server: Server, keys: dict[str, Any]
) -> None:
    """Feed a fleet from a broker's topic, and publish its events to another.

    BROKER is mqtt://HOST:PORT or kafka://HOST:PORT, or with TLS mqtts:// or kafkas://. A message
    is acknowledged only once it is stored, so a killed bridge is just started again.
    """
    broker = Broker.read(address, **login)
    module, package = _LIBRARIES[broker.kind]
    if not find_spec(module):
        raise InvalidRequest(f"This needs the `{broker.kind}` extra. Run: pip install {package}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with (
        Server(server.url, keys["ingest_key"] or server.api_key).connect() as sender,
        Server(server.url, keys["read_key"] or server.api_key).connect() as reader,
        showing_log(logging.INFO, "%(asctime)s %(levelname)s %(message)s"),
    ):
        Route(broker, **route).run(sender, reader)
