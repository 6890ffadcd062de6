"""The recycled memory in which a loader's worker builds batches, and the tickets for them.

A ticket offers the parent two routes: to map the worker's file (`memfd`), and where there is none
or it may not be opened, to ask for its bytes (`stream`). The worker reuses a segment once its own
arrays are gone, each ticket has been claimed, and no other process has it mapped.
"""

import math
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from anybatch._dtypes.names import DType
from anybatch._memory.limit import machine_memory
from anybatch._memory.pool import Block, Loan, Pool, Shelf
from anybatch._workers import memfd, stream

# For tests and benchmarks: set in a worker's environment, this forces a route.
SWITCH = "_ANYBATCH_ROUTE"
ROUTES = ("memfd", "unix", "tcp")

_MOST_SEGMENTS = 4096  # each ticket searches them
_PATIENCE = 32  # calls after which a worker gives up a segment that the parent still holds
_TIDY_INTERVAL = 0.1  # seconds


class Ticket(NamedTuple):
    """How the parent finds an array."""

    file: memfd.FileAddress | None
    socket: stream.SocketAddress | None
    key: bytes
    start: int
    shape: tuple[int, ...]
    dtype: DType

    def claim(self) -> NDArray[Any]:
        size = math.prod(self.shape) * self.dtype.itemsize
        memory = self.file.claim(self.start, size) if self.file else None
        if memory is None and self.socket:
            memory = self.socket.fetch(self.key, self.start, size)
        if memory is None:
            raise stream.WorkerLostError("can't get a batch from the worker that made it")
        return memory.view(self.dtype).reshape(self.shape)


class _Segment:
    """A block that can be sent: a shared file's memory, or else private memory."""

    def __init__(self, size: int, file: memfd.SharedFile | None) -> None:
        self.file = file
        self.memory = (file or Block(size)).memory
        self.address, self.size = self.memory.ctypes.data, size
        self.key = os.urandom(stream.KEY_SIZE)
        self.sent = self.streamed = 0

    def is_claimed(self) -> bool:
        return self.sent == self.streamed + (self.file.claims() if self.file else 0)

    def is_held(self) -> bool:
        return self.file is not None and self.file.is_mapped_elsewhere()


class SharedPool(Pool):
    """The segments of one worker.

    Attributes:
        shortage: Why a shared file could not be made, if that has happened.
    """

    def __init__(self, route: str) -> None:
        super().__init__()
        self.shortage = ""
        self._makes_files = route == "memfd"
        self._segments: WeakValueDictionary[bytes, _Segment] = WeakValueDictionary()  # by key
        self._away: deque[tuple[Loan, Shelf]] = deque()  # lent, and not yet back on its shelf
        self._socket = None
        with suppress(OSError):  # a sandbox may forbid it
            self._socket = stream.serve(self._reading, over_tcp=route == "tcp")
        threading.Thread(target=self._tidy, name="anybatch-tidy", daemon=True).start()

    def begin(self) -> None:
        super().begin()
        self._collect()

    def make(self, size: int) -> _Segment | None:
        if len(self._segments) >= _MOST_SEGMENTS:
            return None
        if size > machine_memory():  # reserving the file would use up all memory before it failed
            return None
        file = None
        if self._makes_files and len(self._segments) < memfd.most_files():
            try:
                file = memfd.SharedFile(size)
            except OSError as error:
                self.shortage = f"{size:,} bytes: {error.strerror}"
        if not (file or self._socket):
            return None
        segment = _Segment(size, file)
        self._segments[segment.key] = segment
        return segment

    def watch(self, lease: object, block: Any, shelf: Shelf) -> Loan:
        loan = Loan(lease)  # no callback: the parent may still need the segment, so `_collect` asks
        loan.block, loan.call = block, self.calls
        self._away.append((loan, shelf))
        return loan

    def copy(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return a copy in C order, which lies in a segment if it is large and there is one."""
        copy = self.lend(array.shape, array.dtype) if array.nbytes >= self.SMALLEST else None
        if copy is None:
            return array.copy()
        copy[...] = array
        return copy

    def ticket(self, array: NDArray[Any]) -> Ticket | None:
        """Promise a large array to the parent. One that lies in no segment is copied into one."""
        if array.nbytes < self.SMALLEST or array.dtype.hasobject:
            return None
        segment = self.holding(array) or self.holding(array := self.copy(array))
        if segment is None:
            return None
        segment.sent += 1
        file = segment.file.address if segment.file else None
        start = array.ctypes.data - segment.address
        return Ticket(file, self._socket, segment.key, start, array.shape, array.dtype)

    def holding(self, array: NDArray[Any]) -> _Segment | None:
        """Return the segment in which a large, contiguous array lies, if any."""
        if array.nbytes < self.SMALLEST or not array.flags.c_contiguous:
            return None
        address = array.ctypes.data
        for reference in self._segments.valuerefs():
            segment = reference()
            if segment and 0 <= address - segment.address < segment.size:
                return segment
        return None

    @contextmanager
    def _reading(self, key: bytes) -> Iterator[NDArray[np.uint8]]:
        segment = self._segments[key]
        try:
            yield segment.memory
        finally:
            segment.streamed += 1

    def _collect(self) -> None:
        """Shelve the segments that are free, and forget those that the parent holds for long."""
        with suppress(IndexError):  # another thread took the last one
            for _ in range(len(self._away)):
                loan, shelf = self._away.popleft()
                # In this order: a ticket needs the lease, and the lock is taken before the claim.
                delivered = loan() is None and loan.block.is_claimed()
                if delivered and not loan.block.is_held():
                    loan.call = self.calls
                    shelf.append(loan)
                elif not delivered or self.calls - loan.call <= _PATIENCE:
                    self._away.append((loan, shelf))

    def _tidy(self) -> None:
        """Collect while the worker is idle too, so that segments beyond a full shelf are freed."""
        while True:
            time.sleep(_TIDY_INTERVAL)
            self._collect()


def worker_pool() -> SharedPool:
    """Return the pool of this worker."""
    return _pool_of(os.getpid())  # by process, so that a forked child gets its own


@cache
def _pool_of(pid: int) -> SharedPool:
    return SharedPool(os.environ.get(SWITCH) or _best_route())


def _best_route() -> str:
    if memfd.available():
        return "memfd"
    return "unix" if sys.platform == "linux" else "tcp"
