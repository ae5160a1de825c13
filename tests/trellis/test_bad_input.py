import math

import numpy as np
import pytest

from trellisd import (
    DistanceCost,
    FixedLagDecoder,
    GivenCost,
    GraphCost,
    InvalidRequest,
    MatrixCost,
    NoPath,
    SwitchCost,
    decode_batch,
    decode_path,
)
from trellisd.trellis import Settings, decode, estimate


def candidate(name="a", score=0, **more):
    return {"id": name, "score": score, **more}


def second(*candidates):
    return [[candidate(value=1)], list(candidates)]


GIVEN, LINE = {"transition": GivenCost()}, {"transition": DistanceCost("squared")}
BAD_STEPS = [
    *[([[1, 2], [1, bad]], {}, "score") for bad in (math.nan, math.inf, True, "1", [1], 10**400)],
    *[(second(candidate(score=bad)), {}, "score") for bad in (math.nan, math.inf, False, "1")],
    (np.array([[1, 2], [1, math.nan]]), {}, "NaN"),
    (np.pad([[0], [math.inf]], ((0, 0), (40, 0))), {}, "Infinity"),
    ([[1.0, 2.0], [1.0, math.nan]], {}, "score"),
    ([[1, 2], [1]], {}, "has 1 scores"),
    ([[1, 2], 3], {}, "one score for each state"),
    ([[1, 2], {"a": 1, "b": 2}], {}, "one score for each state"),
    ([[1e308], [1e308]], {}, "overflows"),
    ([[-1e308, None], [None, -1e308]], {}, "overflows"),
    ([[0, 0], [1e308, -1e308]], {}, "overflows"),
    ([[-1e308, None], [None, 0]], {"transition": SwitchCost(1e308)}, "overflows"),
    (second(candidate(7), candidate("7")), {}, "'7' twice"),
    (second(candidate(1.5)), {}, "string or an integer"),
    (second(candidate(True)), {}, "string or an integer"),
    (second(candidate(10**5000)), {}, "a huge integer"),
    (second(candidate(["a"])), {}, "string or an integer"),
    (second({"id": "a"}), {}, "needs the field 'score'"),
    (second(candidate(scores=1)), {}, "no field 'scores'"),
    (second(3), {}, "must be an object"),
    ([[candidate()], None], {}, "list of candidates"),
    (second(candidate(value=True)), {}, "value of 'a'"),
    (second(candidate(value=[])), {}, "value of 'a'"),
    (second(candidate(value=[1, None])), {}, "value of 'a'"),
    (second(candidate("z")), {"states": ["a"]}, "not one of the states"),
    (second(candidate(costs_from={"a": 1})), {}, "only a given transition"),
    (second(candidate(costs_from={"b": 1})), GIVEN, "not a candidate of step 0"),
    (second(candidate(costs_from=[1])), GIVEN, "object from ids to costs"),
    *[(second(candidate(costs_from={"a": c})), GIVEN, "cost") for c in (math.nan, -math.inf, True)],
    (second(candidate()), {"transition": lambda a, b, t: "far"}, "cost 'far'"),
    (second(candidate()), LINE, "needs a value"),
    (second(candidate("nan")), LINE, "needs a value"),
    (second(candidate("1" * 1_000_000 + "x")), LINE, "needs a value"),  # must not backtrack
    (second(candidate(value=[1, 2])), LINE, "differ in length"),
    (second(candidate(value=1e200)), LINE, "overflow"),
    (
        [[candidate(value=[0, 0])], [candidate(value=[120, 30])]],
        {"transition": DistanceCost("haversine")},
        "latitude",
    ),
]


@pytest.mark.parametrize(("steps", "settings", "says"), BAD_STEPS)
def test_a_bad_step_is_named_by_both_decoders(steps, settings, says):
    decoder = FixedLagDecoder(3, **settings)
    decoder.push(steps[0])
    form = "steps" if isinstance(steps[0][0], dict) else "scores"
    for attempt in (lambda: decode_path(steps, **settings), lambda: decoder.push(steps[1], form)):
        with pytest.raises(InvalidRequest, match=says) as refusal:
            attempt()
        assert refusal.value.step == 1
    assert len(decoder.finish().state_ids) == 1
    assert estimate(Settings(**settings), steps).steps == 2


@pytest.mark.parametrize(
    "steps",
    [
        [],
        np.empty((0, 2)),
        np.empty((5, 0)),
        [[]],
        [None],
        [1, 2],
        "ab",
        None,
        np.array(1),
        np.ones((2, 2), bool),
    ],
)
def test_steps_of_the_wrong_shape(steps):
    with pytest.raises(InvalidRequest):
        decode_path(steps)
    assert estimate(Settings(), steps).cells <= 4


@pytest.mark.parametrize("on_break", ["error", "restart"])
@pytest.mark.parametrize(
    "steps", [[[1, 2], [None, -math.inf]], second(), second(candidate(score=None))]
)
def test_a_step_with_nothing_possible_has_no_path(steps, on_break):
    with pytest.raises(NoPath) as refusal:
        decode_path(steps, on_break=on_break)
    assert refusal.value.step == 1


def transition(name, **fields):
    return {"transition": {"type": name, **fields}}


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"lags": 1}, "no field 'lags'"),
        *[({"lag": bad}, "lag is") for bad in (-1, 1.5, True, "1")],
        *[({"transition_weight": bad}, "weight is") for bad in (-1, math.inf, True, None, 10**400)],
        ({"explain": 1}, "true or false"),
        ({"on_break": ["error"]}, "on_break is"),
        ({"min_duration": 0}, "1 or more"),
        ({"n_best": 0}, "1 or more"),
        ({"pin_commits": True}, "needs a lag"),
        ({"early_commit": True}, "needs a lag"),
        ({"preview": True, "lag": 1}, "needs a stream"),
        ({"n_best": 2, "lag": 1}, "n_best needs the full path"),
        ({"model": {}}, "HMM.from_dict"),
        ({"states": []}, "at least one id"),
        ({"states": "ab"}, "at least one id"),
        ({"states": ["a", "a"]}, "twice"),
        ({"states": ["a"]}, "has 2 scores"),
        ({"states": ["a", {"name": "b"}]}, "no field 'name'"),
        ({"transition": "switch"}, "type is one of"),
        ({"transition": SwitchCost}, "type is one of"),
        (transition("switch"), "needs the field 'cost'"),
        (transition("switch", cost=1, cap=2), "no field 'cap'"),
        *[(transition("switch", cost=c), "switch cost") for c in (True, math.nan, -math.inf, [1])],
        (transition("distance", metric="manhattan"), "metric is"),
        (transition("distance", metric="absolute", cap=-1), "cap is"),
        (transition("distance", metric="haversine"), r"\[lat, lon\]"),
        (transition("matrix", costs=[[0, 1]]), "is 1 x 2"),
        (transition("matrix", costs=[[0, 1], [0]]), "equally long"),
        (transition("matrix", costs=[[0, 1], [False, 0]]), r"costs\[1\]\[0\] is False"),
        (transition("matrix", costs=[[0]]) | {"states": ["a", "b"]}, "there are 2 states"),
        (transition("graph", edges=[[0, 1]]), r"edges\[0\]"),
        (transition("graph", edges=[[0, 1, 1], ["0", "1", 2]]), "again"),
        (transition("graph", edges=[[0, 2, 1]]), "not one of the states"),
        (transition("given"), "Send candidates"),
        (transition("switch", cost=1e300) | {"transition_weight": 1e300}, "overflows"),
    ],
)
def test_bad_settings(settings, says):
    with pytest.raises(InvalidRequest, match=says):
        decode_path([[1, 2]], **settings)


def test_the_costs_of_step_0_have_no_effect_but_are_checked():
    assert decode_path([[candidate(costs_from={"x": 5})]], **GIVEN).total_score == 0
    with pytest.raises(InvalidRequest, match="step 0 has the cost True"):
        decode_path([[candidate(costs_from={"x": True})]], **GIVEN)


def test_a_sequence_of_null_rows_takes_no_width_from_its_batch():
    with pytest.raises(InvalidRequest, match="Sequence 1: The rows are all null"):
        decode_batch([[[0, 0]], [None]])


def test_default_values_are_always_accepted():
    defaults = {"pin_commits": False, "early_commit": False, "preview": False, "n_best": 1}
    assert decode_path([[1, 2]], lag=None, states=None, on_break=None, **defaults).total_score == 2


def test_observations_need_a_model():
    with pytest.raises(InvalidRequest, match="need a model"):
        decode(Settings(), [1.5], "observations")


def test_transitions_have_a_json_form():
    for made, stated in [
        (SwitchCost(math.inf), {"type": "switch", "cost": None}),
        (MatrixCost(np.array([[0, math.inf]] * 2)), {"type": "matrix", "costs": [[0, None]] * 2}),
        (GraphCost([(1, "b", 2)]), {"type": "graph", "edges": [["1", "b", 2]]}),
        (GivenCost(), {"type": "given"}),
    ]:
        assert made.to_dict() == stated == Settings(transition=stated).transition.to_dict()
