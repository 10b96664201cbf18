"""How many cores a process can keep busy, in a container too."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP, CONTROL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def control_group_settings(*names: str) -> Iterator[list[str]]:
    """Yield the words in the named files, for each control group of this process, or above it, that has them all."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controllers, group = line.split(":", 2)
        for folder in (Path(group), *Path(group).parents):
            files = [CONTROL_GROUPS / controllers / folder.relative_to("/") / name for name in names]
            if all(os.access(file, os.R_OK) for file in files):
                yield [word for file in files for word in file.read_text().split()]


def available_cores() -> int:
    """Count the cores that this process may run on, or fewer if a quota allows it less time than they have."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*control_group_settings("cpu.max"), *control_group_settings("cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdecimal())])
