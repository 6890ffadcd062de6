"""The length of each row of a field, from offsets and shapes alone."""

from typing import Any

import numpy as np

from anybatch._errors import ShapeError, StructureError, fault
from anybatch._kernel.sources import Sizes
from anybatch._storage.arrays import Arrays, FrameworkArray, RaggedArrays, one_shape
from anybatch._storage.lists import Lists, as_mapping_of_lists, expanded, offsets_of
from anybatch._storage.store import Fetched, Fields, Objects, Positions, Store, as_array
from anybatch._trees.containers import split
from anybatch._trees.kinds import CONTAINERS, kind_of
from anybatch._trees.paths import MAX_DEPTH, nearest


def lengths_at(store: Store, rows: Positions, path: str, axis: int) -> Sizes:
    """Return the size on one axis of the field at a path, for some rows."""
    shapes = _shapes_at(store, rows, path, path, axis + 1 if axis >= 0 else MAX_DEPTH)
    if not -shapes.shape[1] <= axis < shapes.shape[1]:
        raise fault(ShapeError, path, f"has rank {shapes.shape[1]}, so it has no axis {axis}")
    return shapes[:, axis].copy()


def _shapes_at(store: Any, rows: Positions, path: str, below: str, rank: int) -> Sizes:
    """Return a table of up to `rank` sizes, or more, for what lies at `below` in each row."""
    if type(store) is Fetched and store.row_shape is not None and not below:
        return one_shape(len(rows), store.row_shape)
    found = store.resolved(rows)
    shapes = _present_shapes(found.store, found.rows, path, below, rank)
    if found.present is None:
        return shapes
    spread = np.zeros((len(found), shapes.shape[1]), np.int64)
    spread[found.present] = shapes
    return spread


def _present_shapes(store: Any, rows: Positions, path: str, below: str, rank: int) -> Sizes:
    if below and type(store) is not Objects:
        store = as_mapping_of_lists(store) or store
        columns = store.columns if type(store) is Fields else {}
        key, rest = _step(columns, path, below)
        return _shapes_at(columns[key], rows, path, rest, rank)
    if type(store) is Arrays:
        return one_shape(len(rows), store.row_shape)
    if type(store) is FrameworkArray:
        return one_shape(len(rows), tuple(store.array.shape[1:]))
    if type(store) is RaggedArrays:
        return store.only(rows).shapes
    if type(store) is Lists:
        return _of_lists(store, rows, path, rank)
    if type(store) is Fields:
        return one_shape(len(rows), ())
    return _of_objects(store.values(rows), path, below, rank)


def _of_objects(values: list[Any], path: str, below: str, rank: int) -> Sizes:
    """Measure Python's objects. One that is `None`, or lacks a key that others have, is empty."""
    found: dict[int, tuple[int, ...]] = {}
    lacking = None
    for row, value in enumerate(values):
        try:
            if (shape := _shape(value, path, below, rank)) is not None:
                found[row] = shape
        except StructureError as error:
            lacking = error
    if lacking and not found:
        raise lacking
    width = 0 if () in found.values() else max(map(len, found.values()), default=rank)
    shapes = np.zeros((len(values), width), np.int64)
    for row, shape in found.items() if width else ():
        shapes[row, : len(shape)] = shape
    return shapes


def _of_lists(lists: Lists, rows: Positions, path: str, rank: int) -> Sizes:
    starts, lengths = lists.spans(as_array(rows))
    if rank == 1:
        return lengths[:, None]
    inner = _shapes_at(lists.inner, expanded(starts, lengths), path, "", rank - 1)
    shapes, filled = np.zeros((len(rows), 1 + inner.shape[1]), np.int64), lengths.nonzero()[0]
    shapes[:, 0] = lengths
    if len(filled):
        shapes[filled, 1:] = np.maximum.reduceat(inner, offsets_of(lengths)[filled])
    return shapes


def _shape(value: Any, path: str, below: str, rank: int) -> tuple[int, ...] | None:
    """Return the outer bounds of a Python object."""
    if value is None:
        return None
    if below and not (isinstance(value, list) and not below.partition(".")[0].isdecimal()):
        children = split(value) if kind_of(value) in CONTAINERS else {}
        key, rest = _step(children, path, below)
        return _shape(children[key], path, rest, rank)
    if not isinstance(value, list | tuple):
        return (
            (len(value),) if isinstance(value, str | bytes | range) else getattr(value, "shape", ())
        )
    inner = [_shape(item, path, below, rank - 1) for item in value] if rank > 1 else []
    return (len(value), *map(max, zip(*filter(None, inner), strict=False)))


def _step(children: Any, path: str, below: str) -> tuple[Any, str]:
    """Return the key that a path starts with, and the rest of the path. A key may have dots."""
    for key in sorted(children, key=lambda key: -len(str(key))):
        if f"{below}.".startswith(f"{key}."):
            return key, below[len(str(key)) + 1 :]
    known = [path.removesuffix(below) + str(key) for key in children]
    raise fault(StructureError, path, "is not in this table", advice=nearest(path, known))
