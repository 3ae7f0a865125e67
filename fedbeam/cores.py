"""How much of the machine this process may use."""

import math
import os
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


def available_cores() -> int:
    """The cores that CPU affinity and a container's quota leave to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        if limit := _cgroup_limit(*names):
            quota, period = limit
            cores = min(cores, math.ceil(quota / period))
    return cores


def available_memory() -> int:
    """The bytes of memory that the machine, or its container, has in all."""
    limits = (_cgroup_limit("memory.max"), _cgroup_limit("memory/memory.limit_in_bytes"))
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *(limit[0] for limit in limits if limit)])


def _cgroup_limit(*names: str) -> list[int] | None:
    """The numbers in these cgroup files, or None where there is no limit: a missing file, "max" or -1."""
    words = [word for name in names if (CGROUP / name).exists() for word in (CGROUP / name).read_text().split()]
    return [int(word) for word in words] if words and words[0].isdigit() else None
