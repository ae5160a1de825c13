import socket
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub

from trellisd.cli import main
from trellisd.connectors.topics import Pattern, StateTopics


@pytest.fixture
def refusal(monkeypatch, capsys, server):
    def run(arguments, code=2):
        arguments = arguments.replace("127.0.0.1", f"127.0.0.1:{closed.getsockname()[1]}")
        command = ["trellisd", "bridge", "--fleet=absent", f"--url={server.url}"]
        monkeypatch.setattr(sys, "argv", [*command, *arguments.split()])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as ending:
            main()
        assert ending.value.code == code
        return capsys.readouterr().err

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield run


@pytest.mark.parametrize(
    ("arguments", "mend"),
    [
        ("amqp://me:secret@127.0.0.1 --topic a", "mqtt://HOST:PORT"),
        ("mqtt://me:secret --topic a", "mqtt://HOST:PORT"),
        ("mqtt://127.0.0.1?password=secret --topic a", "mqtt://HOST:PORT"),
        ("mqtt://127.0.0.1 --topic a --password secret", "--username"),
        (f"mqtt://127.0.0.1 --topic a --ca-file {__file__}", "mqtts://"),
        (f"mqtts://127.0.0.1 --topic a --ca-file {__file__}", "PEM"),
        ("mqtt://127.0.0.1 --topic a/{id}", "{device}"),
        ("mqtt://127.0.0.1 --topic a/#/b", "only as the last"),
        ("mqtt://127.0.0.1 --topic a --out states", "state/{device}"),
        ("mqtt://127.0.0.1 --topic a --out +/{device}", "no wildcard"),
        ("mqtt://127.0.0.1 --topic a/{device} --out a/{device}", "another"),
        ("kafka://127.0.0.1 --topic a --out a", "another"),
        ("kafka://127.0.0.1 --topic a --out b/{device}", "key"),
        ("kafka://127.0.0.1 --topic a -X secret", "NAME=VALUE"),
        ("kafka://127.0.0.1 --topic a -X sasl.pasword=secret", "sasl.pasword"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is(refusal, arguments, mend):
    assert mend in (said := refusal(arguments))
    assert "secret" not in said


def test_an_unknown_fleet_stops_the_bridge(refusal):
    assert "absent" in refusal("mqtt://127.0.0.1 --topic a --out b/{device}", 4)


@pytest.mark.parametrize(("kind", "module"), [("mqtt", "paho"), ("kafka", "confluent_kafka")])
def test_a_missing_extra_is_named(refusal, monkeypatch, kind, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"`{kind}` extra" in refusal(f"{kind}://127.0.0.1 --topic a")


@pytest.mark.parametrize(
    ("pattern", "topic", "device"),
    [
        ("plant/{device}/data", "plant/007/data", "007"),
        ("plant/{device}/data", "plant/a/b/data", None),
        ("+/pump-{device}/#", "north/pump-3", "3"),
        ("+/pump-{device}/#", "north/fan-3/x", None),
        ("$share/all/a.b/{device}", "a.b/x", "x"),
        ("#", "any/thing", ""),
    ],
)
def test_a_topic_names_its_device(pattern, topic, device):
    assert Pattern(pattern, "--topic").device_in(topic) == device


@settings(derandomize=True, database=None)
@given(st.lists(st.text("a/+#%2F$\0é", min_size=1), min_size=2, max_size=2, unique=True))
def test_each_id_gets_one_level_of_its_own(ids):
    topics = list(map(StateTopics("{device}/state").of_state, ids))
    assert topics[0] != topics[1]
    assert all(topic_matches_sub("+/state", t) and not set(t) & set("+#\0") for t in topics)
