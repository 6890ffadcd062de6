"""Copying to a GPU on a stream of anybatch's own, and handing the result to another stream.

These are the calls that torch's notes on CUDA streams ask for: a stream waits for the work that it
reads, and the allocator is told of each stream that uses a tensor from another. None waits on the
host. They go through `torch.get_device_module`, so that they can be run on a CPU too.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import torch

from anybatch_adapters._torch_devices import made_current
from anybatch_adapters._torch_tensors import is_block


def on_the_copy_stream(
    move: Callable[[list[Any]], list[torch.Tensor]], arrays: list[Any], device: torch.device
) -> tuple[list[torch.Tensor], Callable[[], None]]:
    """Return `move(arrays)`, and a function that makes that safe on its caller's current stream."""
    streams = torch.get_device_module(device)
    # The device comes first: leaving a stream selects the previous device, and so starts it up.
    with made_current(device):
        stream = _copy_stream(device)
        if sources := _on_gpu(arrays, device):
            # The source made them on this thread's stream, or on another thread on the default one.
            stream.wait_stream(torch.cuda.current_stream(device))
            stream.wait_stream(torch.cuda.default_stream(device))
            for tensor in sources:
                tensor.record_stream(stream)
        with streams.stream(stream):
            moved = move(arrays)
        done = streams.Event()
        done.record(stream)
    results = _on_gpu(moved, device)

    def take() -> None:
        current = streams.current_stream(device)
        done.wait(current)
        for tensor in results:
            tensor.record_stream(current)

    return moved, take


def current_stream_again() -> Callable[[], AbstractContextManager[Any]]:
    """Return what makes a context in which this thread's GPU and stream are current, on any."""
    # Asking for them would start CUDA, and forked workers couldn't.
    if not torch.cuda.is_initialized():
        return nullcontext
    stream = torch.cuda.current_stream()
    is_a_new_threads = stream == torch.cuda.default_stream(0)  # to select it would start GPU 0
    return nullcontext if is_a_new_threads else partial(_chosen, stream)


@contextmanager
def _chosen(stream: torch.cuda.Stream) -> Iterator[None]:
    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        yield


@cache
def _copy_stream(device: torch.device) -> Any:
    """Return the one stream for a device: the allocator reuses memory only within a stream."""
    return torch.cuda.Stream(device) if device.type == "cuda" else torch.cpu.Stream()


def _on_gpu(arrays: list[Any], device: torch.device) -> list[torch.Tensor]:
    tensors = (array for array in arrays if isinstance(array, torch.Tensor) and is_block(array))
    return [tensor for tensor in tensors if tensor.is_cuda and tensor.device == device]
