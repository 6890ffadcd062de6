"""Forcing a route on a worker, and looking at what processes hold."""

import os
from pathlib import Path

from anybatch._workers.shared import ROUTES, SWITCH


def take_route(route, worker_id=None):
    """Make this worker take a route. With `route` bound, it is a `worker_init_fn`."""
    os.environ[SWITCH] = route


def take_each_route(worker_id):
    take_route(ROUTES[worker_id])


def descriptors(pid="self"):
    return len(os.listdir(f"/proc/{pid}/fd"))


def shared_files(pid="self"):
    """The size of each of anybatch's files that a process has mapped, by inode."""
    sizes = {}
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        if "/memfd:anybatch" in line:
            span, _, _, _, inode, *_ = line.split()
            start, end = (int(address, 16) for address in span.split("-"))
            sizes[inode] = end - start
    return sizes


def resident(pid="self"):
    """The bytes of private and of shared memory that a process has touched."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    kinds = ("RssAnon", "RssShmem")
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(kinds))
