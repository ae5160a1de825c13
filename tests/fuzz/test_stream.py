"""Whatever a stream is sent, it answers, and what it refuses changes nothing."""

import json
import math

import msgspec
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz.inputs import any_json, search, spoilt, spoilt_a_little, streams
from tests.service.talk import socket, stream
from trellisd.trellis.checkpoint import Snapshot, read_token, write_token

ONE_STEP = {"steps": "candidates", "scores": "scores", "observations": "observation"}
CODES = {"invalid_request", "no_path", "too_large", "not_found", "out_of_order"}


def check(reply):
    """A refusal explains itself, and any other reply holds only real numbers."""
    if reply["type"] == "error":
        assert reply["code"] in CODES
        assert 0 < len(reply["detail"]) < 1000
    assert math.isfinite(reply.get("total_score", 0))
    for record in reply.get("steps", []):
        assert all(
            math.isfinite(record[n]) for n in ("score", "transition_cost", "cumulative_score")
        )
        assert 0 <= record.get("confidence", 0) <= 1
    reply.pop("checkpoint", None)  # when one is due depends on the clock
    return reply


def runs_to_its_end(opened, form, steps):
    for step in steps:
        check(opened.ask("steps", **{form: [step]}))
    check(opened.ask("checkpoint"))
    check(opened.ask("end"))


def messages(form, steps):
    valid = st.one_of(
        st.sampled_from(steps).map(lambda step: {"type": "step", ONE_STEP[form]: step}),
        st.integers(0, 9).map(lambda at: {"type": "steps", form: steps[at % 5 :], "index": at}),
        st.just({"type": "steps", form: steps[:3]}),
    )
    others = st.sampled_from(
        [{"type": "checkpoint"}, {"type": "ping"}, {"type": "start", "lag": 1}]
    )
    documents = valid | valid.flatmap(spoilt) | valid.flatmap(spoilt_a_little) | others
    return st.one_of(*[documents.map(json.dumps)] * 2, st.text(max_size=9) | st.binary(max_size=9))


@search(60)
@given(streams(), st.data())
def test_a_stream_equals_one_that_never_saw_the_refused_messages(target, example, data):
    settings, form, steps = example
    frames = data.draw(st.lists(messages(form, steps), min_size=3, max_size=10))
    with stream(target, **settings) as abused, stream(target, **settings) as spared:
        for frame in [*frames, json.dumps({"type": "steps", form: steps}), '{"type": "end"}']:
            reply = check(abused.send(frame))
            if reply["type"] != "error":
                assert reply == check(spared.send(frame))


@search(80)
@given(streams(), st.data())
def test_a_spoilt_start_is_refused_or_gives_a_working_stream(target, example, data):
    settings, form, steps = example
    start = data.draw(spoilt_a_little(settings).filter(lambda value: isinstance(value, dict)))
    with socket(target) as opened:
        if check(opened.send(json.dumps(start | {"type": "start"})))["type"] == "ready":
            runs_to_its_end(opened, form, steps)


def token_after(target, settings, form, steps):
    with stream(target, **settings) as opened:
        for step in steps:
            opened.ask("steps", **{form: [step]})
        return opened.ask("checkpoint")["checkpoint"]["token"]


@search(40)
@given(streams(), st.data())
def test_a_damaged_token_is_refused(target, example, data):
    settings, form, steps = example
    token = token_after(target, settings, form, steps)
    at, dropped = data.draw(st.integers(0, 999)) % len(token), data.draw(st.integers(0, 4))
    edited = st.text("AB_-=+/ \né", max_size=4).map(
        lambda t: token[:at] + t + token[at + dropped :]
    )
    damaged = data.draw(
        (edited | st.just(token[:at]) | any_json).filter(lambda t: t not in (token, None))
    )
    with socket(target) as opened:
        assert opened.ask("start", **settings, checkpoint=damaged)["code"] == "invalid_request"


def forgeries(value):
    """Values of a snapshot's field that pass for the real thing, or nearly."""
    floats = st.floats() | st.sampled_from([0.0, -1.7e308, 1.7e308, -math.inf, math.nan])
    if isinstance(value, bytes):
        numbers = np.frombuffer(value).tolist() or [0.0]
        edited = st.tuples(*(st.just(number) | floats for number in numbers))
        resized = st.lists(st.just(0.0) | floats, max_size=12)
        return (edited | resized).map(lambda row: np.array(row).tobytes()) | st.binary(max_size=9)
    if isinstance(value, int):
        return st.integers(0, 12) | st.sampled_from([-1, 2**31 - 1, 2**32, 2**62, 2**63])
    if isinstance(value, float):
        return floats
    candidate = st.tuples(
        st.sampled_from(["a", "0", ""]), floats, st.none() | floats | st.lists(floats, max_size=3)
    )
    return st.none() | st.lists(candidate, max_size=4)


@search(120)
@given(streams(), st.data())
def test_a_forged_token_is_refused_or_gives_a_working_stream(target, example, data):
    """Tokens are not signed, so anyone can give a made-up one the right checksum."""
    settings, form, steps = example
    snapshot = read_token(token_after(target, settings, form, steps))
    forgeable = [
        name for name in Snapshot.__struct_fields__ if name not in ("settings", "model_version")
    ]
    names = data.draw(st.lists(st.sampled_from(forgeable), min_size=1, max_size=2, unique=True))
    changes = {name: data.draw(forgeries(getattr(snapshot, name)), label=name) for name in names}
    token = write_token(msgspec.structs.replace(snapshot, **changes))
    with socket(target) as opened:
        reply = check(opened.ask("start", **settings, checkpoint=token))
        if reply["type"] == "ready":
            runs_to_its_end(opened, form, steps)
