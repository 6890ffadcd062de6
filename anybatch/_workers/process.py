"""Whether this process is a worker, and the shared memory that it has then."""

import os
import sys
from multiprocessing import current_process

from anybatch._workers.shared import SharedPool, shared_pool

_consumers: set[int] = set()  # processes


def consume_here() -> None:
    """Declare that this process uses the batches that it makes, although it is a daemon.

    From then on it gets the target's own arrays, on the target's device. Call it in a task of a
    `multiprocessing.Pool`, or give it as the pool's `initializer`.
    """
    _consumers.add(os.getpid())


def in_worker() -> bool:
    """Tell whether batches made here are meant for another process."""
    # torch's and Grain's workers are daemons; training ranks are not.
    return current_process().daemon and os.getpid() not in _consumers


def in_grain_worker() -> bool:
    # Before 0.2.16, Grain's workers show only by the function that they run.
    work = getattr(current_process(), "_target", None)
    return _named_by_grain() or str(getattr(work, "__module__", "")).startswith("grain.")


def _named_by_grain() -> bool:
    return current_process().name.startswith("grain-")


def in_torch_worker() -> bool:
    torch_data = sys.modules.get("torch.utils.data")
    return bool(torch_data and torch_data.get_worker_info())


def loader_pool() -> SharedPool | None:
    """Return the shared memory of a loader's worker, and `None` in any other process."""
    # Only a loader keeps its workers alive until their results are read, as a ticket needs.
    # Grain does so since 0.2.16, which also names them.
    if _named_by_grain() or in_torch_worker():
        return shared_pool(os.getpid())
    return None
