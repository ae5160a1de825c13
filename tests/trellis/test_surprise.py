"""Surprise against a plain forward algorithm, and drawn paths against enumeration."""

import itertools
import math
from collections import Counter

import msgspec
import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import chisquare

from tests.hmm.random_models import ALL_FAMILIES, random_model
from tests.trellis.oracle import KINDS, problems
from trellisd import HMM, FixedLagDecoder, InvalidRequest, decode_batch, decode_path, posterior
from trellisd.trellis import checkpoint as tokens


def plain_surprise(model, scores):
    with np.errstate(divide="ignore"):
        prior, moves = np.log(model.initial), np.log(model.transitions)
    found = []
    for row in scores:
        evidence = logsumexp(prior + row)
        found.append(None if evidence == -math.inf else -evidence)
        belief = row - logsumexp(row) if found[-1] is None else prior + row - evidence
        prior = logsumexp(belief[:, np.newaxis] + moves, axis=0)
    return found


def random_chain(random, states, holes):
    moves = random.dirichlet(np.ones(states), states) * (random.random((states, states)) >= holes)
    moves += np.eye(states) * 0.5
    return HMM(None, moves / moves.sum(axis=1, keepdims=True), random.dirichlet(np.ones(states)))


def random_scores(random, steps, states, spread):
    scores = random.normal(0, spread, (steps, states))
    scores[random.random(scores.shape) < 0.2] = -math.inf
    scores[range(steps), random.integers(states, size=steps)] = random.normal(0, spread, steps)
    scores[random.random(steps) < 0.1] = 0
    return scores


@pytest.mark.parametrize("states", [1, 2, 3, 4, 5, 8, 9, 16, 17, 40])
@pytest.mark.parametrize("holes", [0, 0.5, 0.9, 1])
def test_surprise_is_that_of_the_forward_algorithm(states, holes):
    random = np.random.default_rng(states)
    for spread in (1, 40, 900):
        model = random_chain(random, states, holes)
        scores = random_scores(random, 120, states, spread)
        found = decode_path(scores, model=model, surprise=True, on_break="restart").surprise
        expected = plain_surprise(model, scores)
        assert [each is None for each in found] == [each is None for each in expected]
        np.testing.assert_allclose(np.array(found, float), np.array(expected, float), 1e-10, 1e-10)
        assert {found[t] for t in np.flatnonzero(~scores.any(axis=1))} <= {0}

        # The same bits through a stream that is cut anywhere, and resumed at every cut.
        settings = {"model": model, "surprise": True, "lag": 3}
        decoder = FixedLagDecoder(**settings)
        for end in [*np.unique(random.integers(1, 120, 12)), 120]:
            first = decoder.next_index
            assert decoder.extend(scores[first:end]).surprise == found[first:end]
            decoder = FixedLagDecoder(checkpoint=decoder.checkpoint().token, **settings)


@pytest.mark.parametrize("shape", ["banded", "left to right", "with a reset", "dense"])
@pytest.mark.parametrize("apart", [0.1, 2, 30])
def test_many_states_with_readings_that_jump_where_no_move_leads(shape, apart):
    random, (i, j) = np.random.default_rng(0), np.indices((70, 70))
    onward = (j == i) | (j == i + 1)
    allowed = {
        "banded": abs(i - j) <= 2,
        "left to right": onward,
        "with a reset": onward | (j == 0),
    }
    moves = random.random((70, 70)) * allowed.get(shape, True)
    model = HMM(None, moves / moves.sum(axis=1, keepdims=True), np.eye(70)[0])
    readings = np.repeat([0, 3, 60, 10, 69], 30) * apart + random.normal(size=150)
    scores = -0.5 * (readings[:, None] - apart * np.arange(70)) ** 2
    found = decode_path(scores, model=model, surprise=True).surprise
    np.testing.assert_allclose(found, plain_surprise(model, scores), 1e-10, 1e-8)


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_it_sums_to_the_likelihood_whatever_the_decoder_does(family):
    model = random_model(family)
    readings = model.sample(1500, seed=1).observations.tolist()
    readings[7] = None
    whole = posterior(readings, model=model, surprise=True)
    assert sum(whole.surprise) == pytest.approx(-whole.log_likelihood, rel=1e-12)
    assert str(whole.surprise[7]) == "0.0"
    other = {"model": model, "surprise": True, "transition_weight": 3}
    assert posterior(readings, **other).surprise == whole.surprise
    other |= {"min_duration": 4}
    assert decode_batch([readings, readings[:9]], **other)[1].surprise == whole.surprise[:9]
    decoder = FixedLagDecoder(5, pin_commits=True, early_commit=True, **other)
    assert [decoder.push(each).surprise[0] for each in readings[:50]] == whole.surprise[:50]
    assert decoder.finish().surprise == []


def test_a_state_that_a_step_does_not_list_is_ruled_out():
    random = np.random.default_rng(0)
    model, scores = random_chain(random, 4, 0), random_scores(random, 300, 4, 2)
    steps = [
        [{"id": j, "score": row[j]} for j in (2, 0, 3, 1) if row[j] > -math.inf] for row in scores
    ]
    expected = decode_path(scores, model=model, surprise=True).surprise
    decoder = FixedLagDecoder(2, model=model, surprise=True)
    assert [decoder.push(step).surprise[0] for step in steps] == expected
    assert decode_path(steps, model=model, surprise=True).to_dict()["surprise"] == expected
    assert posterior(steps, model=model, surprise=True).surprise == expected


def test_refusals():
    with pytest.raises(InvalidRequest, match="surprise needs a model"):
        decode_path([[0, 1]], surprise=True)
    settings = {"model": HMM(None, [[0.9, 0.1], [0.1, 0.9]]), "surprise": True, "lag": 0}
    decoder, rows = FixedLagDecoder(**settings), np.array([[0, 1], [2, 0], [0, math.nan]])
    decoder.push(rows[0])
    with pytest.raises(InvalidRequest, match="Step 2"):
        decoder.extend(rows[1:])
    assert decoder.push(rows[1]).surprise == decode_path(rows[:2], **settings).surprise[1:]
    for row in [], [1], [1, math.nan], [1, -1], [math.inf, 1], [-math.inf, -math.inf], [0, 0]:
        snapshot = tokens.read_token(decoder.checkpoint().token)
        token = tokens.write_token(msgspec.structs.replace(snapshot, belief=tokens.pack(row)))
        with pytest.raises(InvalidRequest, match="damaged"):
            FixedLagDecoder(checkpoint=token, **settings)


def assert_drawn_from(drawn, log_weights):
    counts, whole = Counter(map(tuple, drawn)), logsumexp(list(log_weights.values()))
    assert counts.keys() <= log_weights.keys()
    expected = np.exp(np.array(list(log_weights.values())) - whole) * len(drawn)
    seen, common = np.array([counts[path] for path in log_weights]), expected > 5
    assert seen[~common].sum() <= 1.5 * expected[~common].sum() + 15
    if common.sum() > 1:
        scaled = expected[common] * seen[common].sum() / expected[common].sum()
        assert chisquare(seen[common], scaled).pvalue > 1e-4


@pytest.mark.parametrize("kind", KINDS)
def test_paths_are_drawn_in_proportion_to_their_weight(kind):
    for problem in problems(kind, 4, [3], [4]):
        if weights := {tuple(problem.ids(path)): total for total, path in problem.all_paths()}:
            settings = {"states": ["s0", "s1", "s2"]} | problem.settings
            drawn = posterior(problem.data, paths=2000, seed=0, **settings).paths
            assert_drawn_from(drawn, weights)


@pytest.mark.parametrize("holes", [0, 0.5])
def test_paths_of_a_model(holes):
    random = np.random.default_rng(3)
    model, scores = random_chain(random, 3, holes), random.normal(size=(4, 3))
    weights = {}
    for path in itertools.product(range(3), repeat=4):
        if prior := model.initial[path[0]] * model.transitions[path[:-1], path[1:]].prod():
            weights[tuple(map(str, path))] = math.log(prior) + scores[range(4), path].sum()
    found = posterior(scores, model=model, paths=5000, seed=1)
    assert_drawn_from(found.paths, weights)
    assert posterior(scores, model=model, paths=20, seed=1).paths == found.paths[:20]
    assert posterior(scores, model=model, paths=20, seed=2).paths != found.paths[:20]
    assert np.array_equal(posterior(scores, model=model).smoothed, found.smoothed)
