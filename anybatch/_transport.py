"""Arrays that stand in for the target's in a worker, and become the target's in the parent.

They are pickled after the call has returned, on another thread, where an error would hang the
loader. So sending must not fail.
"""

import os
import pickle
import sys
import warnings
from functools import partial
from multiprocessing import current_process
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._adapter import Adapter
from anybatch._casts import assign, first_changed
from anybatch._dtypes import canonical
from anybatch._errors import BatchError
from anybatch._frameworks import resolve
from anybatch._shared import SharedPool, Ticket, shared_pool

_registered: set[type] = set()
_warned: set[int] = set()  # processes


class StandIn(np.ndarray[Any, Any]):
    """A NumPy array that becomes the target's in the parent, as do the arrays computed from it."""

    target: Adapter | None = None

    def __array_finalize__(self, source: Any) -> None:
        self.target = getattr(source, "target", None)

    def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False) -> Any:
        return array[()] if scalar else super().__array_wrap__(array, context, scalar)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


class _GrainStandIn(StandIn):
    """Grain copies C-contiguous arrays into its own class, which would lose the target."""

    @property
    def flags(self) -> Any:
        return _DenyingContiguity(super().flags)


class _DenyingContiguity:
    c_contiguous = False

    def __init__(self, flags: Any) -> None:
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        return getattr(self._flags, name)

    def __getitem__(self, name: str) -> Any:
        return self._flags[name]


def stand_in(target: Adapter, array: NDArray[Any]) -> Any:
    made = target.stand_in(array)
    if made is array:
        made = array.view(_GrainStandIn if _in_grain() else StandIn)
        made.target = target
    if type(made) not in _registered:
        ForkingPickler.register(type(made), partial(_send, target))
        _registered.add(type(made))
    return made


def _send(target: Adapter | None, made: Any) -> tuple[Any, ...]:
    if isinstance(made, StandIn):
        target, array = made.target, np.asarray(made)
    elif target:
        try:
            array = target.to_host(made)
        except BatchError:  # edited since the call, as to require grad
            return made.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    dtype = target.dtype_for(canonical(array.dtype)) if target else None
    if dtype is None:
        return array.__reduce_ex__(pickle.DEFAULT_PROTOCOL)  # type: ignore[return-value]
    if dtype != array.dtype and not first_changed(array, dtype, True):  # edited since the call
        array, edited = np.empty(array.shape, dtype), array
        assign(array, edited)
    pool = loader_pool()
    ticket = pool.ticket(array) if pool else None
    shortage = pool.shortage if pool else ""
    return _receive, (target, ticket or np.asarray(array, order="C"), shortage)


def _receive(target: Adapter, sent: Any, shortage: str) -> Any:
    if shortage and os.getpid() not in _warned:
        _warned.add(os.getpid())
        warnings.warn(
            f"anybatch: shared memory is too small (no room for {shortage}), so batches come from "
            "the workers by a slower route. Enlarge it, as with docker run --shm-size.",
            RuntimeWarning,
            stacklevel=2,
        )
    return resolve(target).emit(sent.claim() if isinstance(sent, Ticket) else sent)


def _in_grain() -> bool:
    return current_process().name.startswith("grain-")


def loader_pool() -> SharedPool | None:
    # Only a loader keeps its workers alive until their results are read, as a ticket needs.
    torch_data = sys.modules.get("torch.utils.data")
    if _in_grain() or (torch_data and torch_data.get_worker_info()):
        return shared_pool(os.getpid())
    return None
