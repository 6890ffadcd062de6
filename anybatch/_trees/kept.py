"""Copying what is kept per sample, so that editing a batch never edits a cached sample."""

from collections import UserDict
from collections.abc import Callable
from typing import Any

from anybatch._kernel import kernel
from anybatch._trees.kinds import ARRAY, MAPPING, kind_of
from anybatch._trees.walk import fold, with_children

_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})


def all_immutable(values: list[Any]) -> bool:
    """Tell whether a list holds only values that need no copy."""
    return _IMMUTABLE.issuperset(kernel.types(values))


def copied(value: Any, depth: int, convert: Callable[[Any], Any] | None = None) -> Any:
    """Return a value with fresh lists and dicts. Raises `TooDeep`.

    Args:
        value: Anything.
        depth: How far below the whole sample it lies.
        convert: If given, each array inside is replaced with what this makes of it.
    """

    def is_leaf(path: str, container: Any) -> bool:
        if type(container) is list:
            return all_immutable(container)  # copied in one step
        # Another mapping may be an open file, which only a conversion has to read.
        other_mapping = kind_of(container) is MAPPING and not isinstance(container, dict | UserDict)
        return other_mapping and not convert

    def on_leaf(path: str, leaf: Any) -> Any:
        if type(leaf) is list:
            return leaf.copy()
        return convert(leaf) if convert and kind_of(leaf) is ARRAY else leaf

    def on_container(path: str, container: Any, children: dict[Any, Any]) -> Any:
        return with_children(container, children)

    return fold(value, is_leaf, on_leaf, on_container, depth=depth)
