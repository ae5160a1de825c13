"""What Linux reports of memory in use. Elsewhere, nothing ever seems to be used."""

import mmap
from functools import cache
from pathlib import Path


def resident_bytes(pid: int) -> int:
    """What a process holds in RAM, apart from files, which the kernel can drop."""
    try:
        _, resident, of_files, *_ = map(int, Path(f"/proc/{pid}/statm").read_bytes().split())
    except OSError:
        return 0
    return (resident - of_files) * mmap.PAGESIZE


def container_lacks(spare: int) -> bool:
    """Whether this process's cgroup (v2) is within `spare` bytes of its limit."""
    try:
        limit, used = (int((_cgroup() / f"memory.{n}").read_text()) for n in ("max", "current"))
        if used + spare <= limit:
            return False
        usage = dict(map(str.split, (_cgroup() / "memory.stat").read_text().splitlines()))
    except OSError, ValueError:  # it has no limit
        return False
    return used - int(usage["active_file"]) - int(usage["inactive_file"]) + spare > limit


@cache
def _cgroup() -> Path:
    return Path(
        "/sys/fs/cgroup", Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    )
