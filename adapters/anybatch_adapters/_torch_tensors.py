"""Tensors as blocks of memory, and their dtypes in NumPy."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.autograd import forward_ad

from anybatch import BatchError
from anybatch_adapters._torch_private import ignoring_subclasses, in_forward_mode

_SHARED = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64"
NATIVE = {
    np.dtype(name): getattr(torch, name) for name in [*_SHARED.split(), "complex64", "complex128"]
}
# These cross only as integers of their width. ml_dtypes has them under the same names.
_FLOAT8 = ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_NAMES = ("bfloat16", *(f"float8_{name}" for name in _FLOAT8))
EXTENDED = {name: getattr(torch, name) for name in _NAMES if hasattr(torch, name)}
NATIVE_IN_TORCH = frozenset(NATIVE.values())
_BEYOND_ANY_OFFSET = 2**40  # bytes


def in_torch(dtype: np.dtype[Any]) -> torch.dtype:
    return NATIVE.get(dtype) or EXTENDED[dtype.name]


def wrap(array: NDArray[Any]) -> torch.Tensor:
    if array.dtype in NATIVE:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(EXTENDED[array.dtype.name])


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """Return a tensor without its subclass, or refuse one that is not a block of memory."""
    if type(tensor) is not torch.Tensor:
        if torch.nn.parameter.is_lazy(tensor):
            raise BatchError("it is an uninitialized parameter, which has no values")
        with ignoring_subclasses():
            tensor = tensor if tensor.is_nested else torch.Tensor.as_subclass(tensor, torch.Tensor)
    if tensor.is_nested:
        raise BatchError("it is a nested tensor. Call .unbind() on it")
    if tensor.is_quantized:
        raise BatchError("it is a quantized tensor. Call .dequantize() on it")
    if tensor.is_meta:
        raise BatchError("it is a meta tensor, which has no values")
    if tensor.layout is not torch.strided:
        raise BatchError(f"it is a {tensor.layout} tensor. Call .to_dense() on it")
    return tensor


def is_block(tensor: torch.Tensor) -> bool:
    """Tell whether a tensor is a strided block of values: not sparse, nested or quantized."""
    return tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)


def in_graph(tensor: torch.Tensor) -> bool:
    dual = in_forward_mode() and forward_ad.unpack_dual(tensor).tangent is not None
    return dual or tensor.requires_grad


def has_memory(tensor: torch.Tensor) -> bool:
    try:
        return tensor.data_ptr() != tensor.storage_offset() * tensor.itemsize or not tensor.numel()
    except RuntimeError:
        return False


def all_have_memory(tensors: list[torch.Tensor]) -> bool:
    # A tensor without memory gives its offset as its address.
    lowest = min(map(torch.Tensor.data_ptr, tensors))
    return lowest > _BEYOND_ANY_OFFSET or all(map(has_memory, tensors))
