"""Turning a batch back into samples."""

from collections.abc import Mapping
from typing import Any

from anybatch._errors import BatchError, StructureError, fault
from anybatch._frameworks.lookup import sliceable
from anybatch._layout.layout import Layout
from anybatch._layout.record import Record, expand
from anybatch._layout.restore import restore, restore_list
from anybatch._layout.rows import batch_size, split_rows
from anybatch._trees.containers import Container, container_of, is_record, rebuild, split
from anybatch._trees.kept import copied
from anybatch._trees.kinds import ABSENT, ARRAY, CONTAINERS, LIST, MAPPING, RECORD, TUPLE, kind_of
from anybatch._trees.paths import child_path
from anybatch._trees.walk import map_tree


def unbatch(batch: Any, layout: Layout | None = None) -> list[Any]:
    """Turn a batch back into a list of samples. Arrays stay in the batch's framework.

    With its layout, the samples get back their own shapes, dtypes, Python numbers, lists,
    containers and absent keys, and lose added keys, filler and shifts. Keys that were popped from
    the batch are left out, and keys that were put in are split by row.

    A batch of groups gives a list of samples for each group.

    Without a layout, every array is split along its first axis, into views.
    """
    if layout is None:
        if type(batch) is tuple and batch and isinstance(batch[-1], Layout):
            raise BatchError("unbatch takes the batch and the layout apart: write unbatch(*result)")
        return split_rows(batch, "", batch_size(batch))
    if not isinstance(layout, Layout):
        raise BatchError(f"layout must be a Layout, not a {type(layout).__name__}")
    if layout._groups:
        numbered = enumerate(layout._groups)
        return [unbatch(_entry(batch, own._root, number), own) for number, own in numbered]
    return _samples(batch, layout._root, list(range(len(layout))), layout, "")


def _entry(value: Any, record: Record | None, number: int) -> Any:
    """Return one group's part of a field. One that was put into the batch has no record."""
    kind = record["kind"] if record else None
    if kind == "container" or (kind is None and kind_of(value) in (MAPPING, TUPLE, RECORD)):
        children = _children(value, record, record["path"]) if record else split(value)
        records = record["children"] if record else {}
        entries = {key: _entry(child, records.get(key), number) for key, child in children.items()}
        return rebuild(container_of(value), entries)
    if kind == "same" or kind_of(value) not in (ARRAY, LIST):
        return value
    return value[number] if isinstance(value, list) else sliceable(value)[number, ...]


def _samples(value: Any, record: Record, rows: list[int], layout: Layout, path: str) -> list[Any]:
    """Return a field's value in each of these rows, `ABSENT` where it had none."""
    gaps, kind = record["gaps"], record["kind"]
    present = [row for row in rows if row not in gaps]
    if kind == "array":
        values = restore(value, record, layout._target)
    elif kind == "container":
        values = _containers(value, record, present, layout, path)
    elif kind == "kept":
        if not isinstance(value, list) or len(value) != layout._rows:
            raise fault(StructureError, path, f"should be a list of {layout._rows}, by the layout")
        values = [value[row] for row in present]
        if "lists" in record:
            forms = list(expand(record["lists"]))
            values = [_with_lists(value[row], forms[row]) for row in present]
    elif kind == "same":
        values = [copied(value, 0) for _ in present]
    else:  # what a function made, like a dropped field, does not come back
        values = [ABSENT if path else None] * len(present)
    by_row = {row: None if was_none else ABSENT for row, was_none in gaps.items()}
    by_row.update(zip(present, values, strict=True))
    return [by_row[row] for row in rows]


def _with_lists(kept: Any, forms: dict[str, Any]) -> Any:
    """Return a kept value in which the arrays that have a form, by path, are lists again."""

    def as_it_was(path: str, node: Any) -> Any:
        return restore_list(node, forms[path]) if path in forms and kind_of(node) is ARRAY else node

    return map_tree(as_it_was, kept)


def _containers(
    value: Any, record: Record, rows: list[int], layout: Layout, path: str
) -> list[Any]:
    """Return each row's own container, with its fields restored."""
    records, children = record["children"], _children(value, record, path)
    if record["bare"]:
        return _samples(children[0], records[0], rows, layout, path)
    columns = {}
    for key in {**records, **children}:
        below = child_path(path, key)
        if key not in records:  # it was put into the batch later
            if record.get("listed"):
                advice = "Take it out, and cut it with layout.crop."
                raise fault(StructureError, below, "was put into a list of mappings", advice=advice)
            every_row = split_rows(children[key], below, layout._rows, len(layout))
            columns[key] = [every_row[row] for row in rows]
        elif key in children and (records[key]["kind"] != "added" or records[key]["gaps"]):
            columns[key] = _samples(children[key], records[key], rows, layout, below)
    samples = []
    for place, (container, own_order) in enumerate(expand(record["containers"])):
        keys = [key for key in {**dict.fromkeys(own_order or ()), **columns} if key in columns]
        fields = {key: columns[key][place] for key in keys}
        if is_record(container[0]) and not isinstance(value, Mapping):
            fields = {key: None if field is ABSENT else field for key, field in fields.items()}
        fields = {key: field for key, field in fields.items() if field is not ABSENT}
        samples.append(_as_listed(container, fields, record.get("listed", 0), _cuts_left(record)))
    return samples


def _as_listed(container: Container, fields: dict[Any, Any], depth: int, cuts_left: bool) -> Any:
    """Build a container, or from fields that are lists `depth` deep, as many lists of them."""
    if not depth:
        return rebuild(container, fields)
    lists = {key: field for key, field in fields.items() if kind_of(field) in (ARRAY, LIST)}
    # Truncation cuts arrays, but not a field under `Keep` beside them.
    count = min(map(len, lists.values()), default=0)
    starts = {key: len(field) - count if cuts_left else 0 for key, field in lists.items()}
    items = [{key: lists[key][start + at] for key, start in starts.items()} for at in range(count)]
    return [_as_listed(container, item, depth - 1, cuts_left) for item in items]


def _cuts_left(record: Record) -> bool:
    children = record.get("children", {}).values() if record.get("listed") else ()
    return record.get("truncate") == "left" or any(map(_cuts_left, children))


def _children(value: Any, record: Record, path: str) -> dict[Any, Any]:
    """Return the children of a batch's container, under the keys that its record has."""
    records = record["children"]
    ((first_class, _), _), _ = record["containers"][0]
    was_by_position = record["bare"] or first_class in (tuple, list)
    by_position = type(value) in (tuple, list)
    if kind_of(value) not in CONTAINERS or by_position != was_by_position:
        raise fault(StructureError, path, f"is a {type(value).__name__}, unlike in the layout")
    if not by_position:
        return split(value)
    if len(value) != len(records):
        raise fault(StructureError, path, f"has {len(value)} items; the layout has {len(records)}")
    return dict(zip(records, value, strict=True))
