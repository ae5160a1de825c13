import json

import pytest

from tests.service.talk import SWITCH, WEATHER
from trellisd.hmm import HMM
from trellisd.service.admission.limits import Limits
from trellisd.service.socket import stream as module
from trellisd.service.socket.stream import Abandoned, Deferred, Host, Stream


def host(**limits):
    return Host(Limits(**limits), lambda name: HMM.from_dict(WEATHER))


def send(stream, kind, **fields):
    return stream.answer(json.dumps({"type": kind, **fields}).encode(), 0)


def finished(stream, reply, pause=lambda: None):
    return json.loads(stream.finish(reply, pause) if isinstance(reply, Deferred) else reply)


def ask(stream, kind, **fields):
    return finished(stream, send(stream, kind, **fields))


def started(shared=None, lag=2, **settings):
    stream = Stream(shared or host())
    assert ask(stream, "start", lag=lag, transition=SWITCH, **settings)["type"] == "ready"
    return stream


def test_a_slow_message_is_put_off_and_parsed_once(monkeypatch):
    stream, parsed = started(), []
    monkeypatch.setattr(module, "read_object", lambda text: parsed.append(1) or json.loads(text))
    later = send(stream, "steps", scores=[[0, 1]] * 10_000)
    assert stream.session.decoder.next_index == 0
    assert (finished(stream, later)["next_index"], parsed) == (10_000, [1])


def test_a_large_message_gives_way_often_and_may_be_abandoned():
    stream, pauses = started(), []
    steps = [[{"id": "a", "score": 0}, {"id": "b", "score": 1}]] * 10_000
    reply = finished(stream, send(stream, "steps", steps=steps), lambda: pauses.append(1))
    assert (reply["next_index"], len(reply["steps"])) == (10_000, 9998)
    assert len(pauses) > 30

    def abandon_halfway():
        if stream.session.decoder.next_index > 15_000:
            raise Abandoned

    with pytest.raises(Abandoned):
        finished(stream, send(stream, "steps", steps=steps), abandon_halfway)
    assert stream.session.decoder.next_index == 10_000


def test_a_stored_model_is_never_looked_up_on_the_loop():
    stream = Stream(host())
    later = send(stream, "start", lag=1, model="weather")
    assert later.needs_database
    assert finished(stream, later)["model"].startswith("weather@")
    assert ask(stream, "get_model") == {"type": "model", "model": HMM.from_dict(WEATHER).to_dict()}
    assert ask(started(), "get_model")["code"] == "invalid_request"


def many_candidates(count):
    return {"candidates": [{"id": f"é{i}", "score": 0, "value": [0] * 20} for i in range(count)]}


@pytest.mark.parametrize(
    "shape",
    [
        lambda n: ({"states": list(range(n)), "confidence": True}, {"scores": None}),
        lambda n: ({"states": list(range(n)), "min_duration": 30}, {"scores": None}),
        lambda n: ({"min_duration": n}, {"scores": [0, 1]}),
        lambda n: ({"confidence": True}, {"scores": [0] * n}),
        lambda n: ({}, many_candidates(n)),
        lambda n: (
            {"states": [{"id": i, "value": [0] * 50} for i in range(n)]},
            {"candidates": [{"id": i, "score": 0} for i in range(n)]},
        ),
    ],
    ids=range(6),
)
def test_whatever_is_admitted_can_be_resumed(shape):
    shared, longest, reply, size = host(max_message_bytes=20_000), 0, {}, 10
    while reply.get("type") != "error":
        settings, step = shape(size := size * 11 // 10)
        stream = Stream(shared)
        if (reply := ask(stream, "start", lag=0, **settings))["type"] == "ready":
            reply = ask(stream, "step", **step)
        if reply["type"] == "commit":
            token = ask(stream, "checkpoint")["checkpoint"]["token"]
            resumed = ask(Stream(shared), "start", lag=0, checkpoint=token, **settings)
            assert (resumed["type"], resumed["next_index"]) == ("ready", 1)
            longest = len(token)
    assert reply["code"] == "too_large"
    assert "TRELLISD_MAX_MESSAGE_BYTES" in reply["detail"]
    assert longest > 20_000


def test_so_can_a_stream_at_the_very_edge():
    shared = host(max_message_bytes=1000)
    for length in range(900, 0, -1):
        settings = {"lag": 0, "min_duration": 100, "states": ["x" * length]}
        if ask(stream := Stream(shared), "start", **settings)["type"] == "ready":
            break
    assert length < 900
    ask(stream, "step", scores=[0])
    token = ask(stream, "checkpoint")["checkpoint"]["token"]
    assert ask(Stream(shared), "start", checkpoint=token, **settings)["next_index"] == 1


def test_only_a_checkpoint_lets_a_start_pass_the_size_limit():
    stream = Stream(host(max_message_bytes=1000))
    assert ask(stream, "start", lag=0, checkpoint=None, states=["x" * 1000])["code"] == "too_large"
    assert stream.close_code == 1008


def test_streams_share_one_memory_budget_and_give_it_back():
    shared = host(max_stream_bytes=2_000_000)
    streams, reply = [], {}
    while reply.get("type") != "error":
        streams.append(Stream(shared))
        reply = ask(streams[-1], "start", lag=100, transition=SWITCH, explain=False)
        if reply["type"] == "ready":
            reply = ask(streams[-1], "steps", scores=[[0] * 50] * 100)
    assert reply["code"] == "busy"
    assert 2 < len(streams) < 50
    assert shared.memory.used <= 2_000_000
    for stream in streams:
        stream.release()
    assert shared.memory.used == shared.places.used == 0


def test_single_steps_cannot_creep_past_the_memory_budget():
    shared = host(max_stream_bytes=500_000)
    stream = started(shared, lag=100_000)
    codes = {ask(stream, "step", scores=[0] * 20).get("code") for _ in range(5000)}
    assert codes == {None, "too_large"}
    assert shared.memory.used <= 500_000


def test_the_key_is_checked_before_the_message_is_parsed():
    stream = Stream(host(), lambda key: key == b'a"NaN')
    assert json.loads(stream.answer(b"{broken", 0))["code"] == "unauthorized"
    assert stream.close_code == 1008
    stream = Stream(host(), lambda key: key == b'a"NaN')
    assert ask(stream, "start", lag=0, api_key='a"NaN')["type"] == "ready"


def test_a_checkpoint_and_the_end_are_never_refused_for_memory():
    shared = host()
    stream = started(shared)
    ask(stream, "steps", scores=[[0, 1]] * 5)
    shared.memory.change(shared.memory.total, force=True)
    assert ask(stream, "steps", scores=[[0, 1]] * 5000)["code"] == "busy"
    assert "checkpoint" in ask(stream, "checkpoint")
    assert ask(stream, "end")["state_ids"] == ["1", "1"]


def test_streams_with_the_same_settings_count_its_tables_once():
    shared = host()
    used = []
    for _ in range(2):
        started(shared, states=list(range(5000)))
        used.append(shared.memory.used)
    assert used[0] == used[1] > 0


@pytest.mark.parametrize("limit", ["max_message_seconds", "max_work_seconds"])
def test_the_work_of_a_message_is_bounded(limit):
    stream = started(host(**{limit: 0.001}))
    assert ask(stream, "steps", scores=[[0, 1], [1, 0]] * 45_000)["code"] == "too_large"
    assert ask(stream, "steps", scores=[[0, 1]] * 50)["next_index"] == 50


def test_a_fault_is_logged_and_closes_the_stream(caplog):
    stream = Stream(Host(Limits(), {}.__getitem__))
    assert ask(stream, "start", lag=1, model="weather")["code"] == "internal"
    assert stream.close_code == 1011
    assert "KeyError" in caplog.text
