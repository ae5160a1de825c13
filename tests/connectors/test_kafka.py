"""Against librdkafka's built-in cluster, or the broker at TRELLISD_TEST_KAFKA (HOST:PORT)."""

import json
import os
import secrets
import signal
import time
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.brokers import bridge, built_in_kafka, wait_for
from tests.connectors.plant import (
    LAG,
    MODEL,
    START,
    KillableServer,
    Plant,
    certificate,
    changes_in,
    wait_for_readings,
)
from tests.connectors.sasl import SaslFront
from trellisd.client import Client

REAL = os.environ.get("TRELLISD_TEST_KAFKA")
PARTITIONS = 4  # as the built-in cluster makes them
QUICK = [f"-Xsession.timeout.ms={6000 if REAL else 3000}", "-Xheartbeat.interval.ms=300"]


class Topics(ExitStack):
    def __init__(self, brokers):
        super().__init__()
        self.readings, self.out = (f"{name}-{secrets.token_hex(4)}" for name in ("in", "out"))
        self.address, self.process = REAL, None
        if not REAL:
            self.address, self.process = self.enter_context(built_in_kafka(brokers))
        settings = {"bootstrap.servers": self.address, "log_level": 0}
        self.producer = Producer(settings | {"enable.idempotence": True})
        if REAL:
            admin = AdminClient(settings)
            topics = [NewTopic(name, PARTITIONS) for name in (self.readings, self.out)]
            for made in admin.create_topics(topics).values():
                made.result()
            self.callback(lambda: admin.delete_topics([self.readings, self.out]))
        for topic in self.readings, self.out:
            self.producer.list_topics(topic, timeout=60)
        self.callback(self.producer.close)
        self._consumer = self.enter_context(closing(Consumer(settings | {"group.id": self.out})))
        self._consumer.assign([TopicPartition(self.out, at, 0) for at in range(PARTITIONS)])
        self._events = []
        self.options = ["--topic", self.readings, "--out", self.out]

    def events(self):
        for message in self._consumer.consume(10_000, 0.05):
            if not message.error():
                self._events.append(json.loads(message.value()))
                assert message.key().decode() == self._events[-1]["device"]
        return self._events


def test_two_bridges_lose_nothing_through_rebalances_and_kills(tmp_path):
    plant, turns = Plant(300, 30), iter(range(0, 30, 5))
    with Topics(3) as kafka, KillableServer(tmp_path) as server, Client(server.url) as client:
        fleet = kafka.readings
        client.put_fleet(fleet, MODEL, lag=LAG)
        arguments = [f"kafka://{kafka.address}", f"--fleet={fleet}", f"--url={server.url}"]
        first, second = (bridge(tmp_path / n, *arguments, *kafka.options, *QUICK) for n in "12")

        def logs():
            return first.output + second.output

        def produce_during(fault):
            start = next(turns)
            for device, payload in plant.messages(start, start + 5):
                kafka.producer.produce(kafka.readings, payload, device)
            assert kafka.producer.flush(60) == 0
            fault()
            wait_for_readings(client, fleet, 300 * (start + 5), logs)

        def freeze_the_cluster():
            if kafka.process:
                kafka.process.send_signal(signal.SIGSTOP)
                time.sleep(1)
                kafka.process.send_signal(signal.SIGCONT)

        with first:
            produce_during(lambda: first.wait_to_say("Publishing"))
            with second:
                produce_during(lambda: second.wait_to_say("Reading"))
                assert "partitions: none" not in second.output
                assert "Standing by" in second.output
                produce_during(server.kill_and_start)
                produce_during(first.kill)  # the other takes its partitions, and its lease
                produce_during(freeze_the_cluster)
                produce_during(lambda: (first.start(), second.kill(signal.SIGTERM)))
                client.flush_fleet(fleet)
                assert changes_in(client.events(fleet)) == plant.changes
                wait_for(lambda: changes_in(kafka.events()) == plant.changes, logs)
        assert "Traceback" not in logs()


@pytest.mark.skipif(bool(REAL), reason="the login is checked in front of the built-in cluster")
def test_keys_timestamps_and_broken_messages_over_tls_and_sasl(client, fleet, server, tmp_path):
    authority, key = certificate(tmp_path)
    with Topics(1) as kafka, SaslFront(kafka.address, authority, key, "plant", "secret") as front:
        for device, payload, second in [
            ("007", "6", 0),
            ("007", "{", 1),
            ("007", None, 2),
            ("007", '{"flow": 0, "device": "other"}', 3.25),
            (None, '{"flow": 3, "device": "a/b", "time": "2023-11-14T00:00:00Z"}', 4),
            (b"\xff", "3", 5),
        ]:
            stamp = int(1000 * (START + second))
            kafka.producer.produce(kafka.readings, payload, device, timestamp=stamp)
        assert kafka.producer.flush(60) == 0

        log = tmp_path / "log"
        common = [f"--fleet={fleet}", f"--url={server.url}", f"--ca-file={authority}"]
        common += [*kafka.options, *QUICK]
        with bridge(log, f"kafkas://plant:wrong-secret@{front.address}", *common) as refused:
            refused.wait_to_say("SASL authentication error")
            assert refused.kill(signal.SIGTERM) == 0
        with bridge(log, f"kafkas://plant:secret@{front.address}", *common) as running:
            wait_for(lambda: len(changes_in(kafka.events())) == 2, lambda: running.output)
            wait_for(lambda: running.output.count("Skipped a broken") == 3, lambda: running.output)
            expected = {
                "007": [(None, "running", START), ("running", "off", START + 3.25)],
                "a/b": [(None, "idle", "2023-11-14T00:00:00Z")],
            }
            wait_for(lambda: changes_in(kafka.events()) == expected, kafka.events)
            assert running.kill(signal.SIGTERM) == 0
        assert "secret" not in running.output

        # What is stored has been committed, broken messages too.
        settings = {"bootstrap.servers": kafka.address, "group.id": f"trellisd-{fleet}"}
        with closing(Consumer(settings)) as group:
            partitions = [TopicPartition(kafka.readings, at) for at in range(PARTITIONS)]
            assert sum(max(each.offset, 0) for each in group.committed(partitions, 60)) == 6
