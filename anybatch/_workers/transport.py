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
    """Pickles as a NumPy array with these values: by a ticket if they are many, or else whole."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    def __reduce__(self) -> tuple[Any, ...]:
        array = self._array
        if is_broadcast(array):
            once = tuple(slice(None if stride else 1) for stride in array.strides)
            return _repeated, (Cargo(array[once]), array.shape)
        pool = worker_pool()
        try:
            sent = pool.ticket(array) or np.asarray(array, order="C").view()
        except MemoryError:
            return _lost, (array.shape, array.dtype)
        return _unload, (sent, pool.shortage)


class StridedCargo(Cargo):
    """Keeps the strides too, if the memory that they span is no more than a copy would take."""

    def __reduce__(self) -> tuple[Any, ...]:
        array = self._array
        shape, strides, step = array.shape, array.strides, array.itemsize
        if array.flags.c_contiguous or array.dtype.hasobject or is_broadcast(array):
            return super().__reduce__()
        span = step + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if span > array.nbytes or any(stride < 0 or stride % step for stride in strides):
            return super().__reduce__()
        return as_strided, (Cargo(as_strided(array, (span // step,), (step,))), shape, strides)


def is_broadcast(array: NDArray[Any]) -> bool:
    """Tell whether an array repeats the same memory along an axis."""
    if not array.size or array.dtype.hasobject or 0 not in array.strides:
        return False
    axes = zip(array.shape, array.strides, strict=True)
    return any(size > 1 and stride == 0 for size, stride in axes)


def view_key(array: NDArray[Any]) -> Hashable:
    """Return what two live arrays have in common if they are the same view of the same memory."""
    return array.ctypes.data, array.shape, array.strides, array.dtype


def _repeated(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    repeated = np.broadcast_to(np.require(array, requirements="W"), shape)
    repeated.flags.writeable = True  # torch warns of a read-only array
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
