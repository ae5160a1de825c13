"""Where EM starts. Each start is a guess at the state of every step, which is then counted.

No one kind of guess suits all data, so they take turns: readings that are alike, stretches whose
readings are alike in distribution, and chance.
"""

import math
from functools import cached_property

import numpy as np

from trellisd.compiled import Ints, Matrix, Sizes
from trellisd.emissions.draws import choose
from trellisd.learning.kernels.clusters import cluster
from trellisd.learning.kernels.structs import Run
from trellisd.learning.task import Task

Random = np.random.Generator


class Starts:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.own_points = [learner.points() for learner in task.learners]
        columns = zip(task.series.values.T, task.series.columns.symbols, strict=True)
        ranks = [_ranks(codes) for codes, symbols in columns if symbols]
        # Alike readings get one of a few `codes`, and lie close among the `points`.
        self.points: Matrix | None = None
        self.codes = ranks[0] % 64 if ranks else np.zeros(len(task.series), np.int32)
        if len(ranks) > 1 or any(each.size for each in self.own_points):
            marks = [rank[:, None] == np.arange(min(int(rank.max()) + 1, 8)) for rank in ranks]
            self.points = np.hstack([*self.own_points, *marks])
            kinds = min(4 * task.states * task.components, 32)
            self.codes = cluster(self.points, kinds, task.options.random(0), careful=False)
        self.kinds = int(self.codes.max()) + 1

    def fresh(self, number: int) -> Run:
        task = self.task
        random = task.options.random(1, task.states, number)
        if number < 2 and np.isin(np.arange(task.states), task.labels).all():
            # The labelled steps alone, or with each label held until the next.
            latest = np.maximum.accumulate(
                np.where(task.labels < 0, 0, np.arange(len(task.labels)))
            )
            return self._count(task.labels[latest] if number else task.labels, random)
        path = self._divide(slice(None), task.states, number, random)
        if task.start:  # its zeros and held fields tell states apart, so their names matter
            names = self._namings[number % 3]
            path = _renamed(path, names, task.states) if len(names) else path
        return self._count(_renamed(path, task.labels, task.states), random)

    @cached_property
    def _namings(self) -> list[Ints]:
        """States for the steps: as the start has them, in order of time, and none."""
        task, lengths = self.task, np.diff(self.task.bounds)
        steps = np.arange(len(task.series)) - np.repeat(task.bounds[:-1], lengths)
        in_time = steps * task.states // np.repeat(lengths, lengths)
        return [task.likeliest(task.new_run(task.start_values)), in_time, in_time[:0]]

    def along(self, path: Ints, number: int) -> Run:
        """From a given `path`. Starts differ only in their components."""
        return self._count(path, self.task.options.random(4, self.task.states, number))

    def rearranged(self, path: Ints, runner_up: Ints, order: Ints, number: int) -> Run:
        """Give up one state of a fitted `path`, and use it to split another.

        EM cannot do that itself, so it often ends with two states on one cluster and one on two.
        """
        task = self.task
        random = task.options.random(2, task.states, number)
        spare = order[min(random.geometric(0.6), task.states) - 1]
        path = np.where(path == spare, runner_up, path)
        sizes = np.bincount(path, minlength=task.states).astype(np.float64)
        if self.points is not None and number % 4 < 3:
            sizes *= _variances(self.points, path, sizes) + 1e-300
        steps = np.flatnonzero(path == random.choice(task.states, p=sizes / sizes.sum()))
        path[steps[self._divide(steps, 2, number, random) == 1]] = spare
        return self._count(path, random)

    def survey(self, run: Run) -> tuple[Ints, Ints, Ints]:
        """Each step's likeliest state and the next best, and states by how little they add."""
        task = self.task
        scores, responsibilities = task.weigh_states(run)
        path = responsibilities.argmax(axis=1)
        steps = np.arange(len(path))
        own = scores[steps, path]
        scores[steps, path] = -np.inf
        runner_up = scores.argmax(axis=1)
        losses = np.bincount(path, np.minimum(own - scores[steps, runner_up], 50), task.states)
        order = np.argsort(losses, kind="stable")
        return path.astype(np.int32), runner_up.astype(np.int32), order.astype(np.int32)

    def _divide(self, steps: slice | Sizes, count: int, number: int, random: Random) -> Ints:
        """Deal `steps` into `count` groups, in the way whose turn `number` is."""
        codes = self.codes[steps]
        if self.points is not None and number % 2 == 0:
            points = self.points[steps]
            if number % 4 == 2:
                points = points * random.exponential(size=points.shape[1])
            return cluster(points, count, random, careful=number % 8 < 4)
        longest = min(len(codes) // (3 * count), 2000)
        if number % 2 == 0 or number % 8 == 7 or longest < 2:
            return choose(random.dirichlet(np.full(count, 0.5), self.kinds), codes, random)
        length = round(math.exp(random.uniform(math.log(2), math.log(longest))))
        length = max(min(12, longest) if number == 1 else length, len(codes) // 50_000)
        stretches = (np.arange(len(codes)) + random.integers(length)) // length
        size = (stretches[-1] + 1) * self.kinds
        counts = np.bincount(stretches * self.kinds + codes, minlength=size).reshape(-1, self.kinds)
        return cluster(np.sqrt(counts / counts.sum(axis=1, keepdims=True)), count, random)[
            stretches
        ]

    def _count(self, path: Ints, random: Random) -> Run:
        task = self.task
        if len(task.labels):
            path = np.where(task.labels < 0, path, task.labels)
        picks = [
            _components(path, learner.components, points, random)
            for learner, points in zip(task.learners, self.own_points, strict=True)
        ]
        run = task.new_run(task.neutral)
        task.count_along(run, path, picks)
        # EM cannot leave a probability or a rate of 0, so they all move away from it.
        run.values += 0.1 * task.has_prior * (task.neutral - run.values)
        run.values[: task.states] = 1 / task.states
        task.constrain(run.values)
        task.monitor.advance(1)
        return run


def _ranks(codes: Matrix) -> Ints:
    """Each symbol's place among them by frequency, so that only rare ones need share a number."""
    _, kinds, counts = np.unique(np.nan_to_num(codes, nan=-1), False, True, True)
    ranks: Ints = np.argsort(np.argsort(-counts, kind="stable")).astype(np.int32)[kinds]
    return ranks


def _components(path: Ints, size: int, points: Matrix, random: Random) -> Ints:
    """Deal the steps of each state into its `size` components."""
    picks = path * size
    if size > 1:
        for state in np.unique(path[path >= 0]):
            steps = path == state
            picks[steps] += cluster(points[steps], size, random, random.random() < 0.5)
    return picks


def _variances(points: Matrix, path: Ints, sizes: Matrix) -> Matrix:
    """Of the points of each state, summed over the axes."""
    total = np.zeros(len(sizes))
    for column in points.T:
        means = np.bincount(path, column, len(sizes)) / np.maximum(sizes, 1)
        total += np.bincount(path, (column - means[path]) ** 2, len(sizes))
    return total / np.maximum(sizes, 1)


def _renamed(path: Ints, labels: Ints, count: int) -> Ints:
    """Renumber the groups of `path` to agree with the labels as far as they can."""
    if not len(labels):
        return path
    shared = np.zeros((count, count))
    np.add.at(shared, (path[labels >= 0], labels[labels >= 0]), 1)
    names = np.empty(count, np.int32)
    for _ in range(count):
        group, state = divmod(int(shared.argmax()), count)
        names[group] = state
        shared[group] = shared[:, state] = -1
    return names[path]
