"""Sending a value to this same process, to learn whether it would reach the parent."""

import io
import pickle
from functools import partial
from multiprocessing.reduction import ForkingPickler
from types import MethodType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._errors import BatchError
from anybatch._frameworks.adapter import Adapter
from anybatch._workers.adopted import adopt, framework_of, recipe
from anybatch._workers.stand_ins import is_stand_in


def rehearse(value: Any) -> list[Any]:
    """Pickle and unpickle all of a value but its arrays' contents. Adopt and return the arrays."""
    file = io.BytesIO()
    sender = _Sender(file)
    sender.dump(value)
    file.seek(0)
    _Receiver(file, sender.arrays).load()
    return sender.arrays


def host_view(value: Any) -> tuple[Adapter, NDArray[Any]] | None:
    """Return the framework and the values of an array that is just host memory."""
    try:
        owner = framework_of(value)
        return (owner, owner.to_host(value)) if owner and owner.on_host(value) else None
    except BatchError:
        return None


class _Sender(pickle.Pickler):
    """Writes an array as its place in `arrays`, with all else that would travel with it."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.arrays: list[Any] = []
        self._begun: set[int] = set()
        self._sent_specially = ForkingPickler(file).dispatch_table

    def reducer_override(self, value: Any) -> Any:
        if not (isinstance(value, np.ndarray) or framework_of(value)):
            return self._reduce_other(value)
        if getattr(value, "is_leaf", None) is False and getattr(value, "requires_grad", False):
            raise BatchError("it requires grad, and the graph would be lost. Call .detach() on it")
        self.arrays.append(value)
        if rest := recipe(value, _objects_in):
            # Pickle comes back to an array only from within its recipe, and would hand that
            # recipe the attributes before it has read them.
            if id(value) in self._begun and len(rest) == 2:
                raise BatchError("an array in it refers to itself, as through an attribute")
            self._begun.add(id(value))
            adopt(value)
            rest = rest[:3]  # the function, its arguments and the state
        elif isinstance(value, np.ndarray):
            if value.dtype.hasobject or not is_stand_in(value):
                return NotImplemented
        elif not host_view(value):
            pickle.dumps(value)  # unpickling it could start its framework's devices
        return _array_at, (len(self.arrays) - 1, rest)

    def _reduce_other(self, value: Any) -> Any:
        """Don't unpickle what crosses processes its own way: a pipe's copy would close the pipe."""
        if type(value) not in self._sent_specially or type(value) in (partial, MethodType):
            return NotImplemented
        pickle.dumps(value)
        self.arrays.append(value)
        return _array_at, (len(self.arrays) - 1, None)


class _Receiver(pickle.Unpickler):
    """Reads what a `_Sender` wrote, with the original arrays in their places."""

    def __init__(self, file: io.BytesIO, arrays: list[Any]) -> None:
        super().__init__(file)
        self._arrays = arrays

    def find_class(self, module: str, name: str) -> Any:
        found, arrays = super().find_class(module, name), self._arrays
        return (lambda index, rest: arrays[index]) if found is _array_at else found


def _array_at(index: int, rest: Any) -> Any:
    """Marks the place of an array. A `_Receiver` calls its own function instead."""


def _objects_in(values: NDArray[Any]) -> Any:
    return values.tolist() if values.dtype.hasobject else None
