"""Running independent jobs on all the cores that the process is given."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

lazy from joblib import cpu_count  # slow to import, and small jobs never ask

_reserved, _among = 0, 1


def share_quota(reserved: int, among: int) -> None:
    """Under a CPU quota, leave `reserved` cores of it alone, and take one in `among` of the rest.

    A low priority is enough to give way on a busy core. But once a container has spent its quota,
    all its processes are stopped alike.
    """
    global _reserved, _among
    _reserved, _among = reserved, among
    available_cores.cache_clear()


@cache
def available_cores() -> int:
    """The usable cores, heeding a container's CPU quota. `LOKY_MAX_CPU_COUNT` lowers the count."""
    allowed = int(cpu_count())
    present = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return allowed if allowed == present else max(1, (allowed - _reserved) // _among)


def map_on_cores[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """`map` on threads, since kernels release the GIL. The earliest error is raised."""
    if len(jobs) < 2 or available_cores() < 2:
        return [work(job) for job in jobs]
    with ThreadPoolExecutor(min(len(jobs), available_cores())) as pool:
        return list(pool.map(work, jobs))
