"""Reading values that are all numbers, or all arrays of one library, in one go.

Each reader returns `None` where a value needs a closer look.
"""

from itertools import chain
from typing import Any

import numpy as np

from anybatch._columns.columns import Column, Holders
from anybatch._columns.labels import unit_of
from anybatch._columns.limits import Room
from anybatch._dtypes.join import join
from anybatch._dtypes.names import as_dtype, canonical, number_kind
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import owner_of
from anybatch._kernel import accelerated, kernel
from anybatch._kernel.sources import Dense
from anybatch._options.sites import Site
from anybatch._storage.arrays import one_shape


def numpy_arrays(
    site: Site,
    holders: Holders,
    values: list[Any],
    room: Room,
    sources: Any = None,
    frameworks: tuple[Adapter, ...] = (),
) -> Column | None:
    """Read some arrays, by default the values, if their ranks agree and their dtypes join."""
    if sources is None:
        sources = values
    description = kernel.describe(sources)
    if description is None:
        return None
    dtypes, smallest, largest, shapes = description
    dtype = join(dtypes)
    if dtype is None:
        return None
    if smallest == largest:
        shapes = one_shape(len(values), largest)
    return Column(
        site, holders, values, sources, dtype, dtypes, smallest, largest, shapes, frameworks
    )


def numpy_subclasses(site: Site, holders: Holders, values: list[Any], room: Room) -> Column | None:
    return None if any(map(unit_of, values)) else numpy_arrays(site, holders, values, room)


def python_numbers(site: Site, holders: Holders, values: list[Any], room: Room) -> Column | None:
    (array,) = kernel.read_numbers([values])
    return None if array is None else dense(site, holders, values, array)


def numpy_numbers(site: Site, holders: Holders, values: list[Any], room: Room) -> Column | None:
    dtype = values[0].dtype
    if not number_kind(dtype):
        return None  # for dates and records, one type has many dtypes
    return dense(site, holders, values, np.array(values, dtype))


def framework_arrays(site: Site, holders: Holders, values: list[Any], room: Room) -> Column | None:
    owner = owner_of(values[0])
    if owner is None:
        return None
    sources = kernel.export(values) if accelerated and owner.exports(values) else None
    if sources is None:
        try:
            if (stacked := owner.stack_on_host(values)) is not None:
                return dense(site, holders, values, stacked, (owner,))
            on_host = {owner.on_host(value) for value in values}
            if on_host != {True}:
                return None if True in on_host else _residents(site, holders, values, owner)
            sources = [owner.to_host(value) for value in values]
        except Exception:  # the closer look meets it again, and names the sample
            return None
    return numpy_arrays(site, holders, values, room, sources, (owner,))


def dense(
    site: Site, holders: Holders, values: Any, source: Any, frameworks: tuple[Adapter, ...] = ()
) -> Column:
    """Return the column of a `Dense`, or of a NumPy array that has a row for each value."""
    array = source.chunks.arrays[0] if type(source) is Dense else source
    own, shape = array.dtype, array.shape[1:]
    dtype, shapes = canonical(own), one_shape(len(values), shape)
    return Column(site, holders, values, source, dtype, (own,), shape, shape, shapes, frameworks)


def _residents(site: Site, holders: Holders, values: list[Any], owner: Adapter) -> Column | None:
    """Return the column of arrays that stay where they are, if ranks agree and dtypes join."""
    dtypes = tuple(map(as_dtype, dict.fromkeys([value.dtype for value in values])))
    dtype, each_shape = join(dtypes), [value.shape for value in values]
    if dtype is None or len(set(map(len, each_shape))) > 1:
        return None
    sizes = np.fromiter(chain.from_iterable(each_shape), np.int64)
    shapes = sizes.reshape(len(values), len(each_shape[0]))
    column = Column(site, holders, values, values, dtype, dtypes, *kernel.extremes(shapes), shapes)
    return column._replace(frameworks=(owner,), resident=True)
