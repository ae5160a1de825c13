"""Running independent jobs on all the cores that the process is given."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


@cache
def available_cores() -> int:
    """The usable cores, heeding a container's CPU quota. `LOKY_MAX_CPU_COUNT` lowers the count."""
    from joblib import cpu_count  # slow to import, and small jobs never ask

    return int(cpu_count())


def map_on_cores(work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """`map` on threads, since kernels release the GIL. The earliest error is raised."""
    if len(jobs) < 2 or available_cores() < 2:
        return [work(job) for job in jobs]
    with ThreadPoolExecutor(min(len(jobs), available_cores())) as pool:
        return list(pool.map(work, jobs))
