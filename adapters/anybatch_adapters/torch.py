"""Batches as torch tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from anybatch import Adapter, BatchError
from anybatch_adapters._loaders import loader_pins
from anybatch_adapters._torch_devices import (
    can_pin,
    current_choice,
    destination,
    is_cuda,
    made_current,
    must_block,
)
from anybatch_adapters._torch_private import (
    any_requires_grad,
    in_forward_mode,
    is_under_a_transform,
    is_zeros_without_memory,
)
from anybatch_adapters._torch_streams import current_stream_again, on_the_copy_stream
from anybatch_adapters._torch_tensors import (
    EXTENDED,
    NATIVE,
    NATIVE_IN_TORCH,
    all_have_memory,
    dense,
    has_memory,
    in_graph,
    in_torch,
    is_block,
    wrap,
)
from anybatch_adapters._torch_workers import recipe, stand_in

__all__ = ["TorchAdapter"]

_EXPORTS = hasattr(torch.Tensor, "__dlpack_c_exchange_api__")
_SMALL = 32 * 1024  # bytes. Up to here, copying a tensor twice is faster than viewing it in NumPy
_dtype = attrgetter("dtype")


@dataclass(frozen=True)
class TorchAdapter(Adapter):
    """Emits torch tensors. `to="torch"` stands for `TorchAdapter()`.

    Behind a loader's workers, both options take effect in the parent.

    Args:
        device: Where the tensors go. By default they stay on the host, or on the device of the
            samples. `"cuda"` is the current GPU; on a thread that has chosen none, it is the one
            that was current when the adapter was made.
        pin_memory: Fill pinned memory, so that a copy to CUDA doesn't block. As in a `DataLoader`,
            this does nothing without an accelerator, or with MPS.
    """

    device: torch.device | str | int | None = None
    pin_memory: bool = False

    name = "torch"
    _choice = None  # of a GPU, for other threads. It is no field: equal options are equal adapters

    def __post_init__(self) -> None:
        if not isinstance(self.pin_memory, bool):
            raise BatchError(f"pin_memory must be True or False, not {self.pin_memory!r}")
        if self.device is not None:
            try:
                object.__setattr__(self, "device", torch.device(self.device))
            except (RuntimeError, TypeError) as error:
                raise BatchError(f"device={self.device!r}: {error}") from None
        if str(self.device).startswith("cuda") and not torch.backends.cuda.is_built():
            raise BatchError(f"device={str(self.device)!r}: this build of torch has no CUDA")
        if choice := current_choice(self.device):
            object.__setattr__(self, "_choice", choice)

    def owns(self, cls: type) -> bool:
        return issubclass(cls, torch.Tensor)

    def on_host(self, array: Any) -> bool:
        tensor = dense(array)
        if not tensor.is_cpu or in_graph(tensor):
            return False
        # What torch.func passes around has no memory, and only torch's operations can see it.
        return has_memory(tensor) or not is_under_a_transform(tensor)

    def exports(self, arrays: list[Any]) -> bool:
        # DLPack shows neither a gradient, nor a tangent, nor a lazy negation.
        if not _EXPORTS or type(arrays[0]) is not torch.Tensor or in_forward_mode():
            return False
        return not any_requires_grad(*arrays) and not any(map(torch.Tensor.is_neg, arrays))

    def stack_on_host(self, arrays: list[Any]) -> NDArray[Any] | None:
        first = arrays[0]
        if type(first) is not torch.Tensor or not first.is_cpu or in_forward_mode():
            return None
        try:
            if first.nbytes > _SMALL or first.shape != arrays[-1].shape:
                return None
            # torch.stack would promote with loss, and read from storage that was freed.
            if len(set(map(_dtype, arrays))) > 1 or not all_have_memory(arrays):
                return None
            stacked = torch.stack(arrays)
            # Asking the result is quicker than asking each tensor, but not every mode tells it.
            tells = torch.is_grad_enabled() and not stacked.is_inference()
            if stacked.requires_grad if tells else any_requires_grad(*arrays):
                return None
            return stacked.numpy() if stacked.dtype in NATIVE_IN_TORCH else self.to_host(stacked)
        except (RuntimeError, TypeError, BatchError):  # they differ, or one is no block of memory
            return None

    def to_host(self, array: Any) -> NDArray[Any]:
        tensor = dense(array)
        if in_graph(tensor):
            raise BatchError("it requires grad, and the graph would be lost. Call .detach() on it")
        if not has_memory(tensor):
            if not is_zeros_without_memory(tensor):  # as autograd returns for some gradients
                raise BatchError("it has no memory: its storage was freed, or it is being traced")
            tensor = torch.zeros(tensor.shape, dtype=tensor.dtype)
        if tensor.dtype in NATIVE_IN_TORCH:
            return tensor.numpy(force=True)
        name = str(tensor.dtype).removeprefix("torch.")
        if name not in EXTENDED:
            raise BatchError(f"NumPy has no dtype for {tensor.dtype}")
        try:
            import ml_dtypes
        except ImportError:
            raise BatchError(f"{name} needs the ml_dtypes package: pip install ml_dtypes") from None
        bits = tensor.resolve_neg().view(torch.int16 if name == "bfloat16" else torch.int8)
        return bits.numpy(force=True).view(getattr(ml_dtypes, name))

    def dtype_for(self, dtype: np.dtype[Any]) -> np.dtype[Any] | None:
        return dtype if dtype in NATIVE or dtype.name in EXTENDED else None

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any] | None:
        if not (self.pin_memory and can_pin()) or self.dtype_for(dtype) is None:
            return None
        with made_current(self._destination()):
            tensor = torch.empty(shape, dtype=in_torch(dtype), device="cpu", pin_memory=True)
        array = self.to_host(tensor).view(_Pinned)
        array.tensor = tensor
        return array

    def emit(self, array: NDArray[Any]) -> torch.Tensor:
        if self.device is None and not self.pin_memory:
            return wrap(array)
        self._check_loader()
        # torch guards a pinned block during a copy only if the copy is from its own tensor.
        pinned = getattr(array, "tensor", None)
        return self._to_device(wrap(array) if pinned is None else pinned, pinned is not None)

    def emit_all(self, arrays: list[NDArray[Any]]) -> list[torch.Tensor]:
        if self.device is None and not self.pin_memory and type(self) is TorchAdapter:
            try:
                return list(map(torch.from_numpy, arrays))
            except TypeError:  # one has a dtype of ml_dtypes
                pass
        return list(map(self.emit, arrays))

    def emit_beside(self, array: NDArray[Any], resident: Any) -> torch.Tensor:
        tensor = wrap(array)
        return tensor.to(resident.device, non_blocking=not must_block(tensor, resident.device))

    def move_ahead(self, arrays: list[Any]) -> tuple[list[Any], Callable[[], None]]:
        if not is_cuda(self.device):
            return self._move_all(arrays), lambda: None
        # A sparse or nested tensor can't be handed from one stream to another, so it goes first.
        arrays = [a if isinstance(a, np.ndarray) or is_block(a) else self._move(a) for a in arrays]
        return on_the_copy_stream(self._move_all, arrays, self._destination())

    def place(self, array: Any) -> torch.Tensor:
        self._check_loader()
        return self._to_device(dense(array).contiguous())

    def with_settings(self, function: Callable[[], Any]) -> Callable[[], Any]:
        grad, inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        on_the_stream = current_stream_again()

        def call() -> Any:
            # inference_mode sets the grad mode too, so it comes first.
            with torch.inference_mode(inference), torch.set_grad_enabled(grad), on_the_stream():
                return function()

        return call

    def stand_in(self, array: NDArray[Any]) -> torch.Tensor:
        return stand_in(self, array, stays=self == TorchAdapter())

    def reduce(self, array: Any, carry: Callable[[NDArray[Any]], Any]) -> Any:
        return recipe(self, array, carry)

    def _destination(self) -> torch.device:
        device = "cpu" if self.device is None else self.device
        return destination(torch.device(device), self._choice)

    def _check_loader(self) -> None:
        if self.device not in (None, torch.device("cpu")) and loader_pins():
            raise BatchError(
                f"a loader with pin_memory=True can't pin a batch that is on {self.device}\n"
                "Move pin_memory=True from the loader to the adapter: "
                f'TorchAdapter("{self.device}", pin_memory=True).'
            )

    def _to_device(self, tensor: torch.Tensor, pinned_here: bool = False) -> torch.Tensor:
        """Return a tensor pinned and moved as the options say, in its own memory format."""
        if not is_block(tensor):
            return tensor if self.device is None else tensor.to(self._destination())
        if self.pin_memory and can_pin() and tensor.is_cpu and not tensor.is_pinned():
            with made_current(self._destination()):
                tensor, pinned_here = tensor.pin_memory(), True
        if self.device is None:
            return tensor
        device = self._destination()
        return tensor.to(device, non_blocking=not must_block(tensor, device, pinned_here))

    def _move_all(self, arrays: list[Any]) -> list[torch.Tensor]:
        return list(map(self._move, arrays))

    def _move(self, array: Any) -> torch.Tensor:
        if isinstance(array, np.ndarray):
            return self.emit(array)
        moved, cls = self._to_device(array), type(array)
        if moved is not array and cls is not torch.Tensor and is_block(array):
            # A subclass, such as MONAI's, has its data in attributes, which `to` may drop.
            moved = moved if type(moved) is cls else moved.as_subclass(cls)
            vars(moved).update(vars(array) | vars(moved))
        return moved


class _Pinned(np.ndarray[Any, Any]):
    """A view of a pinned tensor. Views of this view don't inherit `tensor`."""

    tensor: torch.Tensor | None = None


_requiring_grad = torch.Tensor.requires_grad_  # stored pickles of format 1 name it
