"""A workaround: a loader's `pin_memory=True` fails on a tensor that is on its device already.

The loader's walk calls `Tensor.pin_memory` on each tensor, and has no hook that a plain tensor
could use. So the private function that does the walk is wrapped, from the first time that a batch
goes to a device. All that changes is that such a tensor is passed on where it was an error.
"""

import threading
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch

_this_thread = threading.local()  # `stream` is that of its copies since its last walk


def expect_the_pinning_walk(device: torch.device) -> None:
    """Note that this thread sends tensors to a device, which a loader may then try to pin."""
    _wrap_the_walk()
    if device.type == "cuda" and threading.current_thread() is not threading.main_thread():
        _this_thread.stream = torch.cuda.current_stream(device)


@cache
def _wrap_the_walk() -> None:
    from torch.utils.data._utils import pin_memory as pinning

    walk: Callable[..., Any] = pinning.pin_memory

    @wraps(walk)
    def pin_memory(data: Any, *args: Any, **kwargs: Any) -> Any:
        # The pinning thread can't know its taker's stream, so it hands over only finished copies.
        if (stream := vars(_this_thread).pop("stream", None)) is not None:
            stream.synchronize()
        if isinstance(data, torch.Tensor) and not data.is_cpu:
            return data
        return walk(data, *args, **kwargs)

    pinning.pin_memory = pin_memory  # the walk calls itself by this name too
