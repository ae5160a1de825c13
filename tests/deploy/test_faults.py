import os
import shutil

import numpy as np
import pytest

from benchmarks import faults
from trellisd.client import Client


def test_no_commit_is_lost_repeated_or_changed():
    url = os.environ.get("TRELLISD_TEST_DATABASE_URL")
    if not (url and shutil.which("haproxy")):
        pytest.skip("It needs HAProxy and TRELLISD_TEST_DATABASE_URL")
    counts = faults.run(url, streams=24, faults=6)
    assert (counts["lost"], counts["repeated"], counts["changed"]) == (0, 0, 0)
    assert (counts["kill -9"], counts["SIGTERM"], counts["cut"]) == (2, 2, 2)
    assert counts["reconnections"] >= 6


def test_the_run_notices_each_kind_of_harm(server):
    sensor = faults.Sensor(faults.SETTINGS[2], 0, [np.random.default_rng(0).normal(size=(9, 3))])
    with Client(server.url) as client:
        good = client.decode(sensor.steps[0], **sensor.settings).steps
    sensor.records = good
    assert not +sensor.errors()
    sensor.records = good[:-1]
    assert +sensor.errors() == {"lost": 1}
    sensor.records = [*good, good[-1]]
    assert +sensor.errors() == {"repeated": 1}
    sensor.records = good
    good[4].cumulative_score = np.nextafter(good[4].cumulative_score, 0)
    assert +sensor.errors() == {"changed": 1}
