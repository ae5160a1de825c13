import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from tests.trellis.oracle import KINDS, Unreached, as_tuples, problems
from trellisd import (
    HMM,
    Candidate,
    DistanceCost,
    FixedLagDecoder,
    GraphCost,
    InvalidRequest,
    MatrixCost,
    NoPath,
    SwitchCost,
    decode_batch,
    decode_path,
    decode_path_fixed_lag,
)

every_kind = pytest.mark.parametrize("kind", KINDS)


@every_kind
def test_it_equals_the_enumeration_of_all_paths(kind):
    for problem in problems(kind, 40, [1, 2, 3, 4], [1, 2, 4, 5]):
        if paths := problem.all_paths():
            found = decode_path(problem.data, **problem.settings)
            assert (found.total_score, found.indices.tolist()) == paths[0]
            assert as_tuples(found.steps) == problem.records(paths[0][1])
        else:
            with pytest.raises(NoPath) as refusal:
                decode_path(problem.data, **problem.settings)
            t = refusal.value.step
            assert problem.all_paths(t)
            assert not problem.all_paths(t + 1)


@every_kind
def test_every_fast_path_equals_the_textbook_with_restarts(kind):
    for problem in problems(kind, 36, [2, 3, 5, 8, 9, 17, 32, 33, 40, 67], [12]):
        path, restarts = problem.best_path(12)
        found = decode_path(problem.data, on_break="restart", **problem.settings)
        assert as_tuples(found.steps) == problem.records([path[t] for t in range(12)])
        assert found.breaks == restarts


def textbook(scores, costs):
    row, back = scores[0], []
    for step in scores[1:]:
        offers = row[:, None] - costs
        back.append(offers.argmax(0))
        row = offers.max(0) + step
    path = [row.argmax()]
    for pointers in reversed(back):
        path.append(pointers[path[-1]])
    return path[::-1], row.max()


@pytest.mark.parametrize(
    ("states", "steps"),
    [(2, 40_000), (7, 30_000), (20, 5_000), (130, 1_600), (130, 1_009), (260, 513)],
)
@pytest.mark.parametrize("change", [3, 400, math.inf])
def test_blocks_join_up_even_where_paths_are_slow_to_merge(states, steps, change):
    scores = np.random.default_rng(states).integers(0, 9, (steps, states)).astype(float)
    costs = np.where(np.eye(states), 0, change)
    path, total = textbook(scores, costs)
    for transition in (MatrixCost(costs), SwitchCost(change)):
        found = decode_path(scores, transition=transition)
        assert (found.indices.tolist(), found.total_score) == (path, total)


@pytest.mark.parametrize("states", [1, 2, 3, 4, 5, 8, 9, 12, 13, 16, 17, 20, 21, 25, 32])
@pytest.mark.parametrize("holes", [0, 0.7])
@pytest.mark.parametrize("scale", [1, 1e9])
def test_strands_give_the_rows_of_one_step_at_a_time(states, holes, scale):
    rng = np.random.default_rng(states)
    costs = rng.uniform(2, 9, (states, states)) * (1 - np.eye(states))
    costs[rng.random(costs.shape) < holes] = math.inf
    scores = rng.normal(size=(900, states))
    scores[:, 1:][rng.random((900, states - 1)) < holes] = -math.inf
    scores[rng.integers(900)] *= scale
    settings = {"transition": MatrixCost(costs), "on_break": "restart"}
    single, whole = FixedLagDecoder(5, **settings), FixedLagDecoder(5, **settings)
    assert [r for row in scores for r in single.push(row).steps] == whole.extend(scores).steps
    assert single.checkpoint() == whole.checkpoint()
    single = FixedLagDecoder(900, **settings)
    assert not any(single.push(row).steps for row in scores)
    assert single.finish().steps == decode_path(scores, **settings).steps


@pytest.mark.parametrize("metric", ["absolute", "squared", "euclidean"])
@pytest.mark.parametrize(("cap", "jump"), [(None, None), (2.5, None), (None, 3.3), (1.5, 4.1)])
def test_the_line_transform_holds_for_fractions(metric, cap, jump):
    rng = np.random.default_rng(5)
    places, scores = rng.normal(1e6, 20, 150), rng.normal(0, 4, (80, 150))
    gaps = np.abs(places[:, None] - places)
    costs = np.minimum(gaps**2 if metric == "squared" else gaps, cap or math.inf)
    costs[gaps > (jump or math.inf)] = math.inf
    found = decode_path(
        scores,
        states=[{"id": n, "value": place} for n, place in enumerate(places)],
        transition=DistanceCost(metric, cap, jump),
        transition_weight=0.3,
    )
    assert found.total_score == pytest.approx(textbook(scores, 0.3 * costs)[1], rel=1e-12)


def test_euclidean_and_haversine_distances():
    def cost(metric, a, b):
        steps = [[Candidate("a", 0, a)], [Candidate("b", 0, b)]]
        return decode_path(steps, transition=DistanceCost(metric)).steps[1].transition_cost

    assert cost("euclidean", [1, 1, 1], [3, 4, 7]) == 7
    quarter = 6_371_008.8 * math.pi / 2
    assert cost("haversine", [0, 10], [90, 77]) == pytest.approx(quarter)
    assert cost("haversine", [0, 135], [0, -135]) == pytest.approx(quarter)
    assert cost("haversine", [60, 0], [60, 180]) == pytest.approx(quarter * 2 / 3)


@pytest.mark.parametrize(
    "transition",
    [SwitchCost(2), DistanceCost("squared", 9), GraphCost([(n, n, 0) for n in range(100_000)])],
)
@pytest.mark.parametrize("listed", [False, True])
def test_structured_transitions_take_a_hundred_thousand_states(transition, listed):
    scores = np.zeros((3, 100_000))
    scores[:, 99_999] = 5
    data = (
        [list(map(Candidate, range(100_000), row, strict=True)) for row in scores.tolist()]
        if listed
        else scores
    )
    assert decode_path(data, transition=transition).state_ids == ["99999"] * 3


@pytest.mark.parametrize("states", [2, 41])
def test_a_graph_with_no_edges_allows_no_move(states):
    found = decode_path(np.ones((3, states)), transition=GraphCost([]), on_break="restart")
    assert found.breaks == [1, 2]


def test_weight_zero_is_pointwise_at_any_scale():
    rng = np.random.default_rng(1)
    scores = rng.random((200, 5)) * 10.0 ** rng.integers(-200, 200, (200, 1))
    found = decode_path(scores, transition=SwitchCost(3), transition_weight=0)
    assert found.indices.tolist() == scores.argmax(1).tolist()


@pytest.mark.parametrize("offset", [-1e30, 1e30, np.finfo(float).min])
@pytest.mark.parametrize("states", [2, 40])
def test_a_huge_step_does_not_wipe_out_the_evidence(offset, states):
    scores = np.zeros((3, states))
    scores[0, 1], scores[1] = 0.25, offset
    assert decode_path(scores, transition=SwitchCost(1)).state_ids == ["1"] * 3


def test_a_huge_score_out_of_reach_changes_nothing():
    found = decode_path([[0, 0, None], [1, 2, 1e300]], transition=SwitchCost(None))
    assert (found.state_ids, found.total_score) == (["1", "1"], 2)


@pytest.mark.parametrize("lag", [None, 3])
def test_totals_do_not_drift(lag):
    scores = np.full((3_000_000, 1), 0.1)
    assert decode_path(scores, lag=lag).total_score == float(Fraction(0.1) * len(scores))


def test_the_result_outlives_changes_to_the_input():
    scores, costs = np.array([[1.0, 0], [0, 5]]), np.array([[0.0, 1], [1, 0]])
    found = decode_path(scores, transition=MatrixCost(costs))
    scores[:] = costs[:] = 9
    assert found.total_score == 5
    with pytest.raises(ValueError, match="read-only"):
        found.indices[0] = 7


def test_any_array_gives_the_same_answer():
    scores = np.random.default_rng(2).integers(0, 9, (30, 4))
    expected = decode_path(scores.tolist(), transition=SwitchCost(2)).to_dict()
    unaligned = np.frombuffer(b"x" + scores.astype(float).tobytes(), offset=1).reshape(30, 4)
    others = [scores.astype(kind) for kind in ("f4", "u1", ">f8")]
    others.append(scores.astype(float).repeat(2, axis=1)[:, ::2])
    for array in [scores, np.asfortranarray(scores, float), unaligned, list(scores), *others]:
        assert decode_path(array, transition=SwitchCost(2)).to_dict() == expected


def test_a_masked_score_rules_its_state_out():
    assert decode_path(np.ma.masked_greater([[1.0, 9.0]], 5)).state_ids == ["0"]


def test_records_carry_values():
    steps = [[Candidate(7, 1, 2.5)], [{"id": "07", "score": 1, "value": [1, 2]}], [Candidate(1, 1)]]
    found = [(record.state_id, record.value) for record in decode_path(steps).steps]
    assert found == [("7", 2.5), ("07", [1, 2]), ("1", None)]


def test_extra_memory_is_a_small_part_of_the_input():
    scores = np.random.default_rng(3).normal(size=(1_000_000, 8))
    decode_path(scores[:9], transition=SwitchCost(2))
    tracemalloc.start()
    decode_path(scores, transition=SwitchCost(2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < scores.nbytes / 4


@pytest.mark.parametrize("lag", [None, 2])
@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist])
def test_a_batch_equals_its_sequences_one_by_one(lag, convert):
    rng = np.random.default_rng(4)
    lengths = [*rng.integers(1, 40, 30), 30_000, 20_000, 1, *rng.integers(1, 40, 30)]
    sequences = [convert(rng.integers(0, 5, (length, 5))) for length in lengths]
    settings = {"transition": SwitchCost(3), "lag": lag, "explain": False}
    found = [path.to_dict() for path in decode_batch(sequences, **settings)]
    assert found == [decode_path(each, **settings).to_dict() for each in sequences]


def test_a_batch_names_the_sequence_and_its_own_step():
    with pytest.raises(InvalidRequest, match=r"^Sequence 2: Step 1 ") as refusal:
        decode_batch([[[1, 2]], [[1, 2]], [[1, 2], [True, 2]]])
    assert refusal.value.step == 1


@every_kind
def test_a_lag_past_the_end_is_the_full_path(kind):
    for problem in problems(kind, 15, [2, 4, 35], [1, 7]):
        try:
            problem.search(len(problem.data), restart=False)
        except Unreached:
            problem.settings["on_break"] = "restart"
        problem.settings["transition_weight"] *= 0.1  # so that rounding has a say
        full = decode_path(problem.data, **problem.settings).to_dict()
        for lag in (len(problem.data) - 1, 10**30):
            assert decode_path_fixed_lag(problem.data, lag, **problem.settings).to_dict() == full


def test_a_data_frame_is_read_by_its_column_names():
    emission = {"type": "poisson", "features": ["x", "y"], "rates": [[1, 9], [9, 1]]}
    model = HMM.from_dict(
        {"states": ["a", "b"], "transitions": [[0.5] * 2] * 2, "emission": emission}
    )
    frame = pd.DataFrame({"y": [9, 1], "x": [1, 9]})
    assert decode_path(frame, model=model).state_ids == ["a", "b"]
    assert FixedLagDecoder(0, model=model).extend(frame).state_ids == ["a", "b"]
