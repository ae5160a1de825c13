"""`flush` against plain renderings of its definition."""

import itertools
import math
import random

import numpy as np
import pytest
from scipy.special import logsumexp

from tests.trellis.oracle import INF, KINDS, as_tuples, problems
from trellisd import FixedLagDecoder, InvalidRequest, MatrixCost, NoPath, SwitchCost


def random_flushes(rng, steps):
    """After which steps to flush, and through which."""
    return {
        t: rng.choice([None, rng.randint(max(t - 4, 0), t + 1)])
        for t in range(steps)
        if rng.random() < 0.35
    }


def run(steps, flushes, settings, times=None, decoder=None):
    """Each reply, with the number of steps taken in and the checkpoint after it."""
    decoder = decoder or FixedLagDecoder(**settings)
    for t in range(decoder.next_index, len(steps)):
        yield decoder.push(steps[t], time=times and times[t]), decoder.checkpoint()
        if t in flushes:
            yield decoder.flush(flushes[t]), decoder.checkpoint()
    yield decoder.finish(), None


def records_of(replies):
    return [record for commits, _ in replies for record in commits.steps]


def assert_resumes(steps, flushes, settings, replies, times=None):
    """From any checkpoint, the flushes that came before it need not be repeated."""
    records = records_of(replies)
    for commits, (index, token) in replies[:-1]:
        decoder = FixedLagDecoder(checkpoint=token, **settings)
        last = commits.next_index - 1
        later = {t: through for t, through in flushes.items() if t >= last}
        assert records_of(run(steps, later, settings, times, decoder)) == records[index:]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("pin", [False, True])
def test_every_transition(kind, pin):
    for n, problem in enumerate(problems(kind, 12, [2, 3, 5, 34], [11])):
        lag, flushes, commits = [1, 2, 4, 50][n // 2 % 4], random_flushes(random.Random(n), 11), []
        previews = []
        for t in range(11):
            if t - lag == len(commits):
                commits.append(problem.guess(commits, t + 1, pin, True)[0])
            previews.append(problem.ids(commits + problem.guess(commits, t + 1, pin, True)))
            if t in flushes:
                stop = None if flushes[t] is None else max(flushes[t] + 1, len(commits))
                commits = (commits + problem.guess(commits, t + 1, pin, True))[:stop]
                previews.append(problem.ids(commits + problem.guess(commits, t + 1, pin, True)))
        commits += problem.guess(commits, 11, pin, True)

        settings = {"lag": lag, "pin_commits": pin, "preview": True, **problem.settings}
        replies = list(run(problem.data, flushes, settings))
        assert as_tuples(records_of(replies)) == problem.records(commits)
        for (reply, _), preview in zip(replies, previews, strict=False):
            assert reply.preview == preview[reply.first_index + len(reply.state_ids) :]
        settings |= {"early_commit": n % 2 == n // 2 % 2, "confidence": True}
        replies = list(run(problem.data, flushes, settings))
        assert as_tuples(records_of(replies)) == problem.records(commits)
        if n % 3 == 0:
            assert_resumes(problem.data, flushes, settings, replies)


class Enumerated:
    """One unbroken sequence under `min_duration`, decoded by trying every path."""

    def __init__(self, scores, costs, initial, duration):
        self.scores, self.costs, self.initial, self.duration = scores, costs, initial, duration

    def follow(self, path, first=1):
        """The moves' total from step `first` on, where a forbidden move begins a new run."""
        total, age = 0.0, 1
        for t in range(1, len(path)):
            stays = path[t] == path[t - 1]
            cost = self.costs[t][path[t - 1], path[t]] if stays or age >= self.duration else INF
            age = age + 1 if stays and cost < INF else 1
            total -= cost if t >= first else 0
        return total

    def total(self, path, first=0):
        own = sum(self.scores[t][path[t]] for t in range(first, len(path)))
        return own + self.follow(path, max(first, 1)) - (0 if first else self.initial[path[0]])

    def paths(self, end, prefix=()):
        states = range(len(self.initial))
        return [(*prefix, *rest) for rest in itertools.product(states, repeat=end - len(prefix))]

    def guess(self, commits, end, pin, reach):
        """Rules 1 and 2, where a forbidden move up to step `reach` calls for a bridge."""
        k = len(commits)
        onward = [path for path in self.paths(end, commits) if self.total(path, k) > -INF]
        if pin:
            return max(onward, key=lambda path: self.total(path, k))
        best = (*commits, *max(self.paths(end), key=self.total)[k:])
        bridges = [path for path in onward if path[-1] == best[-1]]
        if k and bridges and self.total(best[:reach], k) == -INF:
            return max(bridges, key=lambda path: self.total(path, k))
        return best

    def confidence(self, t, state, end):
        totals = {path: self.total(path) for path in self.paths(end)}
        own = [total for path, total in totals.items() if path[t] == state]
        return math.exp(logsumexp(own) - logsumexp(list(totals.values())))

    def stream(self, lag, pin, flushes):
        commits, steps = (), len(self.scores)
        for t in range(steps):
            if t - lag == len(commits):
                commits = self.guess(commits, t + 1, pin, t - lag + 1)[: t - lag + 1]
            if t in flushes:
                stop = None if flushes[t] is None else max(flushes[t] + 1, len(commits))
                commits = self.guess(commits, t + 1, pin, None)[:stop]
        return self.guess(commits, steps, pin, None)


@pytest.mark.parametrize("duration", [1, 2, 3])
@pytest.mark.parametrize("pin", [False, True])
@pytest.mark.parametrize("early", [False, True])
def test_every_setting(duration, pin, early):
    for seed in range(10):
        rng, (states, steps) = np.random.default_rng(seed), [(2, 7), (3, 5)][seed % 2]
        scores, costs = rng.normal(0, 2, (steps, states)), rng.random((states, states))
        costs[0, 1] = INF if seed % 3 == 0 else costs[0, 1]
        plain = Enumerated(scores, [costs] * steps, [0] * states, duration)
        lag, flushes = 1 + seed % 4, random_flushes(random.Random(seed), steps)
        settings = {"lag": lag, "transition": MatrixCost(costs), "min_duration": duration}
        settings |= {"pin_commits": pin, "early_commit": early, "confidence": True}
        replies = list(run(scores, flushes, settings))
        found = tuple(int(record.state_id) for record in records_of(replies))
        assert found == plain.stream(lag, pin, flushes)
        for commits, _ in replies:
            for record in commits.steps:
                expected = plain.confidence(record.index, found[record.index], commits.next_index)
                assert record.confidence == pytest.approx(expected)
        assert_resumes(scores, flushes, settings, replies)


def test_later_steps_keep_the_evidence_and_wait_their_turn():
    decoder = FixedLagDecoder(2, transition=SwitchCost(4))
    assert decoder.flush().state_ids == []
    decoder.extend([[3, 0], [3, 0]])
    assert decoder.flush(through=0).state_ids == ["0"]
    assert decoder.flush(through=0).state_ids == []
    assert decoder.flush(through=10**30).state_ids == ["0"]
    assert [decoder.push([0, 1]).state_ids for _ in range(3)] == [[], [], ["0"]]
    with pytest.raises(InvalidRequest, match="through is -1"):
        decoder.flush(-1)


def test_a_step_that_the_flushed_pin_cannot_reach_is_the_one_refused():
    decoder = FixedLagDecoder(5, transition=SwitchCost(None), pin_commits=True, on_break="error")
    decoder.push([1, 0])
    decoder.flush()
    with pytest.raises(NoPath, match="step 1"):
        decoder.push([None, 0])
    decoder.push([0, 5])
    assert decoder.finish().state_ids == ["0"]
