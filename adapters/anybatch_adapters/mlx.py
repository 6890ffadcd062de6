"""Batches as MLX arrays."""

import io
import multiprocessing
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from anybatch import Adapter, BatchError

__all__ = ["MlxAdapter"]

_INTEGERS = "uint8 uint16 uint32 uint64 int8 int16 int32 int64"
_FLOATS = "bfloat16 float16 float32 float64 complex64"
_DTYPES = {"bool": mx.bool_} | {n: getattr(mx, n) for n in f"{_INTEGERS} {_FLOATS}".split()}


@dataclass(frozen=True)
class MlxAdapter(Adapter):
    """Emits MLX arrays. `to="mlx"` and `to=mlx.core` stand for `MlxAdapter()`."""

    name = "mlx"

    def owns(self, cls: type) -> bool:
        return issubclass(cls, mx.array)

    def on_host(self, array: Any) -> bool:
        _refuse_what_would_hang(array)
        # Nothing shows whether mx.grad is tracing an array, and only MLX's operations keep a trace.
        return False

    def to_host(self, array: Any) -> NDArray[Any]:
        _refuse_what_would_hang(array)
        try:
            mx.eval(array)
        except ValueError as error:
            raise BatchError(f"its values can't be read: {error}") from error
        if array.dtype != mx.bfloat16:
            return np.asarray(array)
        try:
            import ml_dtypes
        except ImportError:
            raise BatchError(
                "bfloat16 needs the ml_dtypes package: pip install ml_dtypes"
            ) from None
        # `array.view` would be work for MLX's threads, which are gone in a forked worker.
        return np.frombuffer(memoryview(array).tobytes(), ml_dtypes.bfloat16).reshape(array.shape)

    def dtype_for(self, dtype: np.dtype[Any]) -> np.dtype[Any] | None:
        return dtype if dtype.name in _DTYPES else None

    def emit(self, array: NDArray[Any]) -> mx.array:
        return mx.array(array, _DTYPES[array.dtype.name])  # unasked, MLX would round float64

    def place(self, array: Any) -> Any:
        # Only the thread that made a lazy array can evaluate it, and a batch may go to another.
        with suppress(ValueError):  # under mx.compile and mx.vmap there are no values yet
            mx.eval(array)
        return array

    def reduce(self, array: Any, carry: Callable[[NDArray[Any]], Any]) -> tuple[Any, ...]:
        return self.emit, (carry(self.to_host(array)),)  # MLX's own pickle rounds float64


def _refuse_what_would_hang(array: mx.array) -> None:
    """Fail on a lazy array in a forked worker, which lacks the threads that would compute it."""
    if _was_forked() and _is_lazy(array):
        # After a BatchError, an array that is kept per sample would still be pickled.
        raise RuntimeError(
            "an MLX array is lazy, and a forked worker can't compute it. Call mx.eval on it before "
            'the workers start, use NumPy in the dataset, or start them with "spawn"'
        )


def _was_forked() -> bool:
    is_child = multiprocessing.parent_process() is not None
    return is_child and multiprocessing.get_start_method(allow_none=True) == "fork"


def _is_lazy(array: mx.array) -> bool:
    """Tell whether an array is still to be computed. MLX shows that only by drawing its graph."""
    graph = io.StringIO()
    mx.export_to_dot(graph, array)
    return "->" in graph.getvalue()
