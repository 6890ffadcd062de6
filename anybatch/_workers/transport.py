"""How the values of one array get from a worker to its parent.

They are pickled after the call has returned, on another thread, where an error would hang the
loader. So sending must not fail.
"""

import os
import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from anybatch._errors import BatchError
from anybatch._workers.shared import Ticket, worker_pool

_warned: set[int] = set()  # processes


class Cargo:
    """Pickles as a NumPy array with these values: by a ticket if they are many, or else whole.

    It keeps the strides too, if the memory that they span is no more than a copy would take.
    """

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    def __reduce__(self) -> tuple[Any, ...]:
        array = self._array
        if not array.flags.c_contiguous and not array.dtype.hasobject:
            if is_broadcast(array):
                once = tuple(slice(None if stride else 1) for stride in array.strides)
                return _repeated, (Cargo(array[once]), array.shape, array.flags.writeable)
            if (count := span(array)) <= array.size:
                flat = as_strided(array, (int(count),), (array.itemsize,))
                return as_strided, (Cargo(flat), array.shape, array.strides)
        pool = worker_pool()
        try:
            sent = pool.ticket(array) or np.asarray(array, order="C").view()
        except MemoryError:
            return _lost, (array.shape, array.dtype)
        return _unload, (sent, pool.shortage)


def span(array: NDArray[Any]) -> float:
    """Return how many elements lie from an array's first to its last, gaps included.

    It is infinite if a stride goes backwards, or is no whole number of elements.
    """
    step = array.itemsize
    if not step or any(stride < 0 or stride % step for stride in array.strides):
        return float("inf")
    axes = zip(array.shape, array.strides, strict=True)
    return 1 + sum((size - 1) * stride // step for size, stride in axes)


def is_broadcast(array: NDArray[Any]) -> bool:
    """Tell whether an array repeats the same memory along an axis."""
    axes = zip(array.shape, array.strides, strict=True)
    return array.size > 0 and any(size > 1 and stride == 0 for size, stride in axes)


def view_key(array: NDArray[Any]) -> Hashable:
    """Return what two live arrays have in common if they are the same view of the same memory."""
    return array.ctypes.data, array.shape, array.strides, array.dtype


def _repeated(array: NDArray[Any], shape: tuple[int, ...], writable: bool) -> NDArray[Any]:
    repeated = np.broadcast_to(np.require(array, requirements="W"), shape)
    repeated.flags.writeable = writable
    return repeated


def _lost(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    raise BatchError(f"a worker has no memory left to send a {dtype} array of shape {shape}")


def _unload(sent: Any, shortage: str) -> NDArray[Any]:
    if shortage and os.getpid() not in _warned:
        _warned.add(os.getpid())
        warnings.warn(
            f"anybatch: shared memory is too small (no room for {shortage}), so batches come from "
            "the workers by a slower route.",
            RuntimeWarning,
            stacklevel=2,
        )
    return sent.claim() if isinstance(sent, Ticket) else sent
