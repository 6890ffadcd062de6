"""Taking one path's containers apart, into a list of values for each key."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from types import NoneType
from typing import Any, NamedTuple

from anybatch._columns import errors
from anybatch._columns.columns import Holders
from anybatch._kernel import kernel
from anybatch._options.sites import Site
from anybatch._storage.store import Fields, Selection
from anybatch._trees.containers import (
    DICT,
    Container,
    container_of,
    handler_of,
    split,
    with_batch_axes,
)
from anybatch._trees.kinds import ABSENT

Keys = tuple[Hashable, ...]
Parts = tuple[Container, Keys, Sequence[Any]]  # the batch's container, its keys and their values


class Uneven(Sequence[Any]):
    """The values of each key of dicts whose keys differ, gathered only when they are asked for."""

    def __init__(self, dicts: list[dict[Any, Any]]) -> None:
        self._dicts = dicts
        self.keys: Keys = tuple({key: None for one in dicts for key in one})

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, place: Any) -> list[Any]:
        key = self.keys[place]
        return [one.get(key, ABSENT) for one in self._dicts]

    def count_gaps(self) -> int:
        """Return how often a dict lacks a key."""
        return len(self.keys) * len(self._dicts) - sum(map(len, self._dicts))


def types_of(values: list[Any] | Selection) -> tuple[type, ...]:
    """Return the distinct classes of some values. For a selection, its store's stands for them."""
    if isinstance(values, list):
        return kernel.types(values)
    return (type(values.store),) if values.present is None else (type(values.store), NoneType)


def take_apart(site: Site, values: Any, holders: Holders, types: tuple[type, ...]) -> Parts:
    """Take apart values that are all one kind of container. `types` has their classes."""
    if types == (dict,):
        return _by_key(DICT, values)
    cls: Any = types[0]
    if cls is Fields:
        columns, rows = values.store.columns, values.rows
        return (
            values.store.container,
            tuple(columns),
            [Selection(c, rows) for c in columns.values()],
        )
    if types in ((tuple,), (list,)):
        return _by_position((cls, None), values, site, holders)
    may_differ = len(types) > 1 or issubclass(cls, dict) or handler_of(cls)
    container = _common_container(site, values, holders) if may_differ else container_of(values[0])
    if not issubclass(cls, tuple | list) or handler_of(cls):
        return _by_key(container, list(map(split, values)))
    plain = values if all(map(_reads_as_a_tuple, types)) else [tuple(value) for value in values]
    _, positions, parts = _by_position(container, plain, site, holders, values)
    return container, getattr(cls, "_fields", positions), parts


class Look(NamedTuple):
    """What containers must share with earlier ones to be read and built in the same way."""

    types: tuple[type, ...]
    cls: type
    keys: Keys
    key_types: tuple[type, ...]  # since equal keys of two types, as 1 and True, differ


def look_of(types: tuple[type, ...], container: Container, keys: Keys) -> Look | None:
    """Return the look of some containers, or `None` if it can't be compared cheaply."""
    key_types = kernel.types(list(keys))
    is_plain = container[1] is None and key_types in ((str,), (int,))
    return Look(types, container[0], keys, key_types) if is_plain else None


def open_like(look: Look, site: Site, values: Any, holders: Holders) -> Sequence[Any] | None:
    """Return the values of each key of some containers, or `None` if their look is another."""
    types = types_of(values)
    if types != look.types:
        return None
    if types == (tuple,):
        return kernel.gather(values, look.keys)
    if types == (dict,):
        keys = list(values[0])
        is_alike = tuple(keys) == look.keys and kernel.types(keys) == look.key_types
        return kernel.gather(values, look.keys) if is_alike else None
    container, own_keys, parts = take_apart(site, values, holders, types)
    return (
        parts if type(parts) is not Uneven and look_of(types, container, own_keys) == look else None
    )


def _reads_as_a_tuple(cls: Any) -> bool:
    """Tell whether a class gives its items in tuple's own ways, as most named tuples do."""
    ways = (cls.__iter__, cls.__getitem__, cls.__len__)
    return ways == (tuple.__iter__, tuple.__getitem__, tuple.__len__)


def _by_key(container: Container, dicts: list[dict[Any, Any]]) -> Parts:
    keys = tuple(dicts[0])
    parts = kernel.gather(dicts, keys)
    if parts is not None:
        return container, keys, parts
    uneven = Uneven(dicts)
    return container, uneven.keys, uneven


def _by_position(
    container: Container,
    sequences: list[Any],
    site: Site,
    holders: Holders,
    originals: list[Any] | None = None,
) -> Parts:
    """`sequences` read as tuples or lists. An error shows the `originals` that they came from."""
    positions = tuple(range(len(sequences[0])))
    parts = kernel.gather(sequences, positions)
    if parts is None:
        raise errors.lengths(site, originals or sequences, holders.indices)
    return container, positions, parts


def _common_container(site: Site, values: list[Any], holders: Holders) -> Container:
    """Return the container for a batch of these: the one that they all are, or else a dict."""
    first, *others = containers = list(map(container_of, values))
    with suppress(ValueError):  # a context holds arrays, which have no one truth value
        if others.count(first) == len(others):
            return with_batch_axes(first, 1)
    if handler_of(first[0]):
        raise errors.contexts_differ(site.path, containers, holders.indices)
    return DICT
