"""Candidate lists are read many steps at a time, which must not show in any result or refusal."""

import enum
import math
import random
from collections import defaultdict
from decimal import Decimal
from types import MappingProxyType

import numpy as np
import pytest

from benchmarks.lists import PEERS, TRANSITIONS, candidate_lists, general_viterbi
from trellisd import (
    Candidate,
    DistanceCost,
    FixedLagDecoder,
    GraphCost,
    InvalidRequest,
    NoPath,
    SwitchCost,
    TrellisError,
    decode_path,
)

STEPS = 700  # of 7 candidates, which is more than one block
Level = enum.Enum("Level", {"LOW": 0.5})


@pytest.mark.parametrize("kind", TRANSITIONS)
@pytest.mark.parametrize(("steps", "width"), [(STEPS, 7), (3, 210)])
def test_the_path_is_that_of_plain_python(kind, steps, width):
    lists = candidate_lists(kind, steps, width)
    assert decode_path(lists, transition=TRANSITIONS[kind]).state_ids == PEERS[kind](lists)


@pytest.mark.parametrize(
    "name",
    [
        lambda t, n: n - 5,
        lambda t, n: np.int64(n),
        lambda t, n: n * 10**30 if t % 2 else str(n * 10**30),
        lambda t, n: "\0" * n,
        lambda t, n: "\U0001f600é,"[n % 3] * n,
    ],
)
@pytest.mark.parametrize("kind", ["switch", "given"])
def test_any_id_is_matched_by_its_text(kind, name):
    lists = candidate_lists(kind, 40, 7, lambda t, n: n)
    expected = decode_path(lists, transition=TRANSITIONS[kind])
    for t, step in enumerate(lists):
        for each in step:
            each["id"] = name(t, each["id"])
            if costs := each.get("costs_from"):
                each["costs_from"] = {name(t - 1, int(n)): cost for n, cost in costs.items()}
    path = decode_path(lists, transition=TRANSITIONS[kind])
    assert path.state_ids == [str(name(t, int(n))) for t, n in enumerate(expected.state_ids)]
    assert path.total_score == expected.total_score


@pytest.mark.parametrize("spelling", ["{}", "-{}.5", "{}e-1", "+{}", "0{}", ".{}"])
def test_an_id_that_reads_as_a_number_is_its_own_place(spelling):
    lists = candidate_lists("switch", 30, 5, lambda t, n: spelling.format(n))
    expected = general_viterbi(lambda a, b: (float(a["id"]) - float(b["id"])) ** 2, lists)
    assert decode_path(lists, transition=DistanceCost("squared")).state_ids == expected


@pytest.mark.parametrize("odd", ["1,2", " 1", "", "1e999", "true"])
def test_json_makes_no_number_of_any_other_id(odd):
    with pytest.raises(InvalidRequest) as refusal:
        decode_path([[Candidate("1", 0)], [Candidate(odd, 0)]], transition=DistanceCost("absolute"))
    assert refusal.value.step == 1


@pytest.mark.parametrize("nodes", [6, 90])  # edges are found by edge, and by candidate
def test_a_graph_may_be_larger_than_its_steps(nodes):
    rng = random.Random(nodes)
    costs = {(a, b): rng.random() for a in range(nodes) for b in range(nodes) if (a + b) % 7}
    lists = [
        [{"id": n, "score": rng.random()} for n in rng.sample(range(nodes + 1), 4)]
        for _ in range(60)
    ]
    graph = GraphCost([(*pair, cost) for pair, cost in costs.items()])
    expected = general_viterbi(lambda a, b: costs.get((a["id"], b["id"]), math.inf), lists)
    assert decode_path(lists, transition=graph).state_ids == expected


@pytest.mark.parametrize("spread", [1e-9, 1e-3, 60])
@pytest.mark.parametrize("limits", [{}, {"cap": 50}, {"max_jump": 7e6}])
def test_chords_rule_out_no_best_move(spread, limits):
    """The few fixed states have a table, in which every distance is measured."""
    rng = np.random.default_rng(0)
    places = np.clip(rng.normal([80, 180], spread, (12, 2)), [-90, -999], [90, 999]).tolist()
    scores = rng.normal(0, spread * 1e5, (50, 12))
    lists = [list(map(Candidate, range(12), row, places, strict=True)) for row in scores.tolist()]
    states = [{"id": n, "value": place} for n, place in enumerate(places)]
    transition = DistanceCost("haversine", **limits)
    expected = decode_path(scores, states=states, transition=transition)
    assert decode_path(lists, transition=transition).steps == expected.steps


def put(**fields):
    return lambda step: step[3].update(fields)


def replace(make):
    return lambda step: step.__setitem__(3, make(step[3]))


@pytest.mark.parametrize(
    "spoil",
    [
        *(
            put(score=bad)
            for bad in (True, math.nan, math.inf, "1", 10**400, Decimal(1), Level.LOW)
        ),
        *(put(value=bad) for bad in (True, math.nan, [], [1, 2], {1.0}, 1e308, None, Level.LOW)),
        *(put(id=bad) for bad in (True, None, 1.5, b"a", 10**5000, "a\ud800")),
        put(other=1),
        put(costs_from={}),
        replace(lambda each: defaultdict(float, id="a", value=1.0, other=1.0)),
        replace(lambda each: list(each.values())),
        lambda step: step.append(dict(step[0])),
        lambda step: step.clear(),
    ],
)
def test_a_fault_among_many_steps_is_named_as_it_is_alone(spoil):
    lists, transition = candidate_lists("absolute", STEPS, 7), TRANSITIONS["absolute"]
    spoil(lists[650])
    decoder = FixedLagDecoder(2, transition=transition)
    decoder.extend(lists[:650])
    with pytest.raises(TrellisError) as alone:
        decoder.push(lists[650], "steps")
    with pytest.raises(type(alone.value)) as among:
        decode_path(lists, transition=transition)
    assert (among.value.step, among.value.detail) == (650, alone.value.detail)


def test_the_first_faulty_step_is_named_but_scores_come_before_all():
    lists, given = candidate_lists("given", STEPS, 7), TRANSITIONS["given"]
    lists[400].clear()
    with pytest.raises(NoPath, match="Step 400 has no candidates"):
        decode_path(lists, transition=given)
    lists[90][0]["costs_from"]["nowhere"] = 1
    with pytest.raises(InvalidRequest, match="step 90 names 'nowhere'"):
        decode_path(lists, transition=given)
    lists[699][0]["score"] = "high"
    with pytest.raises(InvalidRequest, match="Step 699 has the score"):
        decode_path(lists, transition=given)


@pytest.mark.parametrize(
    "change",
    [
        MappingProxyType,
        lambda each: Candidate(**each),
        lambda each: dict(reversed(each.items())),
        lambda each: each | {"score": np.float64(each["score"]), "value": tuple(each["value"])},
        lambda each: each | {"value": np.array(each["value"]), "costs_from": None},
    ],
)
def test_every_form_of_a_candidate_means_the_same(change):
    lists, transition = candidate_lists("haversine", 30, 7), TRANSITIONS["haversine"]
    expected = decode_path(lists, transition=transition).steps
    for share in (1, 2):
        mixed = [(*map(change, step[::share]), *step[1::2] * (share - 1)) for step in lists]
        assert decode_path(mixed, transition=transition).steps == expected


def test_a_path_does_not_share_the_callers_values():
    lists = candidate_lists("haversine", 30, 1)
    path, first = decode_path(lists, transition=TRANSITIONS["haversine"]), lists[0][0]["value"][:]
    lists[0][0]["value"].clear()
    assert path.steps[0].value == first


@pytest.mark.parametrize("settings", [{}, {"confidence": True}, {"explain": False}])
def test_pushes_commit_what_whole_messages_do_and_a_refused_one_changes_nothing(settings):
    scores = np.random.default_rng(0).normal(size=(300, 3))
    scores[100], scores[101] = [0, -math.inf, -math.inf], [-math.inf, 0, -math.inf]  # a break
    settings = settings | {"transition": GraphCost([(0, 0, 0), (1, 1, 0), (2, 2, 0), (1, 0, 1)])}
    pushed, whole = FixedLagDecoder(4, **settings), FixedLagDecoder(4, **settings)
    for t, row in enumerate(scores):
        if t % 7 == 6:
            for bad in ([0.0, math.nan, 0.0], [0.0, True, 0.0], np.zeros(4), np.ones(3, bool)):
                with pytest.raises(InvalidRequest) as refusal:
                    pushed.push(bad)
                assert refusal.value.step == t
        if t == 200:
            assert pushed.flush() == whole.flush()
        assert pushed.push(row if t % 2 else row.tolist()) == whole.extend([row.tolist()])
    assert pushed.checkpoint() == whole.checkpoint()
    assert pushed.finish() == whole.finish()
    with pytest.raises(InvalidRequest, match="has ended"):
        pushed.push(scores[0])


def test_a_refused_message_of_lists_leaves_no_weight_behind():
    decoder, lists = FixedLagDecoder(2, transition=SwitchCost(1)), candidate_lists("switch", 9, 3)
    decoder.extend(lists[:8])
    with pytest.raises(NoPath):
        decoder.push([Candidate("long" * 100_000, None)])
    assert decoder.nbytes > 400_000
    decoder.push(lists[8])
    assert decoder.nbytes < 40_000


@pytest.mark.parametrize(
    ("settings", "step"),
    [
        ({}, [Candidate("\ud800", 0)]),
        ({}, [Candidate(np.str_("é\udfff"), 0), Candidate(1, 0)]),
        ({"states": ["a", "\ud800"]}, [0.0, 0.0]),
        ({"transition": {"type": "graph", "edges": [["a", "\ud800", 1]]}}, [Candidate("a", 0)]),
        ({"transition": {"type": "given"}}, [Candidate("a", 0, None, {"\ud800": 1})]),
    ],
)
def test_an_id_that_no_checkpoint_could_hold_is_refused(settings, step):
    with pytest.raises(InvalidRequest, match="lone surrogate"):
        FixedLagDecoder(0, **settings).extend([step, step])
