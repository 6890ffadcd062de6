"""Reading one field's values into a `Column`: in bulk if they are of one sort, else one by one."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import compress, repeat
from operator import is_not
from types import NoneType
from typing import Any

import numpy as np

from anybatch._columns import bulk, errors
from anybatch._columns.columns import Column, Holders
from anybatch._columns.items import capped, split_into_items
from anybatch._columns.limits import Room
from anybatch._columns.lists import read_lists, read_lists_and_tuples
from anybatch._columns.parts import types_of
from anybatch._columns.selected import read_selection
from anybatch._columns.sources import read_one_by_one
from anybatch._kernel import kernel
from anybatch._options.sites import Site
from anybatch._storage.store import Store
from anybatch._trees.containers import on_register
from anybatch._trees.kinds import NUMERIC, UNKNOWN, kind_of, sole_kind
from anybatch._workers.stand_ins import StandIn

# It returns `None` where the values need a closer look.
_Reader = Callable[[Site, Holders, Any, Room], Column | None]

_ONLY_VALUES = frozenset({np.ndarray, np.memmap, np.matrix})
_MORE_THAN_VALUES = (np.ma.MaskedArray, StandIn)


def read_array(site: Site, holders: Holders, values: Any, room: Room) -> Column | None:
    """Read values that are plainly numbers, arrays or lists of numbers. Otherwise return `None`."""
    types = kernel.types(values) if type(values) is list else types_of(values)
    if NoneType in types:
        if site.missing != "fill" or not site.depth:
            return None
        return read_array(site, *without_none(holders, values), room)
    if site.inner and (split := split_into_items(site, holders, values, room)):
        counts, item_holders, items = split
        return _inside(counts, read_array(site.inner, item_holders, items, room))
    read = _bulk_reader(types)
    column = read(site, holders, values, room) if read else None
    if column is None and types and sole_kind(types) in NUMERIC:
        column = read_one_by_one(site, holders, values)
    return _finished(column) if column and site.reshapes else column


def read_field(site: Site, holders: Holders, values: list[Any], room: Room) -> Column:
    """Read any values that are numbers, arrays or lists of those, or say what is wrong."""
    if not (site.inner and (split := split_into_items(site, holders, values, room))):
        return _finished(read_one_by_one(site, holders, values))
    counts, holders, items = split
    if NoneType in types_of(items):
        if site.missing != "fill":
            raise errors.null_items(site.path, holders.indices, list(map(kind_of, items)))
        holders, items = without_none(holders, items)
    column = read_array(site.inner, holders, items, room)
    column = column or read_field(site.inner, holders, list(items), room)
    return column._replace(outer=(counts, *column.outer))


def without_none(holders: Holders, values: Any) -> tuple[Holders, Any]:
    """Return the samples whose value is not `None`, and their values."""
    if type(values) is not list:
        return holders.only(values.present.nonzero()[0]), values.without_nulls()
    present = np.fromiter(map(is_not, values, repeat(None)), bool, len(values))
    return holders.only(present.nonzero()[0]), list(compress(values, present.tolist()))


def _inside(counts: Column, items: Column | None) -> Column | None:
    return items and items._replace(outer=(counts, *items.outer))


def _finished(column: Column) -> Column:
    """Apply what a `Concat` says about the values themselves."""
    site = column.site
    if site.inner and column.rank:
        raise errors.no_items(site, column.holders.indices)
    return capped(column) if site.reshapes and column.rank else column


@lru_cache(maxsize=1024)
def _bulk_reader(types: tuple[type, ...]) -> _Reader | None:
    """Return what reads values of these types in one go, if they may be numbers or arrays."""
    if not types:
        return None
    if issubclass(types[0], Store):
        return read_selection
    if set(types) == {list, tuple}:
        return read_lists_and_tuples
    if list in types:
        others = tuple(cls for cls in types if cls is not list)
        read_others = _bulk_reader(others)
        return None if others and not read_others else partial(read_lists, read_others)
    if sole_kind(types) not in (*NUMERIC, UNKNOWN):
        return None
    if all(issubclass(t, np.ndarray) and not issubclass(t, _MORE_THAN_VALUES) for t in types):
        return bulk.numpy_arrays if _ONLY_VALUES.issuperset(types) else bulk.numpy_subclasses
    if {bool, int, float}.issuperset(types):
        return bulk.python_numbers
    if len(types) > 1:
        return None
    return bulk.numpy_numbers if issubclass(types[0], np.generic) else bulk.framework_arrays


on_register.append(_bulk_reader.cache_clear)
