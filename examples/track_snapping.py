"""Snap a noisy GPS track to the streets of a small town, with `given` transition costs.

Start a server with `trellisd serve`, then run: python examples/track_snapping.py [URL]
"""

import heapq
import math
import os
import sys
from collections import defaultdict
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from trellisd.client import Client

NOISE = 10  # metres: the standard deviation of a GPS fix
REACH = 50  # metres: an arc further than this from a fix is no candidate
DETOUR = 5  # metres of detour that cost one unit of score
LONGEST_DETOUR = 300  # metres: a route that is longer still is not considered


class Spot(NamedTuple):
    """The point of an arc that is nearest to a fix."""

    arc: int
    along: float  # metres from the arc's start
    away: float  # metres from the fix


class Roads:
    """`nodes` are (x, y) in metres. `arcs` are one-way (from node, to node) pairs."""

    def __init__(self, nodes, arcs):
        self.arcs = arcs = np.asarray(arcs)
        self.starts, ends = np.asarray(nodes, float)[arcs.T]
        self.spans = ends - self.starts
        self.lengths = np.hypot(*self.spans.T)
        self.exits = defaultdict(list)
        for (start, end), length in zip(arcs.tolist(), self.lengths.tolist(), strict=True):
            self.exits[start].append((end, length))

    def spots_near(self, fix):
        """Nearest first. A large map needs a spatial index here."""
        shares = ((fix - self.starts) * self.spans).sum(axis=1) / self.lengths.clip(1e-9) ** 2
        shares = shares.clip(0, 1)
        away = np.hypot(*(self.starts + shares[:, None] * self.spans - fix).T)
        near = np.flatnonzero(away <= max(REACH, away.min()))
        near = near[away[near].argsort()].tolist()
        return [Spot(arc, shares[arc] * self.lengths[arc], away[arc]) for arc in near]

    def routes(self, origin, targets, limit):
        """The length of the shortest route from `origin` to each target within `limit`."""
        reached = {}
        frontier = [(self.lengths[origin.arc] - origin.along, self.arcs[origin.arc, 1])]
        while frontier and frontier[0][0] <= limit:  # Dijkstra's algorithm
            length, node = heapq.heappop(frontier)
            if node not in reached:
                reached[node] = length
                for end, more in self.exits[node]:
                    heapq.heappush(frontier, (length + more, end))
        for target in targets:
            if target.arc == origin.arc:  # noise can put a fix behind the one before
                yield target, abs(target.along - origin.along)
            elif (start := self.arcs[target.arc, 0]) in reached:
                yield target, reached[start] + target.along


def candidate_steps(roads, track):
    """One list of candidates for each fix: nearness is the score, and detour is the cost."""
    earlier, last_fix = [], track[0]
    for fix in track:
        spots, straight = roads.spots_near(fix), math.dist(last_fix, fix)
        costs = {spot.arc: {} for spot in spots}
        for origin in earlier:
            for spot, length in roads.routes(origin, spots, straight + LONGEST_DETOUR):
                costs[spot.arc][str(origin.arc)] = abs(length - straight) / DETOUR
        yield [
            {
                "id": spot.arc,
                "score": -0.5 * (spot.away / NOISE) ** 2,
                "costs_from": costs[spot.arc],
            }
            for spot in spots
        ]
        earlier, last_fix = spots, fix


def snap(client, roads, track):
    """The arc that the vehicle was on at each fix."""
    steps = list(candidate_steps(roads, track))
    path = client.decode(steps, transition={"type": "given"}, on_break="restart")
    return [int(arc) for arc in path.state_ids]


def make_town(size=8, block=60):
    """A grid of two-way streets. The node at (x, y) has the number x * size + y."""
    corners = list(product(range(size), repeat=2))
    arcs = [
        (a, b)
        for a, b in product(range(len(corners)), repeat=2)
        if math.dist(corners[a], corners[b]) == 1
    ]
    return Roads(block * np.array(corners), arcs)


def drive(roads, nodes, seed=1):
    """The arcs between `nodes`, and a noisy track with two fixes on each."""
    route = [roads.arcs.tolist().index([a, b]) for a, b in pairwise(nodes)]
    places = [roads.starts[arc] + at * roads.spans[arc] for arc in route for at in (0.25, 0.75)]
    return route, np.random.default_rng(seed).normal(places, NOISE)


def main(url):
    roads = make_town()
    route, track = drive(roads, [0, 8, 16, 17, 18, 26, 34, 35, 36, 28, 20, 21, 22, 30, 38, 46, 47])
    with Client(url, api_key=os.environ.get("TRELLISD_API_KEY")) as client:
        snapped = snap(client, roads, track)
    streets = [set(roads.arcs[arc]) for arc in route]  # a lone fix cannot tell the direction
    nearest = sum(set(roads.arcs[roads.spots_near(fix)[0].arc]) in streets for fix in track)
    print(f"Nearest street: {nearest} of {len(track)} fixes on the route")
    print(f"Best path: {sum(arc in route for arc in snapped)} of {len(track)} fixes on the route")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else os.environ.get("TRELLISD_URL", "http://127.0.0.1:8000"))
