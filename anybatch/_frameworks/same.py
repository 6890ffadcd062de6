"""Which arrays a `Batcher` has given out under `Same()`.

They have no batch axis, and their shapes can't show that. `prefetch` replicates them under a
sharding. The arrays themselves are not changed, so a copy of one is not marked.
"""

from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_marked: WeakValueDictionary[int, Any] = WeakValueDictionary()  # by id: arrays have no hash


def mark_same(array: T) -> T:
    """Mark an array for as long as it lives, and return it."""
    with suppress(TypeError):  # its class takes no weak references
        _marked[id(array)] = array
    return array


def is_same(array: Any) -> bool:
    return id(array) in _marked
