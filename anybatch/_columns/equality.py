"""Whether two trees hold the same, as `Same` needs."""

from collections import OrderedDict
from typing import Any

import numpy as np

from anybatch._columns.labels import has_magnitude, unit_of
from anybatch._columns.libraries import is_instance
from anybatch._frameworks.lookup import to_host
from anybatch._trees.containers import handler_of
from anybatch._trees.kinds import ARRAY, is_scipy_sparse, kind_of
from anybatch._trees.walk import fold

_Nodes = dict[tuple[Any, ...], Any]  # by the keys that lead there, as two may share a path


def same(first: Any, second: Any) -> bool:
    """Tell whether one could stand for the other: types and labels count, and NaN equals NaN."""
    if first is second:
        return True
    ours, theirs = _nodes(first), _nodes(second)
    return ours.keys() == theirs.keys() and all(_same_leaf(ours[p], theirs[p]) for p in ours)


def _nodes(tree: Any) -> _Nodes:
    """Return each leaf, and for each container all that it is besides its children."""

    def of_container(path: str, container: Any, children: dict[Any, _Nodes]) -> _Nodes:
        cls: type = type(container)
        handler = handler_of(cls)
        context = handler.context(container) if handler else None
        order = tuple(children) if isinstance(container, OrderedDict) else None
        nodes: _Nodes = {(): (cls, context, order)}
        for key, child in children.items():
            nodes |= {(type(key), key, *steps): node for steps, node in child.items()}
        return nodes

    return fold(tree, lambda path, node: False, lambda path, leaf: {(): leaf}, of_container)


def _same_leaf(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if is_scipy_sparse(type(first)):
        alike = (first.dtype, first.shape) == (second.dtype, second.shape)
        return alike and not (first != second).nnz
    if kind_of(first) is not ARRAY:
        return bool(first == second or (first != first and second != second))
    if unit_of(first) != unit_of(second):
        return False
    if has_magnitude(first):
        return _same_leaf(first.magnitude, second.magnitude)
    if hasattr(type(first), "equals"):  # pandas, polars, pyarrow and xarray know their own labels
        return _own_dtypes(first) == _own_dtypes(second) and bool(first.equals(second))
    if is_instance(first, "torch", "Tensor") and not same(vars(first), vars(second)):
        return False  # such as an image's affine, or the format of boxes
    return _same_array(np.asanyarray(to_host(first)), np.asanyarray(to_host(second)))


def _own_dtypes(labelled: Any) -> list[str]:
    """Return the dtypes of a labelled array or table, which its `equals` may ignore."""
    names = [name for name in ("dtype", "schema") if hasattr(type(labelled), name)]
    return [str(getattr(labelled, name)) for name in names]


def _same_array(a: Any, b: Any) -> bool:
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    same_cells = np.array_equal(np.ma.getmaskarray(a), np.ma.getmaskarray(b))
    return same_cells and bool(np.all(np.asarray((a == b) | ((a != a) & (b != b)))))
