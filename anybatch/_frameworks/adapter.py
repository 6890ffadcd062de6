"""The protocol that a framework implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import array_api_compat
import numpy as np
from numpy.typing import NDArray

from anybatch._frameworks.devices import device_of

Recipe = tuple[Any, ...]  # what `__reduce__` returns
Carry = Callable[[NDArray[Any]], Any]


class Adapter(ABC):
    """What anybatch needs to know about an array framework.

    A subclass sets `name` and implements `owns`, `to_host` and `emit`; the rest is optional.
    Instances must be picklable, since they travel to workers and back.

    Attributes:
        name: The framework, as it is imported. Adapters of one name share their arrays.
        shards: Into how many parts each leading axis of a batched array is split.
        spans_processes: Whether each process supplies only its part of a batched array. A `Batcher`
            then takes only options that fix its shapes.
        narrowing_advice: What to tell a user whose values don't fit the dtype from `dtype_for`.
    """

    __module__ = "anybatch"

    name: str = ""
    shards: tuple[int, ...] = ()
    spans_processes: bool = False
    narrowing_advice: str = ""

    @abstractmethod
    def owns(self, cls: type) -> bool:
        """Tell whether instances of `cls` are this framework's arrays."""

    @abstractmethod
    def to_host(self, array: Any) -> NDArray[Any]:
        """Return an array's values as NumPy, a view if possible, or raise `BatchError`."""

    @abstractmethod
    def emit(self, array: NDArray[Any]) -> Any:
        """Turn a finished, C-contiguous array into the framework's, without a copy if possible.

        Its memory is reused once nothing refers to `array` or to a view of it.
        """

    def emit_all(self, arrays: list[NDArray[Any]]) -> list[Any]:
        """Do as `emit` does for the arrays of one batch, where one step for all is quicker."""
        return [self.emit(array) for array in arrays]

    def dtype_for(self, dtype: np.dtype[Any]) -> np.dtype[Any] | None:
        """Return the dtype in which the framework holds `dtype`, or `None` to leave it as NumPy.

        If it is a narrower one, the values are checked first.
        """
        return dtype if dtype.kind in "biufc" else None

    def on_host(self, array: Any) -> bool:
        """Tell whether `to_host` loses nothing: no device, no gradient, no trace.

        Other arrays are batched where they are, through the array API. For an array that can't
        be batched at all, raise `BatchError`.
        """
        return True

    def exports(self, arrays: list[Any]) -> bool:
        """Tell whether these arrays' raw memory, as DLPack shows it, holds just their values.

        They are all of one class. If so, the C kernel may read them directly, with no call to
        `on_host` or `to_host`.
        """
        return False

    def stack_on_host(self, arrays: list[Any]) -> NDArray[Any] | None:
        """Return these arrays as the rows of one NumPy array, where that beats `to_host` on each.

        They are all of one class. Return `None` unless all are `on_host`, with one dtype and shape.
        """
        return None

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any] | None:
        """Return memory to fill and `emit`, such as pinned memory, or `None` for anybatch's."""
        return None

    def place(self, array: Any) -> Any:
        """Finish one of the framework's arrays that was batched through the array API."""
        return array

    def emit_beside(self, array: NDArray[Any], resident: Any) -> Any:
        """As `emit`, but to the device of an array that is not `on_host`."""
        made, device = self.emit(array), device_of(resident)
        return made if device is None else array_api_compat.to_device(made, device)

    def fetch(self, arrays: list[Any]) -> list[NDArray[Any]] | None:
        """Return arrays that are not `on_host` as NumPy, if they are better batched on the host.

        This is asked where shapes vary from batch to batch, and suits a framework that compiles for
        each shape. The batch goes back by `emit_beside`. With `None`, it is built where they are.
        """
        return None

    def move_ahead(self, arrays: list[Any]) -> tuple[list[Any], Callable[[], None]]:
        """Start moving one batch's arrays, on the thread of `prefetch`.

        Each is the framework's own, or else NumPy's, as for `emit`.

        Returns:
            The moved arrays, and a function that makes them safe to use. The thread that takes the
            batch calls it just before, once; for a batch that is never taken, nothing does.
        """
        emitted = iter(self.emit_all([array for array in arrays if not self.owns(type(array))]))
        moved = [self.place(array) if self.owns(type(array)) else next(emitted) for array in arrays]
        return moved, lambda: None

    def shard_ahead(
        self, arrays: list[Any], split: list[bool]
    ) -> tuple[list[Any], Callable[[], None]]:
        """As `move_ahead`, for an adapter with `shards`. An array that isn't `split` is replicated.

        With `spans_processes`, the returned function raises `BatchError` in all processes if their
        arrays don't fit together. A process whose batches end or fail takes one of no arrays.
        """
        return self.move_ahead(arrays)

    def unsharded(self) -> "Adapter":
        """Return the adapter for arrays that have no batch axis to split."""
        return self

    def with_settings(self, function: Callable[[], Any]) -> Callable[[], Any]:
        """Return a function that calls this one, on any thread, under this thread's settings.

        They are those that the framework keeps per thread, such as its default device, as they are
        now. `prefetch` reads and moves its batches through the result.
        """
        return function

    def stand_in(self, array: NDArray[Any]) -> Any:
        """Return what code in a loader's worker sees of a finished array, by default NumPy.

        Anything else must share the array's memory and be of a subclass that serves only
        adapters equal to this one: anybatch sends all its instances to the parent, by `to_host`
        here and `emit` there.
        """
        return array

    def reduce(self, array: Any, carry: Carry) -> Recipe | None:
        """Return how a kept array leaves a worker, as `__reduce__` does; `None` for its own way.

        Among the arguments, `carry(values)` stands for a NumPy array that anybatch sends. The
        recipe also runs once in the worker, so it must start no device. The array's class must
        allow subclasses.
        """
        return None
