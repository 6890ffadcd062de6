"""The way out of a worker for all but the batch's own arrays: it arrives intact, or fails here.

A loader pickles a batch after the call has returned, on a thread where an error would hang it. So
each value is tried first, while its field is known.
"""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from anybatch._errors import BatchError, Fix, fault
from anybatch._frameworks.adapter import Adapter
from anybatch._options.rules import Drop
from anybatch._trees.containers import Container
from anybatch._trees.kept import all_immutable
from anybatch._trees.walk import map_tree
from anybatch._workers.allocator import Allocator
from anybatch._workers.process import in_grain_worker, in_torch_worker
from anybatch._workers.rehearsal import host_view, rehearse
from anybatch._workers.stand_ins import is_stand_in, stand_in
from anybatch._workers.transport import is_broadcast, view_key


def check_travels(path: str, value: Any) -> list[Any]:
    """Make sure that a value will reach the parent as it is, or fail. Return the arrays in it."""
    try:
        return rehearse(value)
    except Exception as error:
        raise _cannot_leave(path, str(error)) from error


def check_container(path: str, container: Container, keys: list[Any], made: Any) -> None:
    """Make sure that one of the batch's containers will reach the parent, or fail."""
    if type(made) in (dict, list, tuple):
        if not all_immutable(keys):
            check_travels(path, keys)
        return
    check_travels(path, made)  # its class may build or pickle it with more than its children
    try:
        pickle.dumps(container)  # a layout holds this. Unpickling a part of torch's warns
    except Exception as error:
        raise _cannot_leave(path, str(error)) from error


def fit_to_travel(path: str, values: list[Any], memory: Allocator) -> list[Any]:
    """Return a per-sample list that will reach the parent as it is, or fail."""
    if all_immutable(values):
        return values
    values = _map_leaves(lambda leaf: _own_copy(leaf, memory), values)
    arrays = check_travels(path, values)
    if in_grain_worker() and any(isinstance(array, np.ndarray) for array in arrays):
        return _ClosedList(values)
    return values


def check_result(path: str, result: Any) -> None:
    """Make sure that a value outside any per-sample list will reach the parent, or fail."""
    check_travels(path, result)

    def check_for_grain(leaf: Any) -> Any:
        is_subclass = isinstance(leaf, np.ndarray) and not isinstance(leaf, np.memmap)
        if is_subclass and getattr(leaf, "__dict__", None) and not is_stand_in(leaf):
            raise _cannot_leave(path, f"Grain would turn its {type(leaf).__name__} into an ndarray")
        return leaf

    if in_grain_worker():
        _map_leaves(check_for_grain, result)


def check_target(target: Adapter) -> None:
    """Make sure that the target, which goes with each array, will reach the parent, or fail."""
    try:
        rehearse(target)
    except Exception as error:
        raise BatchError(f"to: {type(target).__name__} can't leave the worker: {error}") from error


def check_error(path: str, error: Exception) -> None:
    """Raise a `BatchError` with an error's text, unless the error itself will reach the parent."""
    try:
        # torch sends only the class, and calls it with the text of the traceback.
        rehearse(type(error)("") if in_torch_worker() else error)
    except Exception as reason:
        problem = f"raised {type(error).__name__}: {error}"
        advice = f"That error can't leave the worker: {reason}"
        raise fault(BatchError, path, problem, advice=advice) from error


class _ClosedList(list[Any]):
    """Grain looks into lists, and copies each NumPy array that it meets into a plain one."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return list, (), None, iter(self)


def _own_copy(value: Any, memory: Allocator) -> Any:
    """Return a stand-in for a plain tensor, which the dataset may reuse before it is sent."""
    copies = memory.copies
    if id(value) in copies:
        return copies[id(value)]
    found = None if getattr(value, "__dict__", None) else host_view(value)
    if found is None or is_broadcast(found[1]):
        return value
    owner, host = found
    if type(stand_in(owner, np.empty(0, host.dtype))).__base__ is not type(value):
        return value
    key = view_key(host)
    if key not in copies:
        fresh = memory.allocate(host.shape, host.dtype)
        fresh[...] = host
        copies[key] = stand_in(owner, fresh), host  # the key holds only while `host` lives
    copies[id(value)] = copies[key][0]
    return copies[id(value)]


def _map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Replace what lies in plain lists, tuples and dicts."""

    def is_leaf(path: str, container: Any) -> bool:
        if type(container) is list:
            return all_immutable(container)
        return type(container) not in (tuple, dict)

    return map_tree(lambda path, node: function(node), tree, is_leaf=is_leaf)


def _cannot_leave(path: str, reason: str) -> BatchError:
    fixes = [Fix.rule(path, Drop(), "leave it out")] if path else []
    return fault(BatchError, path, f"can't leave the worker: {reason}", fixes=fixes)
