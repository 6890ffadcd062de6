"""What a `Concat` does to the values themselves: splitting them into items, and capping them."""

from itertools import chain
from typing import Any

import numpy as np

from anybatch._columns import errors
from anybatch._columns.columns import Column, Holders, Nest
from anybatch._columns.foreign import read_foreign
from anybatch._columns.labels import Labels, check_labels
from anybatch._columns.limits import Room
from anybatch._columns.selected import extremes
from anybatch._columns.sparse import Sparse
from anybatch._dtypes.names import BOOL
from anybatch._frameworks.lookup import owner_of
from anybatch._kernel import kernel
from anybatch._kernel.sources import Ragged, Sizes
from anybatch._options.fixes import keep_fix
from anybatch._options.sites import Site
from anybatch._storage.arrays import Arrays, FrameworkArray
from anybatch._storage.lists import Lists, expanded
from anybatch._storage.store import Objects, Selection, as_array
from anybatch._trees.kinds import ARRAY, kind_of


def split_into_items(
    site: Site, holders: Holders, values: Any, room: Room
) -> tuple[Column, Holders, Any] | None:
    """Return a column that counts each value's items, the items' holders, and the items.

    The result is `None` unless all values are lists, or arrays with an axis.
    """
    if type(values) is Selection and type(values.store) is Lists:
        lengths, items = _items_in_a_column(site, holders, values)
    elif split := _items_in_objects(site, holders, values, room):
        lengths, items = split
    else:
        return None
    shapes = lengths[:, None]
    counts = Column(site, holders, values, None, BOOL, (BOOL,), *extremes(shapes), shapes)
    return counts, Holders(np.repeat(as_array(holders.indices), lengths)), items


def _items_in_a_column(site: Site, holders: Holders, values: Selection) -> tuple[Sizes, Any]:
    """Return the lengths and the items of a table's lists, with no object for each."""
    starts, own = values.store.spans(as_array(values.rows))
    lengths = _capped_lengths(site, holders, own)
    firsts = starts + (own - lengths) if site.rule.truncate == "left" else starts
    items = values.store.inner.resolved(expanded(firsts, lengths))
    return lengths, list(items) if type(items.store) is Objects else items


def _items_in_objects(
    site: Site, holders: Holders, values: Any, room: Room
) -> tuple[Sizes, Any] | None:
    """Return the lengths and the items of lists and arrays, or `None` if any value is neither."""
    if not len(values) and type(values) is Selection and type(values.store) is Arrays:
        shape, dtype = values.store.row_shape, values.store.chunks.arrays[0].dtype
        no_items = _no_items([np.empty((0, *shape[1:]), dtype)])  # of the column's type
        return (np.empty(0, np.int64), no_items) if shape else None
    sequences = _sequences(site, holders, list(values))
    if sequences is None:
        return None
    own = np.fromiter(map(_length, sequences), np.int64, len(sequences))
    lengths = _capped_lengths(site, holders, own)
    if not room.take_items(count := int(lengths.sum())):
        raise errors.lists_too_large(site.path, 8 * count, holders.indices[lengths.argmax()])
    if lengths is not own:
        sequences = [cut(one, 0, site.rule.max_length, site.rule.truncate) for one in sequences]
    are_lists = kernel.types(sequences) == (list,)
    items = list(chain.from_iterable(sequences if are_lists else map(_items, sequences)))
    return lengths, items or _no_items(sequences)


def capped(column: Column) -> Column:
    """Return a concatenated column in which no value is longer than `max_length`, or fail."""
    site, axis = column.site, column.site.rule.axis
    if not -column.rank <= axis < column.rank or column.ragged_inside():
        return column  # the planner has the error for these
    axis %= column.rank
    own = column.shapes[:, axis]
    lengths = _capped_lengths(site, column.holders, own)
    if lengths is own:
        return column
    shapes = column.shapes.copy()
    shapes[:, axis] = lengths
    sources = column.sources
    if type(sources) is Ragged and axis == 0 and sources.holes is None:
        skipped = (own - lengths) * shapes[:, 1:].prod(axis=1) * (site.rule.truncate == "left")
        sources = Ragged(sources.chunks, sources.starts + skipped, shapes)
    else:
        limit = site.rule.max_length, site.rule.truncate
        sources = [cut(column.source(place), axis, *limit) for place in range(len(shapes))]
    smallest, largest = extremes(shapes)
    return column._replace(sources=sources, smallest=smallest, largest=largest, shapes=shapes)


def cut(value: Any, axis: int, most: int, end: str) -> Any:
    """Return a list or an array with no more than `most` entries on one axis."""
    if not isinstance(value, list | tuple):
        if len(getattr(value, "shape", ())) <= axis:
            return value  # such as a string in a list that is kept
        rest = [slice(None)] * (len(value.shape) - axis - 1) if type(value) is Sparse else [...]
        return value[(*[slice(None)] * axis, _kept(value.shape[axis], most, end), *rest)]
    if axis:
        items: Any = [cut(item, axis - 1, most, end) for item in value]
    else:
        items = value[_kept(len(value), most, end)]
    if type(value) is not Nest:
        return tuple(items) if isinstance(value, tuple) else items
    nest = value.with_items(items)
    nest.shape = (*value.shape[:axis], min(value.shape[axis], most), *value.shape[axis + 1 :])
    return nest


def _kept(length: int, most: int, end: str) -> slice:
    kept = min(length, most)
    return slice(length - kept, length) if end == "left" else slice(0, kept)


def _capped_lengths(site: Site, holders: Holders, lengths: Sizes) -> Sizes:
    """Return the lengths under `max_length`: the same object if none is cut."""
    most = site.rule.max_length
    if most is None or not len(lengths) or lengths.max() <= most:
        return lengths
    if not site.rule.truncate:
        raise errors.longer_than_max_length(site, holders.indices, lengths.tolist())
    return np.minimum(lengths, most)


def _sequences(site: Site, holders: Holders, values: list[Any]) -> list[Any] | None:
    """Return values as lists and arrays that can be indexed, or `None` if any has no items."""
    if {list}.issuperset(kernel.types(values)):
        return values
    sequences, found = [], []
    for index, value in zip(holders.indices, values, strict=True):
        labels = Labels()
        if isinstance(value, tuple) and not (site.matched and site.depth):
            return None  # it is a container
        if not isinstance(value, list | tuple):
            if kind_of(value) is not ARRAY:
                return None
            if type(value) is not np.ndarray and not owner_of(value):
                try:
                    value, labels = read_foreign(value)
                except Exception:
                    return None  # the closer look meets it again, and names the sample
            if getattr(value, "shape", None) == ():
                return None
        sequences.append(value)
        if _length(value):
            found.append((index, labels.joined_along(-len(getattr(value, "shape", "?")))))
    check_labels(site.path, found, [keep_fix(site.path)])
    return sequences


def _length(sequence: Any) -> int:
    return len(sequence) if isinstance(sequence, list | tuple) else sequence.shape[0]


def _items(sequence: Any) -> Any:
    """Return the items of a list or an array. One that is masked throughout is `None`."""
    if isinstance(sequence, np.ma.MaskedArray):
        each = zip(sequence, np.ma.getmaskarray(sequence), strict=True)
        return [None if holes.size and holes.all() else item for item, holes in each]
    if isinstance(sequence, list | tuple | np.ndarray):
        return sequence
    return [sequence[row, ...] for row in range(sequence.shape[0])]


def _no_items(sequences: list[Any]) -> Any:
    """Return no items, with the dtype and rank that the empty arrays show, if there are such."""
    arrays = [one for one in sequences if not isinstance(one, list | tuple)]
    if not arrays:
        return []
    array = max(arrays, key=lambda one: (len(one.shape), str(one.dtype)))
    owner = owner_of(array)
    return Selection(FrameworkArray(array, owner) if owner else Arrays.of(array), range(0))
