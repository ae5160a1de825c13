"""Candidate lists that change from step to step, and the calls that do little work each."""

import json
import math
import random
from collections.abc import Callable
from functools import partial
from itertools import pairwise

Steps = list[list[dict]]
ABSOLUTE = {"type": "distance", "metric": "absolute"}
TRANSITIONS = {
    "absolute": ABSOLUTE,
    "switch": {"type": "switch", "cost": 1},
    "haversine": {"type": "distance", "metric": "haversine"},
    "given": {"type": "given"},
}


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
