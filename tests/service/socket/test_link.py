"""Websocket framing: however the bytes come, each message gets its reply, in order."""

import json
import time
from contextlib import ExitStack
from socket import SHUT_WR

import numpy as np
import psutil
import pytest
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

from tests.servers import running_server
from tests.service.talk import SWITCH, client, metric, packed, post, raw, socket, stream, wait_for
from trellisd.service.limits import MIB

STEP = b'{"type": "step", "scores": [1, 2]}'


def frame(data=STEP, opcode=Opcode.TEXT, fin=True, mask=True):
    return Frame(opcode, data, fin).serialize(mask=mask)


def stranger(server):
    """A bare socket, past its handshake and with no key."""
    connection, protocol = raw(server), ClientProtocol(parse_uri(server.ws_url))
    connection.sendall(protocol.connect().serialize())
    assert connection.recv(4096).startswith(b"HTTP/1.1 101")
    return connection


def next_indices(opened, count):
    return [json.loads(opened.connection.recv(60))["next_index"] for _ in range(count)]


def test_thousands_of_messages_in_one_write(server):
    with stream(server, lag=0, connect={"max_queue": None}) as opened:
        opened.connection.socket.sendall(frame() * 20_000)
        assert next_indices(opened, 20_000) == list(range(1, 20_001))


@pytest.mark.parametrize("size", [125, 126, 127, 32_768, 32_769, 65_535, 65_536, 300_000])
def test_a_frame_may_be_cut_anywhere_in_its_head(server, size):
    message = frame(STEP.ljust(size))
    with stream(server, lag=0) as opened:
        for cut in range(1, 17):
            opened.connection.socket.sendall(frame() + message[:cut])
            assert next_indices(opened, 1) == [2 * cut - 1]
            opened.connection.socket.sendall(message[cut:])
            assert next_indices(opened, 1) == [2 * cut]


@pytest.mark.parametrize("seed", range(5))
def test_fragments_and_pings_cut_at_random(server, seed):
    random = np.random.default_rng(seed)
    ping = frame(b"\x81\xff", Opcode.PING)
    fragments = frame(STEP[:9], fin=False), ping, frame(STEP[9:].ljust(40_000), Opcode.CONT)
    forms = [frame(), frame(STEP.ljust(200)), ping + frame(), b"".join(fragments)]
    data = b"".join(forms[form] for form in random.integers(len(forms), size=100))
    cuts = sorted(random.integers(len(data), size=60))
    with stream(server, lag=0, connect={"max_queue": None}) as opened:
        with opened.connection.protocol_mutex:
            for first, end in zip([0, *cuts], [*cuts, len(data)], strict=True):
                opened.connection.socket.sendall(data[first:end])
                time.sleep(0.001)
        assert next_indices(opened, 100) == list(range(1, 101))


@pytest.mark.parametrize("size", [125, 126, 65_535, 65_536])
def test_replies_of_every_length_class(server, size):
    def reply_to(state):
        with stream(server, lag=0, states=[state], explain=False) as opened:
            opened.connection.send('{"type": "step", "scores": [1]}')
            return opened.connection.recv(60)

    state = "x" * (1 + size - len(reply_to("x")))
    reply = reply_to(state)
    assert (len(reply), json.loads(reply)["state_ids"]) == (size, [state])


def test_text_beyond_ascii(server):
    with socket(server) as opened:
        opened.send('{"type": "start", "lag": 0, "states": ["pluie ☂"]}')
        assert opened.ask("step", scores=[1])["state_ids"] == ["pluie ☂"]


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (frame(b'"\xff"'), 1007),
        (frame(b'"\xff"'.ljust(50_000)), 1007),
        (frame(mask=False), 1002),
        (frame(fin=False) + frame(), 1002),
        (frame(opcode=Opcode.CONT), 1002),
        (b"\xc1" + frame()[1:], 1002),
        (b"\x89\xff" + (2**20).to_bytes(8), 1002),
        (b"\x81\xff" + (2**62).to_bytes(8), 1009),
    ],
    ids=range(8),
)
def test_a_broken_frame_closes_the_socket_after_the_earlier_replies(server, data, code):
    with stream(server, lag=0) as opened:
        opened.connection.socket.sendall(frame() + data)
        assert next_indices(opened, 1) == [1]
        assert opened.close_code() == code


def test_messages_after_the_end_are_dropped_and_the_close_completes(server):
    with stream(server, lag=0) as opened:
        opened.connection.socket.sendall(frame(b'{"type": "end"}') + frame() * 10_000)
        assert json.loads(opened.connection.recv(60))["type"] == "done"
        assert opened.close_code() == 1000
        assert opened.connection.protocol.eof_sent


def test_a_ping_is_answered_while_a_long_message_runs(server, http):
    message = json.dumps({"type": "steps", "scores": packed(np.zeros((100_000, 8)))})
    with stream(server, lag=500, confidence=True, transition=SWITCH) as opened:
        opened.connection.send(message)
        assert opened.connection.ping().wait(60)
        with pytest.raises(TimeoutError):
            opened.connection.recv(0)
        assert next_indices(opened, 1) == [100_000]
        wait_for(lambda: metric(http, "buffered_bytes") == 0)


@pytest.mark.parametrize("steps", [1, 100, 3000])
def test_a_client_that_closes_its_half_still_gets_every_reply(server, steps):
    slow = json.dumps({"type": "steps", "scores": [[1, 2]] * 5000}).encode()
    start, end = frame(b'{"type": "start", "lag": 0}'), frame(b'{"type": "end"}')
    with stranger(server) as connection:
        connection.sendall(start + frame() * steps + frame(slow) + end)
        connection.shutdown(SHUT_WR)
        replies = b"".join(iter(lambda: connection.recv(MIB), b""))
    assert (replies.count(b'"type":"commit"'), replies.count(b'"type":"done"')) == (steps + 1, 1)


@pytest.fixture(scope="module")
def guarded():
    """A server with a key, and room for 8 MiB of messages."""
    env = {"TRELLISD_API_KEYS": "key", "TRELLISD_MAX_BUFFERED_BYTES": str(8 * MIB)}
    with (
        running_server(env) as server,
        client(server, headers={"authorization": "Bearer key"}) as server.http,
    ):
        yield server


def resident_mib(server):
    return psutil.Process(server.process.pid).memory_info().rss / MIB


def test_a_lone_message_may_outgrow_the_budget(guarded):
    with socket(guarded) as opened:
        start = '{"type": "start", "lag": 1, "api_key": "key"}'
        assert opened.send(start.ljust(2 * MIB))["type"] == "ready"
        assert opened.send('{"type": "ping"}'.ljust(9 * MIB)) == {"type": "pong"}


def test_strangers_cannot_take_the_room_of_those_with_a_key(guarded):
    with stranger(guarded) as connection, stream(guarded, lag=1, api_key="key") as opened:
        connection.sendall(frame(b" " * 9 * MIB)[: 8 * MIB])
        wait_for(lambda: metric(guarded.http, "buffered_bytes") == 8 * MIB)
        assert opened.send('{"type": "ping"}'.ljust(MIB)) == {"type": "pong"}
        assert post(guarded.http, "/v1/decode", '{"scores": [[1]]}'.ljust(MIB))["total_score"] == 1


def test_unwanted_and_abandoned_messages_take_no_memory(guarded):
    most, before = frame(b" " * 8 * MIB)[:-1], resident_mib(guarded)
    for _ in range(20):
        with stranger(guarded) as connection:
            connection.sendall(most)
            wait_for(lambda: metric(guarded.http, "buffered_bytes") == len(most))
        wait_for(lambda: metric(guarded.http, "buffered_bytes") == 0)
    with ExitStack() as stack:
        for _ in range(20):  # the first message is refused, and the server closes
            stack.enter_context(stranger(guarded)).sendall(frame() + most)
        assert resident_mib(guarded) < before + 80


def test_pings_from_a_client_that_never_reads_stall(server):
    with stranger(server) as connection:
        connection.settimeout(2)
        pings = frame(b"x" * 125, Opcode.PING) * 8000
        with pytest.raises(TimeoutError):
            [connection.sendall(pings) for _ in range(60)]
