"""Reading an MQTT topic into a fleet. A message is acknowledged only once it is stored.

One thread serves the socket while another sends the last batch to the server. So the connection
stays alive through an outage of the server, and the broker holds what does not fit here.
"""

import ssl
import threading
from concurrent.futures import Future, wait
from select import select
from time import time_ns
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.subscribeoptions import SubscribeOptions

from trellisd.connectors.broker import Broker
from trellisd.connectors.intake import Intake, Message
from trellisd.connectors.mqtt_client import away, connect, new_client
from trellisd.connectors.running import Bridge, BrokerAway, logger
from trellisd.connectors.topics import Pattern, StateTopics
from trellisd.errors import TrellisError, Unauthorized, shown

_BATCH = 5000
_IN_FLIGHT = 2 * _BATCH  # with a broker's default of 20, no batch would be larger
_BATCH_BYTES = 2**23
_SESSION_SECONDS = 7 * 86_400  # for which the broker keeps messages for an absent bridge
_BAD_LOGIN = (134, 135)  # MQTT's reason codes


class _Batch:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.topics: list[str] = []
        self.unacknowledged: dict[int, Message] = {}  # by packet id, in order of arrival
        self.size = 0

    @property
    def is_full(self) -> bool:
        """All that is in flight fits, so the answer to a ping is not stuck behind it."""
        return len(self.messages) > _IN_FLIGHT or self.size >= _BATCH_BYTES


class Subscriber:
    def __init__(
        self, bridge: Bridge, broker: Broker, client_id: str, topic: str, out: StateTopics | None
    ) -> None:
        self._bridge, self._broker, self._client_id = bridge, broker, client_id
        self._pattern, self._out = Pattern(topic, "--topic"), out
        self._client = client = new_client(broker, client_id)
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message, client.on_disconnect = self._on_message, self._on_disconnect
        self._arriving, self._sent = _Batch(), _Batch()
        self._expected: dict[int, Message] = {}  # unacknowledged when a connection was lost
        self._storing: Future[None] | None = None
        self._received = self._last_stamp = 0
        self._has_subscribed = False
        self._fault: TrellisError | None = None

    def run(self, intake: Intake) -> None:
        while True:
            try:
                self._serve(intake)
            except BrokerAway as error:
                untrusted = isinstance(error.__cause__, ssl.SSLCertVerificationError)
                if untrusted and not self._has_subscribed:
                    raise BrokerAway(f"{error.detail} Check the host, and --ca-file.") from None
                # The rows are still sent, but can be acknowledged only when they come again.
                for batch in self._sent, self._arriving:
                    self._expected |= batch.unacknowledged
                    batch.unacknowledged = {}
                self._hand_over(intake)
                self._bridge.wait_out(error)

    def _serve(self, intake: Intake) -> None:
        client, self._fault = self._client, None
        asked = {"ReceiveMaximum": _IN_FLIGHT, "SessionExpiryInterval": _SESSION_SECONDS}
        connect(client, self._broker, clean=False, **asked)
        try:
            while not self._fault and client.socket():
                self._read()
                if not self._fault:
                    self._hand_over(intake)
            raise self._fault or away(self._broker, "the connection was lost")
        finally:
            client.disconnect()

    def _read(self) -> None:
        """All that has come, unless a batch is waiting already."""
        client, batch = self._client, self._arriving
        if self._storing and (batch.is_full or self._bridge.stopping.is_set()):
            wait([self._storing], 0.1)
            client.loop_write()
            client.loop_misc()
            return
        # Not paho's own loop, which adds a system call to each message and each acknowledgement.
        before, received = self._received, -1
        while received < self._received < before + _BATCH and not batch.is_full:
            received = self._received
            client.loop_read()
        client.loop_write()
        client.loop_misc()
        if self._received == before and (link := client.socket()):
            is_busy = self._storing or batch.messages or batch.unacknowledged
            select([link], [link] * client.want_write(), [], 0.005 if is_busy else 0.2)

    def _hand_over(self, intake: Intake) -> None:
        if self._storing:
            if not self._storing.done():
                return
            self._storing.result()
            self._storing = None
            for packet in self._sent.unacknowledged:
                self._client.ack(packet, 1)
            self._sent = _Batch()
        self._bridge.pause(0)
        if self._arriving.messages or self._arriving.unacknowledged:
            self._sent, self._arriving, self._storing = self._arriving, _Batch(), Future()
            work = (intake, self._sent, self._storing)
            threading.Thread(target=_store, args=work, daemon=True).start()

    def _on_message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        batch, topic, payload = self._arriving, message.topic, bytes(message.payload)
        self._received += 1
        batch.size += len(payload) + len(topic)
        device = self._pattern.device_in(topic)
        # Two equal readings with one time would pass for a repeat. A true repeat keeps its time.
        self._last_stamp = max(time_ns() // 1000, self._last_stamp + 1)
        stamped: Message = payload, device, self._last_stamp
        earlier = self._expected.pop(message.mid, None)
        if earlier and message.dup and earlier[:2] == stamped[:2]:
            stamped = earlier
        if message.qos:
            batch.unacknowledged[message.mid] = stamped
        if device is None or (self._out and _is_output(payload) and self._out.holds(topic)):
            return
        batch.messages.append(stamped)
        batch.topics.append(topic)

    def _on_connect(self, client: Client, _data: Any, flags: Any, reason: Any, _more: Any) -> None:
        if reason.value in _BAD_LOGIN and not self._has_subscribed:
            self._fault = Unauthorized(
                f"The MQTT broker at {self._broker.address} refused the login: {reason}. Check "
                "--username and TRELLISD_BROKER_PASSWORD."
            )
        elif reason.is_failure:
            self._fault = away(self._broker, f"it refused an MQTT 5 connection: {reason}")
        else:
            if self._has_subscribed and not flags.session_present:
                self._expected.clear()
                logger.warning("The broker has lost this bridge's session, and what it held.")
            # A retained reading with no time would count anew on each connection.
            once = SubscribeOptions.RETAIN_SEND_IF_NEW_SUB
            client.subscribe(self._pattern.filter, options=SubscribeOptions(1, retainHandling=once))

    def _on_subscribe(
        self, _client: Client, _data: Any, _id: int, reasons: Any, _more: Any
    ) -> None:
        topic, (reason,) = self._pattern.filter, reasons
        if reason.is_failure:
            self._fault = Unauthorized(f"The MQTT broker refused to let {topic} be read: {reason}.")
            return
        self._has_subscribed = True
        logger.info("Reading %s from %s as %s.", topic, self._broker.address, self._client_id)
        if not reason.value:
            logger.warning("The broker grants only QoS 0, so messages may be lost.")

    def _on_disconnect(self, _client: Client, _data: Any, _flags: Any, reason: Any, _: Any) -> None:
        cause = f"it hung up ({reason}). If it keeps on, two bridges may have one --client-id"
        self._fault = self._fault or away(self._broker, cause)


def _is_output(payload: bytes) -> bool:
    """An event, or the clearing of a state."""
    return not payload or b'"state_id"' in payload


def _store(intake: Intake, batch: _Batch, done: Future[None]) -> None:
    try:
        intake.store(batch.messages, lambda at: shown(batch.topics[at]))
        done.set_result(None)
    except Exception as error:
        done.set_exception(error)
