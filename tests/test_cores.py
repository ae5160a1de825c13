import os

import pytest

from trellisd import cores


@pytest.mark.parametrize(
    ("present", "quota", "share"), [(64, 3, 1), (64, 9, 4), (64, 1, 1), (8, 8, 8)]
)
def test_two_jobs_share_a_quota_but_each_may_use_a_whole_machine(
    monkeypatch, present, quota, share
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(present), raising=False)
    monkeypatch.setattr(cores, "cpu_count", lambda: quota)
    try:
        cores.share_quota(reserved=1, among=2)
        assert cores.available_cores() == share
    finally:
        cores.share_quota(reserved=0, among=1)
