"""What a batch holds besides its own arrays reaches the parent intact, or fails here.

A loader pickles a batch after the call has returned, on a thread where an error would hang it. So
each value is tried first, while its field is known. The batch must hold what a `fit_` returns.
"""

import pickle
from typing import Any

import numpy as np

from anybatch._errors import BatchError, Fix, fault
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import owner_of
from anybatch._frameworks.same import mark_same
from anybatch._options.rules import Drop
from anybatch._trees.containers import Container
from anybatch._trees.kept import all_immutable
from anybatch._trees.walk import map_tree
from anybatch._workers.allocator import Allocator
from anybatch._workers.process import in_grain_worker, in_torch_worker
from anybatch._workers.rehearsal import ClosedList, Rehearsal
from anybatch._workers.stand_ins import StandIn, is_stand_in


def fit_to_travel(path: str, values: list[Any], memory: Allocator) -> list[Any]:
    """Return a per-sample list in a form that will reach the parent as it is, or fail."""
    if all_immutable(values):
        return values
    tried = _rehearsed(path, values, memory)
    fit: list[Any] = tried.result
    return ClosedList(fit) if tried.has_numpy and in_grain_worker() else fit


def fit_result(path: str, result: Any, memory: Allocator) -> Any:
    """Do the same for one value, such as a function's result or an array of objects."""

    def check_for_grain(_: str, leaf: Any) -> Any:
        is_subclass = isinstance(leaf, np.ndarray) and not isinstance(leaf, np.memmap)
        if is_subclass and getattr(leaf, "__dict__", None) and not is_stand_in(leaf):
            raise _cannot_leave(path, f"Grain would turn its {type(leaf).__name__} into an ndarray")
        return leaf

    if in_grain_worker():
        map_tree(check_for_grain, result, is_leaf=_is_closed_to_grain)
    return _rehearsed(path, result, memory).result


def same_value(path: str, values: list[Any], memory: Allocator) -> Any:
    """Return what the batch holds for a `Same()` field, with its arrays marked."""
    if all_immutable(values):
        return values[0]

    def mark(_: str, node: Any) -> Any:
        if memory.in_worker and type(node) is np.ndarray and not node.dtype.hasobject:
            node = node.view(StandIn)  # NumPy's own pickling would leave the mark behind
        return mark_same(node) if isinstance(node, np.ndarray) or owner_of(node) else node

    if memory.in_worker:
        return map_tree(mark, fit_result(path, fit_to_travel(path, values, memory)[0], memory))
    map_tree(mark, values[0])
    return values[0]


def fit_container(
    path: str, container: Container, keys: list[Any], made: Any, memory: Allocator
) -> Any:
    """Do the same for one of the batch's containers, whose children are fit already."""
    if type(made) in (dict, list, tuple):
        if not all_immutable(keys):
            _rehearsed(path, keys, memory)
        return made
    made = _rehearsed(path, made, memory).result  # its class may add to its children
    try:
        pickle.dumps(container)  # a layout holds this. It isn't unpickled, since torch would warn
    except Exception as error:
        raise _cannot_leave(path, str(error)) from error
    return made


def check_target(target: Adapter) -> None:
    """Make sure that the target, which goes with each array, will reach the parent, or fail."""
    try:
        Rehearsal(target, {})
    except Exception as error:
        raise BatchError(f"to: {type(target).__name__} can't leave the worker: {error}") from error


def check_error(path: str, error: Exception) -> None:
    """Raise a `BatchError` with an error's text, unless the error itself will reach the parent."""
    try:
        # torch sends only the class, and calls it with the text of the traceback.
        Rehearsal(type(error)("") if in_torch_worker() else error, {})
    except Exception as reason:
        problem = f"raised {type(error).__name__}: {error}"
        advice = f"That error can't leave the worker: {reason}"
        raise fault(BatchError, path, problem, advice=advice) from error


def _rehearsed(path: str, value: Any, memory: Allocator) -> Rehearsal:
    try:
        return Rehearsal(value, memory.copies)
    except Exception as error:
        raise _cannot_leave(path, str(error)) from error


def _is_closed_to_grain(path: str, container: Any) -> bool:
    if type(container) is list:
        return all_immutable(container)  # it has no arrays
    return type(container) not in (tuple, dict)


def _cannot_leave(path: str, reason: str) -> BatchError:
    fixes = [Fix.rule(path, Drop(), "leave it out")] if path else []
    return fault(BatchError, path, f"can't leave the worker: {reason}", fixes=fixes)
