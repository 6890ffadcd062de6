"""Whether two trees hold the same, as `Same` needs."""

from typing import Any

import numpy as np

from anybatch._frameworks.lookup import to_host
from anybatch._trees.kinds import ARRAY, kind_of
from anybatch._trees.walk import fold


def same(first: Any, second: Any) -> bool:
    """Tell whether one could stand for the other: types count, and NaN equals NaN."""
    if first is second:
        return True
    ours, theirs = _nodes(first), _nodes(second)
    return ours.keys() == theirs.keys() and all(_same_leaf(ours[p], theirs[p]) for p in ours)


def _nodes(tree: Any) -> dict[str, Any]:
    """Return each leaf by its path, and for each container its class and keys."""

    def of_container(path: str, container: Any, children: dict[Any, Any]) -> dict[str, Any]:
        below = {p: node for child in children.values() for p, node in child.items()}
        return {**below, path: (type(container), frozenset(children))}

    return fold(tree, lambda path, node: False, lambda path, leaf: {path: leaf}, of_container)


def _same_leaf(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if kind_of(first) is not ARRAY:
        return bool(first == second or (first != first and second != second))
    a, b = np.asanyarray(to_host(first)), np.asanyarray(to_host(second))
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    same_cells = np.array_equal(np.ma.getmaskarray(a), np.ma.getmaskarray(b))
    return same_cells and bool(np.all(np.asarray((a == b) | ((a != a) & (b != b)))))
