import json
import signal
import subprocess
import time
from itertools import repeat

import pytest

from tests.brokers import MOSQUITTO, Mosquitto, bridge, mqtt_client, wait_for
from tests.client.relay import Relay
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
from trellisd.client import Client

pytestmark = pytest.mark.skipif(not MOSQUITTO, reason="needs Mosquitto")
TOPICS = ["--topic", "plant/{device}/data", "--out", "state/{device}"]


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


def retained(port):
    """What a new subscriber is told, by topic."""
    seen = []
    with mqtt_client(port, topic="#", on_message=seen.append) as client:
        client.publish("end", "", 1)
        wait_for(lambda: any(message.topic == "end" for message in seen))
    return {message.topic: json.loads(message.payload) for message in seen if message.retain}


def last_changes(client, fleet):
    last = {e["device"]: e for e in client.events(fleet) if e["type"] in ("change", "deleted")}
    return {f"state/{device}": event for device, event in last.items() if "previous" in event}


def test_no_reading_or_event_is_lost_whatever_is_killed(broker, tmp_path):
    faults, each = ["bridge", "server", "broker"] * 3, 4
    plant, heard = Plant(300, each * len(faults)), []
    with (
        KillableServer(tmp_path) as server,
        Client(server.url) as client,
        mqtt_client(broker.port, "watcher", "state/#", heard.append),
        mqtt_client(broker.port, "devices") as devices,
    ):
        client.put_fleet("pumps", MODEL, lag=LAG)
        # This one is deleted later. No old message of the broker's can bring it back.
        client.send_rows("pumps", {"device": "retired", "time": START, "flow": 0})
        client.flush_fleet("pumps")
        plant.changes["retired"] = [(None, "off", START)]
        arguments = [broker.url, "--fleet=pumps", f"--url={server.url}", *TOPICS]
        with bridge(tmp_path / "bridge.log", *arguments) as running:
            running.wait_to_say("Reading plant/+/data")
            for turn, fault in enumerate(faults):
                sent = [
                    devices.publish(f"plant/{device}/data", payload, 1)
                    for device, payload in plant.messages(each * turn, each * (turn + 1))
                ]
                wait_for(sent[len(sent) // 2].is_published)
                if fault == "server":
                    server.kill_and_start()
                else:  # the broker saves what it holds, or else that would be its own loss
                    victim = broker if fault == "broker" else running
                    victim.kill(signal.SIGTERM if victim is broker else signal.SIGKILL)
                    victim.start()
                if fault != "bridge":  # so that the next fault meets a bridge at work
                    count = 1 + 300 * each * (turn + 1)
                    wait_for_readings(client, "pumps", count, lambda: running.output)
            client.flush_fleet("pumps")
            assert changes_in(client.events("pumps")) == plant.changes

            def published():
                return changes_in(json.loads(message.payload) for message in list(heard))

            wait_for(lambda: published() == plant.changes, lambda: running.output)

            def wait_for_states():
                expected = last_changes(client, "pumps")
                wait_for(lambda: retained(broker.port) == expected, lambda: running.output)

            # A broker that is killed comes back with its old save, or with nothing.
            client.forget_device("pumps", "retired")
            wait_for_states()
            for loses_all in False, True:
                broker.kill()
                if loses_all:
                    broker.saved.unlink()
                broker.start()
                wait_for_states()
            assert len(retained(broker.port)) == 300
            assert running.kill(signal.SIGTERM) == 0
            assert "Traceback" not in running.output


def test_odd_messages_cost_only_themselves(broker, client, fleet, server, tmp_path):
    deep = '{"flow": 6, "x": ' + "[" * 199 + "]" * 199 + "}"
    broken = [b"\xff", "", "{", "[6]", "null", '"on"', '{"flow": 6, "time": "soon"}', "6" * 2**21]
    # The output lies within the topic that is read.
    topics = ["--topic", "plant/{device}/#", "--out", "plant/{device}/state"]
    arguments = [broker.url, f"--fleet={fleet}", f"--url={server.url}", *topics]
    with bridge(tmp_path / "log", *arguments) as running, mqtt_client(broker.port) as devices:
        running.wait_to_say("Reading")
        for payload in [*broken, "6", "6", "6.0", '{"device": "other", "flow": 6}']:
            devices.publish("plant/a/data", payload, 1)
        devices.publish("plant/deep/data", deep, 1)
        wait_for(lambda: "plant/a/state" in retained(broker.port), lambda: running.output)
        devices.publish("plant/b/data", "0", 0)
        wait_for(lambda: "plant/b/state" in retained(broker.port))
        found = {device["device"]: device for device in client.devices(fleet)}
        assert [found["a"]["readings"], found["b"]["readings"]] == [4, 1]
        assert abs(found["a"]["last_time"] - time.time()) < 600
        assert running.kill(signal.SIGTERM) == 0
    refused = len(broken) + ("deep" not in found)
    assert running.output.count("Skipped a broken message on 'plant/") == refused
    assert f"0 late, {refused} broken" in running.output


def test_an_id_stays_within_its_level_and_one_bridge_publishes(
    broker, client, fleet, server, tmp_path
):
    levels = {"a/b": "a%2Fb", "+": "%2B", "#": "%23", "a%2Fb": "a%252Fb", "$SYS": "%24SYS"}
    levels |= {"nul\0\n": "nul%00%0A", "\uffff": "%EF%BF%BF", "süd 1": "süd 1"}
    arguments = [broker.url, f"--fleet={fleet}", f"--url={server.url}", "--out={device}/now"]
    heard = []
    with (
        bridge(tmp_path / "1", *arguments, "--topic=$share/all/rows", "--client-id=1") as first,
        mqtt_client(broker.port, topic="+/now/#", on_message=heard.append) as devices,
    ):
        first.wait_to_say("Publishing")
        with bridge(
            tmp_path / "2", *arguments, "--topic=$share/all/rows", "--client-id=2"
        ) as other:
            other.wait_to_say("Standing by")
            first.wait_to_say("Reading")
            for device in levels:
                devices.publish("rows", json.dumps({"device": device, "flow": 3}), 1)
            wait_for(
                lambda: len({m.topic for m in list(heard)}) == len(levels), lambda: first.output
            )
            states = retained(broker.port)
            assert {e["device"]: t.removesuffix("/now") for t, e in states.items()} == levels
            assert "Publishing" not in other.output

            assert first.kill(signal.SIGTERM) == 0
            client.forget_device(fleet, "a/b")
            wait_for(lambda: "a%2Fb/now" not in retained(broker.port), lambda: other.output)
            wait_for(lambda: any(message.topic == "a%2Fb/now/events" for message in heard))
    below = [json.loads(m.payload) for m in heard if m.topic.endswith("/events")]
    assert {(event["type"], event["device"]) for event in below} == {("deleted", "a/b")}


def test_a_message_with_no_time_that_comes_again_counts_once(
    broker, client, fleet, server, tmp_path
):
    """The broker's connection is cut while the bridge cannot reach the server."""
    with (
        Relay(broker.url) as to_broker,
        Relay(server.url) as to_server,
        Relay(server.url, repeat(0)) as outage,
        mqtt_client(broker.port) as devices,
    ):
        arguments = [to_broker.url.replace("http", "mqtt"), f"--url={to_server.url}", *TOPICS[:2]]
        with bridge(tmp_path / "log", *arguments, f"--fleet={fleet}") as running:
            running.wait_to_say("Reading")
            to_server.target = outage.url
            to_server.cut()
            for _ in range(100):
                devices.publish("plant/a/data", "3", 1)
            running.wait_to_say("Trying again")
            to_broker.cut()
            wait_for(lambda: running.output.count("Reading") == 2)
            to_server.target = server.url
            devices.publish("plant/b/data", "3", 1)
            wait_for_readings(client, fleet, 101)
            wait_for(lambda: client.list_devices(fleet, search="b")["devices"])
            assert client.get_device(fleet, "a")["readings"] == 100


def test_tls_a_password_and_two_keys(keyed_server, tmp_path):
    authority, key = certificate(tmp_path)
    passwords, secret = tmp_path / "passwords", "hunter2/@:secret"
    subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "plant", secret], check=True)
    settings = [f"certfile {authority}", f"keyfile {key}", f"password_file {passwords}"]

    def log_in(client):
        client.tls_set(str(authority))
        client.username_pw_set("plant", secret)

    heard, log = [], tmp_path / "log"
    with (
        Mosquitto(tmp_path, *settings) as broker,
        Client(keyed_server.url, "API-secret") as client,
        mqtt_client(broker.port, "", "state/#", heard.append, log_in) as devices,
    ):
        client.put_fleet("pumps", MODEL, lag=0)
        address = f"127.0.0.1:{broker.port}"
        common = ["--fleet=pumps", f"--url={keyed_server.url}", *TOPICS]
        trusting = [*common, f"--ca-file={authority}"]
        env = {"TRELLISD_INGEST_KEY": "INGEST-secret", "TRELLISD_READ_KEY": "READ-secret"}
        for code, cause, arguments in [
            (5, "refused the login", [f"mqtts://plant:wrong-secret@{address}", *trusting]),
            (6, "--ca-file", [f"mqtts://plant:{secret}@{address}", *common]),
            (
                5,
                "key",
                [f"mqtts://plant:{secret}@{address}", *trusting, "--ingest-key=READ-secret"],
            ),
        ]:
            with bridge(log, *arguments, env=env) as refused:
                assert refused.process.wait(120) == code, refused.output
            assert cause in refused.output.splitlines()[-1]

        env["TRELLISD_BROKER_PASSWORD"] = secret
        with bridge(log, f"mqtts://plant@{address}", *trusting, env=env) as running:
            running.wait_to_say("Reading")
            devices.publish("plant/007/data", json.dumps({"time": START, "flow": 6}), 1)
            wait_for(lambda: heard, lambda: running.output)
        assert [json.loads(heard[0].payload)] == list(client.events("pumps"))
    assert "secret" not in running.output
