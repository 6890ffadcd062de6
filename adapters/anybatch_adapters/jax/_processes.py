"""Checking that the parts which several processes supply make one global batch.

JAX takes each process's word for the global shape, and for the values that others hold too. Where
they disagree, it computes with garbage.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any
from zlib import crc32

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from numpy.typing import NDArray

from anybatch import BatchError, ShapeError

_TEXT_BYTES = 200  # of a summary: as much of the shapes as an error shows
_MOST_SHOWN = 8  # processes


def is_shared(sharding: Any) -> bool:
    """Tell whether several processes supply the same part of an array with this sharding."""
    return any(len(group) > 1 for group in _groups(sharding))


def summary(arrays: list[Any], shardings: list[Any], kinds: list[Any]) -> NDArray[np.uint32]:
    """Return what this process tells the others of its batch, always in the same size.

    That is a checksum of the shared values for each kind of sharding, a checksum of the shapes and
    dtypes, and the start of those as text.
    """
    checksums = [0] * len(kinds)
    for array, sharding in zip(arrays, shardings, strict=True):
        if is_shared(sharding) and getattr(array, "is_fully_addressable", True):
            kind = kinds.index(sharding)
            checksums[kind] = crc32(np.asarray(array).tobytes(), checksums[kind])
    shapes = (", ".join(f"{a.dtype}{list(a.shape)}" for a in arrays) or "no batch").encode()
    text = np.frombuffer(shapes[:_TEXT_BYTES].ljust(_TEXT_BYTES), np.uint32)
    return np.array([*checksums, crc32(shapes), *text], np.uint32)


def check_agreement(own: NDArray[np.uint32], kinds: list[Any]) -> None:
    """Exchange summaries with the other processes. If they differ, all raise the same error."""
    summaries = _gather_over(kinds[0].mesh)(own)
    if len({one[len(kinds)] for one in summaries.values()}) > 1:
        shown = [
            f"  process {process}: {one[len(kinds) + 1 :].tobytes().decode().rstrip()}\n"
            for process, one in sorted(summaries.items())[:_MOST_SHOWN]
        ]
        raise ShapeError(
            f"the processes have batches of different shapes or dtypes\n{''.join(shown)}"
            "Give each as many batches, in the same shapes: use BudgetSampler(aligned=True), or "
            "Pad(size=...) and rows=."
        )
    for kind, sharding in enumerate(kinds):
        for group in _groups(sharding):
            if len({summaries[process][kind] for process in group}) > 1:
                raise BatchError(
                    f"processes {group} differ in an array that {sharding.spec} replicates over "
                    "them\nGive them the same values, or give the array a batch axis that is "
                    "split over all processes. For rows that the shards don't divide, use "
                    "BudgetSampler(aligned=True), or Pad(size=...) and rows=."
                )


@lru_cache(maxsize=256)
def _groups(sharding: Any) -> list[list[int]]:
    """Return, for each part of an array with this sharding, the processes that hold it."""
    holders: dict[Any, set[int]] = {}
    divisible = (sharding.mesh.size,) * len(sharding.spec)
    for device, index in sharding.devices_indices_map(divisible).items():
        holders.setdefault(tuple(axis.start for axis in index), set()).add(device.process_index)
    return [sorted(processes) for processes in holders.values()]


@lru_cache(maxsize=16)
def _gather_over(mesh: Any) -> Callable[[NDArray[Any]], dict[int, NDArray[Any]]]:
    """Return a function from this process's row to the rows of all of a mesh's processes."""
    row_per_device = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    replicate = jax.jit(lambda rows: rows, out_shardings=NamedSharding(mesh, PartitionSpec()))
    processes = [device.process_index for device in mesh.devices.flat]

    def gather(row: NDArray[Any]) -> dict[int, NDArray[Any]]:
        rows = jax.make_array_from_callback(
            (mesh.size, len(row)), row_per_device, lambda index: row[None]
        )
        with jax.set_mesh(mesh):
            return dict(zip(processes, np.asarray(replicate(rows)), strict=True))

    return gather
