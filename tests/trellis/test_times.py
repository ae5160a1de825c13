"""Times, `max_gap`, `segments` and moves that vary. The oracle is built on SciPy's `expm`."""

import itertools
import math
import random
from datetime import UTC, datetime

import msgspec
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax

from tests.hmm import random_models
from tests.hmm.timed_models import log_alpha, move, random_model
from tests.trellis.oracle import KINDS, problems
from tests.trellis.test_checkpoint import options
from tests.trellis.test_flush import Enumerated, assert_resumes, random_flushes, records_of, run
from trellisd import (
    HMM,
    FixedLagDecoder,
    InvalidRequest,
    SwitchCost,
    decode_batch,
    decode_path,
    posterior,
    tune,
)
from trellisd.streams import Pace, Session
from trellisd.trellis import Settings, decode
from trellisd.trellis import checkpoint as tokens
from trellisd.wire.codec import write_json

RATES = ["dense", "sparse", "absorbing", "defective", "stiff"]
SHAPES = [(kind, 0, True) for kind in RATES] + [("sparse", 2, True), ("sparse", 2, False)]


def example(seed, states, steps, kind="dense", covariates=0, timed=True, ticks=False):
    """A model, readings that carry its covariates, times, scores and each step's costs."""
    rng = np.random.default_rng(seed)
    model = random_model(rng, states, kind, covariates, timed)
    gaps = rng.exponential(size=steps) * (rng.random(steps) > 0.1)
    times = np.cumsum(np.ceil(gaps * 4) / 4 if ticks else gaps)
    z = rng.normal(size=(steps, covariates))
    readings = np.column_stack([rng.uniform(-1, 2 * states - 1, steps), z])
    with np.errstate(divide="ignore"):
        gaps = np.diff(times, prepend=times[0])
        costs = [-np.log(move(model, gap, row)) for gap, row in zip(gaps, z, strict=True)]
    scores = -0.5 * ((readings[:, :1] - 2 * np.arange(states)) ** 2 + math.log(2 * math.pi))
    return model, readings, times.tolist(), scores, costs


def viterbi(initial, scores, costs):
    row, back = scores[0] - initial, []
    for own, cost in zip(scores[1:], costs[1:], strict=True):
        offers = row[:, None] - cost
        row = offers.max(axis=0) + own
        back.append(offers.argmax(axis=0))
    path = [int(row.argmax())]
    for sources in reversed(back):
        path.append(int(sources[path[-1]]))
    return path[::-1], row.max()


@pytest.mark.parametrize(("kind", "covariates", "timed"), SHAPES)
@pytest.mark.parametrize("states", [2, 4, 9])
def test_paths_and_likelihoods_agree_with_scipy(kind, covariates, timed, states):
    for seed in range(2):
        model, readings, times, scores, costs = example(
            seed, states, 90, kind, covariates, timed, ticks=seed == 1
        )
        path, total = viterbi(model.initial_costs, scores, costs)
        given = {"model": model, "times": times, "surprise": True}
        found = decode_path(readings, **given)
        assert found.indices.tolist() == path
        assert found.total_score == pytest.approx(total)
        paid = [costs[t][path[t - 1], path[t]] for t in range(1, 90)]
        assert [each.transition_cost for each in found.steps[1:]] == pytest.approx(paid, abs=1e-7)
        assert decode_path(readings, lag=90, **given).steps == found.steps

        for max_gap in (None, 1.5):
            alpha = log_alpha(model, scores, times, readings[:, 1:], max_gap or math.inf)
            result = posterior(readings, max_gap=max_gap, **given)
            assert -np.cumsum(result.surprise) == pytest.approx(logsumexp(alpha, axis=1))
            assert result.log_likelihood == pytest.approx(logsumexp(alpha[-1]))
            assert result.filtered == pytest.approx(softmax(alpha, axis=1), abs=1e-7)
            sure = decode_path(readings, max_gap=max_gap, confidence=True, **given)
            assert sure.confidences == pytest.approx(result.smoothed[range(90), sure.indices])


@pytest.mark.parametrize(("kind", "covariates", "timed"), SHAPES)
def test_every_setting_on_moves_that_vary(kind, covariates, timed):
    for n in range(21):
        model, readings, times, scores, costs = example(n, 3, 5, kind, covariates, timed)
        weight, chosen = [1, 0.5, 0][n // 3 % 3], options(n)
        costs = [np.where(np.isinf(each), each, weight * np.nan_to_num(each)) for each in costs]
        plain = Enumerated(scores, costs, weight * model.initial_costs, chosen["min_duration"])
        settings = {"model": model, "transition_weight": weight}
        flushes = random_flushes(random.Random(n), 5)
        replies = list(run(readings, flushes, settings | chosen, times))
        found = tuple(int(record.state_id) for record in records_of(replies))
        assert found == plain.stream(chosen["lag"], chosen["pin_commits"], flushes)
        assert_resumes(readings, flushes, settings | chosen, replies, times)

        best = decode_path(readings, times=times, n_best=4, min_duration=plain.duration, **settings)
        totals = sorted(filter(math.isfinite, map(plain.total, plain.paths(5))), reverse=True)
        assert [p.total_score for p in [best, *best.alternatives]] == pytest.approx(totals[:4])


@pytest.mark.parametrize("n", range(14))
def test_a_long_stream_has_the_same_bits_however_it_is_cut_and_resumed(n):
    rng, states = random.Random(n), [3, 40][n % 7 == 3]
    model, readings, times, *_ = example(n, states, 1, *SHAPES[n % 7])
    readings = np.random.default_rng(n).normal(2, 2, (600, readings.shape[1]))
    readings[1:][np.random.default_rng(n).random(readings[1:].shape) < 0.2] = math.nan
    times = np.cumsum([rng.choice([0, 0.5, 1, 1, 1, 3]) for _ in readings]).tolist()
    settings = {"model": model, "surprise": True, "max_gap": [None, 2][n % 2], **options(n)}
    whole, records = decode_path(readings, times=times, **settings), []
    decoder = FixedLagDecoder(**settings)
    while (first := decoder.next_index) < 600:
        rows = slice(first, first + rng.choice([1, 2, 9, 150]))
        commits = decoder.extend(readings[rows], times=times[rows])
        assert commits.surprise == whole.surprise[rows]
        records += commits.steps
        if rng.random() < 0.3:
            decoder = FixedLagDecoder(checkpoint=decoder.checkpoint().token, **settings)
    assert records + decoder.finish().steps == whole.steps
    session = Session(Settings(**settings), None, 0)
    reply = session.take("observations", readings, 0, Pace(piece=70), times)
    assert (reply.steps + session.finish().steps, reply.surprise) == (whole.steps, whole.surprise)


def test_blocks_of_a_long_sequence_find_their_own_moves():
    model, *_ = example(0, 40, 1, timed=False, covariates=1)
    readings = np.random.default_rng(0).normal([40, 0], [20, 1], (2000, 2))
    scores = model.emission.score(readings[:, :1].copy())
    path, total = viterbi(model.initial_costs, scores, model.step_costs(None, readings[:, 1:]))
    for lag in (None, 1000):
        found = decode_path(readings, model=model, lag=lag)
        assert (found.indices.tolist(), found.total_score) == (path, pytest.approx(total))


def test_candidate_lists_under_a_timed_model():
    model, _, times, scores, _ = example(0, 4, 400)
    scores[::3, 1] = -math.inf
    steps = [[{"id": j, "score": r[j]} for j in (3, 1, 0, 2) if r[j] > -math.inf] for r in scores]
    settings = {"model": model, "max_gap": 2, "lag": 3, "min_duration": 2}

    expected = decode(Settings(**settings), scores, "scores", times).steps
    assert decode(Settings(**settings), steps, "steps", times).steps == expected
    decoder = FixedLagDecoder(**settings)
    found = [decoder.push(s, "steps", time=t).steps for s, t in zip(steps, times, strict=True)]
    assert [*itertools.chain(*found), *decoder.finish().steps] == expected


def assert_decoded_apart(data, firsts, settings):
    """A gap over `max_gap` before each of `firsts` must do what separate calls do."""
    times = [t + 10 * sum(t >= first for first in firsts) for t in range(len(data))]
    whole = decode_path(data, times=times, max_gap=1, **settings)
    bounds = list(itertools.pairwise([0, *firsts, len(data)]))
    parts = [decode_path(data[a:b], **settings) for a, b in bounds]
    fields = ("state_id", "score", "transition_cost", "confidence")
    for name in fields:
        apart = [getattr(record, name) for part in parts for record in part.steps]
        assert [getattr(record, name) for record in whole.steps] == apart
    inner = [a + t for (a, _), part in zip(bounds, parts, strict=True) for t in part.breaks]
    assert whole.breaks == sorted([*firsts, *inner])
    assert whole.total_score == pytest.approx(sum(part.total_score for part in parts))
    assert set(firsts) <= {segment.first_index for segment in whole.segments}
    if settings.get("surprise"):
        assert whole.surprise == [each for part in parts for each in part.surprise]
    if settings.get("lag") is not None and len(data) < 50:
        settings = settings | {"max_gap": 1}
        replies = list(run(data, {}, settings, times))
        assert records_of(replies) == whole.steps
        assert all(replies[first][1].next_index >= first for first in firsts)
        assert_resumes(data, {}, settings, replies, times)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "function"])
def test_after_a_long_gap_the_sequence_begins_anew(kind):
    for n, problem in enumerate(problems(kind, 14, [2, 3, 5, 34], [10])):
        firsts = sorted(random.Random(n).sample(range(1, 10), 3))
        settings = problem.settings | options(n) | {"on_break": "restart"}
        assert_decoded_apart(problem.data, firsts, settings)
        full = {"lag": None, "pin_commits": False, "early_commit": False}
        assert_decoded_apart(problem.data, firsts, settings | full)


@pytest.mark.parametrize("family", ["diagonal", "autoregressive"])
@pytest.mark.parametrize("lag", [None, 4])
def test_under_a_model_it_pays_initial_and_forgets_earlier_readings(family, lag):
    model = random_models.random_model(family)
    readings = model.sample(25_000, seed=0).observations
    settings = {"model": model, "lag": lag, "surprise": True}
    assert_decoded_apart(readings, [1, 2, 700, 10_922, 10_923, 24_999], settings)
    assert_decoded_apart(readings[:20], [1, 2, 9, 19], settings)


def test_alternatives_posteriors_and_drawn_paths_span_a_gap():
    scores, times = np.random.default_rng(0).normal(size=(4, 2)), [0, 1, 5, 6]
    plain = {"transition": SwitchCost(1), "n_best": 16}
    halves = [decode_path(half, **plain) for half in (scores[:2], scores[2:])]
    totals = [[each.total_score for each in [half, *half.alternatives]] for half in halves]
    totals = sorted(map(sum, itertools.product(*totals)), reverse=True)
    whole = decode_path(scores, times=times, max_gap=3, **plain)
    assert [each.total_score for each in [whole, *whole.alternatives]] == pytest.approx(totals)
    for transition in SwitchCost(1), {"type": "matrix", "costs": [[0, 1], [1, 0]]}:
        given = {"transition": transition, "paths": 3000, "seed": 0, "forecast": 1}
        result = posterior(scores, times=times, max_gap=3, **given)
        apart = posterior(scores[2:], **given)
        assert result.log_likelihood == pytest.approx(logsumexp(totals))
        assert result.smoothed[2:] == pytest.approx(apart.smoothed)
        assert result.forecast.states == pytest.approx(apart.forecast.states)
        drawn = np.array(result.paths, int)
        assert abs(np.corrcoef(drawn[:, 1], drawn[:, 2])[0, 1]) < 0.06


def test_a_gap_is_no_error_even_where_initial_rules_the_step_out():
    model = HMM(None, [[0.5, 0.5], [0, 1]], [1, 0])
    path = decode_path([[0, 0], [None, 0]], model=model, times=[0, 9], max_gap=1, surprise=True)
    assert (path.state_ids, path.breaks, path.surprise) == (["0", "1"], [1], [0, None])


@pytest.mark.parametrize("kind", RATES)
def test_a_microsecond_and_ten_years(kind):
    model = random_model(np.random.default_rng(0), 4, kind)
    times = ["2020-01-01T00:00:00", "2020-01-01T00:00:00.000001", "2030-01-01", "2030-01-01"]
    given = {"model": model, "times": times, "surprise": True}
    path, result = (
        decode_path([0, 6, 6, 6], confidence=True, **given),
        posterior([0, 6, 6, 6], **given),
    )
    assert np.isfinite([path.total_score, *path.confidences, *result.smoothed.ravel()]).all()
    assert sum(path.surprise) == pytest.approx(-result.log_likelihood)


def test_times_are_echoed_as_given_and_segments_are_runs():
    scores = [[1, 0], [1, 0], [0, 1], [0, 1], [0, 1]]
    text = ["2026-01-01 08:00", "2026-01-01T09:01+01:00", *(f"2026-01-0{d}" for d in (2, 2, 9))]
    native = [datetime(2026, 1, day, tzinfo=UTC) for day in (1, 1, 2, 2, 9)]
    for times in [0, 1.5, 2, 2, 10**6], text, native:
        path = decode_path(scores, times=times, max_gap=5 * 86_400, segments=True)
        assert [repr(record.time) for record in path.steps] == list(map(repr, times))
        runs = [("0", 0, 2, *times[:2]), ("1", 2, 2, *times[2:4]), ("1", 4, 1, times[4], times[4])]
        assert list(map(msgspec.structs.astuple, path.to_dict()["segments"])) == runs
    for times in pd.Series(native), np.array([str(t)[:10] for t in native], "M8[ns]"):
        assert b'"time":"2026-01-09T00:00:00' in write_json(
            decode_path(scores, times=times).to_dict()
        )
    listed = [[{"id": "a", "score": 0}], [{"id": "b", "score": 0}, {"id": "a", "score": 1}]]
    assert [each.to_dict() for each in decode_path(listed).segments] == [
        {"state_id": "a", "first_index": 0, "steps": 2}
    ]
    assert "segments" not in decode_path(listed).to_dict()


def test_batches_and_tuning_take_times():
    model, readings, times, *_ = example(0, 3, 200)
    found = decode_batch([readings, readings[:9]], times=[times, times[-9:]], model=model)
    assert found[1].steps == decode_path(readings[:9], times=times[-9:], model=model).steps
    with pytest.raises(InvalidRequest, match="Sequence 1: There are 200 times for 9 steps"):
        decode_batch([readings, readings[:9]], times=[times, times], model=model)
    given = {"model": model, "times": times, "max_gap": 2}
    (row,) = tune(readings, lags=[0], weights=[3], **given).rows
    full, quick = (decode_path(readings, transition_weight=3, lag=n, **given) for n in (None, 0))
    assert row.agreement == np.mean(full.indices == quick.indices) < 1


def test_what_cannot_apply_is_refused():
    timed, driven = example(0, 2, 1)[0], example(0, 2, 1, covariates=1, timed=False)[0]
    for settings, message in [
        ({"model": timed}, "Give times"),
        ({"max_gap": 1}, "max_gap needs times"),
        ({"max_gap": -1, "times": [0, 1]}, "max_gap is -1"),
        ({"times": [1, 0]}, "time at step 1"),
        ({"times": [1]}, "1 times for 2 steps"),
    ]:
        for call in decode_path, posterior, tune:
            with pytest.raises(InvalidRequest, match=message):
                call(np.zeros((2, 1)), **settings)
    with pytest.raises(InvalidRequest, match="Send observations"):
        FixedLagDecoder(1, model=driven).push([0, 0], "scores")
    with pytest.raises(InvalidRequest, match="segments needs a whole sequence"):
        FixedLagDecoder(1, segments=True)


@pytest.mark.parametrize("first", ["1970-01-13T03:16:15", "2027-01-04T08:00:00"])
def test_dates_give_the_same_bits_pushed_one_at_a_time(first):
    model, readings, times, *_ = example(0, 3, 50)
    dates = (np.datetime64(first) + (np.array(times) * 1e6).astype("m8[us]")).astype(str).tolist()
    replies = run(readings, {}, {"model": model, "lag": 2}, dates)
    assert records_of(replies) == decode_path(readings, model=model, lag=2, times=dates).steps


def test_a_number_after_dates_is_refused_as_such():
    decoder = FixedLagDecoder(0)
    decoder.push([0, 1], time="2027-01-04T08:00:00")
    with pytest.raises(InvalidRequest, match="began with dates"):
        decoder.push([0, 1], time=5)


@pytest.mark.parametrize("resumed", [False, True])
def test_a_refused_time_changes_nothing(resumed):
    decoder = FixedLagDecoder(0, max_gap=3)
    decoder.push([0, 1], time=5)
    if resumed:
        decoder = FixedLagDecoder(0, max_gap=3, checkpoint=decoder.checkpoint().token)
    for time in 4, None, "2026-01-01", math.nan, True:
        with pytest.raises(InvalidRequest):
            decoder.push([0, 1], time=time)
    with pytest.raises(InvalidRequest, match="Step 2"):
        decoder.extend(np.array([[0, 1], [0, math.nan]]), times=[50, 60])
    (record,) = decoder.push([0, 1], time=6).steps
    assert (record.index, record.time, record.is_break) == (1, 6, False)
    for numbers in [], [1, 2], [math.nan]:
        snapshot = tokens.read_token(decoder.checkpoint().token)
        snapshot.conditions = tokens.pack(numbers)
        with pytest.raises(InvalidRequest, match="damaged"):
            FixedLagDecoder(0, max_gap=3, checkpoint=tokens.write_token(snapshot))
