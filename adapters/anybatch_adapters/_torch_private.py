"""The private names of torch that its adapter needs, for want of public ones."""

import sys
from types import FrameType

import torch
from torch.autograd import forward_ad

any_requires_grad = torch._C._any_requires_grad
ignoring_subclasses = torch._C.DisableTorchFunctionSubclass
is_under_a_transform = torch._C._functorch.is_functorch_wrapped_tensor  # of torch.func
is_zeros_without_memory = torch.Tensor._is_zerotensor


def in_forward_mode() -> bool:
    """Tell whether forward-mode differentiation is on, so that a tensor may have a tangent."""
    return forward_ad._current_level >= 0


def loader_pins() -> tuple[bool, bool]:
    """Tell whether a `DataLoader` will pin what is being made, and whether on a thread of its own.

    A loader tells its collate function neither, so this looks for it among the callers.
    """
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name == "_pin_memory_loop":
            return True, True
        if frame.f_code.co_name == "_next_data":
            return getattr(frame.f_locals.get("self"), "_pin_memory", False), False
        frame = frame.f_back
    return False, False
