"""Writing down how a batch was made, in the plain data that a `Layout` stores.

A *record* is a dict for one node. Its `"kind"` is `"array"`, `"container"`, `"added"`, `"kept"`,
`"same"`, `"made"`, `"dropped"` or `"none"`. Its `"gaps"` map a row to true if the field was `None`
there, and to false if it was absent. What may differ between samples is stored as *runs*:
`(item, how many in a row)`.

A *form* says what one value was: `("array", dtype, shape)`, with a shape only inside a list;
`("empty", dtype)` for shape `(0,)` beside a higher rank; `("scalar", dtype)`; `("number", type)`;
or `("list", runs of forms)`, likewise `"tuple"`. A `None` in a list is `("none", None)`.

Three keys may be absent, as they are before format 3. An array's `"outer"` has, for each `Concat`
around its rule, the `"placement"` of the items and the `"forms"` of what held them; its own forms
are then the items'. Its `"truncate"` is the end that is cut. A container's `"listed"` says that it
was a list of mappings, so many lists deep.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, groupby, repeat
from typing import Any

import numpy as np

from anybatch._columns.columns import Column, Columns, Levels, Nest
from anybatch._columns.foreign import to_numpy
from anybatch._columns.items import capped, cut
from anybatch._columns.sources import read_one_by_one
from anybatch._columns.tree import Branch, Gapped, Kept, Node, Nothing, Shared, Slot
from anybatch._dtypes.names import dtype_of
from anybatch._frameworks.lookup import owner_of
from anybatch._kernel import kernel
from anybatch._plan.placement import Placement, Shift, outlines_of
from anybatch._plan.plan import FieldPlan, Plan
from anybatch._storage.lists import Lists
from anybatch._storage.store import Selection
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
        lacking, were_none = columns.found[node.place]
        gaps = dict(zip(lacking.each_row(), were_none, strict=True))
        return record_of(node.node, columns, plan) | {"gaps": gaps}
    if type(node) is Branch:
        children = {key: record_of(child, columns, plan) for key, child in node.children.items()}
        record = _container(node, columns.found[node.place][1]) | {"children": children}
    elif type(node) is Slot and node.field is not None and node.what == "values":
        return _array(columns.fields[node.field], plan.fields[node.field], plan.sample_count)
    elif type(node) is Slot:
        record = {"kind": "added"}
    elif type(node) is Nothing:
        record = {"kind": "dropped" if node.dropped else "none"}
    elif type(node) is Kept:
        record = _kept(node, columns.by_row(node.place))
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
        rows=None if stored["rows"] is None else np.array(stored["rows"], np.int64),
        filler_from=int(stored["shapes"][:, stored["concat"]].sum()) if sized else None,
        shift=shift,
    )


def expand(runs: Runs) -> Iterator[Any]:
    """Yield the item of each sample."""
    return chain.from_iterable(repeat(item, count) for item, count in runs)


def _runs(items: Iterable[Any]) -> Runs:
    return tuple((item, len(list(run))) for item, run in groupby(items))


def _container(branch: Branch, values: Any) -> Record:
    def own(value: Any) -> tuple[Any, Any]:
        # Only where order counts in a comparison does a sample's own order of keys matter.
        ordered = hasattr(value, "move_to_end")
        return container_of(value), tuple(split(value)) if ordered else None

    record = {"kind": "container", "path": branch.site.path, "bare": branch.bare}
    if branch.bare or not len(values):
        container = DICT if branch.bare else branch.container
        return record | {"containers": (((container, None), len(values)),)}
    if type(values) is not Selection:
        return record | {"containers": _runs(map(own, values))}
    containers = (((values.store.container, None), len(values)),)
    return record | {"containers": containers, "listed": values.store.listed}


def _kept(kept: Kept, values: list[Any]) -> Record:
    """Return the record of a per-sample list, with the forms of the lists that become arrays."""
    if not (kept.converted and kept.site.rule.convert == "all"):
        return {"kind": "kept"}
    lists: list[dict[str, Any]] = [{} for _ in values]

    def note(forms: dict[str, Any], path: str, node: Any) -> Any:
        if is_number_list(node):
            forms[path] = _form(node, None)
        return node

    for forms, value in zip(lists, values, strict=True):
        map_tree(partial(note, forms), value, is_leaf=lambda path, node: is_number_list(node))
    return {"kind": "kept", "lists": _runs(lists)} if any(lists) else {"kind": "kept"}


def _array(column: Column, field: FieldPlan, sample_count: int) -> Record:
    placement, outermost = field.placement, (*column.outer, column)[0]
    if _must_be_read_by_row(column):
        by_row = read_one_by_one(column.site, column.holders, list(column.values))
        column = (capped(by_row) if column.site.reshapes else by_row)._replace(outer=column.outer)
        placement = placement._replace(outlines=outlines_of(column))
    outer = zip(column.outer, field.outer, strict=True)
    held = set(outermost.holders.each_row()) if len(outermost.shapes) < sample_count else None
    return {
        "kind": "array",
        "path": column.site.path,
        "dtype": field.schema.cast.dtype,
        "axes": field.schema.given_axes,
        "placement": _stored(placement),
        "forms": _forms(column),
        "outer": [{"placement": _stored(own), "forms": _holding(counts)} for counts, own in outer],
        "truncate": getattr(outermost.rule, "truncate", None),
        "gaps": {} if held is None else {r: True for r in range(sample_count) if r not in held},
    }


def _must_be_read_by_row(column: Column) -> bool:
    """Tell whether a column was read in a way that doesn't show the form of each value."""
    if type(column.values) is Selection and type(column.values.store) is Lists:
        return not (column.values.store.numeric and column.rank == 1)
    return type(column.sources) is Levels


def _stored(placement: Placement) -> dict[str, Any]:
    stored = {name: getattr(placement, name) for name in _STORED_AS_IT_IS}
    stored["shapes"] = placement.shapes.copy()
    stored["count"] = placement.row_count
    stored["rows"] = None if placement.rows is None else placement.rows.tolist()
    stored["shifts"] = None
    if shift := placement.shift:
        stored["shifts"] = (shift.offsets if shift.per_entry else shift.offsets[:, 0]).tolist()
        if shift.sentinel is not None:
            stored["sentinel"] = int(shift.sentinel)
    if placement.sized:
        stored["sized"] = True
    return stored


def _forms(column: Column) -> Runs:
    values = column.values
    if type(values) is Selection:  # a table's rows are alike, but for their sizes
        return ((_form(values[0], column.source(0)), len(values)),) if len(values) else ()
    if column.site.reshapes and column.rank:
        rule = column.site.rule
        limit = rule.axis % column.rank, rule.max_length, rule.truncate
        values = [cut(one, *limit) if isinstance(one, list | tuple) else one for one in values]
    are_numbers = not column.rank and set(kernel.types(values)) <= set(_NUMBERS)
    pairs = zip(values, repeat(None) if are_numbers else column.sources, strict=False)
    return _runs([_form(value, source) for value, source in pairs])


def _holding(counts: Column) -> Runs:
    """Return the forms of values that were split into items: a list, a tuple or an array."""

    def form(value: Any) -> tuple[Any, ...]:
        if isinstance(value, list | tuple):
            return ("tuple" if isinstance(value, tuple) else "list",)
        array = value if owner_of(value) else to_numpy(value)
        if isinstance(array, list) or array.dtype == object:  # its items may differ in shape
            return ("list",)
        return "array", dtype_of(array), tuple(array.shape[1:])

    return _runs([form(value) for value in counts.values])


def _form(value: Any, source: Any, in_list: bool = False) -> tuple[Any, ...]:
    """Describe a value. `source` is what was read from it, if that says anything more."""
    if value is None:
        return "none", None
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
    inside = kernel.types(list(chain.from_iterable(value))) if types == (list,) else ()
    if len(inside) == 1 and inside[0] in _NUMBERS:  # the same, without a look at each inner list
        number, lengths = ("number", inside[0]), _runs(map(len, value))
        return kind, tuple((("list", ((number, n),) if n else ()), times) for n, times in lengths)
    parts = chain(source if type(source) is Nest else (), repeat(None))
    return kind, _runs([_form(item, part, True) for item, part in zip(value, parts, strict=False)])
