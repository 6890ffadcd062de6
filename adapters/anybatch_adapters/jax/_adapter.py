"""The adapter."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from anybatch import Adapter, BatchError, ShapeError
from anybatch.extend import in_worker
from anybatch_adapters.jax._devices import describe, local_shards, sharding_for
from anybatch_adapters.jax._processes import check_agreement, is_shared, summary

_NARROWER = {
    np.dtype(wide): np.dtype(narrow)
    for wide, narrow in [("i8", "i4"), ("u8", "u4"), ("f8", "f4"), ("c16", "c8")]
}


class JaxAdapter(Adapter):
    """Emits JAX arrays. `to="jax"` stands for `JaxAdapter()`.

    Args:
        device: A device or a `NamedSharding`; by default, JAX's default device. If the sharding
            spans several processes, each batches its own part of one global batch. An array of
            lower rank than the sharding's spec takes the spec's first entries.
    """

    __module__ = "anybatch_adapters.jax"
    name = "jax"
    narrowing_advice = (
        'JAX\'s 64-bit mode is off. To turn it on: jax.config.update("jax_enable_x64", True)'
    )

    def __init__(self, device: Any = None) -> None:
        # Devices can't be pickled, and a worker must not look them up: keep a description.
        self._where = describe(device)
        self._x64: bool | None = None  # the parent's mode, for a worker
        self.spans_processes = not getattr(device, "is_fully_addressable", True)
        self.shards = local_shards(device) or ((1,) if self.spans_processes else ())

    def __repr__(self) -> str:
        return f"JaxAdapter({dict(self._where) if self._where else ''})"

    def __getstate__(self) -> dict[str, Any]:
        return {
            "where": self._where,
            "shards": self.shards,
            "spans_processes": self.spans_processes,
            "x64": self._has_x64(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._where, self.shards, self._x64 = state["where"], state["shards"], state["x64"]
        self.spans_processes = state.get("spans_processes", False)

    def owns(self, cls: type) -> bool:
        return issubclass(cls, jax.Array | jax.core.Tracer)

    def on_host(self, array: Any) -> bool:
        if jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key):
            raise BatchError("it is a typed random key. Call jax.random.key_data on it")
        if isinstance(array, jax.core.Tracer):
            return False
        device, *others = array.devices()
        return bool(others) or (device.platform == "cpu" and device.id == 0)

    def to_host(self, array: Any) -> NDArray[Any]:
        if isinstance(array, jax.core.Tracer):
            raise BatchError("it is traced, so it has no values yet")
        return np.asarray(array)

    def dtype_for(self, dtype: np.dtype[Any]) -> np.dtype[Any] | None:
        if dtype in _NARROWER:
            return dtype if self._has_x64() else _NARROWER[dtype]
        return dtype if _is_numeric(dtype) else None

    def emit(self, array: NDArray[Any]) -> jax.Array:
        with _wide_enough_for([array]):
            return self.place(array)

    def emit_all(self, arrays: list[NDArray[Any]]) -> list[jax.Array]:
        if type(self) is not JaxAdapter:  # a subclass may have its own `emit` or `place`
            return super().emit_all(arrays)
        shardings = None if self._where is None else list(map(self._sharding_for, arrays))
        if shardings and not shardings[0].is_fully_addressable:
            return super().emit_all(arrays)
        with _wide_enough_for(arrays):
            return jax.device_put(arrays, shardings)

    def emit_beside(self, array: NDArray[Any], resident: Any) -> jax.Array:
        traced = isinstance(resident, jax.core.Tracer)
        with _wide_enough_for([array]):
            return jax.device_put(array, None if traced else resident.device)

    def fetch(self, arrays: list[Any]) -> list[NDArray[Any]] | None:
        # On the device, JAX would compile each operation for each sample's shape.
        if any(isinstance(array, jax.core.Tracer) for array in arrays):
            return None
        return jax.device_get(arrays)

    def place(self, array: Any) -> jax.Array:
        if self._where is None:
            return array if isinstance(array, jax.Array) else jax.device_put(array)
        sharding = self._sharding_for(array)
        if sharding.is_fully_addressable:
            return jax.device_put(array, sharding)
        if is_shared(sharding):
            raise ShapeError(
                f"an array of shape {array.shape} is not split over the processes, so they must "
                "hold the same values, and a Batcher can't check that\n"
                'Batch with to="numpy" and give the sharding to anybatch.prefetch, which can.'
            )
        return jax.make_array_from_process_local_data(sharding, array)

    def shard_ahead(
        self, arrays: list[Any], split: list[bool]
    ) -> tuple[list[Any], Callable[[], None]]:
        replicated = sharding_for(self._where, 0)
        pairs = zip(arrays, split, strict=True)
        shardings = [self._sharding_for(array) if one else replicated for array, one in pairs]
        if replicated.is_fully_addressable:
            return jax.device_put(arrays, shardings), lambda: None
        moved = list(map(_as_global, arrays, shardings))
        # Comparing is a collective, which must come in the same order as those of the step.
        kinds = [sharding_for(self._where, rank) for rank in range(len(self.shards) + 1)]
        return moved, partial(check_agreement, summary(arrays, shardings, kinds), kinds)

    def unsharded(self) -> "JaxAdapter":
        if not self.shards:
            return self
        plain = JaxAdapter()
        plain._x64 = self._x64
        return plain

    def with_settings(self, function: Callable[[], Any]) -> Callable[[], Any]:
        x64, device = _x64_here(), jax.default_device.value

        def call() -> Any:
            with jax.enable_x64(x64), jax.default_device(device):
                return function()

        return call

    def _sharding_for(self, array: Any) -> jax.sharding.Sharding:
        """Return the sharding, cut short at the first axis that it doesn't divide."""
        divides = [size % parts == 0 for size, parts in zip(array.shape, self.shards, strict=False)]
        return sharding_for(self._where, divides.index(False) if False in divides else len(divides))

    def _has_x64(self) -> bool:
        if self._x64 is not None and in_worker():
            return self._x64
        return _x64_here()


def _as_global(array: Any, sharding: jax.sharding.Sharding) -> jax.Array:
    if not getattr(array, "is_fully_addressable", True):  # it is global already
        return array
    return jax.make_array_from_process_local_data(sharding, array)


def _wide_enough_for(arrays: list[NDArray[Any]]) -> AbstractContextManager[Any]:
    """Values that were checked under another thread's 64-bit mode would wrap silently here."""
    too_wide = not _x64_here() and any(array.dtype in _NARROWER for array in arrays)
    return jax.enable_x64(True) if too_wide else nullcontext()


def _x64_here() -> bool:
    return jax.enable_x64.value  # this thread's


@lru_cache(maxsize=1024)
def _is_numeric(dtype: np.dtype[Any]) -> bool:
    return hasattr(jax.numpy, dtype.name)
