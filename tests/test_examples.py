import cProfile
import os
import pstats
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from examples import track_snapping
from trellisd.client import Client

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
EARTH_RADIUS = 6_371_008.8


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_example_runs(example, server, tmp_path):
    command, env = [sys.executable, example], os.environ | {"TRELLISD_URL": server.url}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout


def test_finding_spots_on_a_large_map_makes_no_call_for_each_arc():
    nodes = [(x, 0) for x in range(0, 400_001, 40)]
    roads = track_snapping.Roads(nodes, [(node, node + 1) for node in range(10_000)])
    with cProfile.Profile() as profile:
        spots = roads.spots_near(np.array([415, 30]))
    assert [spot.arc for spot in spots] == [10, 9, 11]
    assert pstats.Stats(profile).total_calls < 1000
    assert [spot.arc for spot in roads.spots_near(np.array([415, 900]))] == [10]


def read_gps(data_dir):
    """Kubicka, Cela, Moulin, Mounier and Niculescu, 2015; doi 10.5281/zenodo.57731."""
    track, nodes, arcs, route = (
        np.loadtxt(data_dir / "gps" / f"00000006.{part}")
        for part in ("track", "nodes", "arcs", "route")
    )
    metres = np.radians(EARTH_RADIUS) * np.array([np.cos(np.radians(track[0, 1])), 1])
    roads = track_snapping.Roads(nodes * metres, arcs.astype(int))
    return roads, track[::10, :2] * metres, route


def test_a_real_track_is_matched_to_its_route(server, data_dir):
    roads, track, route = read_gps(data_dir)
    with Client(server.url) as client:
        snapped = track_snapping.snap(client, roads, track)
    assert len(snapped) == 145
    assert set(snapped) <= set(route)
    places = [route.tolist().index(arc) for arc in snapped]
    assert places == sorted(places)
