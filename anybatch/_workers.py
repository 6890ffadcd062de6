"""Making a batch in a loader's worker: on the host, and fit to be pickled."""

import io
import pickle
from collections.abc import Mapping
from multiprocessing import current_process
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._adapter import Adapter
from anybatch._casts import DType
from anybatch._errors import BatchError, Fix, fault
from anybatch._frameworks import owner_of
from anybatch._kept import copied
from anybatch._output import Output
from anybatch._pool import Pool
from anybatch._rules import Drop
from anybatch._transport import loader_pool, stand_in


def output_for(target: Adapter, dtypes: Mapping[DType, DType], pool: Pool | None) -> Output:
    # torch's and Grain's workers are daemons; training ranks are not.
    if current_process().daemon:
        return _WorkerOutput(target, dtypes, loader_pool() or pool)
    return Output(target, dtypes, pool)


class _WorkerOutput(Output):
    local = False

    def emit(self, array: NDArray[Any]) -> Any:
        return stand_in(self.target, array)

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
        return copied(values, -1, self._resent)

    def _resent(self, array: Any) -> Any:
        """Send a kept tensor our way: torch's costs a descriptor, and drops a lazy negation."""
        if (found := _host_view(array)) is None:
            return array
        owner, host = found
        fresh = self.allocate(host.shape, host.dtype)
        made = stand_in(owner, fresh)
        if type(made).__base__ is not type(array):  # a subclass has more to carry
            return array
        fresh[...] = host
        return made


class _Rehearsal(pickle.Pickler):
    """Pickles all but the contents of arrays."""

    def reducer_override(self, value: Any) -> Any:
        if getattr(value, "is_leaf", None) is False and getattr(value, "requires_grad", False):
            raise BatchError("it requires grad, and the graph would be lost. Call .detach() on it")
        numbers = not value.dtype.hasobject if isinstance(value, np.ndarray) else _host_view(value)
        return (int, ()) if numbers else NotImplemented


def _host_view(value: Any) -> tuple[Adapter, NDArray[Any]] | None:
    """Return the framework and the values of an array that is just host memory."""
    try:
        owner = None if isinstance(value, type) else owner_of(value)
        return (owner, owner.to_host(value)) if owner and owner.on_host(value) else None
    except BatchError:
        return None
