"""The default of `max_bytes` follows the cgroup's limit."""

import math

import numpy as np
import pytest

import anybatch as ab
from anybatch._memory import limit

V2 = "30 24 0:26 {root} {at} rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
V1 = "40 36 0:36 {root} {at} rw,relatime - cgroup cgroup rw,memory\n"
UNLIMITED = 9223372036854771712


def process_with(folder, cgroup, mount, root, files):
    """Write a process's folder in /proc, and the cgroups that are mounted for it."""
    mounted = folder / "cgroup fs"
    for name, text in files.items():
        (mounted / name).parent.mkdir(parents=True, exist_ok=True)
        (mounted / name).write_text(f"{text}\n")
    (folder / "cgroup").write_text(f"{cgroup}\n")
    other = f"22 1 8:1 / {folder} rw - ext4 /dev/sda1 rw\n"
    at = str(mounted).replace(" ", "\\040")
    (folder / "mountinfo").write_text(other + mount.format(root=root, at=at))
    return folder


@pytest.mark.parametrize(
    ("cgroup", "mount", "root", "files", "expected"),
    [
        ("0::/", V2, "/", {"memory.max": 500}, 500),
        ("0::/", V2, "/", {"memory.max": "max"}, math.inf),
        ("0::/a/b", V2, "/", {"a/memory.max": 300, "a/b/memory.max": "max"}, 300),
        ("0::/a/b", V2, "/", {"a/memory.max": 300, "a/b/memory.max": 200}, 200),
        ("0::/a", V2, "/", {"a/b/memory.max": 1, "c/memory.max": 1, "../memory.max": 1}, math.inf),
        ("0::/pod/a:b", V2, "/pod", {"memory.max": 700, "a:b/memory.max": 600}, 600),
        ("0::/other", V2, "/pod", {"memory.max": 700}, math.inf),
        ("4:memory:/docker/1\n0::/", V1, "/docker/1", {"memory.limit_in_bytes": 400}, 400),
        (
            "5:cpu:/c\n4:blkio,memory:/job/step",
            V1,
            "/",
            {
                "c/memory.limit_in_bytes": 1,
                "job/memory.limit_in_bytes": 800,
                "job/step/memory.limit_in_bytes": UNLIMITED,
            },
            800,
        ),
        (
            "4:memory:/pod/1",
            V1,
            "/pod/1",
            {
                "memory.limit_in_bytes": UNLIMITED,
                "memory.stat": "cache 0\nhierarchical_memory_limit 900\nhierarchical_memsw_limit 1",
            },
            900,
        ),
    ],
)
def test_the_lowest_limit_around_a_process(tmp_path, cgroup, mount, root, files, expected):
    assert limit.cgroup_limit(process_with(tmp_path, cgroup, mount, root, files)) == expected


def test_a_system_without_cgroups(tmp_path):
    assert limit.cgroup_limit(tmp_path / "absent") == math.inf


def test_a_batch_over_the_cgroups_limit_is_refused(tmp_path, monkeypatch):
    process = process_with(tmp_path, "0::/", V2, "/", {"memory.max": 10_000})
    monkeypatch.setattr(limit, "_THIS_PROCESS", process)
    limit.machine_memory.cache_clear()
    try:
        assert ab.batch([np.ones(1000)]).shape == (1, 1000)
        with pytest.raises(ab.BatchError):
            ab.batch([np.ones(1000)] * 2)
        assert ab.batch([np.ones(1000)] * 2, max_bytes=16_000).shape == (2, 1000)
    finally:
        limit.machine_memory.cache_clear()
