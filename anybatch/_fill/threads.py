"""The threads that fill one batch."""

import os
from functools import cache
from multiprocessing import current_process

from anybatch._kernel import kernel
from anybatch._kernel.python import Later
from anybatch._memory.limit import usable_cpus

_MOST_BY_DEFAULT = 4  # a copy soon fills the memory bus, and the training step needs cores too


class Copies:
    """The copies of one call that the kernel has put off, in `later`."""

    __slots__ = ("_threads", "later")

    def __init__(self, threads: int | None) -> None:
        self._threads = threads
        self.later: Later = []

    def finish(self) -> None:
        """Carry them out. Until then, their outputs must be neither read nor written."""
        if self.later:
            kernel.carry_out(self.later, self._threads or default_threads())


def default_threads() -> int:
    """Return the threads that a call may use if its `Batcher` doesn't say."""
    # A worker is one of many, which share the cores among them already.
    return 1 if current_process().daemon else _outside_workers()


@cache
def _outside_workers() -> int:
    most = min(usable_cpus(), _MOST_BY_DEFAULT)
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # it may be a list
    return min(most, int(asked)) if asked.isdecimal() and int(asked) else most


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=kernel.forget_threads)
    os.register_at_fork(after_in_child=_outside_workers.cache_clear)
