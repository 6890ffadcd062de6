"""Turning a batch back into samples."""

from collections.abc import Iterator, Mapping
from typing import Any

from anybatch._containers import container_of, is_record, rebuild, split
from anybatch._errors import BatchError, ShapeError, StructureError, fault
from anybatch._frameworks import sliceable
from anybatch._kinds import ABSENT, ARRAY, CONTAINERS, LIST, kind_of
from anybatch._layout import Layout
from anybatch._paths import MAX_DEPTH
from anybatch._record import Record, expand
from anybatch._restore import restore

_AMBIGUOUS = "Such a list may be per sample or by position. Pass the layout, from return_layout."


def unbatch(batch: Any, layout: Layout | None = None) -> list[Any]:
    """Turn a batch back into a list of samples. Arrays stay in the batch's framework.

    With its layout, the samples get back their own shapes, dtypes, Python numbers, lists,
    containers and absent keys, and lose added keys, filler and shifts. Keys that were popped from
    the batch are left out, and keys that were put in are split by row.

    Without a layout, every array is split along its first axis, into views.
    """
    if layout is None:
        return _split(batch, _batch_size(batch), ())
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
            every_row = _split(children[key], layout._rows, (inner,), len(layout))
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


def _batch_size(batch: Any) -> int:
    if type(batch) is tuple and batch and isinstance(batch[-1], Layout):
        raise BatchError("unbatch takes the batch and the layout apart: write unbatch(*result)")
    sizes: set[int] = set()
    for possible in _sizes(batch, ()):
        sizes = (sizes & possible) or sizes or possible  # a field that disagrees fails later
    if not sizes:
        raise BatchError("unbatch needs a layout for a batch with no arrays or lists")
    if len(sizes) > 1:
        raise fault(StructureError, "", "has only lists of arrays", advice=_AMBIGUOUS)
    return min(sizes)


def _sizes(value: Any, steps: tuple[Any, ...]) -> Iterator[set[int]]:
    """Yield, for each field, the batch sizes that it could have."""
    if len(steps) > MAX_DEPTH:
        raise StructureError(f"the batch contains itself or nests deeper than {MAX_DEPTH}")
    kind = kind_of(value)
    if kind is ARRAY and len(getattr(value, "shape", ())):
        yield {value.shape[0]}
    elif kind is LIST and (steps or _per_sample(value)):
        yield {len(value), *_first_axis(value)}
    elif kind in CONTAINERS:
        for key, child in split(value).items():
            yield from _sizes(child, (*steps, key))


def _per_sample(whole_batch: list[Any]) -> bool:
    kinds = set(map(kind_of, whole_batch))
    return not _first_axis(whole_batch) if ARRAY in kinds else kinds.isdisjoint(CONTAINERS)


def _first_axis(items: list[Any]) -> tuple[int, ...]:
    """Return the size, if any, that all the arrays in a list have on their first axis."""
    sizes = {tuple(getattr(item, "shape", ()))[:1] for item in items if kind_of(item) is ARRAY}
    return sizes.pop() if len(sizes) == 1 else ()


def _split(value: Any, count: int, steps: tuple[Any, ...], real: int | None = None) -> list[Any]:
    """Split a field by row. `real` counts the real rows, if a layout says."""
    kind, path = kind_of(value), ".".join(map(str, steps))
    if kind is ARRAY and tuple(getattr(value, "shape", ()))[:1] == (count,):
        array = sliceable(value)
        return [array[row, ...] for row in range(count)]
    by_position = kind is LIST and (
        _first_axis(value) == (count,) if steps else not _per_sample(value)
    )
    if kind is LIST and len(value) in (count, real) and (steps or not by_position):
        if by_position and real is None:
            problem = f"is a list of {count} arrays with {count} rows each"
            raise fault(StructureError, path, problem, advice=_AMBIGUOUS)
        return value + [None] * (count - len(value))
    if kind is ARRAY or (kind is LIST and not by_position):
        size = f"length {len(value)}" if kind is LIST else f"shape {getattr(value, 'shape', '?')}"
        advice = "To undo Concat or a function, batch with return_layout=True and pass the layout."
        problem = f"has {size}, in a batch of {count}"
        raise fault(ShapeError, path, problem, advice=advice if real is None else "")
    if kind not in CONTAINERS:
        return [value] * count
    columns = {key: _split(part, count, (*steps, key), real) for key, part in split(value).items()}
    container = container_of(value)
    return [
        rebuild(container, {k: rows[row] for k, rows in columns.items()}) for row in range(count)
    ]
