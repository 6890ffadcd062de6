"""Building a batch in a subclass of `dict`, or finding that only a plain `dict` can hold it.

The class's constructor is never called, since it was written for one sample.
"""

import copy
from collections import defaultdict
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from pathlib import PurePath
from typing import Any, Literal

# What an instance has besides its items. A stored layout holds this.
Attributes = tuple[tuple[str, Any], ...]
# Some classes show their items as attributes: as copies, or with `self.__dict__ = self`.
Mirror = Literal["none", "copied", "shared"]
Context = tuple[Attributes, Mirror]

_NO_CONTEXT: Context = ((), "none")
_CONSTANTS = (str, bytes, int, float, type(None), Enum, PurePath, type)


def container_of(value: dict[Any, Any]) -> tuple[type, Context | None] | None:
    """Return an instance's class and context, or `None` if its batch must be a plain `dict`."""
    attributes = _attributes(value)
    own = {
        name: held
        for name, held in attributes.items()
        if not (dict.__contains__(value, name) and _is_same(dict.get(value, name), held))
    }
    # Anything else, such as an array or an open file, belongs to one sample.
    if not all(map(_is_constant, own.values())):
        return None
    mirror: Mirror = "none" if len(own) == len(attributes) else "copied"
    if type(value).__dictoffset__ and vars(value) is value:
        mirror = "shared"
    context = (tuple(own.items()), mirror)
    cls: type = type(value)
    if not _survives_a_loader(cls, context):
        return None
    return cls, None if context == _NO_CONTEXT else context


def rebuild(cls: type, context: Context | None, children: dict[Any, Any]) -> dict[Any, Any]:
    """Return an instance with these items, or the plain `dict` if it refuses or changes one."""
    with suppress(Exception):
        made = _filled(cls, context or _NO_CONTEXT, children)
        if _holds(made, children):
            return made
    return children


def _attributes(value: dict[Any, Any]) -> dict[str, Any]:
    state: Any = object.__getstate__(value)  # the `__dict__`, or a pair of that and the slots
    in_dict, in_slots = state if type(state) is tuple else (state, None)
    attributes = {**(in_dict or {}), **(in_slots or {})}
    if isinstance(value, defaultdict):
        attributes["default_factory"] = value.default_factory
    return attributes


def _is_constant(value: Any) -> bool:
    return all(map(_is_constant, value)) if type(value) is tuple else isinstance(value, _CONSTANTS)


@lru_cache(maxsize=1024)
def _survives_a_loader(cls: type, context: Context) -> bool:
    """Try a class in the way that torch pins a batch: with a copy, and an update of its items.

    A `Counter` would add the items, and transformers' `ModelOutput` refuses the update. The copy is
    made as a worker's pickle is, so it also fails if a constructor needs arguments.
    """
    first, second = {"item": object()}, {"item": object()}
    with suppress(Exception):
        clone = copy.copy(_filled(cls, context, first))
        copied = _holds(clone, first)
        clone.update(second)
        return copied and _holds(clone, second) and type(clone) is cls
    return False


def _filled(cls: Any, context: Context, children: dict[Any, Any]) -> Any:
    attributes, mirror = context
    made = cls.__new__(cls)
    if mirror == "shared":
        object.__setattr__(made, "__dict__", made)
    for name, value in attributes:
        object.__setattr__(made, name, value)
    for key, child in children.items():
        made[key] = child
        if mirror == "copied" and type(key) is str:
            object.__setattr__(made, key, made[key])
    return made


def _holds(made: Any, children: dict[Any, Any]) -> bool:
    same_keys = list(made.keys()) == list(children)
    return same_keys and all(_is_same(made[key], child) for key, child in children.items())


def _is_same(held: Any, given: Any) -> bool:
    """Tell whether a value was stored unchanged. A list may be copied, as `EasyDict` does."""
    if held is given:
        return True
    if type(held) is not type(given) or type(given) not in (list, tuple):
        return False
    return len(held) == len(given) and all(map(_is_same, held, given))
