"""The memory and the processors that this process may use."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_THIS_PROCESS = Path("/proc/self")


@cache
def machine_memory() -> float:
    """Return the bytes that this process may use: the machine's, or its container's if fewer."""
    return min(_physical_memory(), cgroup_limit(_THIS_PROCESS))


def cgroup_limit(process: Path) -> float:
    """Return the lowest memory limit on a process's cgroup and those around it, or infinity.

    Args:
        process: The process's folder in /proc.
    """
    limits = [limit for folder in _cgroups(process, "memory") for limit in _limits(folder)]
    return min(limits, default=math.inf)


def usable_cpus() -> int:
    """Return the CPUs that this process may run on, or as many as its container has time for."""
    # Only Linux confines a process to some of them.
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, int(min(allowed or 1, cgroup_cpus(_THIS_PROCESS))))


def cgroup_cpus(process: Path) -> float:
    """Return the lowest CPU quota on a process's cgroup and those around it, or infinity."""
    return min(map(_quota, _cgroups(process, "cpu")), default=math.inf)


def _physical_memory() -> float:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):  # Windows
        return math.inf


def _cgroups(process: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of a process's cgroups, and of those around them that are mounted."""
    own = {}  # by the type of the file system
    for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", _text(process / "cgroup"), re.M):
        if not controllers:
            own["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            own["cgroup"] = PurePosixPath(path)
    mounts = re.findall(r"^\S+ \S+ \S+ (\S+) (\S+) .* - (\S+) ", _text(process / "mountinfo"), re.M)
    for root, mount_point, kind in mounts:
        if kind in own:
            for cgroup in (own[kind], *own[kind].parents):
                with suppress(ValueError):  # it lies outside what is mounted here
                    yield Path(_unescaped(mount_point), cgroup.relative_to(_unescaped(root)))


def _limits(folder: Path) -> list[int]:
    """Return the limits that a cgroup's files state, in version 2 or 1. "max" is none."""
    texts = [_text(folder / name).strip() for name in ("memory.max", "memory.limit_in_bytes")]
    # Version 1 also tells of the cgroups that a container can't see.
    texts += re.findall(r"^hierarchical_memory_limit (\d+)", _text(folder / "memory.stat"), re.M)
    return [int(text) for text in texts if text.isdigit()]


def _quota(folder: Path) -> float:
    """Return the CPUs that a cgroup's files allow, in version 2 or 1. "max" and -1 are no limit."""
    files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    match " ".join(_text(folder / name) for name in files).split():
        case [quota, period] if quota.isdigit():
            return int(quota) / int(period)
    return math.inf


def _text(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""


def _unescaped(path: str) -> str:
    """Undo mountinfo's octal escapes, as of a space."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)
