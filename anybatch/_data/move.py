"""Moving a finished batch to a target."""

from collections.abc import Collection
from typing import Any

from anybatch._data.move_array import is_array, move_array, place
from anybatch._errors import BatchError, ShapeError, field_name
from anybatch._frameworks.adapter import Adapter
from anybatch._trees.kept import all_immutable
from anybatch._trees.walk import map_tree


def move_batch(made: Any, target: Adapter) -> Any:
    """Return a batch like this one, with the target's arrays. The batch is only read."""
    row_counts = _row_counts(made)
    if len(row_counts) > 1 and target.shards[:1] > (1,):
        found = ", ".join(f"{field_name(path)} has {count}" for count, path in row_counts.items())
        advice = "A concatenated field has no batch axis to split over devices: use Pad for it"
        raise ShapeError(f"the fields differ in their rows: {found}. {advice}")

    def is_per_sample(path: str, node: Any) -> bool:
        return _is_inner_list(path, node) and not _holds_batched_arrays(node, row_counts)

    def move(path: str, node: Any) -> Any:
        if is_array(node):
            return move_array(path, node, target)
        if is_per_sample(path, node):
            return _move_per_sample(node, target.unsharded())
        return node

    return map_tree(move, made, is_leaf=is_per_sample)


def _row_counts(made: Any) -> dict[int, str]:
    """Return the sizes of the first axes outside inner lists, each with a field that has it."""
    counts: dict[int, str] = {}

    def note(path: str, node: Any) -> Any:
        if is_array(node) and node.shape:
            counts.setdefault(node.shape[0], path)
        return node

    map_tree(note, made, is_leaf=_is_inner_list)
    return counts


def _is_inner_list(path: str, node: Any) -> bool:
    return bool(path) and isinstance(node, list)


def _holds_batched_arrays(items: list[Any], row_counts: Collection[int]) -> bool:
    """Tell whether a list is sure to hold one field per item, and not one sample per item."""
    if len(items) in row_counts:
        return False
    first_axes = {tuple(item.shape[:1]) for item in items if is_array(item)}
    return any(first_axes == {(count,)} for count in row_counts)


def _move_per_sample(items: list[Any], target: Adapter) -> list[Any]:
    """Move only what already is the target's, as `Keep(convert=True)` leaves it."""

    def move(path: str, node: Any) -> Any:
        if not target.owns(type(node)):
            return node
        try:
            return place(node, target)
        except BatchError:  # such as a sparse tensor, which was kept for that reason
            return node

    return map_tree(move, items, is_leaf=lambda _, node: type(node) is list and all_immutable(node))
