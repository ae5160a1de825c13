"""Websocket framing: however the bytes come, each message gets its reply, in order."""

import asyncio
import json
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from socket import SHUT_WR

import numpy as np
import psutil
import pytest
import uvicorn
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side
from websockets.uri import parse_uri

from tests.servers import running_server
from tests.service.talk import SWITCH, client, metric, packed, post, raw, socket, stream, wait_for
from trellisd.service.admission.limits import MIB, Budget
from trellisd.service.socket.link import EXTENSION, Link

STEP = b'{"type": "step", "scores": [1, 2]}'


def frame(data=STEP, opcode=Opcode.TEXT, fin=True, mask=True):
    return Frame(opcode, data, fin).serialize(mask=mask)


def stranger(server):
    """A bare socket, past its handshake and with no key."""
    connection, protocol = raw(server), ClientProtocol(parse_uri(server.ws_url))
    connection.sendall(protocol.connect().serialize())
    assert connection.recv(4096).startswith(b"HTTP/1.1 101")
    return connection


def all_received(connection):
    return b"".join(iter(lambda: connection.recv(MIB), b""))


def next_indices(opened, count):
    return [json.loads(opened.connection.recv(60))["next_index"] for _ in range(count)]


def test_thousands_of_messages_in_one_write(server):
    with stream(server, lag=0, connect={"max_queue": None}) as opened:
        opened.connection.socket.sendall(frame() * 20_000)
        assert next_indices(opened, 20_000) == list(range(1, 20_001))


@pytest.mark.parametrize("size", [125, 126, 127, 32_768, 32_769, 65_535, 65_536, 65_537, 300_000])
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


# Each step tries all pairs of these points, so a short message is about a second of work.
POINTS = [{"id": i, "value": [i % 50, i // 50]} for i in range(2100)]
SLOW = {"lag": 1, "states": POINTS, "transition": {"type": "distance", "metric": "euclidean"}}
LONG_WORK = json.dumps({"type": "steps", "scores": [None] * 150}).encode()
NO_ROOM = b"\x81\xff" + (2**40).to_bytes(8)  # the head of a frame too long to read ahead


@pytest.mark.parametrize("size", [0, 300_000])
def test_a_ping_is_answered_ahead_of_the_messages_that_wait(server, http, size):
    with stream(server, **SLOW) as opened:
        for _ in range(50):
            opened.connection.send(LONG_WORK.ljust(size), text=True)
        assert opened.connection.ping().wait(10)
        assert metric(http, "buffered_bytes") > 40 * max(size, len(LONG_WORK))
    wait_for(lambda: metric(http, "buffered_bytes") == 0)


def test_a_ping_is_answered_during_a_first_compile(tmp_path):
    with running_server({"NUMBA_CACHE_DIR": str(tmp_path)}, wait=False) as cold:
        wait_for(lambda: "listening" in cold.log.read_text())
        with socket(cold, open_timeout=60) as opened, client(cold) as http:
            opened.connection.send('{"type": "start", "lag": 0}')
            assert opened.connection.ping().wait(20)
            assert http.get("/readyz").status_code == 503


@contextmanager
def backlog(server, last=b""):
    """A started stream on a bare socket, which has sent a minute's work and then `last`."""
    with stranger(server) as connection:
        connection.sendall(frame(json.dumps({"type": "start", **SLOW}).encode()))
        while b"ready" not in connection.recv(4096):
            pass
        connection.sendall(frame(LONG_WORK) * 50 + last)
        yield connection


def steps_decoded(http):
    wait_for(lambda: metric(http, "streams_open") == 0)
    return metric(http, "steps_total", interface="stream")


def test_a_close_stops_work_in_the_middle_of_a_message(server, http):
    before = steps_decoded(http)
    with backlog(server, frame(b"", Opcode.CLOSE)) as connection:
        assert b"commit" not in all_received(connection)
    assert steps_decoded(http) == before


@pytest.mark.parametrize("last", [b"", NO_ROOM], ids=["reading", "not reading"])
def test_work_stops_when_its_client_has_hung_up(server, http, last):
    before = steps_decoded(http)
    with backlog(server, last):
        pass
    assert steps_decoded(http) - before < 10 * 150


def test_a_server_that_has_stopped_reading_still_shows_signs_of_life(server):
    with backlog(server, NO_ROOM) as connection:
        protocol = Protocol(Side.CLIENT, max_size=None)
        while not any(event.opcode is Opcode.PONG for event in protocol.events_received()):
            protocol.receive_data(connection.recv(MIB))


def test_the_servers_own_ping_waits_for_a_pong_that_it_has_not_read():
    async def busy(scope, receive, send):
        await receive()
        await send({"type": "websocket.accept"})
        scope["extensions"][EXTENSION]["link"].begin(Budget(0, ""), 60)
        await asyncio.sleep(0.6)
        await send({"type": "websocket.close", "code": 1000})

    async def close_code(message):
        options = {"ws_ping_interval": 0.05, "ws_ping_timeout": 0.1, "log_config": None}
        config = uvicorn.Config(busy, ws=Link, **options)
        link = partial(Link, config, uvicorn.server.ServerState(), {})
        async with await asyncio.get_running_loop().create_server(link, "127.0.0.1", 0) as host:
            reader, writer = await asyncio.open_connection(*host.sockets[0].getsockname())
            protocol = ClientProtocol(parse_uri("ws://127.0.0.1/"))
            writer.write(protocol.connect().serialize())
            protocol.receive_data(await reader.read(4096))
            writer.write(message)
            while not protocol.close_rcvd:
                protocol.receive_data(await reader.read(4096))
            writer.close()
            await asyncio.sleep(0.05)
        return protocol.close_rcvd.code

    assert [asyncio.run(close_code(message)) for message in (frame(), b"")] == [1000, 1011]


def test_a_large_start_has_longer_to_arrive_than_a_silent_client_has_to_send_one():
    message = frame(b'{"type": "start", "lag": 0}'.ljust(100_000))
    with running_server({"TRELLISD_START_SECONDS": "0.5"}) as hasty, stranger(hasty) as slow:
        slow.sendall(message[:50_000])
        with socket(hasty) as silent:
            assert silent.close_code() == 1008
        slow.sendall(message[50_000:])
        assert any(b"ready" in data for data in iter(lambda: slow.recv(4096), b""))


def test_a_refused_start_is_heard_by_a_client_that_is_still_sending(server):
    start = frame(b'{"type": "start", "lag": 1, "model": "absent"}')
    with stranger(server) as connection:
        message = frame(STEP.ljust(8 * MIB))
        connection.sendall(start + message[:100_000])
        assert b"not_found" in all_received(connection)
        connection.sendall(message[100_000:])


@pytest.mark.parametrize("steps", [1, 100, 3000])
def test_a_client_that_closes_its_half_still_gets_every_reply(server, steps):
    slow = json.dumps({"type": "steps", "scores": [[1, 2]] * 5000}).encode()
    start, end = frame(b'{"type": "start", "lag": 0}'), frame(b'{"type": "end"}')
    with stranger(server) as connection:
        connection.sendall(start + frame() * steps + frame(slow) + end)
        connection.shutdown(SHUT_WR)
        replies = all_received(connection)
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
