"""Taking containers apart and building them again."""

import dataclasses
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeVar

from anybatch._errors import BatchError

T = TypeVar("T")

# A container's class, and a defaultdict's factory: all that is needed to build another.
Container = tuple[type, Any]
DICT: Container = (dict, None)

registered: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {}
on_register: list[Callable[[], None]] = []  # clears what was cached about types


def register(
    cls: type[T],
    flatten: Callable[[T], Mapping[str, Any]],
    unflatten: Callable[[dict[str, Any]], T],
) -> None:
    """Make instances of a class, but not of its subclasses, containers whose fields are batched.

    Register when your module is imported, so that spawned workers know the class too.

    Args:
        cls: The class.
        flatten: Turns an instance into `{name: child}`.
        unflatten: Builds an instance from `{name: child}`.
    """
    if not isinstance(cls, type) or cls in (dict, list, tuple):
        raise BatchError(f"cls must be a class other than dict, list and tuple, not {cls!r}")
    for name, function in (("flatten", flatten), ("unflatten", unflatten)):
        if not callable(function):
            raise BatchError(f"{name} must be a function, not {function!r}")
    registered[cls] = (flatten, unflatten)
    for forget in on_register:
        forget()


def is_record(cls: type) -> bool:
    """Tell whether a class has a fixed set of named fields."""
    if cls in registered:
        return True
    if issubclass(cls, tuple):
        return hasattr(cls, "_fields")
    # Some arrays are dataclasses, and so are all zarr's handles to a store.
    array = all(hasattr(cls, name) for name in ("__array__", "shape", "dtype"))
    if array or issubclass(cls, Mapping) or cls.__module__.startswith("zarr."):
        return False
    return dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__")


def container_of(value: Any) -> Container:
    """Return the container that a batch of such values is."""
    cls = type(value)
    if cls is OrderedDict or is_record(cls):
        return cls, None
    if cls is defaultdict:
        return cls, value.default_factory
    if isinstance(value, tuple):
        return tuple, None
    if isinstance(value, list):
        return list, None
    return DICT


def split(value: Any) -> dict[Any, Any]:
    """Return a container's children by key, name or position."""
    cls: Any = type(value)
    if cls is dict:
        return value
    if cls in registered:
        children = registered[cls][0](value)
        if not isinstance(children, Mapping):
            found = type(children).__name__
            raise BatchError(f"flatten of {cls.__name__} must return a mapping, not a {found}")
        return dict(children)
    if cls is OrderedDict or cls is defaultdict:
        return dict(value)
    if isinstance(value, tuple | list):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if isinstance(value, Mapping):
        # Iterating a TensorDict walks its batch axis, and reading a key may add others.
        return {key: value[key] for key in list(value.keys())}
    return {name: getattr(value, name) for name in _field_names(cls) if hasattr(value, name)}


def rebuild(container: Container, children: dict[Any, Any]) -> Any:
    """Build a container from its children, as `split` gives them."""
    cls, factory = container
    if cls is dict:
        return children
    if cls is tuple or cls is list:
        return cls(children.values())
    if cls in registered:
        return registered[cls][1](children)
    if cls is OrderedDict:
        return OrderedDict(children)
    if cls is defaultdict:
        return defaultdict(factory, children)
    if issubclass(cls, tuple):
        return tuple.__new__(cls, children.values())
    if not is_record(cls):
        raise BatchError(f"{cls.__name__} is not registered here: call anybatch.register first")
    # __init__ would run validators and converters that were written for one sample.
    instance = cls.__new__(cls)
    for name, child in children.items():
        object.__setattr__(instance, name, child)
    return instance


@lru_cache(maxsize=1024)
def _field_names(cls: Any) -> tuple[str, ...]:
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else cls.__attrs_attrs__
    return tuple(field.name for field in fields)
