"""Reading Python's lists of numbers once, into a ragged source."""

from collections.abc import Callable
from typing import Any

import numpy as np

from anybatch._columns import bulk
from anybatch._columns.columns import Column, Holders
from anybatch._columns.limits import Room
from anybatch._columns.selected import UNKNOWN_SIZE, ragged, read_selection, with_known_sizes
from anybatch._dtypes.join import join_with_numbers
from anybatch._frameworks.lookup import to_host
from anybatch._kernel import kernel
from anybatch._kernel.sources import Chunks, Ragged, Sizes
from anybatch._options.sites import Site
from anybatch._storage.lists import python_lists
from anybatch._storage.store import Selection

ReadArrays = Callable[[Site, Holders, list[Any], Room], Column | None]


def read_lists(
    read_arrays: ReadArrays | None, site: Site, holders: Holders, values: list[Any], room: Room
) -> Column | None:
    """Read lists, and with `read_arrays` the arrays among them. `None` asks for a closer look."""
    if not room.take_plain_lists(values):
        return None
    read = kernel.read_lists(values)
    if read is None and read_arrays:
        return _arrays_and_empty_lists(read_arrays, site, holders, values, room)
    if read is None:
        return _level_by_level(site, holders, values, room)
    flat, starts, shapes, left_out = read
    if shapes.shape[1] > 1:
        shapes[shapes[:, 0] == 0, 1:] = UNKNOWN_SIZE
    if left_out:
        rest = [values[place] for place in (starts < 0).nonzero()[0].tolist()]
        if list not in map(type, rest) and read_arrays:
            arrays = read_arrays(site, holders, rest, room)
        elif (odd := _odd_lists(rest, flat.dtype)) is not None:
            arrays = bulk.numpy_arrays(site, holders, odd, room)
        else:
            return None if read_arrays else _level_by_level(site, holders, values, room)
        return arrays and _beside_arrays(arrays._replace(values=values), flat, starts, shapes)
    source = Ragged(Chunks.of([flat]), starts, with_known_sizes(shapes, site))
    column = ragged(site, holders, values, source)
    if column.smallest == column.largest:
        return bulk.dense(site, holders, values, flat.reshape(len(values), *column.largest))
    return column


def _odd_lists(lists: list[Any], dtype: np.dtype[Any]) -> list[Any] | None:
    """Return flat lists as arrays, if only NumPy's scalars of the others' dtype make them odd."""
    plain = {dtype.type, type(dtype.type().item())}
    if not all(type(one) is list and plain.issuperset(kernel.types(one)) for one in lists):
        return None
    try:
        return [np.array(one, dtype) for one in lists]
    except OverflowError:
        return None


def read_lists_and_tuples(
    site: Site, holders: Holders, values: list[Any], room: Room
) -> Column | None:
    """Read lists and tuples, if a rule lets the tuples count as lists."""
    if not (site.matched and site.depth):
        return None
    lists = [list(value) if type(value) is tuple else value for value in values]
    column = read_lists(None, site, holders, lists, room)
    return column and column._replace(values=values)


def _level_by_level(site: Site, holders: Holders, values: list[Any], room: Room) -> Column | None:
    """Read lists that may be ragged inside a sample, or have `None` in them."""
    if not room.take_items(sum(map(len, values))):
        return None
    column = read_selection(
        site, holders, Selection(python_lists(values), range(len(values))), room
    )
    return column and column._replace(values=values)


def _beside_arrays(arrays: Column, flat: Any, starts: Sizes, shapes: Sizes) -> Column | None:
    """Join lists and the arrays that the kernel left out, each of which becomes a chunk."""
    dtype = join_with_numbers(arrays.dtypes, [(flat.dtype, flat)])
    if dtype is None or arrays.resident or arrays.rank != shapes.shape[1]:
        return None
    chunks = Chunks.of([flat, *(np.asarray(to_host(one)).ravel() for one in arrays.sources)])
    places = starts < 0
    starts[places], shapes[places] = chunks.bounds[1:-1], arrays.shapes
    source = Ragged(chunks, starts, with_known_sizes(shapes, arrays.site))
    column = ragged(arrays.site, arrays.holders, arrays.values, source, arrays.frameworks)
    return column._replace(dtype=dtype, dtypes=tuple({flat.dtype, *arrays.dtypes}))


def _arrays_and_empty_lists(
    read_arrays: ReadArrays, site: Site, holders: Holders, values: list[Any], room: Room
) -> Column | None:
    """Read arrays, of which the empty lists among them take the dtype and the other axes."""
    empty = [place for place, value in enumerate(values) if type(value) is list]
    if any(values[place] for place in empty):
        return None
    arrays = read_arrays(site, holders, [one for one in values if type(one) is not list], room)
    if arrays is None or arrays.resident or not arrays.rank:
        return None
    sizes = np.array([arrays.largest, (0, *[UNKNOWN_SIZE] * (arrays.rank - 1))], np.int64)
    sources, stand_in = (
        list(arrays.sources),
        np.empty(with_known_sizes(sizes, site)[1], arrays.dtype),
    )
    for place in empty:
        sources.insert(place, stand_in)
    return bulk.numpy_arrays(site, holders, values, room, sources, arrays.frameworks)
