"""`min_duration`, `n_best` and `confidence` against the enumeration of all paths."""

import itertools
import math

import numpy as np
import pytest

from tests.trellis.oracle import INF, KINDS, as_tuples, problems
from trellisd import FixedLagDecoder, MatrixCost, NoPath, SwitchCost, decode_path
from trellisd.trellis import Settings, forward_backward

every_kind = pytest.mark.parametrize("kind", KINDS)
durations = pytest.mark.parametrize("duration", [1, 2, 3])


def small_and_wide(kind):
    return itertools.chain(problems(kind, 25, [1, 2, 3], [1, 4, 6]), problems(kind, 4, [33], [2]))


@every_kind
@pytest.mark.parametrize("duration", [2, 3, 9])
def test_min_duration_is_exact(kind, duration):
    for problem in small_and_wide(kind):
        settings = {"min_duration": duration, **problem.settings}
        if paths := problem.all_paths(duration=duration):
            found = decode_path(problem.data, **settings)
            assert found.total_score == paths[0][0] == problem.total(found.indices, duration)
            assert as_tuples(found.steps) == problem.records(found.indices.tolist())
        else:
            with pytest.raises(NoPath):
                decode_path(problem.data, **settings)


@every_kind
@pytest.mark.parametrize("pin", [False, True])
def test_a_stream_keeps_min_duration_within_each_segment(kind, pin):
    for n, problem in enumerate(problems(kind, 30, [2, 3, 34], [25])):
        duration, lag = 2 + n % 3, n // 2 % 6
        settings = {"min_duration": duration, "pin_commits": pin, **problem.settings}
        found = decode_path(problem.data, lag=lag, **settings)
        for first, end in itertools.pairwise([0, *found.breaks, len(found)]):
            runs = [len(list(run)) for _, run in itertools.groupby(found.state_ids[first:end])]
            assert min(runs[:-1], default=duration) >= duration
            path = found.indices
            assert all(problem.costs[t][path[t - 1]][path[t]] < INF for t in range(first + 1, end))
        if kind == "free" and isinstance(problem.data[0][0], int | None) and pin:
            assert all(problem.steps[t][found.indices[t - 1]][1] == -INF for t in found.breaks)
        if not pin:
            early = decode_path(problem.data, lag=lag, early_commit=True, **settings)
            assert early.steps == found.steps
        full = decode_path(problem.data, on_break="restart", **settings | {"pin_commits": False})
        assert decode_path(problem.data, lag=24, **settings).steps == full.steps


def test_leaving_a_run_too_soon_is_bridged():
    scores = [[3, 0], [0, 1], [0, 9], [0, 9], [0, 1]]
    found = decode_path(scores, lag=1, min_duration=3, transition=SwitchCost(0))
    assert (found.state_ids, found.breaks) == (["0", "1", "1", "1", "1"], [1])
    scores = [[3, 0], [0, 1], [0, 1], [0, 9], [0, 1]]
    found = decode_path(scores, lag=2, min_duration=3, transition=SwitchCost(0))
    assert (found.state_ids, found.breaks) == (["0", "0", "0", "1", "1"], [])


@every_kind
@durations
def test_n_best_is_exact_distinct_and_in_order(kind, duration):
    for n, problem in enumerate(small_and_wide(kind)):
        wanted = [2, 7, 1000][n % 3]
        if paths := problem.all_paths(duration=duration)[:wanted]:
            best = decode_path(
                problem.data, n_best=wanted, min_duration=duration, **problem.settings
            )
            found = [best, *best.alternatives]
            assert [path.total_score for path in found] == [total for total, _ in paths]
            assert all(problem.total(p.indices, duration) == p.total_score for p in found)
            assert len({tuple(path.state_ids) for path in found}) == len(found)
            assert duration > 1 or best.indices.tolist() == paths[0][1]


def share(paths, t, j):
    weights = [math.exp(total - paths[0][0]) for total, _ in paths]
    return sum(w for w, (_, path) in zip(weights, paths, strict=True) if path[t] == j) / sum(
        weights
    )


@every_kind
@durations
def test_confidence_sums_over_the_paths_seen_at_the_commit(kind, duration):
    for n, problem in enumerate(small_and_wide(kind)):
        steps = len(problem.data)
        seen = [problem.all_paths(end, duration) for end in range(1, steps + 1)]
        if not seen[-1]:
            continue
        settings = {"confidence": True, "min_duration": duration, **problem.settings}
        full = decode_path(problem.data, **settings)
        for t, record in enumerate(full.steps):
            assert record.confidence == pytest.approx(share(seen[-1], t, full.indices[t]))
        decoder = FixedLagDecoder(n % 3, early_commit=n % 4 > 1, pin_commits=n % 5 > 2, **settings)
        replies = [*map(decoder.push, problem.data), decoder.finish()]
        for reply in replies:
            for record in reply.steps:
                j = [i for i, _ in problem.steps[record.index]].index(record.state_id)
                expected = share(seen[reply.next_index - 1], record.index, j)
                assert record.confidence == pytest.approx(expected)


@pytest.mark.parametrize("lag", [None, 1, 9])
def test_confidence_starts_afresh_at_a_step_that_no_path_reaches(lag):
    scores = [[1, 0, None, None], [1, 0, None, None], [None, None, 0, 3]]
    found = decode_path(
        scores, lag=lag, transition=SwitchCost(None), on_break="restart", confidence=True
    )
    expected = [1 / (1 + math.exp(-gap)) for gap in (2, 2, 3)]
    assert [record.confidence for record in found.steps] == pytest.approx(expected)


@pytest.mark.parametrize("states", [2, 40])
@pytest.mark.parametrize("dense", [False, True])
def test_evidence_far_beyond_the_range_of_a_float_can_be_overturned(states, dense):
    scores = np.full((2, states), -9000.0)
    scores[0, :2], scores[1, :2] = [0, -5000], [-5001, 0]
    transition = MatrixCost(np.where(np.eye(states), 0, 1e5)) if dense else SwitchCost(None)
    found = forward_backward(Settings(transition=transition), scores)
    assert found.log_likelihood == pytest.approx(-5000 + math.log1p(math.exp(-1)), rel=1e-14)
    assert found.smoothed[:, 1] == pytest.approx(1 / (1 + math.exp(-1)))
    assert found.filtered[0, 0] == 1


def test_a_long_lag_gives_the_confidence_of_the_steps_seen():
    scores = np.random.default_rng(0).normal(size=(700, 3))
    settings = {"transition": SwitchCost(1), "confidence": True}
    found = decode_path(scores, lag=300, **settings).steps
    for t in (0, 150, 399, 699):
        assert found[t] == decode_path(scores[: t + 301], **settings).steps[t]
