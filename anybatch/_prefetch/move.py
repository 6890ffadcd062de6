"""Moving a finished batch to a target."""

from collections import Counter
from collections.abc import Callable, Set
from typing import Any

import numpy as np

from anybatch._dtypes.names import canonical
from anybatch._emit.target import fit_to_emit
from anybatch._errors import BatchError, ShapeError, StructureError, error
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import owner_of
from anybatch._resuming.fingerprint import is_plain_list
from anybatch._trees.paths import prefixes
from anybatch._trees.walk import map_tree

Take = Callable[[], None]  # waits for a batch's copy, on the thread that takes the batch


def move_batch(
    batch: Any, nodes: list[tuple[str, Any]], target: Adapter, replicate: Set[str]
) -> tuple[Any, Take]:
    """Return a batch like this one with the target's arrays. The batch is only read."""
    results: dict[int, Any] = {}  # by place among the nodes
    moving: dict[int, Any] = {}
    for place, (path, node) in enumerate(nodes):
        if target.owns(type(node)):
            moving[place] = node
        elif _is_array(node):
            results[place] = host = _on_host(path, node)
            if (dtype := target.dtype_for(canonical(host.dtype))) is not None:
                moving[place] = fit_to_emit(path, host, dtype, target)

    arrays = list(moving.values())
    if target.shards:
        shapes = [(nodes[place][0], tuple(array.shape)) for place, array in moving.items()]
        moved, take = target.shard_ahead(arrays, _split(batch, shapes, target, replicate))
    else:
        moved, take = target.move_ahead(arrays)
    results.update(zip(moving, moved, strict=True))
    places = iter(range(len(nodes)))
    return map_tree(
        lambda _, node: results.get(next(places), node), batch, is_leaf=is_plain_list
    ), take


def _is_array(value: Any) -> bool:
    """Tell whether a value is a framework's array. An image or a table in a batch is none."""
    if isinstance(value, dict | list | tuple | np.generic | type):
        return False
    return (hasattr(value, "__dlpack__") and hasattr(value, "shape")) or bool(owner_of(value))


def _on_host(path: str, array: Any) -> Any:
    if type(array) is np.ndarray:
        return array
    if np.ma.isMaskedArray(array) and np.ma.is_masked(array):
        raise error(BatchError, path, "has masked or null cells", advice="Fill them first.")
    try:
        if owner := owner_of(array):
            return owner.to_host(array)
    except BatchError as refusal:
        raise error(type(refusal), path, f"can't be moved: {refusal}") from refusal
    return np.asarray(array) if hasattr(array, "__array__") else np.from_dlpack(array)


def _split(
    batch: Any, shapes: list[tuple[str, tuple[int, ...]]], target: Adapter, replicate: Set[str]
) -> list[bool]:
    """Tell for each array whether it has the batch's rows, and so is split over the devices.

    The others are replicated, which changes no value. Across processes, their values are compared.
    """
    known = {above for path, _ in shapes for above in [path, *prefixes(path)]}
    if unknown := sorted(replicate - known):
        raise error(StructureError, unknown[0], "is named by replicate=, but holds no array")
    lists = set()

    def note_list(path: str, container: Any) -> bool:
        if path and isinstance(container, list):
            lists.add(path)
        return path in lists

    map_tree(lambda path, node: node, batch, is_leaf=note_list)
    free = {path: s for path, s in shapes if replicate.isdisjoint([path, *prefixes(path)])}
    in_lists = {path for path in free if not lists.isdisjoint(prefixes(path))}
    if in_lists and target.spans_processes:
        problem = "lies in a list, which may be one of samples or of fields"
        advice = "Across processes, drop a list of samples, and make a list of fields a tuple."
        raise error(ShapeError, min(in_lists), problem, advice=advice)

    fields = {path: shape for path, shape in free.items() if path not in in_lists} or free
    counts = Counter(shape[0] for shape in fields.values() if shape)
    rows = max(counts, key=lambda size: (counts[size], size % target.shards[0] == 0), default=None)
    for path, shape in fields.items():
        if shape[:1] == (rows,):
            _check_shards(path, shape, target)
    return [path in free and shape[:1] == (rows,) for path, shape in shapes]


def _check_shards(path: str, shape: tuple[int, ...], target: Adapter) -> None:
    for axis, (size, shards) in enumerate(zip(shape, target.shards, strict=False)):
        if size % shards:
            problem = f"has size {size} on axis {axis}, which {shards} shards don't divide"
            pad = f"Pad it with multiple_of={shards}."
            advice = pad if axis else "Batch with rows= and row_mask=."
            raise error(ShapeError, path, problem, advice=advice)
