"""Cutting a model's output to the size of each sample."""

from collections.abc import Callable, Mapping
from typing import Any

import array_api_compat

from anybatch._errors import BatchError, ShapeError, fault
from anybatch._frameworks.lookup import owner_of, sliceable
from anybatch._plan.placement import Index, Placement
from anybatch._trees.containers import container_of, rebuild, with_batch_axes
from anybatch._trees.paths import OverLimit
from anybatch._trees.walk import fold


def by_sample(outputs: Any, parts_of: Callable[[Any], list[Any]], count: int) -> list[Any]:
    """Return the parts of an array, or for a container of arrays, a container for each part."""
    arrays = []

    def on_leaf(path: str, leaf: Any) -> list[Any]:
        if not len(getattr(leaf, "shape", ())):
            return [leaf] * count
        arrays.append(path)
        return parts_of(leaf)

    def on_container(path: str, container: Any, parts: dict[Any, list[Any]]) -> list[Any]:
        own = with_batch_axes(container_of(container), -1)
        return [rebuild(own, {key: parts[key][row] for key in parts}) for row in range(count)]

    try:
        parts = fold(outputs, lambda path, container: False, on_leaf, on_container)
    except OverLimit as limit:
        raise limit.error("") from None
    if not arrays:
        found = type(outputs).__name__
        raise BatchError(f"crop takes an array, or a container of arrays, not this {found}")
    return parts


def crop(array: Any, path: str, placement: Placement, strides: Mapping[int, int]) -> list[Any]:
    """Return the part of an array for each row of the field at `path`.

    `strides` says, for each axis to cut, how many times smaller than the field the array is.
    """
    _check_fit(tuple(array.shape), path, placement, strides)
    indices = _indices(len(array.shape), path, placement, strides)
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
        advice = (
            "Negative axes= count from the end, and stride= says how much smaller an array is. "
            "For one result for each sample or item, give axes=()."
        )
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
