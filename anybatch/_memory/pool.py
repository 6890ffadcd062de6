"""Reusing large buffers, whose page faults would otherwise cost more than the copy.

There is no lock to be caught by a fork or a finalizer: each step on a deque is atomic, and a
block is out of the deque while anyone looks at it or uses it.
"""

import math
import sys
import weakref
from collections import deque
from contextlib import suppress
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from anybatch._dtypes.names import DType

_ALIGNMENT = 64  # JAX takes such memory without a copy
_SPARE_BATCHES = 4  # a consumer that releases several batches at once finds as many again
_PATIENCE = 16  # calls for which an unused block is kept


class Block(Protocol):
    address: int
    size: int
    last_used: int


class _Private:
    def __init__(self, size: int) -> None:
        self.memory = np.empty(size + _ALIGNMENT, np.uint8)
        start = self.memory.ctypes.data
        self.address, self.size, self.last_used = start + -start % _ALIGNMENT, size, 0


class _Lease:
    """The base of one lent array. Every view, tensor and JAX alias of that array keeps it alive."""

    def __init__(self, pool: "Pool", block: Block, size: int) -> None:
        self.pool, self.block = weakref.ref(pool), block
        data = (block.address, False)
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": data}

    # At exit the module's globals may be gone before the last batch.
    def __del__(self, exiting: Any = sys.is_finalizing) -> None:
        if not exiting() and (pool := self.pool()):
            pool.release(self.block)


class Pool:
    """Lends memory, and takes it back when nothing refers to it. It grows rather than blocks."""

    SMALLEST = 1 << 17  # below this, malloc recycles well by itself

    def __init__(self) -> None:
        self.idle: deque[Any] = deque()
        self.calls = 0
        self._lent_now = self._most_lent = 0  # bytes, in one call

    def begin(self) -> None:
        """Note the start of a call, and give back what has long been idle."""
        self.calls += 1
        self._lent_now = 0
        if self.idle and self.calls % _PATIENCE == 0:
            self._drop_unused()

    def lend(self, shape: tuple[int, ...], dtype: DType) -> NDArray[Any] | None:
        """Return an array whose memory comes back when nothing refers to it, if there is any."""
        if dtype.hasobject:
            return None
        size = math.prod(shape) * dtype.itemsize
        block = self._reuse(size) or self.make(_rounded_up(size))
        if block is None:
            return None
        self._lent_now += block.size
        self._most_lent = max(self._most_lent, self._lent_now)
        return np.ndarray(shape, dtype, np.asarray(_Lease(self, block, size)))

    def make(self, size: int) -> Block | None:
        return _Private(size)

    def release(self, block: Any) -> None:
        """Take a block back, and drop the oldest if too much is idle."""
        block.last_used = self.calls
        self.idle.append(block)
        idle_bytes = sum([idle.size for idle in self.idle.copy()])
        with suppress(IndexError):  # another thread took the last one
            while idle_bytes > _SPARE_BATCHES * self._most_lent:
                idle_bytes -= self.idle.popleft().size

    def _drop_unused(self) -> None:
        with suppress(IndexError):
            for _ in range(len(self.idle)):
                block = self.idle.popleft()
                if self.calls - block.last_used <= _PATIENCE:
                    self.idle.append(block)

    def _reuse(self, size: int) -> Block | None:
        unfit, found = [], None
        with suppress(IndexError):
            while found is None:
                block = self.idle.pop()  # the newest is the likeliest to be in the cache
                if size <= block.size <= 2 * size:
                    found = block
                else:
                    unfit.append(block)
        self.idle.extend(reversed(unfit))
        return found


def _rounded_up(size: int) -> int:
    """Add at most a sixteenth, so that batches of nearly one size share blocks."""
    step = 1 << (size.bit_length() - 5)
    return size + -size % step
