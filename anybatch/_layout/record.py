"""Writing down how a batch was made, in the plain data that a `Layout` stores.

A *record* is a dict for one node. Its `"kind"` is `"array"`, `"container"`, `"added"`, `"kept"`,
`"same"`, `"made"`, `"dropped"` or `"none"`. Its `"gaps"` map a row to true if the field was `None`
there, and to false if it was absent. What may differ between samples is stored as *runs*:
`(item, how many in a row)`.

A *form* says what one value was: `("array", dtype, shape)`, with a shape only inside a list;
`("empty", dtype)` for shape `(0,)` beside a higher rank; `("scalar", dtype)`; `("number", type)`;
or `("list", runs of forms)`, likewise `"tuple"`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, groupby, repeat
from typing import Any

import numpy as np

from anybatch._columns.columns import (
    Branch,
    Column,
    Columns,
    Gapped,
    Kept,
    Nest,
    Node,
    Nothing,
    Shared,
    Slot,
)
from anybatch._dtypes.names import dtype_of
from anybatch._frameworks.lookup import owner_of
from anybatch._kernel import kernel
from anybatch._plan.placement import Placement, Shift
from anybatch._plan.plan import FieldPlan, Plan
from anybatch._trees.containers import DICT, container_of, split
from anybatch._trees.kept import is_number_list
from anybatch._trees.walk import map_tree

Record = dict[str, Any]
Runs = tuple[tuple[Any, int], ...]

NO_BATCH: Record = {"kind": "none", "gaps": {}}

_NUMBERS = (bool, int, float, complex)
_STORED_AS_IT_IS = ("shape", "axes", "side", "truncate", "concat", "outlines")


def record_of(node: Node, columns: Columns, plan: Plan) -> Record:
    """Return the record of one node of a batch's tree, with those of its children."""
    record: Record
    if type(node) is Gapped:
        return record_of(node.node, columns, plan) | {"gaps": node.gaps}
    if type(node) is Branch:
        children = {key: record_of(child, columns, plan) for key, child in node.children.items()}
        record = _container(node) | {"children": children}
    elif type(node) is Slot and node.field is not None and node.what == "values":
        record = _array(columns.fields[node.field], plan.fields[node.field])
    elif type(node) is Slot:
        record = {"kind": "added"}
    elif type(node) is Nothing:
        record = {"kind": "dropped" if node.dropped else "none"}
    elif type(node) is Kept:
        record = _kept(node)
    else:
        record = {"kind": "same" if type(node) is Shared else "made"}
    return record | {"gaps": {}}


def placement_in(record: Record) -> Placement:
    """Return the placement that an array's record holds."""
    stored = record["placement"]
    shift = None
    if stored["shifts"]:
        offsets = np.array(stored["shifts"], np.int64)
        shift = Shift(offsets.reshape(len(offsets), -1), offsets.ndim == 2, stored.get("sentinel"))
    sized = stored.get("sized", False)
    return Placement(
        **{name: stored[name] for name in _STORED_AS_IT_IS},
        shapes=stored["shapes"],
        row_count=stored["count"],
        rows=stored["rows"],
        filler_from=int(stored["shapes"][:, stored["concat"]].sum()) if sized else None,
        shift=shift,
    )


def format_of(record: Record) -> int:
    """Return the lowest format that holds a record and those of its children."""
    if _needs_format_2(record):
        return 2
    return max(map(format_of, record.get("children", {}).values()), default=1)


def _needs_format_2(record: Record) -> bool:
    match record:
        case {"kind": "same"} | {"lists": _} | {"placement": {"sentinel": _} | {"sized": _}}:
            return True
        case {"placement": {"shifts": [list(), *_]}}:  # one for each entry
            return True
        case {"kind": "added", "gaps": gaps}:  # in a field that a record declares
            return bool(gaps)
        case {"containers": [(_, 0)]}:  # only the example has it
            return True
        case {"containers": runs} if any(_has_new_context(*own) for (own, _), _ in runs):
            return True
    return any(form[0] == "empty" for form, _ in record.get("forms", ()))


def _has_new_context(cls: type, context: Any) -> bool:
    """Tell a tensorclass or a class from a pytree registry, which format 1 would build wrongly."""
    return context is not None and cls is not defaultdict


def expand(runs: Runs) -> Iterator[Any]:
    """Yield the item of each sample."""
    return chain.from_iterable(repeat(item, count) for item, count in runs)


def _runs(items: Iterable[Any]) -> Runs:
    return tuple((item, len(list(run))) for item, run in groupby(items))


def _container(branch: Branch) -> Record:
    def own(value: Any) -> tuple[Any, Any]:
        # Only where order counts in a comparison does a sample's own order of keys matter.
        ordered = hasattr(value, "move_to_end")
        return container_of(value), tuple(split(value)) if ordered else None

    if branch.values is None:
        containers: Runs = (((DICT, None), len(branch.holders.indices)),)
    elif not branch.values:
        containers = (((branch.container, None), 0),)
    else:
        containers = _runs(map(own, branch.values))
    path, bare = branch.site.path, branch.bare
    return {"kind": "container", "path": path, "bare": bare, "containers": containers}


def _kept(kept: Kept) -> Record:
    """Return the record of a per-sample list, with the forms of the lists that become arrays."""
    if not (kept.converted and kept.site.rule.convert == "all"):
        return {"kind": "kept"}
    lists: list[dict[str, Any]] = [{} for _ in kept.values]

    def note(forms: dict[str, Any], path: str, node: Any) -> Any:
        if is_number_list(node):
            forms[path] = _form(node, None)
        return node

    for forms, value in zip(lists, kept.values, strict=True):
        map_tree(partial(note, forms), value, is_leaf=lambda path, node: is_number_list(node))
    return {"kind": "kept", "lists": _runs(lists)} if any(lists) else {"kind": "kept"}


def _array(column: Column, field: FieldPlan) -> Record:
    return {
        "kind": "array",
        "path": column.site.path,
        "dtype": field.schema.cast.dtype,
        "axes": field.schema.given_axes,
        "placement": _stored(field.placement),
        "forms": _forms(column),
    }


def _stored(placement: Placement) -> dict[str, Any]:
    stored = {name: getattr(placement, name) for name in _STORED_AS_IT_IS}
    stored["shapes"] = placement.shapes.copy()
    stored["count"] = placement.row_count
    stored["rows"] = None if placement.rows is None else list(placement.rows)
    stored["shifts"] = None
    if shift := placement.shift:
        stored["shifts"] = (shift.offsets if shift.per_entry else shift.offsets[:, 0]).tolist()
        if shift.sentinel is not None:
            stored["sentinel"] = int(shift.sentinel)
    if placement.sized:
        stored["sized"] = True
    return stored


def _forms(column: Column) -> Runs:
    sources = column.sources
    if type(column.values) is list or column.blank:
        dense = isinstance(sources, np.ndarray)
        pairs = zip(list(column.values), repeat(None) if dense else sources, strict=False)
        return _runs([_form(value, source) for value, source in pairs])
    # A table's column, whose rows are NumPy's scalars or any framework's arrays.
    scalars = sources.ndim == 1 and isinstance(column.values, np.ndarray)
    form = ("scalar", sources.dtype) if scalars else ("array", sources.dtype, None)
    return ((form, len(sources)),)


def _form(value: Any, source: Any, in_list: bool = False) -> tuple[Any, ...]:
    """Describe a value. `source` is what was read from it, if that says anything more."""
    if isinstance(value, np.generic):
        return "scalar", value.dtype
    if isinstance(value, _NUMBERS):
        return "number", next(kind for kind in _NUMBERS if isinstance(value, kind))
    if not isinstance(value, list | tuple):
        if getattr(value, "shape", None) == (0,) and len(source.shape) > 1:
            has_dtype = isinstance(value, np.ndarray) or owner_of(value)
            return "empty", dtype_of(value if has_dtype else source)
        if type(source) is not Nest:
            return "array", dtype_of(source), tuple(source.shape) if in_list else None
        value = source  # a foreign array with ragged rows
    kind = "tuple" if isinstance(value, tuple) else "list"
    types = kernel.types(list(value))
    if len(types) == 1 and types[0] in _NUMBERS:
        return kind, ((("number", types[0]), len(value)),)
    parts = source if type(source) is Nest else repeat(None)
    return kind, _runs([_form(item, part, True) for item, part in zip(value, parts, strict=False)])
