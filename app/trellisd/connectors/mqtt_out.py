"""Publishing events to an MQTT broker, where each device's last change is retained."""

from collections.abc import Sequence
from queue import Empty, SimpleQueue
from typing import Any

from msgspec.json import encode
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.packettypes import PacketTypes

from trellisd.connectors.broker import Broker
from trellisd.connectors.mqtt_client import away, connect, new_client, properties, without_delay
from trellisd.connectors.topics import StateTopics
from trellisd.wire.fleets import Event

_ANSWER_SECONDS = 30
_MOST_IN_FLIGHT = 500


class MqttOutlet:
    """Bridges that share a cursor share this client id, so the broker cuts off a former holder."""

    def __init__(self, broker: Broker, client_id: str, fleet: str, topics: StateTopics) -> None:
        self._broker, self._fleet, self._topics = broker, fleet, topics
        self._mark = properties(PacketTypes.PUBLISH, UserProperty=("fleet", fleet))
        self._answers: SimpleQueue[tuple[Any, Any]] = SimpleQueue()  # reasons and properties
        self._unanswered = 0
        self._strays: set[str] = set()  # retained states that this connection has not renewed
        self._client = client = new_client(broker, client_id)
        client.on_connect = client.on_publish = self._on_answer
        client.on_unsubscribe = lambda *_: self._answers.put((None, None))
        client.on_disconnect = lambda *_: self._answers.put(("it hung up", None))
        client.on_message = self._on_retained
        connect(client, broker, clean=True)
        without_delay(client)
        client.loop_start()
        try:
            self._window = min(getattr(self._answer(), "ReceiveMaximum", 65_535), _MOST_IN_FLIGHT)
            client.subscribe(topics.filter)  # the retained states come before the next answer
            client.unsubscribe(topics.filter)
            self._answer()
        except BaseException:
            self.close()
            raise

    def publish(self, events: Sequence[Event]) -> None:
        if not self._answers.empty():  # nothing was asked, so the broker has hung up
            self._answer()
        for event in events:
            kind, device = event["type"], event["device"]
            if kind != "change":
                self._send(self._topics.of_events(device), encode(event), retain=False)
            if kind in ("change", "deleted"):
                topic = self._topics.of_state(device)
                self._strays.discard(topic)
                self._send(topic, encode(event) if kind == "change" else b"", retain=True)
        self._settle(0)

    def finish_states(self) -> None:
        """A broker that starts from an old save brings back the states of deleted devices."""
        strays, self._strays = list(self._strays), set()
        for topic in strays:
            self._send(topic, b"", retain=True)
        self._settle(0)

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _send(self, topic: str, payload: bytes, retain: bool) -> None:
        self._settle(self._window - 1)
        self._client.publish(topic, payload, 1, retain, self._mark if retain else None)
        self._unanswered += 1

    def _settle(self, most: int) -> None:
        while self._unanswered > most:
            self._answer()
            self._unanswered -= 1

    def _answer(self) -> Any:
        try:
            reason, more = self._answers.get(timeout=_ANSWER_SECONDS)
        except Empty:
            raise away(self._broker, "it does not answer") from None
        if isinstance(reason, str):
            raise away(self._broker, reason)
        if reason is not None and reason.is_failure:
            raise away(self._broker, f"it refused publishing to {self._topics.text}: {reason}")
        return more

    def _on_answer(self, _client: Client, _data: Any, _which: Any, reason: Any, more: Any) -> None:
        self._answers.put((reason, more))

    def _on_retained(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        marks = getattr(message.properties, "UserProperty", ())
        is_own = ("fleet", self._fleet) in marks and self._topics.device_in(message.topic)
        if message.retain and is_own:
            self._strays.add(message.topic)
