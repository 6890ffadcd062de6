"""Taking containers apart and building them again."""

import dataclasses
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, TypeVar

from anybatch._errors import BatchError
from anybatch._trees import dict_subclasses
from anybatch._trees.pytrees import Pytree, registry_of
from anybatch._trees.stopping import stopped
from anybatch._trees.tensorclasses import Tensorclass, is_tensorclass

T = TypeVar("T")

# All that it takes to build a container besides its children: its class and its *context*, such as
# a defaultdict's factory.
Container = tuple[type, Any]
DICT: Container = (dict, None)


class Handler(Protocol):
    """Takes the instances of one class apart, and builds them again."""

    def split(self, value: Any, /) -> dict[Any, Any]: ...
    def context(self, value: Any, /) -> Any: ...
    def rebuild(self, context: Any, children: dict[Any, Any], /) -> Any: ...


class _Functions(NamedTuple):
    """The handler that is made of a user's two functions."""

    flatten: Callable[[Any], Any]
    unflatten: Callable[[Any], Any]

    def split(self, value: Any) -> dict[Any, Any]:
        children = self.flatten(value)
        if not isinstance(children, Mapping):
            own, found = type(value).__name__, type(children).__name__
            raise BatchError(f"flatten of {own} must return a mapping, not a {found}")
        return dict(children)

    def context(self, value: Any) -> None:
        return None

    def rebuild(self, context: None, children: dict[Any, Any]) -> Any:
        return self.unflatten(children)


_registered: dict[type, Handler] = {}
on_register: list[Callable[[], None]] = []  # clears what was cached about types


def register(
    cls: type[T],
    flatten: Callable[[T], Mapping[Any, Any]] | None = None,
    unflatten: Callable[[dict[Any, Any]], T] | None = None,
) -> None:
    """Make instances of a class, but not of its subclasses, containers whose fields are batched.

    Register when your module is imported, so that spawned workers know the class too.

    Args:
        cls: The class. Without the two functions, it must be in JAX's or torch's pytree registry,
            and what that holds beside the children must be the same in all samples of a batch.
        flatten: Turns an instance into `{name: child}`.
        unflatten: Builds an instance from `{name: child}`.
    """
    if not isinstance(cls, type) or cls in (dict, list, tuple):
        raise BatchError(f"cls must be a class other than dict, list and tuple, not {cls!r}")
    if flatten is None and unflatten is None:
        registry = registry_of(cls)
        if registry is None:
            problem = "is in neither JAX's nor torch's pytree registry"
            raise BatchError(f"cls: {cls.__name__} {problem}. Give flatten and unflatten")
        _registered[cls] = Pytree(registry)
    elif callable(flatten) and callable(unflatten):
        _registered[cls] = _Functions(flatten, unflatten)
    else:
        name, given = ("unflatten", unflatten) if callable(flatten) else ("flatten", flatten)
        raise BatchError(f"{name} must be a function, not {given!r}")
    for forget in on_register:
        forget()


@lru_cache(maxsize=1024)
def handler_of(cls: type) -> Handler | None:
    """Return the handler of a class that was registered, or that needs one of ours."""
    if cls in _registered:
        return _registered[cls]
    return Tensorclass(cls) if is_tensorclass(cls) else None


on_register.append(handler_of.cache_clear)


def is_record(cls: type) -> bool:
    """Tell whether a class has a fixed set of named fields."""
    if handler_of(cls):
        return True
    if issubclass(cls, tuple):
        return hasattr(cls, "_fields")
    # Some arrays are dataclasses, and so are all zarr's handles to a store.
    array = all(hasattr(cls, name) for name in ("__array__", "shape", "dtype"))
    if array or issubclass(cls, Mapping) or cls.__module__.startswith("zarr."):
        return False
    return dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__")


def container_of(value: Any) -> Container:
    """Return what it takes to build a container like this one, or the plain one that serves."""
    cls: type = type(value)
    if handler := handler_of(cls):
        try:
            return cls, handler.context(value)
        except StopIteration as error:
            raise stopped(f"taking a {cls.__name__} apart") from error
    if cls is OrderedDict or is_record(cls):
        return cls, None
    if cls is defaultdict:
        return cls, value.default_factory
    if isinstance(value, tuple):
        return tuple, None
    if isinstance(value, list):
        return list, None
    if cls is not dict and isinstance(value, dict):
        return dict_subclasses.container_of(value) or DICT
    return DICT


def with_batch_axes(container: Container, count: int) -> Container:
    """Return a container for children that have `count` more batch axes, which may be negative."""
    cls, context = container
    if isinstance(handler_of(cls), Tensorclass):
        return cls, max(context + count, 0)
    return container


def split(value: Any) -> dict[Any, Any]:
    """Return a container's children by key, name or position."""
    if type(value) is dict:
        return value
    try:
        return _split(value)
    except StopIteration as error:
        raise stopped(f"taking a {type(value).__name__} apart") from error


def _split(value: Any) -> dict[Any, Any]:
    cls: Any = type(value)
    if handler := handler_of(cls):
        return handler.split(value)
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
    cls, context = container
    if cls is dict:
        return children
    if cls is tuple or cls is list:
        return cls(children.values())
    try:
        return _rebuild(cls, context, children)
    except StopIteration as error:
        raise stopped(f"building a {cls.__name__}") from error


def _rebuild(cls: Any, context: Any, children: dict[Any, Any]) -> Any:
    if handler := handler_of(cls):
        return handler.rebuild(context, children)
    if cls is OrderedDict:
        return OrderedDict(children)
    if cls is defaultdict:
        return defaultdict(context, children)
    if issubclass(cls, dict):
        return dict_subclasses.rebuild(cls, context, children)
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
