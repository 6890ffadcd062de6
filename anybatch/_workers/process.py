"""Whether this process is the worker of a loader: torch's or Grain's."""

import sys
from multiprocessing import current_process


def in_worker() -> bool:
    """Tell whether a loader will send the batches made here to another process."""
    # Every call asks. Workers are daemons and training processes are not, so that comes first.
    return current_process().daemon and (in_torch_worker() or in_grain_worker())


def in_torch_worker() -> bool:
    torch_data = sys.modules.get("torch.utils.data")
    return torch_data is not None and torch_data.get_worker_info() is not None


def in_grain_worker() -> bool:
    return current_process().name.startswith("grain-process-prefetch")
