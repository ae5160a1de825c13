"""The short cuts for many states, against trying every move."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from trellisd import Candidate, DistanceCost, GraphCost, MatrixCost, SwitchCost, decode_path
from trellisd.trellis import Settings, forward_backward
from trellisd.trellis.api import decode
from trellisd.trellis.kernels.forward import HUGE, advance, scratch_size
from trellisd.trellis.kernels.moves import TABLE
from trellisd.trellis.kernels.tabulation import make_index
from trellisd.trellis.layout import fixed_layout

STEPS = 12
INF = math.inf


def some_scores(rng, states):
    shape, ranks = (STEPS, states), np.arange(states)
    scores = [
        rng.normal(0, 0.1, shape),
        rng.normal(0, 5, shape),
        rng.integers(0, 3, shape).astype(float),
        np.zeros(shape),
        -0.5 * (ranks - rng.integers(states, size=(STEPS, 1))) ** 2,
        np.where(rng.random(shape) < 0.1, -1e30, rng.normal(size=shape)),
    ][rng.integers(6)]
    scores[:, 1:][rng.random((STEPS, states - 1)) < rng.choice([0, 0, 0.3, 0.97])] = -INF
    scores[:, 0] = scores[:, 0].clip(-1e5)
    return scores


def some_table(rng):
    states = int(rng.choice([33, 40, 41, 49, 95, 96, 97, 104, 113, 200, 333]))
    shape, ranks = (states, states), np.arange(states)
    costs = [
        rng.uniform(-2, 10, shape),
        rng.integers(0, 40, shape).astype(float),
        -np.log(rng.dirichlet(np.ones(states), states)),
        rng.uniform(0, 0.1, shape) + rng.uniform(0, 5, (states, 1)) + ranks % 2,
        np.where(abs(ranks[:, None] - ranks) < 20, rng.integers(0, 4, shape), INF),
        np.where(ranks[:, None] <= ranks, rng.uniform(0, 3, shape), INF),
        np.where(rng.random(shape) < 0.8, INF, rng.integers(0, 9, shape)),
    ][rng.integers(7)]
    costs[0, 0] = 1.0
    return {"transition": MatrixCost(costs)}, costs


def some_line(rng):
    states = int(rng.choice([33, 47, 48, 49, 130, 700]))
    places = [
        np.arange(states, dtype=float),
        rng.permutation(states).astype(float),
        rng.integers(0, 20, states).astype(float),
        np.sort(rng.normal(0, 30, states)),
        np.append(np.arange(states - 2.0), [-1e17, 1e17]),
    ][rng.integers(5)]
    metric, weight = rng.choice(["absolute", "squared"]), rng.choice([0, 2**-9, 0.25, 1])
    cap, jump = rng.choice([None, None, 6]), rng.choice([None, None, 4, 50, 1e18])
    gaps = np.abs(places[:, None] - places)
    costs = weight * np.minimum(gaps**2 if metric == "squared" else gaps, cap or INF)
    costs[gaps > (jump or INF)] = INF
    return {
        "states": [{"id": n, "value": place} for n, place in enumerate(places)],
        "transition": DistanceCost(str(metric), cap, jump),
        "transition_weight": weight,
    }, costs


def some_graph(rng):
    states = int(rng.choice([33, 39, 40, 150]))
    costs = np.where(rng.random((states, states)) < rng.random(states) / 8, rng.integers(5), INF)
    costs[0, 0] = 1.0
    edges = [(a, b, costs[a, b]) for a, b in np.argwhere(costs < INF)]
    return {"transition": GraphCost(edges)}, costs


def some_switch(rng):
    states, cost = int(rng.choice([33, 150])), rng.choice([-1, 0, 2.5, 900, INF])
    return {"transition": SwitchCost(cost)}, np.where(np.eye(states), 0, cost)


def cases(make, count):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        settings, costs = make(rng)
        yield settings, costs, some_scores(rng, len(costs))


every_shape = pytest.mark.parametrize("make", [some_table, some_line, some_graph, some_switch])


def with_index(settings, states):
    """Settings whose table, if they have one, has its index from the first step on."""
    settings = Settings(**settings)
    if (moves := fixed_layout(settings, states).moves).kind == TABLE:
        make_index(moves)
    return settings


def check_rows(settings, costs, scores, rounding=0.0):
    for made in (Settings(**settings), with_index(settings, len(costs))):
        moves = fixed_layout(made, len(costs)).moves
        rows, room = np.empty_like(scores), scratch_size(len(costs))
        scratch = np.full(room + 64, math.nan)
        stopped = advance(moves, scores.ravel(), rows.ravel(), 0, STEPS, scratch[:room], False)
        assert stopped[1] <= HUGE
        assert np.isnan(scratch[room:]).all()
        for t in range(1, STEPS):
            row = (rows[t - 1][:, None] - costs).max(0) + scores[t]
            if abs(row.max()) < 2**20:  # beyond that, rows are summed in another order
                np.testing.assert_allclose(rows[t], row - row.max(), rounding, 10 * rounding)


@every_shape
def test_every_entry_is_the_best_offer(make):
    for case in cases(make, 250):
        check_rows(*case, rounding=1e-13 * (make is some_line))  # a sweep adds a gap in pieces


@pytest.mark.parametrize("toll", [5.0, 5e5, 1e300])
def test_states_that_lead_and_are_dear_to_leave(toll):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        tolls, entering = rng.uniform(0, toll, 130), rng.uniform(-3, 3, 130)
        costs = tolls[:, None] + entering + rng.uniform(0, 0.1, (130, 130))
        scores = tolls + entering + rng.uniform(0, 0.1, (STEPS, 130))
        scores[0] -= entering
        check_rows({"transition": MatrixCost(costs)}, costs, scores)


def test_taking_a_toll_off_rounds_no_best_move_away():
    scores, costs = np.zeros((2, 130)), np.full((130, 130), 1000.0)
    costs[:, 5], scores[0, 1:] = 0.0, -1e-14
    costs[77, 5] = -2e-14  # which is 0 again, once 1000 has been taken off and put back
    scores[1] = 1000.0 * (np.arange(130) != 5)
    settings = with_index({"transition": MatrixCost(costs)}, 130)
    assert decode(settings, scores).indices.tolist() == [77, 5]


def test_the_index_changes_no_path():
    for settings, costs, scores in cases(some_table, 80):
        for more in ({}, {"lag": 3, "early_commit": True}, {"n_best": 3}, {"min_duration": 2}):
            expected = decode(with_index(settings | more, len(costs)), scores)
            assert decode(Settings(**settings, **more), scores).steps == expected.steps


@pytest.mark.parametrize("states", [40, 300])
def test_threads_share_a_table_while_its_index_is_made(states):
    rng = np.random.default_rng(states)
    scores, costs = rng.normal(0, 0.1, (400, states)), rng.uniform(0, 10, (states, states))
    transition = {"transition": MatrixCost(costs)}
    expected = decode(with_index(transition, states), scores).state_ids
    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            moves = fixed_layout(settings := Settings(**transition), states).moves
            for found in pool.map(decode, [settings] * 4, [scores] * 4):
                assert found.state_ids == expected
            assert moves.indexing[1] == 1  # it was made, and only once


@pytest.mark.parametrize("staying", [[], [7], [3, 7, 39]])
def test_a_graph_in_which_no_state_can_be_left(staying):
    scores = np.tile(np.arange(40.0), (3, 1))
    graph = GraphCost([(state, state, state / 2) for state in staying])
    found = decode_path(scores, transition=graph, on_break="restart")
    assert found.indices.tolist() == [max(staying, default=39)] * 3
    assert found.breaks == ([] if staying else [1, 2])


@every_shape
def test_early_commits_are_those_of_the_full_path(make):
    for settings, _, scores in cases(make, 150):
        expected = decode_path(scores, **settings).steps
        assert decode_path(scores, lag=STEPS, early_commit=True, **settings).steps == expected


def test_a_line_of_changing_candidates():
    for settings, costs, scores in cases(some_line, 60):
        rng, states = np.random.default_rng(len(costs)), settings.pop("states")
        kept = [[0, *1 + rng.permutation(len(costs) - 1)[: rng.integers(90)]] for _ in scores]
        steps = [
            [Candidate(int(j), row[j], states[j]["value"]) for j in some]
            for row, some in zip(scores, kept, strict=True)
        ]
        row = scores[0, kept[0]]
        for t in range(1, STEPS):
            row = (row[:, None] - costs[np.ix_(kept[t - 1], kept[t])]).max(0) + scores[t, kept[t]]
        found = decode_path(steps, **settings)
        assert found.total_score == pytest.approx(row.max(), rel=1e-12)
        assert decode_path(steps, lag=STEPS, early_commit=True, **settings).steps == found.steps


@every_shape
def test_sums_cover_every_move(make):
    for settings, costs, scores in cases(make, 40):
        forward, backward = scores.copy(), np.zeros_like(scores)
        for t in range(1, STEPS):
            forward[t] += logsumexp(forward[t - 1][:, None] - costs, 0)
            backward[-t - 1] = logsumexp(backward[-t] + scores[-t] - costs, 1)
        found = forward_backward(Settings(**settings), scores)
        assert found.log_likelihood == pytest.approx(logsumexp(forward[-1]), rel=1e-11)
        expected = softmax(forward + backward, 1)
        np.testing.assert_allclose(found.smoothed, expected, 1e-8, 1e-15)
        path = decode_path(scores, confidence=True, **settings)
        np.testing.assert_allclose(path.confidences, expected[range(STEPS), path.indices], 1e-8)


def test_the_lowest_score_is_still_possible():
    scores = np.full((2, 40), -INF)
    scores[0, 5], scores[0, 15], scores[1, 16] = 0, np.finfo(float).min, 0
    found = decode_path(scores, transition=DistanceCost("squared", max_jump=1))
    assert found.state_ids == ["15", "16"]


def test_rounding_at_a_far_state_hides_no_source_from_the_near_ones():
    """Seen from 1e17, -7 and 7 are equally far, and a score of -9 counts as -16."""
    places = [*range(-32, 8), 1e17]
    scores = np.full((2, len(places)), -INF)
    scores[0, 25], scores[0, 39] = 0, -9  # at -7 and at 7
    scores[1, 39], scores[1, 25] = 0, -11
    states = [{"id": n, "value": place} for n, place in enumerate(places)]
    found = decode_path(scores, states=states, transition=DistanceCost("absolute", max_jump=1e18))
    assert (found.indices.tolist(), found.total_score) == ([39, 39], -9)
