"""Moving batches to their devices ahead of the step that needs them."""

import copy
import dataclasses
from collections import UserDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from anybatch import BatchError, Keep, ShapeError, batch
from anybatch_adapters.jax._adapter import JaxAdapter

_END = object()


def prefetch(batches: Iterable[Any], device: Any = None, size: int = 2) -> Iterator[Any]:
    """Yield batches whose arrays are already on their way to a device or sharding.

    A thread reads and transfers ahead. Per-sample lists, and all that JAX can't hold, stay on
    the host. 64-bit values are checked before they are narrowed.

    Args:
        batches: Batches of any framework's arrays, such as a loader.
        device: As for `JaxAdapter`.
        size: How many batches to keep ready.
    """
    if isinstance(size, bool) or not isinstance(size, int) or size < 1:
        raise BatchError(f"size must be a positive integer, not {size!r}")
    adapter, source = JaxAdapter(device), iter(batches)
    x64, default = jax.enable_x64.value, jax.default_device.value

    def transfer_next() -> Any:
        with jax.enable_x64(x64), jax.default_device(default):  # they hold per thread
            return _transfer(next(source, _END), adapter)

    return _ahead(transfer_next, size)


def _ahead(produce: Callable[[], Any], size: int) -> Iterator[Any]:
    thread = ThreadPoolExecutor(1, "anybatch-prefetch")
    try:
        pending = deque(thread.submit(produce) for _ in range(size))
        while (made := pending.popleft().result()) is not _END:
            pending.append(thread.submit(produce))
            yield made
    finally:
        # Wait for the read in progress, or the next epoch would share the loader with it.
        thread.shutdown(cancel_futures=True)


class _Narrowing(JaxAdapter):
    """Gives JAX's dtypes, with their values checked, but stays on the host."""

    def emit(self, array: NDArray[Any]) -> Any:
        return array


def _transfer(made: Any, adapter: JaxAdapter) -> Any:
    sizes: dict[int, str] = {}  # of the first axes, each with a field that has it
    _map(made, "", None, lambda path, array: [sizes.setdefault(n, path) for n in array.shape[:1]])
    if len(sizes) > 1 and adapter.shards[:1] > (1,):
        found = ", ".join(f"'{path}' has {size}" for size, path in sizes.items())
        advice = "A concatenated field has no batch axis to split over devices: use Pad for it"
        raise ShapeError(f"the fields differ in their rows: {found}. {advice}")

    def put(path: str, array: Any) -> Any:
        if not isinstance(array, jax.Array):
            plain = type(array) is np.ndarray and array.dtype.isnative
            if not plain or adapter.dtype_for(array.dtype) is not array.dtype:
                rules = {"**.*": Keep(convert=True)}
                (array,) = batch([{path: array}], to=_Narrowing(), rules=rules)[path]
            if adapter.dtype_for(array.dtype) is None:
                return array
        for axis, (size, parts) in enumerate(zip(array.shape, adapter.shards, strict=False)):
            if size % parts:
                fix = (
                    f"Pad it with multiple_of={parts}" if axis else "Batch with rows= and row_mask="
                )
                problem = f"has size {size} on axis {axis}, which {parts} shards don't divide"
                raise ShapeError(f"'{path}' {problem}. {fix}", path=path)
        return adapter.place(array)

    return _map(made, "", set(sizes), put)


def _map(value: Any, path: str, rows: set[int] | None, function: Callable[[str, Any], Any]) -> Any:
    """Apply a function to the batched arrays. Without `rows`, not to those in a list of fields."""

    def inside(key: Any, child: Any) -> Any:
        return _map(child, f"{path}.{key}" if path else str(key), rows, function)

    if _is_array(value):
        return function(path, value)
    if isinstance(value, Mapping):
        fresh: Any = copy.copy(value) if isinstance(value, dict | UserDict) else {}
        fresh.update({key: inside(key, child) for key, child in value.items()})
        return fresh
    if isinstance(value, tuple):
        keys = getattr(value, "_fields", range(len(value)))
        return tuple.__new__(type(value), map(inside, keys, value))
    if isinstance(value, list):
        by_position = not path or (rows is not None and _by_position(value, rows))
        return [inside(*pair) for pair in enumerate(value)] if by_position else value
    names = _field_names(value)
    fresh = copy.copy(value) if names else value
    for name in names:
        object.__setattr__(fresh, name, inside(name, getattr(value, name)))
    return fresh


def _by_position(items: list[Any], rows: set[int]) -> bool:
    """Tell whether a list is sure to hold batched arrays. Leaving one on the host does no harm."""
    first_axes = {item.shape[:1] for item in items if _is_array(item)}
    return len(items) not in rows and any(first_axes == {(size,)} for size in rows)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__dlpack__") and hasattr(value, "shape")


def _field_names(value: Any) -> list[str]:
    cls = type(value)
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return [field.name for field in getattr(cls, "__attrs_attrs__", fields)]
