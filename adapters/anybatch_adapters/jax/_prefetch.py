"""Moving batches to their devices ahead of the step that needs them."""

import copy
import dataclasses
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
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
        batches: Batches of NumPy or JAX arrays, such as a loader.
        device: As for `JaxAdapter`.
        size: How many batches to keep ready.
    """
    if isinstance(size, bool) or not isinstance(size, int) or size < 1:
        raise BatchError(f"size must be a positive integer, not {size!r}")
    adapter, source = JaxAdapter(device), iter(batches)
    x64 = adapter.dtype_for(np.dtype("int64")) == np.int64

    def transfer_next() -> Any:
        with jax.enable_x64(x64):  # the caller's mode may hold only for its own thread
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
        thread.shutdown(wait=False, cancel_futures=True)


class _Narrowing(JaxAdapter):
    """Gives JAX's dtypes, with their values checked, but stays on the host."""

    def emit(self, array: NDArray[Any]) -> Any:
        return array


def _transfer(made: Any, adapter: JaxAdapter) -> Any:
    sizes: Counter[int] = Counter()
    _map(made, "", None, lambda _, array: sizes.update(array.shape[:1]))
    rows = sizes.most_common(1)[0][0] if sizes else -1
    shards = adapter.shards[0] if adapter.shards else 1

    def put(path: str, array: Any) -> Any:
        dtype = adapter.dtype_for(array.dtype.newbyteorder("=")) if _on_host(array) else array.dtype
        if dtype is None:
            return array
        if shards > 1 and array.ndim and rows > 0 and len(array) != rows:
            problem = f"has {len(array)} rows in a batch of {rows}: it has no batch axis to split"
            raise ShapeError(f"'{path}' {problem}. Use Pad for it, not Concat", path=path)
        if array.ndim and len(array) % shards:
            problem = f"has {len(array)} rows, which {shards} shards don't divide"
            raise ShapeError(f"'{path}' {problem}. Batch with rows= and row_mask=", path=path)
        if _on_host(array) and (dtype != array.dtype or type(array) is not np.ndarray):
            rules = {"**.*": Keep(convert=True)}
            (array,) = batch([{path: array}], to=_Narrowing(), rules=rules)[path]
        return adapter.place(array)

    return _map(made, "", rows, put)


def _map(value: Any, path: str, rows: int | None, function: Callable[[str, Any], Any]) -> Any:
    """Apply a function to the batched arrays. Without `rows`, only to those outside lists."""

    def inside(key: Any, child: Any) -> Any:
        return _map(child, f"{path}.{key}" if path else str(key), rows, function)

    if isinstance(value, np.ndarray | jax.Array):
        return function(path, value)
    if isinstance(value, dict):
        fresh = copy.copy(value)
        fresh.update({key: inside(key, child) for key, child in value.items()})
        return fresh
    if isinstance(value, tuple):
        keys = getattr(value, "_fields", range(len(value)))
        return tuple.__new__(type(value), map(inside, keys, value))
    if isinstance(value, list):
        if rows is None or (len(value) == rows and not _are_batched(value, rows)):
            return value
        return [inside(position, child) for position, child in enumerate(value)]
    names = _field_names(value)
    fresh = copy.copy(value) if names else value
    for name in names:
        object.__setattr__(fresh, name, inside(name, getattr(value, name)))
    return fresh


def _are_batched(items: list[Any], rows: int) -> bool:
    return all(isinstance(item, jax.Array) and item.shape[:1] == (rows,) for item in items)


def _field_names(value: Any) -> list[str]:
    cls = type(value)
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return [field.name for field in getattr(cls, "__attrs_attrs__", fields)]


def _on_host(array: Any) -> bool:
    return isinstance(array, np.ndarray)
