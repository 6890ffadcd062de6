"""Copying what is kept per sample, so that editing a batch never edits a cached sample."""

from collections import UserDict
from collections.abc import Callable
from typing import Any

import numpy as np

from anybatch._kernel import kernel
from anybatch._trees.kinds import ARRAY, MAPPING, NUMBERS, Rows, item_kinds, kind_of
from anybatch._trees.walk import fold, with_children

_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})


def all_immutable(values: list[Any]) -> bool:
    """Tell whether a list holds only values that need no copy."""
    return _IMMUTABLE.issuperset(kernel.types(values))


def copied(
    value: Any,
    depth: int,
    convert: Callable[[str, Any], Any] | None = None,
    number_lists: bool = False,
    own_arrays: bool = False,
) -> Any:
    """Return a value with fresh lists and dicts. Raises `OverLimit`.

    Args:
        value: Anything.
        depth: How far below the whole sample it lies.
        convert: If given, each array inside is replaced with what this makes of its path and it.
        number_lists: Whether lists of numbers count as arrays for that.
        own_arrays: Whether NumPy's and torch's arrays are copied too.
    """

    def is_array(node: Any) -> bool:
        return kind_of(node) is ARRAY or (number_lists and is_number_list(node))

    def is_leaf(path: str, container: Any) -> bool:
        if number_lists and is_number_list(container):
            return True
        if type(container) is list:
            return all_immutable(container)  # copied in one step
        # Another mapping may be an open file, which only a conversion has to read.
        other_mapping = kind_of(container) is MAPPING and not isinstance(container, dict | UserDict)
        return other_mapping and not convert

    def on_leaf(path: str, leaf: Any) -> Any:
        if convert and is_array(leaf):
            return convert(path, leaf)
        if own_arrays and is_array(leaf):
            return _own(leaf)
        return leaf.copy() if type(leaf) is list else leaf

    def on_container(path: str, container: Any, children: dict[Any, Any]) -> Any:
        return with_children(container, children)

    return fold(value, is_leaf, on_leaf, on_container, depth=depth)


def snapshot(value: Any, depth: int) -> Any:
    """Return a value that later writes to its containers or arrays don't change."""
    return copied(value, depth, own_arrays=True)


def _own(array: Any) -> Any:
    if getattr(array, "__dict__", None):  # a copy may lose its attributes
        return array
    if isinstance(array, np.ndarray):
        return array.copy(order="K")
    return array.clone() if hasattr(array, "requires_grad") else array


def is_number_list(value: Any) -> bool:
    """Tell whether a value is a flat or rectangular list of numbers, or an empty one."""
    if type(value) not in (list, Rows):
        return False
    return item_kinds(value) <= NUMBERS or kernel.read_numbers([value])[0] is not None
