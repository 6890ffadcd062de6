"""Moving a finished batch to a target."""

from collections.abc import Callable
from typing import Any

import numpy as np

from anybatch._dtypes.names import canonical
from anybatch._emit.target import fit_to_emit
from anybatch._errors import BatchError, ShapeError, error, field_name
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import owner_of
from anybatch._frameworks.same import is_same
from anybatch._resuming.fingerprint import is_plain_list
from anybatch._trees.paths import prefixes
from anybatch._trees.walk import map_tree

Take = Callable[[], None]  # waits for a batch's copy, on the thread that takes the batch


def move_batch(batch: Any, nodes: list[tuple[str, Any]], target: Adapter) -> tuple[Any, Take]:
    """Return a batch like this one with the target's arrays. The batch is only read."""
    results: dict[int, Any] = {}  # by place among the nodes
    moving: dict[int, Any] = {}
    in_list = _in_a_list(batch) if target.shards else None
    for place, (path, node) in enumerate(nodes):
        if in_list and target.spans_processes and _is_number(node) and not in_list(path):
            node = np.asarray(node)  # JAX would replicate it later, without comparing it
        if target.owns(type(node)):
            moving[place] = node
        elif _is_array(node):
            results[place] = host = _on_host(path, node)
            if (dtype := target.dtype_for(canonical(host.dtype))) is not None:
                moving[place] = fit_to_emit(path, host, dtype, target)

    arrays = list(moving.values())
    if in_list:
        split = _split([nodes[place] for place in moving], in_list, target)
        moved, take = target.shard_ahead(arrays, split)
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


def _is_number(value: Any) -> bool:
    return isinstance(value, np.number | np.bool_)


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


def _in_a_list(batch: Any) -> Callable[[str], bool]:
    """Return a test of whether a path lies in a list. A batch that is a list holds fields."""
    lists = set()

    def note(path: str, container: Any) -> bool:
        if path and isinstance(container, list):
            lists.add(path)
        return path in lists

    map_tree(lambda path, node: node, batch, is_leaf=note)
    return lambda path: not lists.isdisjoint(prefixes(path))


def _split(
    arrays: list[tuple[str, Any]], in_list: Callable[[str], bool], target: Adapter
) -> list[bool]:
    """Tell for each array whether it is split over the devices, or else replicated.

    Only a 0-d array, one from `Same()` and one in a list is replicated. Sizes decide nothing.
    """
    fields = {}
    for path, array in arrays:
        if is_same(array):
            continue
        if not in_list(path):
            fields[path] = tuple(array.shape)
        elif target.spans_processes:
            problem = "lies in a list, which may be one of samples or of fields"
            advice = "Across processes, drop a list of samples, and make a list of fields a tuple."
            raise error(ShapeError, path, problem, advice=advice)

    split = {path: shape for path, shape in fields.items() if shape}
    first = next(iter(split), "")
    for path, shape in split.items():
        if shape[0] != split[first][0]:
            problem = f"has {shape[0]} rows and {field_name(first)} has {split[first][0]}"
            advice = (
                "A sharding splits one batch axis. Give a field that all samples share the rule "
                "Same(), which is replicated. Pad a concatenated field, or batch with "
                "Batcher.groups. Add any other array after prefetch."
            )
            raise error(ShapeError, path, problem, advice=advice)
    for path, shape in split.items():
        _check_shards(path, shape, target)
    return [path in split for path, _ in arrays]


def _check_shards(path: str, shape: tuple[int, ...], target: Adapter) -> None:
    for axis, (size, shards) in enumerate(zip(shape, target.shards, strict=False)):
        if size % shards:
            problem = f"has size {size} on axis {axis}, which {shards} shards don't divide"
            pad = f"Pad it with multiple_of={shards}."
            advice = pad if axis else "Batch with rows= and row_mask=."
            raise error(ShapeError, path, problem, advice=advice)
