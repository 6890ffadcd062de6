"""Turning a batch back into samples."""

from collections.abc import Iterator, Mapping
from typing import Any

from anybatch._containers import container_of, is_record, rebuild, split
from anybatch._errors import BatchError, ShapeError, StructureError, fault
from anybatch._kinds import ABSENT, ARRAY, CONTAINERS, LIST, kind_of
from anybatch._layout import Layout
from anybatch._paths import MAX_DEPTH
from anybatch._record import Record, expand
from anybatch._restore import restore


def unbatch(batch: Any, layout: Layout | None = None) -> list[Any]:
    """Turn a batch back into a list of samples. Arrays stay in the batch's framework.

    With its layout, the samples get back their own shapes, dtypes, Python numbers, lists,
    containers and absent keys, and lose added keys, filler and shifts. Keys that were popped from
    the batch are left out, and keys that were put in are split by row.

    Without a layout, every array is split along its first axis, into views.
    """
    if layout is None:
        sizes = dict(_sizes(batch, ()))
        if not sizes:
            raise BatchError("unbatch needs a layout for a batch with no arrays or lists")
        count = sizes[min(sizes, key=lambda where: where[0])]
        return _split(batch, count, ())
    if not isinstance(layout, Layout):
        raise BatchError(f"layout must be a Layout, not a {type(layout).__name__}")
    return _samples(batch, layout._root, list(range(len(layout))), layout, "")


def _samples(value: Any, record: Record, rows: list[int], layout: Layout, path: str) -> list[Any]:
    """Return a field's value in each of these rows, `ABSENT` where it had none."""
    gaps, kind = record["gaps"], record["kind"]
    real = [row for row in rows if row not in gaps]
    if kind == "array":
        values = restore(value, record, layout._target)
    elif kind == "container":
        values = _containers(value, record, real, layout, path)
    elif kind == "kept":
        if not isinstance(value, list) or len(value) != layout._rows:
            raise fault(StructureError, path, f"should be a list of {layout._rows}, by the layout")
        values = [value[row] for row in real]
    else:  # what a function made, like a dropped field, does not come back
        values = [ABSENT if path else None] * len(real)
    found = iter(values)
    return [(None if gaps[row] else ABSENT) if row in gaps else next(found) for row in rows]


def _containers(
    value: Any, record: Record, rows: list[int], layout: Layout, path: str
) -> list[Any]:
    records = record["children"]
    by_position = type(value) in (tuple, list)
    own = list(expand(record["containers"]))
    expected = record["bare"] or own[0][0][0] in (tuple, list)
    if kind_of(value) not in CONTAINERS or by_position != expected:
        raise fault(StructureError, path, f"is a {type(value).__name__}, unlike in the layout")
    if by_position and len(value) != len(records):
        raise fault(StructureError, path, f"has {len(value)} items; the layout has {len(records)}")
    children = dict(zip(records, value, strict=True)) if by_position else split(value)
    if record["bare"]:
        return _samples(children[0], records[0], rows, layout, path)
    columns = {}
    for key in {**records, **children}:
        inner = f"{path}.{key}" if path else str(key)
        if key not in records:
            every_row = _split(children[key], layout._rows, (inner,))
            columns[key] = [every_row[row] for row in rows]
        elif key in children and records[key]["kind"] != "added":
            columns[key] = _samples(children[key], records[key], rows, layout, inner)
    samples = []
    for index, (container, order) in enumerate(own):
        keys = {**dict.fromkeys(order or ()), **columns}
        fields = {key: columns[key][index] for key in keys if key in columns}
        if is_record(container[0]) and not isinstance(value, Mapping):
            fields = {key: None if field is ABSENT else field for key, field in fields.items()}
        samples.append(rebuild(container, {k: v for k, v in fields.items() if v is not ABSENT}))
    return samples


def _sizes(value: Any, steps: tuple[Any, ...], doubt: int = 0) -> Iterator[tuple[Any, int]]:
    """Yield what the batch size seems to be. A list leaves doubt: it may be per sample."""
    if len(steps) > MAX_DEPTH:
        raise StructureError(f"the batch contains itself or nests deeper than {MAX_DEPTH}")
    kind = kind_of(value)
    if kind is ARRAY and len(getattr(value, "shape", ())):
        yield (doubt, steps), value.shape[0]
    elif kind is LIST and not _by_position(value, steps):
        yield (doubt, steps), len(value)
    elif kind in CONTAINERS:
        for key, child in split(value).items():
            yield from _sizes(child, (*steps, key), doubt + (kind is LIST))


def _by_position(items: list[Any], steps: tuple[Any, ...]) -> bool:
    kinds = set(map(kind_of, items))
    rows = {tuple(getattr(item, "shape", ()))[:1] for item in items if kind_of(item) is ARRAY}
    return (
        len(rows) == 1 and rows != {()} if rows else not steps and not kinds.isdisjoint(CONTAINERS)
    )


def _split(value: Any, count: int, steps: tuple[Any, ...]) -> list[Any]:
    kind = kind_of(value)
    if kind is ARRAY and tuple(getattr(value, "shape", ()))[:1] == (count,):
        return [value[row, ...] for row in range(count)]
    if kind is LIST:
        fields = _by_position(value, steps)
        rows = (item.shape[0] for item in value if kind_of(item) is ARRAY)
        if len(value) == count and not (fields and next(rows, count) == count):
            return list(value)
        if not fields:
            kind = ARRAY
    if kind is ARRAY:
        size = f"length {len(value)}" if isinstance(value, list) else f"shape {tuple(value.shape)}"
        advice = "To undo Concat or a function, batch with return_layout=True and pass the layout."
        path = ".".join(map(str, steps))
        raise fault(ShapeError, path, f"has {size}, in a batch of {count}", advice=advice)
    if kind not in CONTAINERS:
        return [value] * count
    columns = {key: _split(child, count, (*steps, key)) for key, child in split(value).items()}
    container = container_of(value)
    return [
        rebuild(container, {k: rows[row] for k, rows in columns.items()}) for row in range(count)
    ]
