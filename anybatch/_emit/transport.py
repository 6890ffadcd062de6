"""Arrays that stand in for the target's in a worker, and become the target's in the parent.

They are pickled after the call has returned, on another thread, where an error would hang the
loader. So sending must not fail.
"""

import os
import pickle
import warnings
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._dtypes.casts import assign, first_changed
from anybatch._dtypes.names import canonical
from anybatch._errors import BatchError
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import resolve
from anybatch._frameworks.stand_in import GrainStandIn, StandIn
from anybatch._memory.shared import Ticket
from anybatch._memory.workers import in_grain_worker, loader_pool

_registered: set[type] = set()
_warned: set[int] = set()  # processes


def stand_in(target: Adapter, array: NDArray[Any]) -> Any:
    """Return what stands for a finished array until the worker sends it to the parent."""
    made = target.stand_in(array)
    if made is array:
        made = array.view(GrainStandIn if in_grain_worker() else StandIn)
        made.target = target
    if type(made) not in _registered:
        ForkingPickler.register(type(made), partial(_send, target))
        _registered.add(type(made))
    return made


def _send(target: Adapter | None, made: Any) -> tuple[Any, ...]:
    """Pickle a stand-in: as a ticket if it lies in shared memory, and else as its values."""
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
    """Turn what a worker sent into the target's array."""
    if shortage and os.getpid() not in _warned:
        _warned.add(os.getpid())
        warnings.warn(
            f"anybatch: shared memory is too small (no room for {shortage}), so batches come from "
            "the workers by a slower route. Enlarge it, as with docker run --shm-size.",
            RuntimeWarning,
            stacklevel=2,
        )
    return resolve(target).emit(sent.claim() if isinstance(sent, Ticket) else sent)
