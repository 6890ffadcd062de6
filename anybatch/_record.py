"""Writing down how a batch was made, in the plain data that a `Layout` stores.

A *record* is a dict for one node. Its `"kind"` is `"array"`, `"container"` or one of `_KINDS`, and
its `"gaps"` map a row to true if the field was `None` there, and to false if it was absent. What
may differ between samples is stored as *runs*: `(item, how many in a row)`.

A *form* says what one value was: `("array", dtype, shape)`, with a shape only inside a list;
`("scalar", dtype)`; `("number", type)`; or `("list", runs of forms)`, likewise `"tuple"`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import chain, groupby, repeat
from typing import Any

import numpy as np

from anybatch._containers import DICT, container_of, split
from anybatch._kernel import kernel
from anybatch._read import Nest, dtype_of
from anybatch._tree import Added, Branch, Dropped, Frame, Kept, Leaf, Made, Node

Record = dict[str, Any]
Runs = tuple[tuple[Any, int], ...]

_KINDS = {Node: "none", Kept: "kept", Dropped: "dropped", Made: "made", Added: "added"}
_NUMBERS = (bool, int, float, complex)


def record_of(node: Node, frame: Frame) -> Record:
    record: Record
    if isinstance(node, Leaf):
        record = _array(node)
    elif isinstance(node, Branch):
        record = _container(node, frame)
    else:
        record = {"kind": _KINDS[type(node)]}
    at = list(node.gaps)
    rows = frame.rows_of(at) if at else []
    gaps = zip(range(len(at)) if rows is None else rows, node.gaps.values(), strict=True)
    record["gaps"] = {row: gap is None for row, gap in gaps}
    return record


def expand(runs: Runs) -> Iterator[Any]:
    return chain.from_iterable(repeat(item, count) for item, count in runs)


def _runs(items: Iterable[Any]) -> Runs:
    return tuple((item, len(list(run))) for item, run in groupby(items))


def _container(branch: Branch, frame: Frame) -> Record:
    # Only where order counts in a comparison does a sample's own order of keys matter.
    own = (
        (container_of(value), tuple(split(value)) if hasattr(value, "move_to_end") else None)
        for value in branch.values or ()
    )
    return {
        "kind": "container",
        "path": branch.site.path,
        "bare": branch.bare,
        "containers": _runs(own) or (((DICT, None), len(branch.at)),),
        "children": {key: record_of(child, frame) for key, child in branch.children.items()},
    }


def _array(leaf: Leaf) -> Record:
    sources = leaf.column.sources
    if type(leaf.values) is list:
        forms = _runs(map(_form, leaf.values, _rows(sources)))
    else:
        scalars = sources.ndim == 1 and isinstance(leaf.values, np.ndarray)
        form = ("scalar", sources.dtype) if scalars else ("array", sources.dtype, None)
        forms = ((form, len(sources)),)
    own_axes = getattr(leaf.rule, "axes", getattr(leaf.rule, "axis", ()))
    return {
        "kind": "array",
        "path": leaf.site.path,
        "dtype": leaf.cast.dtype,
        "axes": own_axes if leaf.axes is None else leaf.axes,
        "placement": asdict(leaf.placement),
        "forms": forms,
    }


def _rows(sources: Any) -> Iterable[Any]:
    return sources if type(sources) is list else repeat(None)


def _form(value: Any, source: Any, inside: bool = False) -> tuple[Any, ...]:
    """Describe a value. `source` is what was read from it, if that says anything more."""
    if isinstance(value, np.generic):
        return "scalar", value.dtype
    if isinstance(value, _NUMBERS):
        return "number", next(kind for kind in _NUMBERS if isinstance(value, kind))
    if not isinstance(value, list | tuple):
        if type(source) is not Nest:
            return "array", dtype_of(source), tuple(source.shape) if inside else None
        value = source  # a foreign array with ragged rows
    kind = "tuple" if isinstance(value, tuple) else "list"
    if len(types := kernel.types(list(value))) == 1 and types[0] in _NUMBERS:
        return kind, ((("number", types[0]), len(value)),)
    parts = source if type(source) is Nest else repeat(None)
    return kind, _runs(map(_form, value, parts, repeat(True)))
