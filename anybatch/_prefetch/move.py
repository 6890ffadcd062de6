"""Moving a finished batch to a target."""

from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any

from anybatch._errors import BatchError, ShapeError, field_name
from anybatch._frameworks.adapter import Adapter
from anybatch._prefetch.move_array import Ready, in_class_of, is_array, moved_alone, prepared
from anybatch._trees.kept import all_immutable
from anybatch._trees.walk import map_tree

# Given the path of an array, the array, and whether it lies in a per-sample list.
_OnArray = Callable[[str, Any, bool], Any]


def move_batch(made: Any, target: Adapter) -> tuple[Any, Callable[[], None]]:
    """Return a batch like this one with the target's arrays, and what its taker must call first.

    The batch is only read.
    """
    row_counts = cache(partial(_row_counts, made))  # it takes a walk, which many batches can spare
    if target.shards[:1] > (1,) and len(row_counts()) > 1:
        found = ", ".join(f"{field_name(path)} has {count}" for count, path in row_counts().items())
        advice = "A concatenated field has no batch axis to split over devices: use Pad for it"
        raise ShapeError(f"the fields differ in their rows: {found}. {advice}")

    outcomes: list[Any] = []  # for each array, in the order of the walk

    def prepare(path: str, array: Any, per_sample: bool) -> Any:
        outcomes.append(prepared(target, path, array, per_sample))
        return array

    _map_arrays(prepare, made, row_counts)
    try:
        moved, take = target.move_ahead([one.array for one in outcomes if type(one) is Ready])
    except BatchError:  # only one at a time shows which it refuses, and whether that matters
        return _map_arrays(partial(moved_alone, target), made, row_counts), lambda: None
    each_outcome, each_moved = iter(outcomes), iter(moved)

    def replace(path: str, array: Any, per_sample: bool) -> Any:
        outcome = next(each_outcome)
        if type(outcome) is not Ready:
            return outcome
        return in_class_of(outcome.array, next(each_moved), target)

    return _map_arrays(replace, made, row_counts), take


def _map_arrays(function: _OnArray, made: Any, row_counts: Callable[[], Collection[int]]) -> Any:
    """Return a batch with the function's result in the place of each array."""
    per_sample_list: list[Any] = []  # the one that the walk has just stopped at, if it has

    def stops_at(path: str, node: Any) -> bool:
        if _is_inner_list(path, node) and not _holds_batched_arrays(node, row_counts()):
            per_sample_list.append(node)
        return bool(per_sample_list)

    def in_the_batch(path: str, node: Any) -> Any:
        if per_sample_list:
            return map_tree(in_a_list, per_sample_list.pop(), is_leaf=_holds_only_immutables)
        return function(path, node, False) if is_array(node) else node

    def in_a_list(path: str, node: Any) -> Any:
        return function(path, node, True) if is_array(node) else node

    return map_tree(in_the_batch, made, is_leaf=stops_at)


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


def _holds_only_immutables(path: str, node: Any) -> bool:
    return type(node) is list and all_immutable(node)
