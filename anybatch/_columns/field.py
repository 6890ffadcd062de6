"""Reading one field's values into a `Column`, in bulk where they are all of one sort."""

from collections.abc import Callable
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._columns.columns import Column, Holders
from anybatch._columns.labels import unit_of
from anybatch._columns.sources import read_one_by_one
from anybatch._dtypes.join import join
from anybatch._dtypes.names import as_dtype, canonical, number_kind
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import owner_of
from anybatch._kernel import accelerated, kernel
from anybatch._kernel.python import Shape, Sizes
from anybatch._options.sites import Site
from anybatch._trees.containers import on_register
from anybatch._trees.kinds import NUMERIC, UNKNOWN, sole_kind
from anybatch._workers.stand_ins import StandIn

# It returns `None` where a value needs a closer look.
_BulkReader = Callable[[Site, Holders, list[Any]], Column | None]

_ONLY_VALUES = frozenset({np.ndarray, np.memmap, np.matrix})
_MORE_THAN_VALUES = (np.ma.MaskedArray, StandIn)


def read_field(site: Site, holders: Holders, values: list[Any], types: tuple[type, ...]) -> Column:
    """Read values that are all numbers, arrays, or lists of those. `types` has their classes."""
    read_in_bulk = bulk_reader(types)
    column = read_in_bulk(site, holders, values) if read_in_bulk else None
    return column or read_one_by_one(site, holders, values)


def read_lists(site: Site, holders: Holders, values: list[Any]) -> Column | None:
    """Read values if they are all plain, rectangular lists of Python numbers."""
    arrays = kernel.read_numbers(values)
    if kernel.types(arrays) != (np.ndarray,):
        return None
    return _described(site, holders, values, arrays)


def read_dense(site: Site, holders: Holders, values: Any, array: NDArray[Any]) -> Column:
    """Read an array that has a row for each value."""
    dtype, shape = array.dtype, array.shape[1:]
    shapes = _one_shape(len(array), shape)
    return Column(site, holders, values, array, canonical(dtype), (dtype,), shape, shape, shapes)


@lru_cache(maxsize=1024)
def bulk_reader(types: tuple[type, ...]) -> _BulkReader | None:
    """Return what reads values of these types in one go, if they are numbers or arrays."""
    if sole_kind(types) not in (*NUMERIC, UNKNOWN):
        return None
    if all(issubclass(t, np.ndarray) and not issubclass(t, _MORE_THAN_VALUES) for t in types):
        return _described if _ONLY_VALUES.issuperset(types) else _numpy_subclasses
    if {bool, int, float}.issuperset(types):
        return _python_numbers
    if len(types) > 1:
        return None
    return _numpy_numbers if issubclass(types[0], np.generic) else _framework_arrays


on_register.append(bulk_reader.cache_clear)


def _numpy_subclasses(site: Site, holders: Holders, values: list[Any]) -> Column | None:
    return None if any(map(unit_of, values)) else _described(site, holders, values)


def _python_numbers(site: Site, holders: Holders, values: list[Any]) -> Column | None:
    (array,) = kernel.read_numbers([values])
    return None if array is None else read_dense(site, holders, values, array)


def _numpy_numbers(site: Site, holders: Holders, values: list[Any]) -> Column | None:
    dtype = values[0].dtype
    if not number_kind(dtype):
        return None  # for dates and records, one type has many dtypes
    return read_dense(site, holders, values, np.array(values, dtype))


def _framework_arrays(site: Site, holders: Holders, values: list[Any]) -> Column | None:
    owner = owner_of(values[0])
    if owner is None:
        return None
    sources = kernel.export(values) if accelerated and owner.exports(values) else None
    if sources is None:
        try:
            if (stacked := owner.stack_on_host(values)) is not None:
                # A layout takes a list for Python numbers, and all else for the rows of an array.
                column = read_dense(site, holders, tuple(values), stacked)
                return column._replace(frameworks=(owner,))
            on_host = {owner.on_host(value) for value in values}
            if on_host != {True}:
                return None if True in on_host else _residents(site, holders, values, owner)
            sources = [owner.to_host(value) for value in values]
        except Exception:  # the closer look meets it again, and names the sample
            return None
    return _described(site, holders, values, sources, (owner,))


def _residents(site: Site, holders: Holders, values: list[Any], owner: Adapter) -> Column | None:
    """Return the column of arrays that stay where they are, if ranks agree and dtypes join."""
    dtypes = tuple(map(as_dtype, dict.fromkeys([value.dtype for value in values])))
    dtype, each_shape = join(dtypes), [value.shape for value in values]
    if dtype is None or len(set(map(len, each_shape))) > 1:
        return None
    sizes = np.fromiter(chain.from_iterable(each_shape), np.int64)
    shapes = sizes.reshape(len(values), len(each_shape[0]))
    smallest, largest = tuple(shapes.min(axis=0).tolist()), tuple(shapes.max(axis=0).tolist())
    column = Column(site, holders, values, values, dtype, dtypes, smallest, largest, shapes)
    return column._replace(frameworks=(owner,), resident=True)


def _described(
    site: Site,
    holders: Holders,
    values: list[Any],
    sources: Any = None,
    frameworks: tuple[Adapter, ...] = (),
) -> Column | None:
    """Return the column of some arrays, by default the values, if ranks agree and dtypes join."""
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
        shapes = _one_shape(len(values), largest)
    return Column(
        site, holders, values, sources, dtype, dtypes, smallest, largest, shapes, frameworks
    )


@lru_cache(maxsize=256)
def _one_shape(count: int, shape: Shape) -> Sizes:
    """Return a table of equal shapes that takes no memory: a full one would rival small arrays."""
    return np.broadcast_to(np.array(shape, np.int64), (count, len(shape)))
