"""A bridge between a broker and a fleet. It holds no state: the broker and the server do."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from trellisd.client import Client
from trellisd.connectors.broker import Broker, digest
from trellisd.connectors.intake import Intake
from trellisd.connectors.publishing import Outlet, Publisher
from trellisd.connectors.running import Bridge
from trellisd.connectors.topics import StateTopics
from trellisd.errors import InvalidRequest
lazy from trellisd.connectors.kafka import KafkaOutlet, KafkaReader, kafka_settings
lazy from trellisd.connectors.mqtt_in import Subscriber
lazy from trellisd.connectors.mqtt_out import MqttOutlet

type _Sides = tuple[Callable[[Intake], None], Callable[[], Outlet] | None, str]


@dataclass(frozen=True)
class Route:
    broker: Broker
    fleet: str
    topic: str
    out: str | None
    client_id: str | None
    cursor: str | None
    settings: Sequence[str]  # for Kafka's client, as NAME=VALUE

    def run(self, sender: Client, reader: Client) -> None:
        if self.topic == self.out:
            raise InvalidRequest("--out is the topic of the readings. Publish to another.")
        cursor = self.cursor or f"{self.broker.kind}-{digest(self.broker.address, self.out or '')}"
        bridge = Bridge()
        sides = self._mqtt if self.broker.kind == "mqtt" else self._kafka
        read, connect, holder = sides(bridge, cursor)
        parts = [lambda: read(Intake(bridge, self.fleet, sender, reader))]
        if connect:
            parts.append(Publisher(bridge, reader, self.fleet, cursor, holder, connect).run)
        bridge.run(*parts)

    def _mqtt(self, bridge: Bridge, cursor: str) -> _Sides:
        """The lease's holder is the client id, so a restarted bridge need not wait for it."""
        if self.settings:
            raise InvalidRequest("-X sets an option of Kafka's client. Leave it out for MQTT.")
        name = self.client_id or f"trellisd-{digest(self.fleet, self.topic)}"
        out = None if self.out is None else StateTopics(self.out)
        subscriber = Subscriber(bridge, self.broker, name, self.topic, out)
        shared = f"trellisd-out-{digest(self.fleet, cursor)}"
        connect = partial(MqttOutlet, self.broker, shared, self.fleet, out) if out else None
        return subscriber.run, connect, name

    def _kafka(self, bridge: Bridge, _cursor: str) -> _Sides:
        if any("{" in topic for topic in (self.topic, self.out or "") if topic[:1] != "^"):
            raise InvalidRequest("On Kafka the device is a message's key. Give plain topic names.")
        settings = {"client.id": self.client_id or "trellisd"}
        settings |= kafka_settings(self.broker, self.settings)
        reader = KafkaReader(bridge, settings, f"trellisd-{self.fleet}", self.topic, self.out)
        connect = partial(KafkaOutlet, bridge, settings, self.out) if self.out else None
        return reader.run, connect, self.client_id or secrets.token_hex(8)
