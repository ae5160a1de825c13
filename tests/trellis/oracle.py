"""The decoders' definitions, written out as plainly as possible, and random problems for them."""

import itertools
import math
import random
from contextlib import suppress
from dataclasses import dataclass, field

INF = math.inf
KINDS = ["free", "switch", "absolute", "squared", "plane", "matrix", "graph", "given", "function"]


class Unreached(Exception):
    def __init__(self, step):
        self.step = step


@dataclass
class Problem:
    """`steps[t][j]` is (id, score). `costs[t][i][j]` is the cost of entering it from `i`."""

    steps: list
    costs: list
    data: list  # the same steps, as the decoders take them
    settings: dict = field(default_factory=dict)

    def ids(self, path):
        return [self.steps[t][j][0] for t, j in enumerate(path)]

    def gain(self, t, i, j):
        cost = self.costs[t][i][j]
        return -INF if cost == INF else self.steps[t][j][1] - self.weight * cost

    @property
    def weight(self):
        return self.settings["transition_weight"]

    def total(self, path, duration=1):
        runs = [len(list(run)) for _, run in itertools.groupby(self.ids(path))]
        if any(run < duration for run in runs[:-1]):
            return -INF
        moves = (self.gain(t, path[t - 1], path[t]) for t in range(1, len(path)))
        return self.steps[0][path[0]][1] + sum(moves)

    def all_paths(self, end=None, duration=1):
        """(total, path) of each possible path over the first steps, in the tie rule's order."""
        paths = itertools.product(*(range(len(step)) for step in self.steps[:end]))
        scored = [(self.total(path, duration), list(path)) for path in paths]
        return sorted((p for p in scored if p[0] > -INF), key=lambda p: (-p[0], p[1][::-1]))

    def search(self, end, after=-1, through=None, restart=True):
        """Textbook Viterbi over steps before `end`, from candidate `through` of step `after`.

        Gives the last row, the back pointers and the steps that restarted.
        """
        if after < 0:
            row, after = [score for _, score in self.steps[0]], 0
        else:
            row = [0 if j == through else -INF for j in range(len(self.steps[after]))]
        back, restarts = {}, []
        for t in range(after + 1, end):
            offers = [
                [row[i] + self.gain(t, i, j) for i in range(len(row))]
                for j in range(len(self.steps[t]))
            ]
            if max(map(max, offers)) == -INF:
                if not restart:
                    raise Unreached(t)
                restarts.append(t)
                offers = [[best + score for best in row] for _, score in self.steps[t]]
            row, back[t] = list(map(max, offers)), [o.index(max(o)) for o in offers]
        return row, back, restarts

    def best_path(self, end, after=-1, through=None, restart=True, goal=None):
        row, back, restarts = self.search(end, after, through, restart)
        path = {end - 1: row.index(max(row)) if goal is None else goal}
        if row[path[end - 1]] == -INF:
            raise Unreached(end - 1)
        for t in sorted(back, reverse=True):
            path[t - 1] = back[t][path[t]]
        return path, restarts

    def guess(self, commits, end, pin, restart):
        """The path that rules 1 and 2 choose for the steps after `commits`."""
        k = len(commits)
        pinned = (k - 1, commits[-1]) if pin and k else (-1, None)
        path, restarts = self.best_path(end, *pinned, restart)
        if k < end and k and self.costs[k][commits[-1]][path[k]] == INF and k not in restarts:
            stop = min([t for t in restarts if t > k], default=end)
            with suppress(Unreached):
                path |= self.best_path(stop, k - 1, commits[-1], False, path[stop - 1])[0]
        return [path[t] for t in range(k, end)]

    def fixed_lag(self, lag, pin=False, restart=True):
        commits = []
        for t in range(len(self.steps)):
            guess = self.guess(commits, t + 1, pin, restart)
            if t >= lag:
                commits.append(guess[0])
        return commits + self.guess(commits, len(self.steps), pin, restart)

    def records(self, path):
        total, records = 0, []
        for t, j in enumerate(path):
            cost = self.costs[t][path[t - 1]][j] if t else 0
            paid = 0 if cost == INF else cost
            total += self.steps[t][j][1] - self.weight * paid
            records.append((t, *self.steps[t][j], paid, total, cost == INF))
        return records


def as_tuples(records):
    return [
        (r.index, r.state_id, r.score, r.transition_cost, r.cumulative_score, r.is_break)
        for r in records
    ]


def random_problem(seed, kind, listed, states, steps, forbid=True):
    """Small whole numbers, so that ties are common and sums exact."""
    rng = random.Random(f"{seed} {kind} {listed} {states}")
    listed = listed or kind == "given"
    ids = [f"s{n}" for n in range(states)]
    holes = rng.choice([0, 0.3, 0.6, 0.97 if states > 32 else 0.5]) if forbid else 0

    def draw_cost():
        return INF if rng.random() < holes else rng.randint(-1, 4)

    table = {(a, b): draw_cost() for a in ids for b in ids}
    values, transition = {}, None
    if kind == "free":
        table = dict.fromkeys(table, 0)
    elif kind == "switch":
        cost = draw_cost()
        table = {(a, b): 0 if a == b else cost for a, b in table}
        transition = {"type": "switch", "cost": None if cost == INF else cost}
    elif kind in ("absolute", "squared", "plane"):
        parts = 2 if kind == "plane" else 1
        metric = rng.choice(["absolute", "squared"]) if kind == "plane" else kind
        places = {i: [rng.randint(-3, states) for _ in range(parts)] for i in ids}
        values = {i: {"value": place if parts > 1 else place[0]} for i, place in places.items()}
        cap, jump = rng.choice([None, None, 0, 3]), rng.choice([0, 1, 2, 5]) if holes else None
        for a, b in table:
            gaps = [abs(x - y) for x, y in zip(places[a], places[b], strict=True)]
            cost = sum(gaps) if metric == "absolute" else sum(gap * gap for gap in gaps)
            length = cost if metric == "absolute" else math.sqrt(cost)
            cost = cost if cap is None else min(cost, cap)
            table[a, b] = INF if jump is not None and length > jump else cost
        transition = {"type": "distance", "metric": metric, "cap": cap, "max_jump": jump}
    elif kind == "matrix":
        transition = {"type": "matrix", "costs": [[table[a, b] for b in ids] for a in ids]}
    elif kind == "graph":
        edges = [[a, b, cost] for (a, b), cost in table.items() if cost < INF or a == b]
        transition = {"type": "graph", "edges": rng.sample(edges, len(edges))}

    rows, costs, data = [], [None], []
    spread = rng.choice([2, 4, 12])
    for t in range(steps):
        chosen = rng.sample(ids, rng.randint(1, states)) if listed else ids
        scores = [-INF if rng.random() < holes / 4 else rng.randint(0, spread) for _ in chosen]
        scores[rng.randrange(len(scores))] = rng.randint(0, spread)
        if t:
            if kind in ("given", "function"):
                table = {(a, b): draw_cost() for a, _ in rows[-1] for b in chosen}
            costs.append([[table[a, b] for b in chosen] for a, _ in rows[-1]])
        written = [None if score == -INF else score for score in scores]
        if listed:
            written = [{"id": i, "score": s} for i, s in zip(chosen, written, strict=True)]
            for each in written:
                each.update(values.get(each["id"], {}))
                if kind == "given" and t:
                    sources = [a for a, _ in rows[-1] if table[a, each["id"]] < INF or t % 2]
                    rng.shuffle(sources)
                    each["costs_from"] = {a: table[a, each["id"]] for a in sources}
        rows.append(list(zip(chosen, scores, strict=True)))
        data.append(written)

    if kind == "given":
        transition = {"type": "given"}
    elif kind == "function":
        place = [{i: n for n, (i, _) in enumerate(row)} for row in rows]

        def transition(a, b, t):
            return costs[t][place[t - 1][a.id]][place[t][b.id]]

    settings = {"transition": transition, "transition_weight": rng.choice([0, 0.5, 1, 1, 2])}
    if not listed or kind == "matrix":
        settings["states"] = [{"id": i, **values.get(i, {})} for i in ids]
    return Problem(rows, costs, data, settings)


def problems(kind, count, states, steps, forbid=True):
    """`count` problems of each form, with sizes drawn from `states` and `steps`."""
    for seed in range(count):
        rng = random.Random(seed)
        for listed in (False, True):
            yield random_problem(seed, kind, listed, rng.choice(states), rng.choice(steps), forbid)
