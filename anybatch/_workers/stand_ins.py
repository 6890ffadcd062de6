"""Arrays that stand in for the target's in a worker, and become the target's in the parent."""

import os
import pickle
from collections.abc import Callable
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._dtypes.casts import assign, first_changed
from anybatch._dtypes.names import canonical
from anybatch._errors import BatchError
from anybatch._frameworks import trainers
from anybatch._frameworks.adapter import Adapter, Recipe
from anybatch._frameworks.lookup import resolve
from anybatch._frameworks.same import is_same, mark_same
from anybatch._memory.pool import Pool
from anybatch._workers.process import in_grain_worker
from anybatch._workers.transport import Cargo


class StandIn(np.ndarray[Any, Any]):
    """The stand-in of a target that has none of its own. Arrays computed from one are ones too."""

    target: Adapter | None = None  # without one, it arrives as NumPy's

    def __array_finalize__(self, source: Any) -> None:
        self.target = getattr(source, "target", None)

    def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False) -> Any:
        return array[()] if scalar else super().__array_wrap__(array, context, scalar)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    @property
    def flags(self) -> Any:
        # Grain copies each C-contiguous array into a class of its own, which has no target.
        return _NotContiguous(super().flags) if in_grain_worker() else super().flags


class _NotContiguous:
    """An array's flags, with `c_contiguous` always false."""

    c_contiguous = False

    def __init__(self, flags: Any) -> None:
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        return getattr(self._flags, name)

    def __getitem__(self, name: str) -> Any:
        return self._flags[name]


class Pickled:
    """Unpickles as what a recipe builds."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe

    def __reduce__(self) -> Recipe:
        return self._recipe


_classes: set[type] = {StandIn}


def send_by(make_recipe: Callable[[Any], Recipe], cls: type) -> None:
    """Tell loaders how to pickle one of our array classes. The mark of `Same()` goes along."""

    def reduce(array: Any) -> Recipe:
        recipe = make_recipe(array)
        return (mark_same, (Pickled(recipe),)) if is_same(array) else recipe

    ForkingPickler.register(cls, reduce)


def stand_in(target: Adapter, array: NDArray[Any]) -> Any:
    """Return what stands for a finished array until the worker sends it to the parent."""
    made = target.stand_in(array)
    if made is array:
        made = array.view(StandIn)
        made.target = target
    elif type(made) not in _classes:
        send_by(partial(_send_frameworks, target), type(made))
        _classes.add(type(made))
    return made


def is_stand_in(value: Any) -> bool:
    return type(value) in _classes


def _send_frameworks(target: Adapter, made: Any) -> Any:
    """Pickle a stand-in of the class that its target chose."""
    try:
        return _send(target, target.to_host(made))
    except BatchError:  # edited since the call, as to require grad
        return made.__reduce_ex__(pickle.DEFAULT_PROTOCOL)


def _send(target: Adapter | None, array: NDArray[Any]) -> Recipe:
    """Return how the parent makes the target's array of these values."""
    dtype = target.dtype_for(canonical(array.dtype)) if target else None
    if dtype is None:
        return Cargo(array).__reduce__()
    if dtype != array.dtype and not first_changed(array, dtype, True):  # edited since the call
        array, edited = np.empty(array.shape, dtype), array
        assign(array, edited)
    array = np.asarray(array, order="C")  # as `emit` takes it
    return _receive, (target, array if array.nbytes < Pool.SMALLEST else Cargo(array), os.getpid())


def _receive(target: Adapter, array: NDArray[Any], sender: int) -> Any:
    """Turn what a worker sent into the target's array."""
    if sender == os.getpid():  # a Grain worker that is told to stop empties its own queue
        return stand_in(resolve(target), array)
    try:
        return resolve(target).emit(array)
    except Exception as error:
        if (failure := trainers.failed_arrival(error)) is not None:
            return failure
        raise


send_by(lambda made: _send(made.target, np.asarray(made)), StandIn)
