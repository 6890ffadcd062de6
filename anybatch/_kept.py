"""Copying what is kept per sample, so that editing a batch never edits a cached sample."""

import copy
from collections import OrderedDict, UserDict, UserList, defaultdict
from collections.abc import Callable
from typing import Any

from anybatch._containers import container_of, rebuild, registered, split
from anybatch._kinds import ARRAY, CONTAINERS, MAPPING, RECORD, Rows, TooDeep, kind_of
from anybatch._paths import MAX_DEPTH

_PLAIN = frozenset({str, int, float, bool, bytes, type(None)})


def copied(value: Any, depth: int, convert: Callable[[Any], Any] | None = None) -> Any:
    """Return a value with fresh lists and dicts, and with its arrays passed through `convert`."""
    cls = type(value)
    if cls in _PLAIN:
        return value
    if depth > MAX_DEPTH:
        raise TooDeep
    if cls is list or cls is Rows:
        return [
            item if type(item) in _PLAIN else copied(item, depth + 1, convert) for item in value
        ]
    if cls is dict:
        return {key: copied(item, depth + 1, convert) for key, item in value.items()}
    kind = kind_of(value)
    if kind is ARRAY:
        return convert(value) if convert else value
    if isinstance(value, dict | list) and cls not in registered:
        return _copied_subclass(value, depth, convert)
    if isinstance(value, UserDict | UserList) and cls not in registered:
        wrapper: Any = copy.copy(value)
        wrapper.data = copied(value.data, depth, convert)
        return wrapper
    if kind not in CONTAINERS or (kind is MAPPING and not convert):
        return value  # other mappings, such as an open file, are leaves
    old = split(value)
    new = {key: copied(item, depth + 1, convert) for key, item in old.items()}
    if all(new[key] is item for key, item in old.items()):
        return value
    if kind is not RECORD or cls in registered or isinstance(value, tuple):
        return rebuild(container_of(value), new)
    fresh = copy.copy(value)  # keeps the attributes that are not fields
    for name, item in new.items():
        object.__setattr__(fresh, name, item)
    return fresh


def _copied_subclass(value: Any, depth: int, convert: Callable[[Any], Any] | None) -> Any:
    # The class's own constructor and `__copy__` may validate, load files or copy the leaves.
    base: Any = next(cls for cls in (list, OrderedDict, dict) if isinstance(value, cls))
    fresh = base.__new__(type(value))
    if base is list:
        list.extend(fresh, copied(list(value), depth, convert))
    else:
        for key, item in base.items(value):
            base.__setitem__(fresh, key, copied(item, depth + 1, convert))
    if isinstance(value, defaultdict):
        fresh.default_factory = value.default_factory
    # Some dicts mirror their items as attributes.
    for name, item in getattr(value, "__dict__", {}).items():
        mirrored = base is not list and dict.get(value, name) is item and item is not None
        fresh.__dict__[name] = dict.get(fresh, name) if mirrored else item
    return fresh
