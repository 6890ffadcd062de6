"""Cutting a model's output to the size of each sample."""

from collections.abc import Mapping
from typing import Any

import array_api_compat

from anybatch._errors import ShapeError, fault
from anybatch._frameworks.lookup import owner_of, sliceable
from anybatch._plan.placement import Index, Placement


def crop(
    array: Any, path: str, placement: Placement, strides: Mapping[int, int], count: int
) -> list[Any]:
    """Return the part of an array for each of the first `count` rows of the field at `path`.

    `strides` says, for each axis to cut, how many times smaller than the field the array is.
    """
    _check_fit(tuple(array.shape), path, placement, strides)
    indices = _indices(len(array.shape), path, placement, strides)[:count]
    owner = owner_of(array)
    if owner and owner.on_host(array) and not array_api_compat.is_writeable_array(array):
        # JAX has no views, and would compile a copy for each length.
        host = owner.to_host(array)
        return [owner.emit(host[index].copy()) for index in indices]
    whole = sliceable(array)
    return [whole[index] for index in indices]


def _check_fit(
    shape: tuple[int, ...], path: str, placement: Placement, strides: Mapping[int, int]
) -> None:
    batch_axes = 1 if placement.concat is None else 0
    own, room = shape[batch_axes:], placement.shape[batch_axes:]
    rank = min(len(own), len(room))
    sizes_fit = all(
        -rank <= axis < rank and own[axis] == _shrunk(room[axis], stride)
        for axis, stride in strides.items()
    )
    if not sizes_fit or shape[:batch_axes] != placement.shape[:batch_axes]:
        problem = f"is {placement.shape}, so {shape} can't be cut like it on axes {tuple(strides)}"
        advice = "Negative axes= count from the end, and stride= says how much smaller an array is."
        raise fault(ShapeError, path, problem, advice=advice)


def _indices(rank: int, path: str, placement: Placement, strides: Mapping[int, int]) -> list[Index]:
    """Return the index of each row's part in an array of this rank."""
    concatenated = placement.concat is not None
    room = placement.shape if concatenated else placement.shape[1:]
    indices = []
    rows = zip(placement.starts().tolist(), placement.sizes().tolist(), strict=True)
    for row, (starts, sizes) in enumerate(rows):
        index = [slice(None)] * (rank if concatenated else rank - 1)
        for axis, stride in strides.items():
            if concatenated and sizes[axis] and starts[axis] % stride:
                problem = f"has a sample that starts at {starts[axis]}, inside a step of {stride}"
                raise fault(ShapeError, path, problem, advice="Such a step mixes two samples.")
            size = _shrunk(sizes[axis], stride)
            start = min(_shrunk(starts[axis], stride), _shrunk(room[axis], stride) - size)
            index[axis] = slice(start, start + size)
        indices.append((*index, ...) if concatenated else (row, *index, ...))
    return indices


def _shrunk(size: int, stride: int) -> int:
    return -(-size // stride)
