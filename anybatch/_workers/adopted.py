"""Arrays in a batch that anybatch didn't make: the kept ones, and those in a function's result.

Their libraries would send them with losses: torch drops a lazy conjugation and a plain tensor's
attributes, and NumPy drops a subclass's. They may lie in objects that only pickle can see into, so
they stay where they are, and are recognized when the worker pickles them.
"""

import io
import pickle
from collections.abc import Callable, Hashable
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from anybatch._frameworks.adapter import Adapter, Carry, Recipe
from anybatch._frameworks.lookup import owner_of
from anybatch._memory.pool import Pool
from anybatch._workers.stand_ins import is_stand_in
from anybatch._workers.transport import Cargo, StridedCargo, is_broadcast, view_key

_PICKLING = ("__reduce__", "__reduce_ex__", "__setstate__")

_adopted: WeakValueDictionary[int, Any] = WeakValueDictionary()  # by id
_classes: set[type] = set()
# A pickler holds all that it has written, so each of these lasts until its batch is sent.
_on_board: WeakValueDictionary[Hashable, Cargo] = WeakValueDictionary()


def adopt(array: Any) -> None:
    """Have this array sent by its `recipe`. Others of its class are sent as before."""
    cls = type(array)
    if cls is np.ndarray and array.nbytes < Pool.SMALLEST:
        return  # NumPy's own way loses nothing, and is quicker
    _adopted[id(array)] = array
    if cls not in _classes:
        _classes.add(cls)
        as_before = ForkingPickler(io.BytesIO()).dispatch_table.get(cls, _by_its_own_method)
        ForkingPickler.register(cls, partial(_send, as_before))


def recipe(value: Any, carry: Carry) -> Recipe | None:
    """Return how to build an array again from its values, or `None` to leave that to the value."""
    if is_stand_in(value):
        return None
    if not isinstance(value, np.ndarray):
        owner = framework_of(value)
        return owner.reduce(value, carry) if owner else None
    cls = type(value)
    if any(getattr(cls, name) is not getattr(np.ndarray, name) for name in _PICKLING):
        return None
    # All that a memmap holds besides its values is its open file.
    state = None if cls is np.ndarray or cls is np.memmap else object.__getstate__(value)
    return _numpy_array, (carry(value.view(np.ndarray)), cls, state, value.flags.writeable)


def framework_of(value: Any) -> Adapter | None:
    """Return what `owner_of` does, for all that pickle meets: an array's class is no array."""
    return None if isinstance(value, type) else owner_of(value)


def _send(as_before: Callable[[Any], Any], array: Any) -> Any:
    if id(array) not in _adopted:
        return as_before(array)
    # As their libraries have it: a tensor keeps its strides, and a NumPy array its Fortran order.
    is_repacked = isinstance(array, np.ndarray) and not array.flags.forc
    found = recipe(array, partial(_once, Cargo if is_repacked else StridedCargo))
    if found is None:
        return as_before(array)
    if owner := framework_of(array):
        _adopt_parts(found, owner)
    return found


def _adopt_parts(parts: tuple[Any, ...], owner: Adapter) -> None:
    """Adopt the arrays that a recipe has just made, such as the values of a sparse tensor."""
    for part in parts:
        if type(part) is tuple:
            _adopt_parts(part, owner)
        elif owner.owns(type(part)):
            adopt(part)


def _once(kind: type[Cargo], values: NDArray[Any]) -> Cargo:
    """Return one cargo for all the arrays that show the same memory."""
    key: Any = kind, view_key(values)
    return _on_board.setdefault(key, kind(values))


def _by_its_own_method(array: Any) -> Any:
    return array.__reduce_ex__(pickle.DEFAULT_PROTOCOL)


def _numpy_array(values: NDArray[Any], cls: type[Any], state: Any, was_writable: bool) -> Any:
    array = values.view(cls)
    if is_broadcast(array) and not was_writable:  # or an edit of one row would change them all
        array.flags.writeable = False
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(array).update(attributes)
    for name, value in slots.items():
        setattr(array, name, value)
    return array
