"""Reusing large buffers, whose page faults would otherwise cost more than the copy.

When the last array over a buffer is freed, the buffer returns to a shelf, which is a bounded deque.
No Python code runs then, since a Ctrl-C that lands in a finalizer is lost: the callback of the weak
reference is the deque's own `append`. There is no lock that a fork could leave held: each step on a
deque is atomic, and a block is out of the deque while anyone looks at it or uses it.
"""

import math
import weakref
from collections import defaultdict, deque
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._dtypes.names import DType

_ALIGNMENT = 64  # JAX takes such memory without a copy
_SPARE_BATCHES = 4  # idle blocks on a shelf, for a loop that frees several batches at once
_PATIENCE = 16  # calls for which an unused block is kept
_MOST_SHELVES = 64


class Block:
    """Aligned memory of this process alone."""

    def __init__(self, size: int) -> None:
        whole = np.empty(size + _ALIGNMENT, np.uint8)
        start = -whole.ctypes.data % _ALIGNMENT
        self.memory = whole[start : start + size]
        self.address, self.size = self.memory.ctypes.data, size


class Loan(weakref.ref[Any]):
    """A weak reference to a lease, which says what was lent, and in which call."""

    __slots__ = ("block", "call")
    block: Any
    call: int


class _Lease:
    """The base of one lent array. Every view, tensor and JAX alias of that array keeps it alive."""

    loan: Loan

    def __init__(self, address: int, size: int) -> None:
        data = (address, False)
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": data}


Shelf = deque[Loan]


class Pool:
    """Lends memory, and takes it back when nothing refers to it. It grows rather than blocks.

    The first array of each call goes back to the first shelf, the second to the second, and so on.
    """

    SMALLEST = 1 << 17  # below this, malloc recycles well by itself

    def __init__(self) -> None:
        self.shelves: dict[int, Shelf] = defaultdict(partial(deque, maxlen=_SPARE_BATCHES))
        self.calls = 0
        self._lent = 0  # arrays, in this call

    def begin(self) -> None:
        """Note the start of a call, and free the blocks that have long been idle."""
        self.calls += 1
        self._lent = 0
        if self.shelves and self.calls % _PATIENCE == 0:
            self._drop_unused()

    def lend(self, shape: tuple[int, ...], dtype: DType) -> NDArray[Any] | None:
        """Return an array over a block of the pool, or `None` if no block can be had for it."""
        if dtype.hasobject:
            return None
        size = math.prod(shape) * dtype.itemsize
        shelf = self.shelves[self._lent % _MOST_SHELVES]
        self._lent += 1
        block = _take(shelf, size) or self._take_any(size) or self.make(_rounded_up(size))
        if block is None:
            return None
        lease = _Lease(block.address, size)
        lease.loan = self.watch(lease, block, shelf)
        return np.ndarray(shape, dtype, np.asarray(lease))

    def make(self, size: int) -> Any:
        """Return a new block, or `None`."""
        return Block(size)

    def watch(self, lease: object, block: Any, shelf: Shelf) -> Loan:
        """Return the loan that puts a block on its shelf once its lease has ended."""
        loan = Loan(lease, shelf.append)
        loan.block, loan.call = block, self.calls
        return loan

    def _drop_unused(self) -> None:
        for shelf in list(self.shelves.values()):
            with suppress(IndexError):  # another thread took the last one
                for _ in range(len(shelf)):
                    loan = shelf.popleft()
                    if self.calls - loan.call <= _PATIENCE:
                        shelf.append(loan)

    def _take_any(self, size: int) -> Any:
        blocks = (_take(shelf, size) for shelf in list(self.shelves.values()))
        return next(filter(None, blocks), None)


def _take(shelf: Shelf, size: int) -> Any:
    """Take a block that suits this size off a shelf, or return `None`."""
    for _ in range(len(shelf)):
        try:
            loan = shelf.pop()  # the newest is the likeliest to be in the cache
        except IndexError:  # another thread took the last one
            break
        if size <= loan.block.size <= 2 * size:
            return loan.block
        shelf.appendleft(loan)
    return None


def _rounded_up(size: int) -> int:
    """Add at most a sixteenth, so that batches of nearly one size share blocks."""
    step = 1 << (size.bit_length() - 5)
    return size + -size % step
