"""Batches as torch tensors."""

import copy
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from anybatch import Adapter, BatchError

__all__ = ["TorchAdapter"]

_SHARED = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64"
_NATIVE = {
    np.dtype(name): getattr(torch, name) for name in [*_SHARED.split(), "complex64", "complex128"]
}
# These cross only as integers of their width. ml_dtypes has them under the same names.
_FLOAT8 = ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_NAMES = ("bfloat16", *(f"float8_{name}" for name in _FLOAT8))
_EXTENDED = {name: getattr(torch, name) for name in _NAMES if hasattr(torch, name)}
_NATIVE_IN_TORCH = frozenset(_NATIVE.values())
_EXPORTS = hasattr(torch.Tensor, "__dlpack_c_exchange_api__")


@dataclass(frozen=True)
class TorchAdapter(Adapter):
    """Emits torch tensors. `to="torch"` stands for `TorchAdapter()`.

    Behind a loader's workers, both options take effect in the parent.

    Args:
        device: Where the tensors go, by a copy that doesn't block. By default they stay on the
            host, or on the device of the samples.
        pin_memory: Fill pinned memory. As in a `DataLoader`, this does nothing without an
            accelerator.
    """

    device: torch.device | str | int | None = None
    pin_memory: bool = False

    name = "torch"

    def __post_init__(self) -> None:
        if not isinstance(self.pin_memory, bool):
            raise BatchError(f"pin_memory must be True or False, not {self.pin_memory!r}")
        if self.device is not None:
            try:
                object.__setattr__(self, "device", torch.device(self.device))
            except (RuntimeError, TypeError) as error:
                raise BatchError(f"device={self.device!r}: {error}") from None

    def owns(self, cls: type) -> bool:
        return issubclass(cls, torch.Tensor)

    def on_host(self, array: Any) -> bool:
        tensor = _dense(array)
        return tensor.is_cpu and not tensor.requires_grad

    def exports(self, arrays: list[Any]) -> bool:
        # DLPack shows neither a gradient nor a lazy negation.
        plain = _EXPORTS and type(arrays[0]) is torch.Tensor
        return (
            plain and not _any_requires_grad(*arrays) and not any(map(torch.Tensor.is_neg, arrays))
        )

    def to_host(self, array: Any) -> NDArray[Any]:
        tensor = _dense(array)
        if tensor.requires_grad:
            raise BatchError("it requires grad, and the graph would be lost. Call .detach() on it")
        if tensor.dtype in _NATIVE_IN_TORCH:
            return tensor.numpy(force=True)
        name = str(tensor.dtype).removeprefix("torch.")
        if name not in _EXTENDED:
            raise BatchError(f"NumPy has no dtype for {tensor.dtype}")
        try:
            import ml_dtypes
        except ImportError:
            raise BatchError(f"{name} needs the ml_dtypes package: pip install ml_dtypes") from None
        bits = tensor.resolve_neg().view(torch.int16 if name == "bfloat16" else torch.int8)
        return bits.numpy(force=True).view(getattr(ml_dtypes, name))

    def dtype_for(self, dtype: np.dtype[Any]) -> np.dtype[Any] | None:
        return dtype if dtype in _NATIVE or dtype.name in _EXTENDED else None

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any] | None:
        if not (self.pin_memory and _can_pin()) or self.dtype_for(dtype) is None:
            return None
        kind = _NATIVE.get(dtype) or _EXTENDED[dtype.name]
        tensor = torch.empty(shape, dtype=kind, pin_memory=True)
        array = self.to_host(tensor).view(_Pinned)
        array.tensor = tensor
        return array

    def emit(self, array: NDArray[Any]) -> torch.Tensor:
        if self.device is None and not self.pin_memory:
            return _wrap(array)
        # torch guards a pinned block during a copy only if the copy is from its own tensor.
        tensor = getattr(array, "tensor", None)
        return self.place(_wrap(array) if tensor is None else tensor)

    def place(self, array: Any) -> torch.Tensor:
        tensor: torch.Tensor = _dense(array).contiguous()
        if self.pin_memory and tensor.is_cpu and _can_pin():
            tensor = tensor.pin_memory()
        # A copy to the host that doesn't block could be read before it is done.
        return tensor if self.device is None else tensor.to(self.device, non_blocking=tensor.is_cpu)

    def stand_in(self, array: NDArray[Any]) -> torch.Tensor:
        return _wrap(array).as_subclass(_stand_in_class(self))


class _Pinned(np.ndarray[Any, Any]):
    """A view of a pinned tensor. Views of this view don't inherit `tensor`."""

    tensor: torch.Tensor | None = None


@cache
def _stand_in_class(adapter: TorchAdapter) -> type[torch.Tensor]:
    class StandIn(torch.Tensor):
        def __reduce_ex__(self, protocol: Any) -> Any:
            return _dense(self).__reduce_ex__(protocol)

        def __deepcopy__(self, memo: dict[int, Any]) -> Any:
            return copy.deepcopy(_dense(self), memo).as_subclass(StandIn)

    # What is computed from a stand-in needs to be one only if the parent must move or pin it.
    if adapter == TorchAdapter():
        StandIn.__torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment, method-assign]
    return StandIn


def _wrap(array: NDArray[Any]) -> torch.Tensor:
    if array.dtype in _NATIVE:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(_EXTENDED[array.dtype.name])


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    """Return a tensor without its subclass, or refuse one that is not a block of memory."""
    if type(tensor) is not torch.Tensor:
        with torch._C.DisableTorchFunctionSubclass():
            tensor = torch.Tensor.as_subclass(tensor, torch.Tensor)
    if tensor.is_nested:
        raise BatchError("it is a nested tensor. Call .unbind() on it")
    if tensor.is_quantized:
        raise BatchError("it is a quantized tensor. Call .dequantize() on it")
    if tensor.is_meta:
        raise BatchError("it is a meta tensor, which has no values")
    if tensor.layout is not torch.strided:
        raise BatchError(f"it is a {tensor.layout} tensor. Call .to_dense() on it")
    return tensor


def _any_requires_grad_in_python(*tensors: torch.Tensor) -> bool:
    return any(tensor.requires_grad for tensor in tensors)


_any_requires_grad = getattr(torch._C, "_any_requires_grad", _any_requires_grad_in_python)


@cache
def _can_pin() -> bool:
    return torch.accelerator.is_available()
