import shutil

import pytest

from benchmarks import fleet_faults
from benchmarks.cluster import postgres_programs
from benchmarks.fleet_faults import ERRORS, FAULTS, find_errors


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_no_answered_row_is_lost_and_watchers_see_every_event_once(database):
    if not shutil.which("haproxy") or (database == "postgresql" and not postgres_programs()):
        pytest.skip("It needs HAProxy, and PostgreSQL's server")
    counts = fleet_faults.run(database, devices=200, faults=len(FAULTS), longest=1)
    assert {kind: counts[kind] for kind in ERRORS} == dict.fromkeys(ERRORS, 0)
    assert all(counts[fault] == 1 for fault in FAULTS)
    assert counts["events"] > 200


def test_the_run_notices_each_kind_of_harm():
    events = [
        {"id": str(time), "type": "change", "device": "d", "time": time, "state_id": state}
        for time, state in enumerate("01")
    ]

    def errors(rows=5, stored=events, seen=None):
        expected = [("d", 5, [(0, "0"), (1, "1")])]
        return +find_errors(expected, {"d": rows}, stored, [seen or stored])

    assert not errors()
    assert errors(rows=4) == {"lost": 1}
    assert errors(rows=6) == {"decoded twice": 1}
    assert errors(stored=events[:1]) == {"wrong changes": 1}
    assert errors(seen=events[1:]) == {"events missed": 1, "disorder": 1}
    assert errors(seen=events * 2) == {"events repeated": 2, "disorder": 1}
    assert errors(seen=events[::-1]) == {"disorder": 1}
