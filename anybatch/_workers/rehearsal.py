"""Sending a value to this same process, to learn whether it would reach the parent.

What comes back is a copy whose arrays are stand-ins. They may lie in objects that only pickle can
see into, so this is also how they are found.
"""

import io
import pickle
from functools import partial
from multiprocessing.reduction import ForkingPickler
from types import FunctionType, MethodType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._errors import BatchError
from anybatch._frameworks.adapter import Adapter, Recipe
from anybatch._frameworks.lookup import owner_of
from anybatch._memory.pool import Pool
from anybatch._workers.recipes import recipe, sent_by_recipe
from anybatch._workers.shared import worker_pool
from anybatch._workers.stand_ins import Pickled, StandIn, is_stand_in, stand_in
from anybatch._workers.transport import is_broadcast, span, view_key

_plain_classes: dict[str, type | None] = {}  # by framework


class ClosedList(list[Any]):
    """A list that Grain takes for one value. In a plain one it would replace the NumPy arrays."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return list, (), None, iter(self)


class Rehearsal(pickle.Pickler):
    """One value, pickled and unpickled but for its arrays' contents. Raises whatever that does.

    Args:
        value: What is to be sent.
        copies: The arrays that this batch has copied so far, so that none is copied twice.

    Attributes:
        result: What to send: the value, or its copy if any array in it needed a stand-in.
        has_numpy: Whether there is a NumPy array in it.
    """

    def __init__(self, value: Any, copies: dict[Any, Any]) -> None:
        file = io.BytesIO()
        super().__init__(file)
        self.has_numpy = self._changed = self._has_objects = False
        self._copies = copies
        self._aside: list[Any] = []  # what the copy gets as it is
        self._begun: set[int] = set()
        self._sent_specially = ForkingPickler(file).dispatch_table
        self.dump(value)
        file.seek(0)
        copy = _Reader(file, self._aside).load()
        if self._changed and self._has_objects:  # one may unpickle as something that can't pickle
            _WithoutValues(io.BytesIO()).dump(copy)
        self.result = copy if self._changed else value

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            self.has_numpy = True
            return self._reduce_numpy(value)
        if isinstance(value, type | FunctionType):
            return NotImplemented
        if owner := owner_of(value):
            return self._reduce_frameworks(value, owner)
        if type(value) is ClosedList:
            return ClosedList, (), None, iter(value)
        if type(value) in self._sent_specially and type(value) not in (partial, MethodType):
            pickle.dumps(value)
            return self._set_aside(value)  # such as a pipe, which its copy would close
        self._has_objects |= type(value) is not Pickled
        return NotImplemented

    def _reduce_numpy(self, array: NDArray[Any]) -> Any:
        if type(array) not in (np.ndarray, StandIn):
            return self._by_recipe(array) or NotImplemented
        if array.dtype.hasobject:
            return NotImplemented
        # Of a small plain array, NumPy's own way loses nothing, and is quicker.
        if type(array) is np.ndarray and array.nbytes >= Pool.SMALLEST:
            return self._replaced(array, self._copy(array, keep_strides=False).view(StandIn))
        return self._set_aside(array)

    def _reduce_frameworks(self, array: Any, owner: Adapter) -> Recipe:
        if getattr(array, "is_leaf", None) is False and getattr(array, "requires_grad", False):
            raise BatchError("it requires grad, and the graph would be lost. Call .detach() on it")
        if is_stand_in(array):
            return self._set_aside(array)
        is_plain = type(array) is _plain_class(owner) and not getattr(array, "__dict__", None)
        host = _host_view(array, owner) if is_plain else None
        if host is not None and host.flags.c_contiguous:  # it can go as a batched array does
            return self._replaced(host, stand_in(owner, self._copy(host, keep_strides=True)))
        if found := self._by_recipe(array):
            return found
        if _host_view(array, owner) is None:
            pickle.dumps(array)  # unpickling it could start its framework's devices
        return self._set_aside(array)

    def _replaced(self, values: NDArray[Any], made: Any) -> Recipe:
        """Put a stand-in in an array's place. All arrays that show the same values get one."""
        self._changed = True
        return self._set_aside(self._copies.setdefault((view_key(values), type(made)), made))

    def _by_recipe(self, array: Any) -> Recipe | None:
        found = recipe(array, partial(self._carry, not isinstance(array, np.ndarray)))
        if found is None:
            return None
        # Pickle comes back to an array only from within its recipe, and would hand that recipe
        # the attributes before it has read them.
        if id(array) in self._begun:
            raise BatchError("an array in it refers to itself, as through an attribute")
        self._begun.add(id(array))
        self._changed = True
        return sent_by_recipe, (Pickled(found),)

    def _carry(self, keep_strides: bool, values: NDArray[Any]) -> Any:
        if values.dtype.hasobject:
            return values
        return Pickled(self._set_aside(self._copy(values, keep_strides)))

    def _copy(self, values: NDArray[Any], keep_strides: bool) -> NDArray[Any]:
        """Copy an array's values now, since the dataset may reuse them before they are sent."""
        key = view_key(values), keep_strides
        if key not in self._copies:  # the key holds only while `values` lives
            self._copies[key] = _shared_copy(values, keep_strides), values
        copy: NDArray[Any] = self._copies[key][0]
        return copy

    def _set_aside(self, value: Any) -> Recipe:
        self._aside.append(value)
        return _aside, (len(self._aside) - 1,)


class _Reader(pickle.Unpickler):
    """Reads what a `Rehearsal` wrote, and puts back what it set aside."""

    def __init__(self, file: io.BytesIO, aside: list[Any]) -> None:
        super().__init__(file)
        self._aside = aside

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._aside.__getitem__ if found is _aside else found


class _WithoutValues(pickle.Pickler):
    """Pickles only the attributes of an array."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            is_array = not value.dtype.hasobject
        else:
            is_array = not isinstance(value, type | FunctionType) and owner_of(value) is not None
        return (list, ([getattr(value, "__dict__", None)],)) if is_array else NotImplemented


def _aside(index: int) -> Any:
    """Marks the place of a value that was set aside. A `_Reader` calls its own function instead."""


def _host_view(array: Any, owner: Adapter) -> NDArray[Any] | None:
    """Return the values of a framework's array, if it is just host memory."""
    try:
        return owner.to_host(array) if owner.on_host(array) else None
    except BatchError:
        return None


def _plain_class(owner: Adapter) -> type | None:
    """Return the class that a framework's stand-ins derive from, such as `torch.Tensor`."""
    if owner.name not in _plain_classes:
        _plain_classes[owner.name] = type(stand_in(owner, np.empty(0, np.float32))).__base__
    return _plain_classes[owner.name]


def _shared_copy(values: NDArray[Any], keep_strides: bool) -> NDArray[Any]:
    """Return a copy in memory that the parent can reach, unless it would undo an overlap.

    As their libraries have it, a tensor keeps its strides and a NumPy array its Fortran order.
    """
    pool = worker_pool()
    if values.flags.c_contiguous:
        return values if pool.holding(values) else pool.copy(values)
    if is_broadcast(values) or (keep_strides and span(values) < values.size):
        return values
    if not (keep_strides or values.flags.f_contiguous):
        return pool.copy(values)
    order = np.argsort(np.negative(values.strides), kind="stable")
    return pool.copy(values.transpose(order)).transpose(np.argsort(order))
