"""Websocket framing: however the bytes come, each message gets its reply, in order."""

import json
import time

import numpy as np
import pytest
from websockets.frames import Frame, Opcode

from tests.service.talk import SWITCH, metric, packed, socket, stream, wait_for

STEP = b'{"type": "step", "scores": [1, 2]}'


def frame(data=STEP, opcode=Opcode.TEXT, fin=True, mask=True):
    return Frame(opcode, data, fin).serialize(mask=mask)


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
        (b"\x81\xff" + (2**62).to_bytes(8), 1009),
    ],
    ids=range(7),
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
