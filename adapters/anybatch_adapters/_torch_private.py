"""The private names of torch that its adapter needs, for want of public ones."""

from typing import Any

import torch
from torch.autograd import forward_ad

ignoring_subclasses = torch._C.DisableTorchFunctionSubclass
is_under_a_transform = torch._C._functorch.is_functorch_wrapped_tensor  # of torch.func
is_zeros_without_memory = torch.Tensor._is_zerotensor
no_torch_function = torch._C._disabled_torch_function_impl
# Every checkpoint with a tensor subclass names this function, so torch can't drop it.
rebuild_subclass: Any = torch._tensor._rebuild_from_type_v2


def _any_requires_grad(*tensors: torch.Tensor) -> bool:
    return any(tensor.requires_grad for tensor in tensors)


# torch 2.6 lacks this quicker twin.
any_requires_grad = getattr(torch._C, "_any_requires_grad", _any_requires_grad)


def in_forward_mode() -> bool:
    """Tell whether forward-mode differentiation is on, so that a tensor may have a tangent."""
    return forward_ad._current_level >= 0
