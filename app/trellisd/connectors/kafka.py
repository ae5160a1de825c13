"""Reading a Kafka topic into a fleet, and publishing events to another."""

import logging
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer
from msgspec.json import encode

from trellisd.client.sending import ROWS_IN_A_CALL
from trellisd.connectors.broker import Broker
from trellisd.connectors.intake import Intake
from trellisd.connectors.running import Bridge, BrokerAway, logger
from trellisd.errors import InvalidRequest
from trellisd.wire.fleets import Event

_GATHER_SECONDS = 0.05
_DELIVERY_SECONDS = 8  # within a lease
_CONSUMER = {
    "auto.offset.reset": "earliest",
    "auto.commit.interval.ms": 1000,
    "session.timeout.ms": 10_000,  # after which a killed bridge's partitions go to the others
    "topic.metadata.refresh.interval.ms": 10_000,  # the topic may be made after the bridge starts
    "queued.max.messages.kbytes": 2**14,
    "fetch.queue.backoff.ms": 20,
}
_TIMING = re.compile(r" \(after \d+ms in state .*")  # it would make each failure a new one
_quiet = logging.Logger("librdkafka", logging.CRITICAL)  # its failures come as errors too
_PRODUCER = {"partitioner": "murmur2_random"}  # as Java's clients place a key


def kafka_settings(broker: Broker, given: Sequence[str]) -> dict[str, Any]:
    """librdkafka's, from a broker and the user's NAME=VALUE pairs."""
    if not all("=" in pair for pair in given):
        raise InvalidRequest("-X takes NAME=VALUE, as in -X sasl.mechanism=SCRAM-SHA-512.")
    own = dict(pair.split("=", 1) for pair in given)
    has_sasl = broker.username or any(name.startswith("sasl.") for name in own)
    found = {
        "bootstrap.servers": broker.address,
        "security.protocol": "sasl_" * bool(has_sasl) + ("ssl" if broker.tls else "plaintext"),
        "sasl.mechanism": broker.username and "PLAIN",
        "sasl.username": broker.username,
        "sasl.password": broker.password,
        "ssl.ca.location": broker.ca_file,
        "ssl.certificate.location": broker.cert_file,
        "ssl.key.location": broker.key_file,
    }
    settings = {name: str(value) for name, value in found.items() if value}
    return {"reconnect.backoff.max.ms": 2000} | settings | own


def _open[Made](kind: type[Made], bridge: Bridge, settings: dict[str, Any]) -> Made:
    def on_error(error: KafkaError) -> None:
        bridge.warn(f"Kafka: {_TIMING.sub('', error.str())}")

    try:
        return kind(settings | {"error_cb": on_error, "logger": _quiet})  # type: ignore[call-arg]
    except KafkaException as error:
        raise InvalidRequest(
            f"Kafka's client refused its settings: {error.args[0].str()}"
        ) from None


class KafkaReader:
    def __init__(
        self, bridge: Bridge, settings: dict[str, Any], group: str, topic: str, out: str | None
    ) -> None:
        self._bridge, self._topic, self._out = bridge, topic, out
        # Only offsets that are stored by hand are committed, in the background and on a rebalance.
        fixed = {"enable.auto.offset.store": False, "enable.auto.commit": True}
        chosen = _CONSUMER | {"group.id": group} | settings | fixed
        self._consumer = _open(Consumer, bridge, chosen)

    def run(self, intake: Intake) -> None:
        with closing(self._consumer) as consumer:
            consumer.subscribe([self._topic], on_assign=self._on_assign)
            while True:
                self._bridge.pause(0)
                if fetched := consumer.consume(ROWS_IN_A_CALL, _GATHER_SECONDS):
                    self._store(intake, [each for each in fetched if self._is_reading(each)])

    def _on_assign(self, _consumer: Consumer, partitions: list[Any]) -> None:
        numbers = ", ".join(str(each.partition) for each in partitions) or "none"
        logger.info("Reading %s, partitions: %s.", self._topic, numbers)

    def _is_reading(self, message: Message) -> bool:
        if error := message.error():
            if error.fatal():
                raise BrokerAway(f"Kafka: {error.str()}")
            self._bridge.warn(f"Kafka: {error.str()}")
        return not error and message.topic() != self._out  # a pattern may match the output too

    def _store(self, intake: Intake, messages: list[Any]) -> None:
        def where(at: int) -> str:
            message = messages[at]
            return f"{message.topic()}, partition {message.partition()}, offset {message.offset()}"

        intake.store(
            ((m.value(), _device(m.key()), _stamp(*m.timestamp())) for m in messages), where
        )
        for last in {(m.topic(), m.partition()): m for m in messages}.values():
            with suppress(KafkaException):  # the partition has gone to another bridge
                self._consumer.store_offsets(last)


def _device(key: bytes | None) -> str | None:
    """A key that is not text, such as a packed number or Avro, leaves the device to the row."""
    try:
        return key.decode() if key and key[0] else None
    except UnicodeDecodeError:
        return None


def _stamp(kind: int, milliseconds: int) -> int | None:
    return 1000 * milliseconds if kind else None


class KafkaOutlet:
    """An event's key is its device, so that each device's stay in order."""

    def __init__(self, bridge: Bridge, settings: dict[str, Any], topic: str) -> None:
        fixed = {"enable.idempotence": True, "delivery.timeout.ms": 1000 * _DELIVERY_SECONDS}
        reports = {"delivery.report.only.error": True, "on_delivery": self._on_failure}
        self._producer = _open(Producer, bridge, _PRODUCER | settings | fixed | reports)
        self._topic = topic
        self._failure: str | None = None

    def publish(self, events: Sequence[Event]) -> None:
        try:
            for event in events:
                self._producer.produce(self._topic, encode(event), event["device"].encode())
            if self._producer.flush(2 * _DELIVERY_SECONDS):
                self._failure = "no answer"
        except KafkaException as error:
            self._failure = error.args[0].str()
        if self._failure:
            raise BrokerAway(f"Kafka did not take the events for {self._topic}: {self._failure}.")

    def finish_states(self) -> None:
        """A topic is a log, in which `deleted` stands after a device's last state."""

    def close(self) -> None:
        self._producer.purge()
        self._producer.flush(0)

    def _on_failure(self, error: KafkaError | None, _message: Message) -> None:
        if error:
            self._failure = error.str()
