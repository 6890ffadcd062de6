"""Making a batch in a loader's worker, and turning it into the target's arrays in the parent.

A batch is pickled after the call has returned, on another thread, where an error would hang the
loader. So all that can fail happens in the call.
"""

import io
import os
import pickle
import sys
import warnings
from collections.abc import Mapping
from functools import partial
from multiprocessing import current_process
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._adapter import Adapter
from anybatch._casts import DType, assign, first_changed
from anybatch._dtypes import canonical
from anybatch._errors import BatchError, Fix, fault
from anybatch._frameworks import owner_of
from anybatch._kept import copied
from anybatch._output import Output
from anybatch._pool import Pool
from anybatch._rules import Drop
from anybatch._shared import SharedPool, Ticket, shared_pool

_registered: set[type] = set()
_warned: set[int] = set()  # processes


def output_for(target: Adapter, dtypes: Mapping[DType, DType], pool: Pool | None) -> Output:
    # torch's and Grain's workers are daemons; training ranks are not.
    if current_process().daemon:
        return _WorkerOutput(target, dtypes, _loader_pool() or pool)
    return Output(target, dtypes, pool)


class _WorkerOutput(Output):
    local = False

    def emit(self, array: NDArray[Any]) -> Any:
        return _stand_in(self.target, array)

    def check_travels(self, path: str, value: Any) -> None:
        try:
            _Rehearsal(io.BytesIO()).dump(value)
        except Exception as error:
            fixes = [Fix.rule(path, Drop(), "leave it out")] if path else []
            raise fault(
                BatchError, path, f"can't leave the worker: {error}", fixes=fixes
            ) from error

    def passed_on(self, path: str, values: list[Any]) -> list[Any]:
        self.check_travels(path, values)
        return copied(values, -1, _by_value)


class _Rehearsal(pickle.Pickler):
    """Pickles all but the contents of arrays."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return (
                (list, (value.tolist(),)) if value.dtype.kind == "O" and value.ndim else (int, ())
            )
        if isinstance(value, type) or not hasattr(value, "shape") or not (owner := owner_of(value)):
            return NotImplemented
        # Of the tensors that require grad, torch sends only the leaves.
        if not getattr(value, "is_leaf", False):
            owner.to_host(value)
        return int, ()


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


def _stand_in(target: Adapter, array: NDArray[Any]) -> Any:
    made = target.stand_in(array)
    if made is array:
        made = array.view(_GrainStandIn if _in_grain() else StandIn)
        made.target = target
    if type(made) not in _registered:
        ForkingPickler.register(type(made), partial(_send, target))
        _registered.add(type(made))
    return made


def _by_value(array: Any) -> Any:
    """Spare a small kept tensor the descriptor that its framework would send it by."""
    if not isinstance(array, np.ndarray) and (owner := owner_of(array)):
        try:
            host = owner.to_host(array) if owner.on_host(array) else None
        except BatchError:
            return array
        if host is not None and host.nbytes < Pool.SMALLEST:
            made = _stand_in(owner, host.copy())
            return made if type(made).__base__ is type(array) else array
    return array


def _send(target: Adapter | None, made: Any) -> tuple[Any, ...]:
    if isinstance(made, StandIn):
        target, array = made.target, np.asarray(made)
    else:
        array = target.to_host(made)  # type: ignore[union-attr]
    dtype = target.dtype_for(canonical(array.dtype)) if target else None
    if dtype is None:
        return array.__reduce_ex__(pickle.DEFAULT_PROTOCOL)  # type: ignore[return-value]
    if dtype != array.dtype and not first_changed(array, dtype, True):  # edited since the call
        array, edited = np.empty(array.shape, dtype), array
        assign(array, edited)
    pool = _loader_pool()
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
    return target.emit(sent.claim() if isinstance(sent, Ticket) else sent)


def _in_grain() -> bool:
    return current_process().name.startswith("grain-")


def _loader_pool() -> SharedPool | None:
    # Only a loader keeps its workers alive until their results are read, as a ticket needs.
    torch_data = sys.modules.get("torch.utils.data")
    if _in_grain() or (torch_data and torch_data.get_worker_info()):
        return shared_pool(os.getpid())
    return None
