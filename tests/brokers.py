"""Real brokers and `trellisd bridge` processes on loopback, for tests and benchmarks."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5
from paho.mqtt.properties import PacketTypes, Properties

from tests.servers import free_port

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
_KAFKA = """
import sys, confluent_kafka
host = confluent_kafka.Producer({"test.mock.num.brokers": sys.argv[1], "log_level": 0})
brokers = host.list_topics(timeout=60).brokers.values()
print(",".join(f"{broker.host}:{broker.port}" for broker in brokers), flush=True)
sys.stdin.read()
"""


def wait_for(condition, explain=str, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.05)
    return found


class Program:
    """A process that can be killed and started again, with one log."""

    def __init__(self, command, log, env=None):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("TRELLISD_")}
        self.command, self.log, self.env = command, Path(log), inherited | (env or {})

    def start(self):
        self._starts_at = len(self.output) if self.log.exists() else 0
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, env=self.env, stdout=log, stderr=log)

    def kill(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.process.wait(60)

    @property
    def output(self):
        return self.log.read_text()

    def wait_to_say(self, text):
        """Since its last start."""

        def has_said():
            has_ended = self.process.poll() is not None
            said = text in self.output[self._starts_at :]
            assert said or not has_ended, self.output
            return said

        wait_for(has_said, lambda: self.output)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


def bridge(log, *arguments, env=None):
    return Program([sys.executable, "-m", "trellisd", "bridge", *map(str, arguments)], log, env)


class Mosquitto(Program):
    """With the settings that the manual asks for. It saves its sessions when it is stopped."""

    def __init__(self, folder, *settings):
        self.port, self.saved = free_port(), Path(folder, "mosquitto.db")
        self.url = f"mqtt://127.0.0.1:{self.port}"
        lines = [
            f"user {getpass.getuser()}",
            "max_queued_messages 0",
            "persistence true",
            f"persistence_location {folder}/",
            f"listener {self.port} 127.0.0.1",
            *(settings or ["allow_anonymous true"]),
        ]
        (config := Path(folder, "mosquitto.conf")).write_text("\n".join(lines) + "\n")
        super().__init__([MOSQUITTO, "-c", config], Path(folder, "mosquitto.log"))

    def start(self):
        super().start()
        self.wait_to_say(" running")


@contextmanager
def mqtt_client(port, client_id="", topic=None, on_message=None, prepare=lambda client: None):
    """It connects again by itself. With an id, its session lasts."""
    client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=MQTTv5)
    ready, asked = [], Properties(PacketTypes.CONNECT)
    asked.SessionExpiryInterval, asked.ReceiveMaximum = 3600 if client_id else 0, 10_000
    client.reconnect_delay_set(0.1, 0.1)
    client.on_connect = lambda *_: client.subscribe(topic, 1) if topic else ready.append(True)
    client.on_subscribe = lambda *_: ready.append(True)
    client.on_message = lambda _client, _data, message: on_message(message)
    client.on_socket_open = lambda _client, _data, link: link.setsockopt(
        socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
    )
    prepare(client)
    client.connect("127.0.0.1", port, clean_start=not client_id, properties=asked)
    client.loop_start()
    try:
        wait_for(lambda: ready)
        yield client
    finally:
        client.disconnect()
        client.loop_stop()


@contextmanager
def built_in_kafka(brokers=3):
    """librdkafka's cluster for tests, which speaks the real protocol: its address and process."""
    command, pipe = [sys.executable, "-c", _KAFKA, str(brokers)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            yield process.stdout.readline().strip(), process
        finally:
            with suppress(ProcessLookupError):
                process.kill()
