"""Reading rows of a table's column as a dense or ragged source, with no object for each row."""

import math
from itertools import compress, repeat
from operator import is_not
from types import NoneType
from typing import Any, NamedTuple

import array_api_compat
import numpy as np

from anybatch._columns import bulk
from anybatch._columns.columns import Column, Holders, Levels
from anybatch._columns.limits import Room
from anybatch._dtypes.names import canonical, dtype_of, number_kind
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.devices import beside
from anybatch._kernel import kernel
from anybatch._kernel.python import Shape
from anybatch._kernel.sources import Chunks, Ragged, Sizes
from anybatch._options.rules import as_tuple, free_axes
from anybatch._options.sites import Site
from anybatch._storage.arrays import Arrays, FrameworkArray, RaggedArrays, one_shape
from anybatch._storage.lists import Lists, expanded, fixed_sizes, offsets_of, python_lists
from anybatch._storage.store import (
    Fetched,
    Flags,
    Nullable,
    Objects,
    Positions,
    Selection,
    as_array,
)

UNKNOWN_SIZE = -1  # of an axis inside an empty list
_MOST_LEVELS = 8  # deeper lists are rare, and may contain themselves
_MOST_ITEMS = 1 << 25  # more may be one list, held many times, which a closer look refuses


def read_selection(site: Site, holders: Holders, values: Selection, room: Room) -> Column | None:
    """Read a selection that has no null rows, or return `None` if its rows must be looked at."""
    store, rows = values.store, values.rows
    column: Column | None = None
    if type(store) is Arrays:
        column = bulk.dense(site, holders, values, store.source(rows))
    elif type(store) is Lists:
        column = _lists(site, holders, values, room)
        if column and not len(rows) and len(sizes := fixed_sizes(store)) == column.rank:
            column = column._replace(largest=sizes)
    elif type(store) is RaggedArrays:
        frameworks = (store.owner,) if store.owner else ()
        column = ragged(site, holders, values, store.only(rows), frameworks)
    elif type(store) is FrameworkArray and store.owner.on_host(store.array):
        source = Arrays.of(store.owner.to_host(store.array)).source(rows)
        column = bulk.dense(site, holders, values, source, (store.owner,))
    elif type(store) is FrameworkArray:
        column = _gathered_where_it_is(site, holders, values)
    return column if column is None or len(rows) else _without_values(column)


def ragged(
    site: Site, holders: Holders, values: Any, source: Ragged, frameworks: tuple[Adapter, ...] = ()
) -> Column:
    """Return the column of a ragged source whose chunks have one dtype."""
    own, shapes = source.chunks.arrays[0].dtype, source.shapes
    sizes = extremes(shapes)
    column = Column(
        site, holders, values, source, canonical(own), (own,), *sizes, shapes, frameworks
    )
    return column if source.holes is None else column._replace(masked=True)


def extremes(shapes: Sizes) -> tuple[Shape, Shape]:
    """Return the least and the greatest size on each axis, which are 0 if there are no shapes."""
    return kernel.extremes(shapes if len(shapes) else np.zeros((1, shapes.shape[1]), np.int64))


def with_known_sizes(shapes: Sizes, site: Site) -> Sizes:
    """Give empty lists, on the axes that they don't show, the largest size of the other values.

    `[]` is empty on the first axis that may differ, and not always on the first.
    """
    if shapes.shape[1] == 1 or not (unknown := shapes == UNKNOWN_SIZE).any():
        return shapes
    largest = shapes.max(axis=0).clip(0)
    known = np.where(unknown, largest, shapes)
    if axis := min(axis % shapes.shape[1] for axis in as_tuple(free_axes(site.rule) or 0)):
        empty = unknown[:, 1] & (shapes[:, 0] == 0)
        known[empty, 0], known[empty, axis] = largest[0], 0
    return known


def _without_values(column: Column) -> Column:
    """Return a column that shows its dtype and its fixed axes, although no sample has a value."""
    free = free_axes(column.rule)
    axes = range(column.rank) if free is None else [a % (column.rank or 1) for a in as_tuple(free)]
    return column.emptied(tuple(0 if a in axes else n for a, n in enumerate(column.largest)))


def _gathered_where_it_is(site: Site, holders: Holders, values: Selection) -> Column | None:
    """Take the rows of an array that is on a device, or in a graph, by one operation."""
    array, owner = values.store.array, values.store.owner
    xp, rows = array_api_compat.array_namespace(array), beside(array, as_array(values.rows))
    try:  # for torch, `take` would spend three more operations on negative indices
        is_torch = hasattr(array, "index_select")
        taken = array.index_select(0, rows) if is_torch else xp.take(array, rows, axis=0)
    except (NotImplementedError, RuntimeError):  # torch can't index every dtype
        return None
    own, shape = dtype_of(array), tuple(array.shape[1:])
    shapes = one_shape(len(values), shape)
    column = Column(site, holders, values, taken, canonical(own), (own,), shape, shape, shapes)
    return column._replace(frameworks=(owner,), resident=True)


# Lists


class _Nested(NamedTuple):
    """Lists of lists, on their way to a source.

    Attributes:
        shapes: The outer bounds of each, with `UNKNOWN_SIZE` inside those that are empty.
        has_nulls: Whether any of the inner lists is null.
    """

    levels: Levels
    shapes: Sizes
    has_nulls: bool


def _lists(site: Site, holders: Holders, values: Selection, room: Room) -> Column | None:
    found = _read_lists(values.store, values.rows, room, site.takes_nulls, _MOST_LEVELS)
    if not isinstance(found, _Nested):
        return None if found is None else ragged(site, holders, values, found)
    shapes = with_known_sizes(found.shapes, site)
    if not found.levels.ragged.any():
        source = _as_blocks(found.levels, shapes)
        return None if source is None else ragged(site, holders, values, source)
    column = ragged(site, holders, values, found.levels.innermost)
    smallest, largest = extremes(shapes)
    return column._replace(
        sources=found.levels,
        smallest=smallest,
        largest=largest,
        shapes=shapes,
        nested=True,
        masked=column.masked or found.has_nulls,
    )


def _read_lists(
    lists: Lists, rows: Positions, room: Room, takes_nulls: bool, depth: int
) -> Ragged | _Nested | None:
    """Return the source of some lists, or `None` unless they hold just numbers."""
    starts, lengths = lists.spans(as_array(rows))
    inner = lists.inner
    stored = inner.inner if type(inner) is Nullable else inner
    if type(stored) is Arrays and stored.flat:  # the values stay where they are
        present = None
        if type(inner) is Nullable:
            present = inner.are_present(as_array(expanded(starts, lengths)))
        return _stretches(stored.flat, stored.row_shape, starts, lengths, present)

    if type(stored) is Fetched and not stored.numeric:
        return None
    items: Selection | None = inner.resolved(expanded(starts, lengths))
    if items is not None and type(items.store) is Objects:
        items = _typed(list(items), room, takes_nulls)
    if items is not None and type(items.store) is Arrays:
        taken = _spread(items.store.taken(items.rows), items.present)
        flat, firsts = Chunks.of([taken.reshape(-1)]), offsets_of(lengths)[:-1]
        return _stretches(flat, taken.shape[1:], firsts, lengths, items.present)
    if items is None or type(items.store) is not Lists or not depth:
        return None
    found = _read_lists(items.store, items.rows, room, takes_nulls, depth - 1)
    return None if found is None else _in_lists(lengths, found, items.present)


def _typed(items: list[Any], room: Room, takes_nulls: bool) -> Selection | None:
    """Return Python's objects as a selection of numbers or of lists, if they are all such."""
    present, types = None, kernel.types(items)
    if NoneType in types and takes_nulls:
        flags = bytes(map(is_not, items, repeat(None)))
        present, items = np.frombuffer(flags, bool), list(compress(items, flags))
        types = kernel.types(items)
    if types == (list,):
        count = sum(map(len, items))
        store: Any = python_lists(items) if count < _MOST_ITEMS and room.take_items(count) else None
    elif len(types) == 1 and issubclass(types[0], np.generic) and number_kind(items[0].dtype):
        store = Arrays.of(np.array(items, items[0].dtype))
    elif (types or present is not None) and {bool, int, float}.issuperset(types):
        (numbers,) = kernel.read_numbers([items])
        store = None if numbers is None else Arrays.of(numbers)
    else:
        return None
    return store and Selection(store, range(len(items)), present)


def _stretches(
    flat: Chunks, item_shape: Shape, starts: Sizes, lengths: Sizes, present: Flags | None
) -> Ragged:
    """Return lists of items of one shape. `present` has an entry for each item that they hold."""
    shapes, size = lengths[:, None], math.prod(item_shape)
    if item_shape:
        shapes, starts = np.hstack([shapes, one_shape(len(lengths), item_shape)]), starts * size
    if present is None or present.all():
        return Ragged(flat, starts, shapes)
    holes = Ragged(Chunks.of([(~present).repeat(size)]), offsets_of(lengths)[:-1] * size, shapes)
    return Ragged(flat, starts, shapes, holes)


def _in_lists(lengths: Sizes, items: Ragged | _Nested, present: Flags | None) -> _Nested:
    """Return lists of these lengths, whose items are those given, and else null."""
    if isinstance(items, Ragged):
        items = _Nested(Levels((), items, np.zeros(len(items), bool)), items.shapes, False)
    inner, innermost, is_ragged = items.levels
    shapes = items.shapes
    if present is not None:  # a null takes the place of an empty list
        shapes, is_ragged = _spread(shapes, present, UNKNOWN_SIZE), _spread(is_ragged, present, 1)
        if inner:
            inner = (_spread(inner[0], present), *inner[1:])
        else:
            innermost = _with_empty_lists(innermost, present)

    bounds = np.full((len(lengths), 1 + shapes.shape[1]), UNKNOWN_SIZE, np.int64)
    bounds[:, 0], filled = lengths, lengths.nonzero()[0]
    ragged_inside = np.zeros(len(lengths), bool)
    if len(filled):
        firsts = offsets_of(lengths)[filled]
        bounds[filled, 1:] = largest = np.maximum.reduceat(shapes, firsts)
        differ = (largest != np.minimum.reduceat(shapes, firsts)).any(axis=1)
        ragged_inside[filled] = differ | np.logical_or.reduceat(is_ragged, firsts)
    levels = Levels((lengths, *inner), innermost, ragged_inside)
    return _Nested(levels, bounds, items.has_nulls or present is not None)


def _with_empty_lists(source: Ragged, present: Flags) -> Ragged:
    holes = None if source.holes is None else _with_empty_lists(source.holes, present)
    starts, shapes = _spread(source.starts, present), _spread(source.shapes, present)
    return Ragged(source.chunks, starts, shapes, holes)


def _as_blocks(levels: Levels, shapes: Sizes) -> Ragged | None:
    """Return rectangular lists as one array each, if the parts of each follow one another."""
    firsts = np.arange(len(shapes))  # of each sample's innermost lists
    for lengths in levels.lengths:
        firsts = offsets_of(lengths)[firsts]
    parts = levels.innermost
    jumps = np.flatnonzero(np.diff(parts.starts) != parts.shapes[:-1].prod(axis=1)) + 1
    if not np.isin(jumps, firsts).all():
        return None

    def blocks(source: Ragged) -> Ragged:
        return Ragged(source.chunks, np.append(source.starts, 0)[firsts], shapes)

    whole = blocks(parts)
    whole.holes = None if parts.holes is None else blocks(parts.holes)
    return whole


def _spread(table: Any, present: Flags | None, filler: Any = 0) -> Any:
    """Put the rows of a table where `present` is true, and a filler elsewhere."""
    if present is None:
        return table
    spread = np.full((len(present), *table.shape[1:]), filler, table.dtype)
    spread[present] = table
    return spread
