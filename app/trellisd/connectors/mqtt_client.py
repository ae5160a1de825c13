"""Setting up a connection to an MQTT 5 broker."""

import socket
import ssl
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from trellisd.connectors.broker import Broker
from trellisd.connectors.running import BrokerAway
from trellisd.errors import InvalidRequest

KEEPALIVE_SECONDS = 30


def new_client(broker: Broker, client_id: str) -> Client:
    """It acknowledges no message, and makes no second connection, by itself."""
    client = Client(
        CallbackAPIVersion.VERSION2,
        client_id,
        protocol=MQTTProtocolVersion.MQTTv5,
        reconnect_on_failure=False,
        manual_ack=True,
    )
    client.max_inflight_messages = 0  # the broker says how many it takes
    if broker.username:
        client.username_pw_set(broker.username, broker.password or None)
    if broker.tls:
        try:
            context = ssl.create_default_context(cafile=broker.ca_file)
            if broker.cert_file:
                context.load_cert_chain(broker.cert_file, broker.key_file, password="")
        except ssl.SSLError as error:
            raise InvalidRequest(
                f"A certificate or key cannot be read: {error}. Use PEM files with no passphrase."
            ) from None
        client.tls_set_context(context)
    return client


def connect(client: Client, broker: Broker, clean: bool, **asked: Any) -> None:
    try:
        client.connect(
            *broker.hosts[0],
            KEEPALIVE_SECONDS,
            clean_start=clean,
            properties=properties(PacketTypes.CONNECT, **asked),
        )
    except OSError as error:
        raise away(broker, error.strerror or str(error)) from error


def without_delay(client: Client) -> None:
    link: Any = client.socket()
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def properties(packet: int, **values: Any) -> Properties:
    made = Properties(packet)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(made, name, value)
    return made


def away(broker: Broker, cause: object) -> BrokerAway:
    return BrokerAway(f"The MQTT broker at {broker.address} failed: {str(cause).rstrip('.')}.")
