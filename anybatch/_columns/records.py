"""Reading lists of mappings as mappings of lists, where a rule asks for that."""

from collections.abc import Hashable, Iterable
from types import NoneType
from typing import Any

import numpy as np

from anybatch._columns import errors
from anybatch._columns.columns import Holders
from anybatch._columns.foreign import unpacked
from anybatch._columns.interchange import is_arrow
from anybatch._columns.limits import Room
from anybatch._columns.parts import Uneven, take_apart
from anybatch._kernel import kernel
from anybatch._kernel.sources import Chunks, Sizes
from anybatch._options.rules import Drop
from anybatch._options.sites import Site
from anybatch._storage.arrays import Arrays
from anybatch._storage.arrow import arrow_store
from anybatch._storage.lists import Lists, Offsets, as_mapping_of_lists, flattened, innermost
from anybatch._storage.store import Fields, Objects, Selection, Store, as_array, with_nulls
from anybatch._trees.containers import DICT
from anybatch._trees.kinds import ABSENT, MAPPING, kind_of, kind_of_type, sole_kind
from anybatch._trees.paths import MAX_DEPTH

_SMALL_BYTES = 4096


def prepared(site: Site, holders: Holders, values: Any, room: Room) -> list[Any] | Selection:
    """Return one path's values: a `Selection` if they can be read in bulk, and else a list."""
    if type(values) is list:
        return _from_lists(site, holders, values, room) if site.takes_records else values
    if values.present is None:
        values = values.store.resolved(values.rows)
    store = values.store
    if site.whole or type(store) is Objects or _may_be_one_array(site, store):
        return prepared(site, holders, list(values), room)
    if type(store) is Lists and values.present is None and site.takes_records:
        if fields := as_mapping_of_lists(store):
            return Selection(fields, values.rows)
        items = innermost(store)
        if type(items) is Objects and leads_to_a_mapping(items.items):
            return _from_lists(site, holders, list(values), room)
    return values


def are_listed(values: Any) -> bool:
    """Tell whether prepared values stand for lists of mappings."""
    return type(values) is Selection and type(values.store) is Fields and values.store.listed > 0


def leads_to_a_mapping(items: Any) -> bool:
    """Tell whether the first thing in nested lists, past empty ones and `None`, is a mapping."""
    return _first_kind(items, 0, set()) is MAPPING


def of_empty_lists(keys: Iterable[Hashable], values: list[Any]) -> Selection:
    """Return lists of mappings that are all empty as mappings with these keys."""
    empty = Objects(values)
    fields = Fields(DICT, dict.fromkeys(keys, empty), _depth(values), empty)
    return Selection(fields, range(len(values)))


def _depth(lists: list[Any]) -> int:
    """Return how many lists deep some lists are, which hold only lists and `None`."""
    inside = [item for one in lists for item in one if item is not None]
    return 1 + (_depth(inside) if inside else 0)


def _may_be_one_array(site: Site, store: Store) -> bool:
    """Tell whether a rule matches a tuple, and so may make one array of its items."""
    return type(store) is Fields and store.container[0] is tuple and site.matched and site.depth > 0


def _first_kind(items: Any, depth: int, seen: set[int]) -> str | None:
    for item in items:
        if item is not None and type(item) is not list:
            cls: type = type(item)
            return kind_of_type(cls)
        if item and depth < MAX_DEPTH and id(item) not in seen:
            seen.add(id(item))
            if kind := _first_kind(item, depth + 1, seen):
                return kind
    return None


def _from_lists(site: Site, holders: Holders, values: list[Any], room: Room) -> Any:
    """Return lists of mappings as a selection of mappings, and any other values as they are."""
    if not values:
        return values
    own = list(map(_as_a_list, values)) if _may_hold_mappings(values[0]) else values
    if type(own[0]) is not list or not leads_to_a_mapping(own) or kernel.types(own) != (list,):
        return values
    lists = _opened(site, np.asarray(as_array(holders.indices)), own, room, site.depth)
    fields = lists and as_mapping_of_lists(lists)
    return Selection(fields, range(len(values))) if fields else values


def _may_hold_mappings(value: Any) -> bool:
    """Tell whether a value may be a list of mappings as pandas, `datasets` or pyarrow gives it."""
    if type(value) is np.ndarray:
        return value.dtype.kind == "O" or value.shape == (0,)
    return type(value) is not list and is_arrow(value)


def _as_a_list(value: Any) -> Any:
    """Return an array of mappings as a list, and any other value as it is."""
    if type(value) is np.ndarray:
        return [] if value.shape == (0,) else unpacked(value)
    if is_arrow(value) and type(innermost(store := arrow_store(value))) is Fields:
        return store.values(range(len(value)))
    return value


def _opened(site: Site, indices: Sizes, items: list[Any], room: Room, depth: int) -> Store | None:
    """Return the column of mappings, or of lists of them. `indices` has each item's sample."""
    types = kernel.types(items)
    if NoneType in types:
        present = np.array([item is not None for item in items], bool)
        rest = _opened(site, indices[present], [i for i in items if i is not None], room, depth)
        return rest and with_nulls(rest, present)
    if types and sole_kind(types) is MAPPING:
        return _fields(site, indices, items, types, room)
    if types != (list,) or depth > MAX_DEPTH:
        return None
    if not room.take_items(count := sum(map(len, items))):
        raise errors.lists_too_large(
            site.path, 8 * count, indices[np.argmax(list(map(len, items)))]
        )
    inside, lengths = flattened(items)
    inner = _opened(site, indices.repeat(lengths), inside, room, depth + 1)
    return inner and Lists(inner, Offsets.of(lengths))


def _fields(
    site: Site, indices: Sizes, mappings: list[Any], types: tuple[type, ...], room: Room
) -> Fields:
    container, keys, parts = take_apart(site, mappings, Holders(indices), types)
    if type(parts) is Uneven:
        room.take_gaps(site, parts.count_gaps())
    columns = {}
    for place, child in site.children(keys):
        part = parts[place]
        if type(parts) is Uneven and type(ABSENT) in kernel.types(part):
            if child.missing == "error" and type(child.rule) is not Drop:
                raise errors.missing_in_items(child, indices, list(map(kind_of, part)))
            part = [None if value is ABSENT else value for value in part]
        columns[keys[place]] = Objects(part) if child.whole else _column(part)
    return Fields(container, {key: columns[key] for key in keys})


def _column(values: list[Any]) -> Store:
    """Return the column of one key: as one array if it is numbers or small arrays, all alike."""
    first, types = values[0], kernel.types(values)
    if types in ((int,), (float,)) and (numbers := kernel.read_numbers([values])[0]) is not None:
        return Arrays(Chunks.of([numbers]), were_python=True)
    is_small = types == (np.ndarray,) and first.ndim and first.nbytes <= _SMALL_BYTES
    if is_small and first.dtype.kind in "biuf":
        dtypes, smallest, largest, _ = kernel.describe(values) or ((), (), (), None)
        if len(dtypes) == 1 and smallest == largest:
            return Arrays.of(np.array(values, first.dtype))
    return Objects(values)
