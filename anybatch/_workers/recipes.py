"""Sending the arrays that anybatch didn't make: the kept ones, and those in a function's result.

Their libraries would send them with losses: torch drops a lazy conjugation and a plain tensor's
attributes, and NumPy drops a subclass's. So the batch holds a copy of each, of a subclass that
changes nothing but how it is pickled. A recipe builds the array again in the parent.
"""

import pickle
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from anybatch._frameworks.adapter import Adapter, Carry, Recipe
from anybatch._frameworks.lookup import owner_of
from anybatch._workers.stand_ins import Pickled, is_stand_in, send_by
from anybatch._workers.transport import Cargo, view_key

_PICKLING = ("__reduce__", "__reduce_ex__", "__setstate__")

_originals: dict[type, type] = {}  # the class that each of our subclasses stands for
# A pickler holds all that it has written, so each of these lasts until its batch is sent.
_cargoes: WeakValueDictionary[Hashable, Cargo] = WeakValueDictionary()


def recipe(array: Any, carry: Carry) -> Recipe | None:
    """Return how to build an array again from its values, or `None` to leave that to the array."""
    with _as_original(array):
        if not isinstance(array, np.ndarray):
            owner = owner_of(array)
            return owner.reduce(array, carry) if owner else None
        cls = type(array)
        if any(getattr(cls, name) is not getattr(np.ndarray, name) for name in _PICKLING):
            return None
        # All that a memmap holds besides its values is its open file.
        state = None if cls is np.memmap else object.__getstate__(array)
        return _numpy_subclass, (carry(array.view(np.ndarray)), cls, state)


def sent_by_recipe(array: Any) -> Any:
    """Give a copy of a kept array the subclass that is sent by its recipe, and return it."""
    cls: type = type(array)
    array.__class__ = _subclass(cls)
    return array


@cache
def _subclass(cls: type) -> type:
    made = type(cls.__name__, (cls,), {"__slots__": (), "__reduce_ex__": _reduce_as_original})
    send_by(_send, made)
    _originals[made] = cls
    return made


@contextmanager
def _as_original(array: Any) -> Iterator[None]:
    """Give an array its own class for a moment, so that a recipe names that one and not ours."""
    cls = type(array)
    if cls not in _originals:
        yield
        return
    array.__class__ = _originals[cls]
    try:
        yield
    finally:
        array.__class__ = cls


def _reduce_as_original(array: Any, protocol: int) -> Any:
    with _as_original(array):
        return array.__reduce_ex__(protocol)


def _send(array: Any) -> Any:
    found = recipe(array, _cargo)
    if found is None:
        return _reduce_as_original(array, pickle.DEFAULT_PROTOCOL)
    owner = owner_of(array)
    return _with_parts_sent(found, owner) if owner else found


def _with_parts_sent(part: Any, owner: Adapter) -> Any:
    """Send by recipe the arrays that a recipe has just made, such as a sparse tensor's values."""
    if type(part) is tuple:
        return tuple([_with_parts_sent(item, owner) for item in part])
    return Pickled(_send(part)) if owner.owns(type(part)) and not is_stand_in(part) else part


def _cargo(values: NDArray[Any]) -> Cargo:
    """Return one cargo for all the arrays that show the same memory."""
    return _cargoes.setdefault(view_key(values), Cargo(values))


def _numpy_subclass(values: NDArray[Any], cls: type[Any], state: Any) -> Any:
    array = values.view(cls)
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(array).update(attributes)
    for name, value in slots.items():
        setattr(array, name, value)
    return array
