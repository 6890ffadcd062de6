"""Arrays that stand in for the target's in a worker, and become the target's in the parent."""

import os
import pickle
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
from anybatch._memory.pool import Pool
from anybatch._workers.process import in_grain_worker
from anybatch._workers.transport import Cargo

_classes: set[type] = set()


def stand_in(target: Adapter, array: NDArray[Any]) -> Any:
    """Return what stands for a finished array until the worker sends it to the parent."""
    made = target.stand_in(array)
    if made is array:
        made = array.view(GrainStandIn if in_grain_worker() else StandIn)
        made.target = target
    if type(made) not in _classes:
        ForkingPickler.register(type(made), partial(_send, target))
        _classes.add(type(made))
    return made


def is_stand_in(value: Any) -> bool:
    return type(value) in _classes


def _send(target: Adapter | None, made: Any) -> tuple[Any, ...]:
    """Pickle a stand-in as its target and its values."""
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
    array = np.asarray(array, order="C")  # as `emit` takes it
    return _receive, (target, array if array.nbytes < Pool.SMALLEST else Cargo(array), os.getpid())


def _receive(target: Adapter, array: NDArray[Any], sender: int) -> Any:
    """Turn what a worker sent into the target's array."""
    if sender == os.getpid():  # a Grain worker that is told to stop reads its own queue empty
        return stand_in(resolve(target), array)
    return resolve(target).emit(array)
