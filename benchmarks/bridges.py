"""How fast a bridge drains a backlog into a fleet on SQLite, while it publishes the events."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from confluent_kafka import Producer
from paho.mqtt import client as paho
from paho.mqtt.properties import PacketTypes, Properties

from benchmarks.measure import Row
from tests.brokers import Mosquitto, Program, bridge, built_in_kafka, mqtt_client, wait_for
from tests.servers import running_server
from trellisd.client import Client

MODEL = {
    "transitions": np.full((4, 4), 0.01 / 3) + np.eye(4) * (0.99 - 0.01 / 3),
    "emission": {"type": "gaussian", "means": [0, 3, 6, 9], "variances": [1] * 4},
}


def messages(devices: int, steps: int) -> Iterator[tuple[str, str]]:
    random = np.random.default_rng(0)
    states = np.cumsum(random.random((steps, devices)) < 0.01, axis=0) % 4
    for step, values in enumerate(random.normal(3 * states).round(2).tolist()):
        for device, value in enumerate(values):
            yield f"d{device}", json.dumps({"time": 1_700_000_000 + step, "value": value})


def drain(running: Program, client: Client, fleet: str, devices: int, steps: int) -> float:
    """Messages a second, from when the bridge begins to read until the last is stored."""

    def is_done() -> bool:  # the last few devices cover every partition
        page = client.list_devices(fleet, after=f"d{devices - 21}", limit=25)["devices"]
        last = [each["readings"] for each in page if len(each["device"]) > len(str(devices - 1))]
        return last == [steps] * 20

    with running:
        running.wait_to_say("Reading")
        started = time.perf_counter()
        wait_for(is_done, lambda: running.output)
        seconds = time.perf_counter() - started
        wait_for(lambda: {each["readings"] for each in client.devices(fleet)} == {steps})
    return devices * steps / seconds


def subscribe_bare(port: int, protocol: paho.MQTTProtocolVersion, count: int) -> float:
    """Messages a second that paho counts and acknowledges. With none, it opens the session."""
    seen, options = [], {}
    if protocol == paho.MQTTv5:
        asked = Properties(PacketTypes.CONNECT)
        asked.SessionExpiryInterval, asked.ReceiveMaximum = 3600, 10_000
        options = {"clean_start": False, "properties": asked}
    kept = None if options else False
    bare = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol.name, kept, protocol=protocol)
    bare.on_message = lambda *_: seen.append(None) or (len(seen) == count and bare.disconnect())
    bare.on_subscribe = lambda *_: count or bare.disconnect()
    started = time.perf_counter()
    bare.connect("127.0.0.1", port, **options)
    bare.subscribe("plant/+/data", 1)
    bare.loop_forever()
    return count / (time.perf_counter() - started)


def mqtt(folder: Path, client: Client, url: str, devices: int = 1000, steps: int = 100) -> Row:
    protocols = {"MQTT 5": paho.MQTTv5, "MQTT 3.1.1": paho.MQTTv311}
    topics = ["--topic=plant/{device}/data", "--out=state/{device}"]
    with Mosquitto(folder) as broker:
        running = bridge(folder / "mqtt.log", broker.url, "--fleet=mqtt", f"--url={url}", *topics)
        with running:
            running.wait_to_say("Reading")
        for protocol in protocols.values():
            subscribe_bare(broker.port, protocol, 0)
        with mqtt_client(broker.port) as sender:
            for device, payload in messages(devices, steps):
                sent = sender.publish(f"plant/{device}/data", payload, 1)
                if device == "d0":
                    sent.wait_for_publish()
            sent.wait_for_publish()
        ours = drain(running, client, "mqtt", devices, steps)
        bare = {
            name: subscribe_bare(broker.port, p, devices * steps) for name, p in protocols.items()
        }
    rates = ", ".join(f"{rate:,.0f} on {name}" for name, rate in bare.items())
    work = f"MQTT, {devices * steps:,} messages from {devices:,} devices"
    beside = f"A bare paho subscriber, {rates}"
    return Row(work, f"{ours:,.0f} a second", beside, ours / max(bare.values()), 0.5)


def kafka(folder: Path, client: Client, url: str, devices: int = 10_000, steps: int = 80) -> Row:
    with built_in_kafka() as (address, _):
        # That cluster keeps 5 MiB of a partition, so the backlog has to be compressed.
        settings = {"bootstrap.servers": address, "compression.type": "zstd", "linger.ms": 500}
        producer = Producer(settings | {"queue.buffering.max.messages": 0, "log_level": 0})
        for device, payload in messages(devices, steps):
            producer.produce("readings", payload, device)
        producer.flush()
        arguments = [f"--url={url}", "--fleet=kafka", "--topic=readings", "--out=states"]
        running = bridge(folder / "kafka.log", f"kafka://{address}", *arguments)
        ours = drain(running, client, "kafka", devices, steps)
    work = f"Kafka, {devices * steps:,} messages from {devices:,} devices"
    return Row(work, f"{ours:,.0f} a second", "50,000", ours / 50_000, 1)


def rows() -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory() as folder,
        running_server() as server,
        Client(server.url) as client,
    ):
        for measure in mqtt, kafka:
            client.put_fleet(measure.__name__, MODEL, lag=8)
            yield measure(Path(folder), client, server.url)
