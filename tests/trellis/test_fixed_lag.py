import math
import random

import numpy as np
import pytest

from tests.trellis.oracle import INF, KINDS, Unreached, as_tuples, problems
from trellisd import (
    Candidate,
    FixedLagDecoder,
    GivenCost,
    InvalidRequest,
    NoPath,
    SwitchCost,
    decode_path,
    decode_path_fixed_lag,
)
from trellisd.errors import TooLarge
from trellisd.trellis.checkpoint import read_token, write_token
from trellisd.trellis.forward_backward import confidence_of

every_kind = pytest.mark.parametrize("kind", KINDS)
pins = pytest.mark.parametrize("pin", [False, True])


def stream(decoder, steps, rng=None):
    """All records, sending one step a call or, given `rng`, cutting at random."""
    records, at = [], 0
    while at < len(steps):
        size = rng.choice([1, 1, 2, 5, 40]) if rng else 1
        records += decoder.extend(steps[at : at + size]).steps
        at += size
    return records + decoder.finish().steps


@every_kind
@pins
def test_it_follows_the_definition(kind, pin):
    bridges = breaks = 0
    for n, problem in enumerate(problems(kind, 60, [2, 3, 4, 5, 5, 34], [1, 9, 14])):
        lag = n // 2 % 5
        expected = problem.records(problem.fixed_lag(lag, pin))
        found = decode_path_fixed_lag(problem.data, lag, pin_commits=pin, **problem.settings)
        assert as_tuples(found.steps) == expected
        decoder = FixedLagDecoder(lag, pin_commits=pin, **problem.settings)
        assert stream(decoder, problem.data, random.Random(n)) == found.steps
        assert decoder.total_score == found.total_score
        breaks += len(found.breaks)
        bridges += any(
            j != problem.best_path(min(t + lag + 1, len(found)))[0][t]
            for t, j in enumerate(found.indices)
        )
    if kind in ("matrix", "graph", "given"):
        assert bridges
        assert breaks


@every_kind
@pins
def test_on_break_error_names_the_step(kind, pin):
    for n, problem in enumerate(problems(kind, 30, [2, 3], [8])):
        settings = {"pin_commits": pin, "on_break": "error", **problem.settings}
        try:
            expected = problem.fixed_lag(n % 3, pin, restart=False)
        except Unreached as unreached:
            expected = unreached.step
        try:
            found = decode_path_fixed_lag(problem.data, n % 3, **settings).indices.tolist()
        except NoPath as refusal:
            found = refusal.step
        assert found == expected


def test_a_step_commits_when_lag_more_have_arrived():
    decoder = FixedLagDecoder(2)
    replies = [decoder.push([t, 2]) for t in range(5)]
    assert [(r.first_index, r.state_ids, r.next_index) for r in replies] == [
        (0, [], 1),
        (0, [], 2),
        (0, ["1"], 3),
        (1, ["1"], 4),
        (2, ["0"], 5),
    ]
    assert decoder.finish().state_ids == ["0", "0"]
    with pytest.raises(InvalidRequest, match="has ended"):
        decoder.push([0, 0])


@every_kind
@pins
def test_long_streams_slide_without_changing_anything(kind, pin):
    for n, problem in enumerate(problems(kind, 4, [3, 6, 35], [400])):
        extras = {"confidence": True, "early_commit": n % 4 > 1, "min_duration": 1 + n % 3}
        settings = {"pin_commits": pin, **extras, **problem.settings}
        whole = decode_path_fixed_lag(problem.data, n, **settings).steps
        for rng in (None, random.Random(n)):
            assert stream(FixedLagDecoder(n, **settings), problem.data, rng) == whole


@every_kind
@pins
def test_a_refused_message_changes_nothing(kind, pin):
    for n, problem in enumerate(problems(kind, 12, [2, 4, 34], [12])):
        extras = {"confidence": True, "early_commit": n % 4 > 1, "preview": True}
        settings = {"pin_commits": pin, **extras, **problem.settings}
        clean, tried = FixedLagDecoder(n % 5, **settings), FixedLagDecoder(n % 5, **settings)
        for t, step in enumerate(problem.data):
            *good, last = problem.data[t : t + 1 + n % 7]
            for bad, error in ((None, NoPath), (math.nan, InvalidRequest)):
                spoilt = [{**c, "score": bad} if isinstance(c, dict) else bad for c in last]
                with pytest.raises(error) as refusal:
                    tried.extend([*good, spoilt])
                assert refusal.value.step == t + len(good)
            assert tried.push(step) == clean.push(step)
            assert tried.checkpoint() == clean.checkpoint()
        assert tried.finish() == clean.finish()


def test_the_step_that_would_overflow_is_refused_and_the_stream_goes_on():
    decoder = FixedLagDecoder(3)
    decoder.push([1e308])
    with pytest.raises(InvalidRequest, match="overflows at step 1"):
        decoder.push([1e308])
    decoder.push([-1e308])
    assert decoder.finish().state_ids == ["0", "0"]
    assert decoder.total_score == 0


def test_steps_that_keep_overturning_the_window_can_be_refused():
    flips = np.array([[1, 0], *[[0, 2], [2, 0]] * 200])
    decoder = FixedLagDecoder(100, transition=SwitchCost(None))
    with pytest.raises(TooLarge):
        decoder.extend(flips, max_redone=2_000)
    assert decoder.next_index == 0
    assert decoder.extend(np.ones((401, 2)), max_redone=2_000).next_index == 401


def test_a_refused_first_message_fixes_neither_form_nor_width():
    decoder = FixedLagDecoder(0)
    with pytest.raises(NoPath):
        decoder.push([None, None])
    assert decoder.push([Candidate("a", 1)]).state_ids == ["a"]
    with pytest.raises(InvalidRequest, match="Keep to one form"):
        decoder.push([1, 2, 3])


def test_memory_stays_flat_when_paths_never_merge():
    decoder = FixedLagDecoder(32, transition=SwitchCost(None), explain=False)
    steps, held = np.random.default_rng(0).normal(size=(100, 8)), []
    for _ in range(300):
        decoder.extend(steps)
        held.append(decoder.nbytes)
    assert max(held) == max(held[:3]) < 60_000
    decoder.extend(np.zeros((100_000, 8)))
    assert decoder.nbytes < 60_000


def test_memory_stays_flat_with_ever_new_ids():
    decoder, held = FixedLagDecoder(4, transition=GivenCost()), []
    for t in range(3000):
        decoder.push([Candidate(f"{t}{c}", 0, None, {f"{t - 1}a": 1}) for c in "ab"])
        held.append(decoder.nbytes)
    assert max(held[1500:]) <= 1.1 * max(held[:1500])


def test_indices_pass_two_to_the_thirty_two():
    decoder = FixedLagDecoder(0)
    decoder.push([1, 0])
    snapshot = read_token(decoder.checkpoint().token)
    snapshot.next_index = 2**32 - 1
    resumed = FixedLagDecoder(0, checkpoint=write_token(snapshot))
    assert [r.index for r in resumed.extend([[1, 0]] * 2).steps] == [2**32 - 1, 2**32]


@every_kind
@pins
def test_the_preview_is_what_ending_now_would_commit(kind, pin):
    for n, problem in enumerate(problems(kind, 15, [2, 4], [9])):
        decoder = FixedLagDecoder(n % 4, preview=True, pin_commits=pin, **problem.settings)
        path = problem.fixed_lag(n % 4, pin)
        for t, step in enumerate(problem.data):
            preview, done = decoder.push(step).preview, path[: decoder.first_index]
            guess = problem.guess(done, t + 1, pin, True)
            assert preview == problem.ids(done + guess)[len(done) :]


@every_kind
@pins
def test_early_commits_come_as_soon_as_survivors_agree(kind, pin):
    for n, problem in enumerate(problems(kind, 40, [2, 3, 4, 9, 34], [12])):
        lag = [0, 1, 3, 5, 100][n // 2 % 5]
        path = problem.fixed_lag(lag, pin)
        decoder = FixedLagDecoder(lag, early_commit=True, pin_commits=pin, **problem.settings)
        done, found = 0, []
        for t, step in enumerate(problem.data):
            found += decoder.push(step).steps
            done = max(done, t + 1 - lag)
            while done <= t:
                start = (done - 1, path[done - 1]) if pin and done else (-1, None)
                row, back, restarts = problem.search(t + 1, *start)
                alive = {j for j, score in enumerate(row) if score > -INF}
                for u in range(t, done, -1):
                    alive = {back[u][j] for j in alive}
                allowed = not done or problem.costs[done][path[done - 1]][min(alive)] < INF
                if len(alive) > 1 or not (allowed or done in restarts):
                    break
                done += 1
            assert len(found) == done
        assert as_tuples(found + decoder.finish().steps) == problem.records(path)


def test_with_no_lag_reached_early_commits_are_the_full_path():
    scores = np.random.default_rng(1).normal(size=(20_000, 6))
    decoder = FixedLagDecoder(10**9, early_commit=True, transition=SwitchCost(2))
    assert (
        stream(decoder, scores, random.Random(0))
        == decode_path(scores, transition=SwitchCost(2)).steps
    )
    assert decoder.nbytes < 100_000


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("extra", ["explain", "pin_commits", "early_commit"])
def test_a_call_that_is_interrupted_while_it_compiles_changes_nothing(kind, extra):
    """Ctrl-C can end a call in the middle, when it first needs some kernel."""

    def interrupt():
        raise KeyboardInterrupt

    problem = next(iter(problems(kind, 1, [5], [12])))
    settings = problem.settings | {"confidence": True, "on_break": "restart", extra: True}
    decoder, plain = (FixedLagDecoder(2, **settings) for _ in range(2))
    calls = [("extend", problem.data[:5]), ("push", problem.data[5]), ("push", problem.data[6])]
    for name, argument in [*calls, ("flush", None), ("extend", problem.data[7:])]:
        expected = getattr(plain, name)(argument)
        slot = confidence_of.slot
        code, fill, slot.code, slot.fill = slot.code, slot.fill, None, interrupt
        try:
            if expected.state_ids:
                with pytest.raises(KeyboardInterrupt):
                    getattr(decoder, name)(argument)
        finally:
            slot.code, slot.fill = code, fill
        assert getattr(decoder, name)(argument) == expected
    assert decoder.finish() == plain.finish()
