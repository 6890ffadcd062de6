"""What torch's devices need: which GPU "cuda" means, which copies must block, when to pin."""

import threading
import uuid
import warnings
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch

# A process, and the GPU that was current there. It is plain data, since it is pickled.
Choice = tuple[int, int]

_CURRENT_GPU = torch.device("cuda")
_THIS_PROCESS = uuid.uuid4().int  # a pid would recur on another machine


def is_cuda(device: object) -> bool:
    """Tell whether an adapter's device has streams, and a bus that is worth sparing."""
    return isinstance(device, torch.device) and device.type == "cuda"


def current_choice(device: object) -> Choice | None:
    """Return the GPU that `device` means here, if that depends on the thread and is known."""
    # To ask any earlier would start CUDA, which a process that forks later can't use.
    if device == _CURRENT_GPU and torch.cuda.is_initialized():
        return _THIS_PROCESS, torch.cuda.current_device()
    return None


def destination(device: torch.device, choice: Choice | None) -> torch.device:
    """Return where `device` is for this thread, given the choice of the thread that named it."""
    if device != _CURRENT_GPU:
        return device
    index = meant_gpu(torch.cuda.current_device(), choice)
    if index is None and torch.cuda.device_count() > 1:
        warnings.warn(
            'anybatch: TorchAdapter("cuda") is used on a thread that has chosen no GPU, so batches '
            "go to cuda:0. Give the device with its index, or make the adapter after set_device.",
            RuntimeWarning,
            stacklevel=2,
        )
    return torch.device("cuda", index or 0)


def meant_gpu(current: int, choice: Choice | None) -> int | None:
    """Return the GPU that "cuda" means on this thread, or `None` if nothing tells."""
    # A new thread starts on GPU 0, whatever `set_device` chose on the one that started it.
    if current != 0 or threading.current_thread() is threading.main_thread():
        return current
    process, index = choice or (None, None)
    return index if process == _THIS_PROCESS else None


def made_current(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context in which a GPU is current, so that pinning starts up no other."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def must_block(tensor: torch.Tensor, target: torch.device, pinned_here: bool = False) -> bool:
    """Tell whether a copy has to be done before its source is freed and its result is read."""
    # MPS reads the source later, and nothing waits for a copy to the host.
    if not (tensor.is_cpu and target.type == "cuda"):
        return True
    # CUDA reads pageable memory before it returns, and pinned memory later. torch keeps its own
    # pinned memory until then, but not that of another library, and a tensor doesn't show which.
    return not pinned_here and tensor.is_pinned()


@cache
def can_pin() -> bool:
    """Tell whether a `DataLoader` would pin memory here."""
    if not torch.accelerator.is_available():
        return False
    return torch.accelerator.current_accelerator() != torch.device("mps")
