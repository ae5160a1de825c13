import json
from itertools import pairwise

import pytest

from tests.service.talk import SWITCH, WEATHER
from trellisd.hmm import HMM
from trellisd.service.limits import Limits
from trellisd.service.socket.stream import Host, Needs, Stream


def host(**limits):
    return Host(Limits(**limits), lambda name: HMM.from_dict(WEATHER))


def ask(stream, kind, now=0, quickly=False, **fields):
    reply = stream.answer(json.dumps({"type": kind, **fields}).encode(), now, quickly)
    return reply if isinstance(reply, Needs) else json.loads(reply)


def started(shared=None, lag=2, **settings):
    stream = Stream(shared or host())
    assert ask(stream, "start", lag=lag, transition=SWITCH, **settings)["type"] == "ready"
    return stream


@pytest.mark.parametrize("size", [1, 7, 300, 500, 999])
def test_a_checkpoint_comes_at_least_every_thousand_steps(size):
    stream = started()
    replies = [ask(stream, "steps", scores=[[0, 1]] * size) for _ in range(3500 // size)]
    marks = [0] + [reply["next_index"] for reply in replies if "checkpoint" in reply]
    gaps = [b - a for a, b in pairwise([*marks, replies[-1]["next_index"]])]
    assert max(gaps) <= 1000
    assert min(gaps[:-1]) >= 500


@pytest.mark.parametrize("pace", [0.1, 3, 4.9, 9])
def test_a_checkpoint_comes_at_least_every_ten_seconds(pace):
    stream = started()
    times = [pace * i for i in range(1, 300)]
    marks = [now for now in times if "checkpoint" in ask(stream, "step", now, scores=[0, 1])]
    assert max(b - a for a, b in pairwise([0, *marks, times[-1]])) <= 10


def test_a_slow_message_is_left_untouched():
    stream = started()
    assert ask(stream, "steps", quickly=True, scores=[[0, 1]] * 10_000) is Needs.TIME
    assert ask(stream, "steps", scores=[[0, 1]] * 10_000)["next_index"] == 10_000


def test_a_stored_model_is_never_looked_up_on_the_loop():
    stream = Stream(host())
    assert ask(stream, "start", quickly=True, lag=1, model="weather") is Needs.DATABASE
    assert ask(stream, "start", lag=1, model="weather")["model"].startswith("weather@")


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
