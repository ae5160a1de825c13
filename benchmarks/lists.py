"""Candidate lists that change from step to step, and the calls that do little work each."""

import json
import math
import random
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, pairwise

import numpy as np

from benchmarks.measure import Row, best_times, duration, one_core
from trellisd import (
    HMM,
    FixedLagDecoder,
    MatrixCost,
    decode_path,
    decode_path_fixed_lag,
    posterior,
)
from trellisd.trellis.transitions import read_transition

Steps = list[list[dict]]
ABSOLUTE = {"type": "distance", "metric": "absolute"}
TRANSITIONS = {
    "absolute": ABSOLUTE,
    "switch": {"type": "switch", "cost": 1},
    "haversine": {"type": "distance", "metric": "haversine"},
    "given": {"type": "given"},
}
NAMES = {"": None, "ids ever new": lambda t, n: f"node-{t}-{n}", "integer ids": lambda t, n: n}


def candidate_lists(kind: str, steps: int, width: int, name: Callable | None = None) -> Steps:
    """As parsed from JSON. Ids come from a small set, unless `name(step, number)` gives them."""
    rng, lists = random.Random(0), []
    for t in range(steps):
        ids = [name(t, n) if name else f"s{n}" for n in rng.sample(range(3 * width), width)]
        step = [{"id": each, "score": rng.gauss()} for each in ids]
        for each in step:
            if kind == "absolute":
                each["value"] = rng.uniform(0, 10)
            elif kind == "haversine":  # a few metres apart, so that scores and costs both matter
                each["value"] = [rng.gauss(45, 2e-5), rng.gauss(7, 2e-5)]
            elif kind == "given" and t:
                each["costs_from"] = {source["id"]: rng.random() for source in lists[-1]}
        lists.append(step)
    return json.loads(json.dumps(lists))


def plain_viterbi(steps: Steps) -> list:
    """What someone would write for `absolute` with no library. It checks nothing."""
    row, pointers = [each["score"] for each in steps[0]], []
    for before, step in pairwise(steps):
        sources, row = list(zip(row, [each["value"] for each in before], strict=True)), []
        pointers.append(back := [])
        for each in step:
            value = each["value"]
            offers = [score - abs(place - value) for score, place in sources]
            back.append(offers.index(best := max(offers)))
            row.append(best + each["score"])
    return traced(steps, row, pointers)


def general_viterbi(cost: Callable[[dict, dict], float], steps: Steps) -> list:
    row, pointers = [each["score"] for each in steps[0]], []
    for before, step in pairwise(steps):
        sources, row = list(zip(row, before, strict=True)), []
        pointers.append(back := [])
        for each in step:
            offers = [score - cost(source, each) for score, source in sources]
            back.append(offers.index(best := max(offers)))
            row.append(best + each["score"])
    return traced(steps, row, pointers)


def traced(steps: Steps, row: list[float], pointers: list[list[int]]) -> list:
    path = [row.index(max(row))]
    for back in reversed(pointers):
        path.append(back[path[-1]])
    return [str(step[j]["id"]) for step, j in zip(steps, reversed(path), strict=True)]


def haversine(a: dict, b: dict) -> float:
    north, east, to_north, to_east = map(math.radians, a["value"] + b["value"])
    across = math.cos(north) * math.cos(to_north) * math.sin((to_east - east) / 2) ** 2
    return 2 * 6_371_008.8 * math.asin(math.sqrt(math.sin((to_north - north) / 2) ** 2 + across))


PEERS = {
    "absolute": plain_viterbi,
    "switch": partial(general_viterbi, lambda a, b: a["id"] != b["id"]),
    "haversine": partial(general_viterbi, haversine),
    "given": partial(general_viterbi, lambda a, b: b["costs_from"][a["id"]]),
}


def beside_python(
    kind: str, steps: int, width: int, target: float | None = None, ids: str = "", **settings
) -> Row:
    lists, peer = candidate_lists(kind, steps, width, NAMES[ids]), PEERS[kind]
    ours = partial(decode_path, transition=read_transition(TRANSITIONS[kind]), **settings)
    some = lists[: 100_000 // width**2]  # the peer is slow, and takes as long for every step
    expected = peer(some)
    assert ours(some, lag=len(some)).state_ids == ours(some, lag=None).state_ids == expected
    with one_core():
        mine, theirs = best_times(lambda: ours(lists).state_ids, lambda: peer(some), seconds=0.5)
    mine, theirs = mine / steps, theirs / len(some)
    notes = [ids] * bool(ids) + [f"{name} {value}" for name, value in settings.items()]
    work = ", ".join([f"{width} candidates, `{kind}`, {steps:,} steps", *notes, "per step"])
    return Row(work, duration(mine), f"plain Python, {duration(theirs)}", theirs / mine, target)


def pushes(work: str, steps: list, target: float | None, timed: bool = False, **settings) -> Row:
    """`target` is in microseconds, and the ratio is to it."""
    clock, lag = count(0.0), 8
    decoder = FixedLagDecoder(lag, **settings)

    def push_all() -> list:
        if timed:
            return [decoder.push(step, time=next(clock)) for step in steps]
        return [decoder.push(step) for step in steps]

    committed = [state for commits in push_all() for state in commits.state_ids]
    times = np.arange(len(steps), dtype=float) if timed else None
    assert committed == decode_path_fixed_lag(steps, lag, times=times, **settings).state_ids[:-lag]
    with one_core():
        each = best_times(push_all, seconds=0.5)[0] / len(steps)
    if target is None:
        return Row(work, duration(each))
    return Row(work, duration(each), f"a budget of {target} us", each * 1e6 / target, 1, True)


def short_calls(states: int = 8) -> Iterator[Row]:
    moves, means = 0.9 * np.eye(states) + 0.1 / states, np.arange(states, dtype=float)
    emission = {"type": "gaussian", "means": means, "variances": np.ones(states)}
    model = HMM.from_dict({"transitions": moves, "emission": emission})
    timed = HMM.from_dict({"transition_rates": moves - np.eye(states), "emission": emission})
    readings = model.sample(256, seed=0).observations.ravel()
    scores, matrix = -0.5 * (readings[:, None] - means) ** 2, MatrixCost(-np.log(moves))
    push = f"`push`, {states} states, "
    yield pushes(push + "a NumPy row", list(scores), 3, transition=matrix)
    yield pushes(push + "a list", scores.tolist(), 3, transition=matrix)
    yield pushes(push + "a reading", readings.tolist(), None, model=model)
    yield pushes(push + "a reading and its time", readings.tolist(), None, True, model=timed)
    lists = candidate_lists("absolute", 256, 7)
    yield pushes("`push`, a list of 7 candidates", lists, None, transition=ABSOLUTE)
    for work, call in [
        ("`decode_path`, 1 step", partial(decode_path, scores[:1], transition=matrix)),
        ("`posterior`, 20 readings", partial(posterior, readings[:20], model=model)),
    ]:
        yield Row(f"{work}, {states} states", duration(best_times(call, seconds=0.3)[0]))


def rows() -> Iterator[Row]:
    for width, target in (7, 3), (45, 18):
        yield beside_python("absolute", 2_000, width, target)
        for steps in (20, 700_000 // width // 1_000 * 1_000):
            yield beside_python("absolute", steps, width)
        for ids in list(NAMES)[1:]:
            yield beside_python("absolute", 2_000, width, ids=ids)
        yield beside_python("absolute", 2_000, width, lag=8)
        for kind in list(TRANSITIONS)[1:]:
            yield beside_python(kind, 200, width)
    yield from short_calls()
