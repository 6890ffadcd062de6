"""Many small arrays in one transfer."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from anybatch_adapters._torch_devices import can_pin, made_current, must_block

_SMALL = 64 * 1024  # bytes. Packing copies an array once more on each side of the bus
FEWEST = 4  # arrays. A block takes a transfer, and a launch to split it


def fits_a_block(byte_count: int) -> bool:
    """Tell whether an array of this size is to share a transfer with others."""
    return 0 < byte_count <= _SMALL


def in_one_transfer(
    arrays: list[NDArray[Any]], dtypes: list[torch.dtype], device: torch.device
) -> list[torch.Tensor]:
    """Return arrays that `fits_a_block` as tensors of these dtypes on a device.

    Each has a storage of its own. Views of the block would share a version counter, be saved with
    all of it, and overwrite each other when resized.
    """
    sizes = [array.nbytes for array in arrays]
    with made_current(device):
        block = torch.empty(sum(sizes), dtype=torch.uint8, device="cpu", pin_memory=can_pin())
    np.concatenate([array.ravel().view(np.uint8) for array in arrays], out=block.numpy())
    there = block.to(device, non_blocking=not must_block(block, device, pinned_here=True))
    pairs = zip(arrays, dtypes, strict=True)
    tensors = [torch.empty(array.shape, dtype=dtype, device=device) for array, dtype in pairs]
    as_bytes = [tensor.view(-1).view(torch.uint8) for tensor in tensors]
    torch.split_with_sizes_copy(there, sizes, out=as_bytes)
    return tensors
