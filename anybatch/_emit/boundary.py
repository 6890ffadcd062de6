"""Making sure that all in a batch besides its own arrays can leave a worker."""

import io
import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._emit.transport import stand_in
from anybatch._errors import BatchError, Fix, fault
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import owner_of
from anybatch._memory.allocator import Allocator
from anybatch._options.rules import Drop
from anybatch._trees.kept import all_immutable, copied


def check_travels(path: str, value: Any) -> None:
    """Fail now if a value can't be pickled. Later, on the worker's own thread, it would hang."""
    try:
        _Rehearsal(io.BytesIO()).dump(value)
    except Exception as error:
        fixes = [Fix.rule(path, Drop(), "leave it out")] if path else []
        raise fault(BatchError, path, f"can't leave the worker: {error}", fixes=fixes) from error


def fit_to_travel(path: str, values: list[Any], memory: Allocator) -> list[Any]:
    """Return a per-sample list that will reach the parent as it is, or fail."""
    if all_immutable(values):
        return values
    check_travels(path, values)
    return copied(values, -1, lambda array: _resent(array, memory))


def _resent(array: Any, memory: Allocator) -> Any:
    """Send a kept tensor our way: torch's costs a descriptor, and drops a lazy negation."""
    found = _host_view(array)
    if found is None:
        return array
    owner, host = found
    fresh = memory.allocate(host.shape, host.dtype)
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
        if isinstance(value, np.ndarray):
            only_numbers = not value.dtype.hasobject
        else:
            only_numbers = _host_view(value) is not None
        return (int, ()) if only_numbers else NotImplemented


def _host_view(value: Any) -> tuple[Adapter, NDArray[Any]] | None:
    """Return the framework and the values of an array that is just host memory."""
    try:
        owner = None if isinstance(value, type) else owner_of(value)
        return (owner, owner.to_host(value)) if owner and owner.on_host(value) else None
    except BatchError:
        return None
