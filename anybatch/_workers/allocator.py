"""Choosing the memory for each array of one batch."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._dtypes.names import DType
from anybatch._frameworks.adapter import Adapter
from anybatch._memory.pool import Pool
from anybatch._workers.process import in_worker
from anybatch._workers.shared import worker_pool


class Allocator:
    """The memory of one call.

    Attributes:
        in_worker: Whether the batch will leave this process, and so must lie on the host.
        copies: In a worker, the copies made of kept arrays, so that none is copied twice.
    """

    __slots__ = ("_pool", "_target", "copies", "in_worker")

    def __init__(self, target: Adapter, pool: Pool) -> None:
        self.in_worker = in_worker()
        self.copies: dict[Any, Any] = {}
        self._target = target
        self._pool = worker_pool() if self.in_worker else pool
        self._pool.begin()

    def allocate(self, shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
        """Return an array to fill: the target's own memory, the pool's, or else NumPy's."""
        array = None if self.in_worker else self._target.allocate(shape, dtype)
        if array is None and math.prod(shape) * dtype.itemsize >= Pool.SMALLEST:
            array = self._pool.lend(shape, dtype)
        return np.empty(shape, dtype) if array is None else array
