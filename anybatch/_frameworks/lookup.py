"""Finding the adapter for a name, a namespace or an array, importing nothing before it is due."""

import sys
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any

import array_api_compat
import numpy as np
from numpy.typing import NDArray

from anybatch._errors import BatchError
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.namespace import NamespaceAdapter, library_name

_BUILT_IN = {
    "numpy": "NumpyAdapter",
    "torch": "TorchAdapter",
    "jax": "JaxAdapter",
    "mlx": "MlxAdapter",
}
_NAMESPACES = {"jax.numpy": "jax", "mlx.core": "mlx"}  # those not named as their frameworks are
_NUMPY = (np.ndarray, np.generic)

_introduced: dict[str, Adapter] = {}  # adapters that were passed as `to`, by name


def resolve(to: Any) -> Adapter:
    """Return the adapter for the option `to`."""
    if isinstance(to, str):
        return _load(to)
    if isinstance(to, Adapter):
        if not to.name:
            raise BatchError(f"to: {type(to).__name__} must set name, its framework's")
        if to.name not in _BUILT_IN and to.name not in _introduced:
            _introduced[to.name] = to
            _owner_of_type.cache_clear()
        return to
    if isinstance(to, ModuleType):
        name = library_name(to)
        name = _NAMESPACES.get(name, name)
        if name in _BUILT_IN:
            return _load(name)
        if all(hasattr(to, function) for function in ("asarray", "stack", "full")):
            return _for_namespace(to)
    raise BatchError(f"to must be a name, an Adapter or an array API namespace, not {to!r}")


def owner_of(value: Any) -> Adapter | None:
    """Return the adapter of an array's framework; `None` for NumPy and all that has none."""
    if isinstance(value, _NUMPY):
        return None
    cls: type = type(value)
    owner = _owner_of_type(cls)
    if owner is None and array_api_compat.is_array_api_obj(value):
        return resolve(array_api_compat.array_namespace(value))
    return owner


def to_host(array: Any) -> NDArray[Any]:
    """Return a NumPy array as it is, and any framework's array as NumPy."""
    owner = owner_of(array)
    return owner.to_host(array) if owner else array


def sliceable(array: Any) -> Any:
    """Return an array itself, or gathered if it is sharded so that its rows can't be taken."""
    try:
        array[:1, ...]
    except Exception:
        if (owner := owner_of(array)) and owner.on_host(array):
            return owner.emit(owner.to_host(array).copy())
    return array


@lru_cache(maxsize=1024)
def _owner_of_type(cls: type) -> Adapter | None:
    owners = (adapter for adapter in _adapters_in_use() if adapter.owns(cls))
    return next(owners, None)


def _adapters_in_use() -> Iterator[Adapter]:
    """Yield the adapters whose frameworks are imported. No other has made any arrays."""
    yield from (_load(name) for name in _BUILT_IN if sys.modules.get(name))
    yield from (_load(name) for name in _plugins() if sys.modules.get(name))
    yield from list(_introduced.values())


@cache
def _load(name: str) -> Adapter:
    make: Callable[[], Adapter]
    if name in _BUILT_IN:  # they are entry points too, but reading those takes milliseconds
        try:
            make = getattr(import_module(f"anybatch_adapters.{name}"), _BUILT_IN[name])
        except ModuleNotFoundError as error:
            raise BatchError(
                f'to="{name}" needs {error.name}, which is not installed. '
                f'Install it, or anybatch with its extra: "anybatch[{name}]"'
            ) from error
    elif name in _plugins():
        make = _plugins()[name].load()
    elif name == "cupy":
        make = _for_cupy
    else:
        known = ", ".join(map(repr, sorted({*_BUILT_IN, *_plugins(), "cupy"})))
        raise BatchError(f"to={name!r} is not a known target. Choose from {known}")
    return make()


def _for_cupy() -> Adapter:
    """CuPy needs no adapter of its own, but its module lacks some of the array API's names."""
    try:
        return _for_namespace(import_module("array_api_compat.cupy"))
    except ModuleNotFoundError as error:
        raise BatchError(
            f'to="cupy" needs {error.name}, which is not installed. '
            'Install the build for your CUDA version, such as "cupy-cuda12x"'
        ) from error


@cache
def _plugins() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group="anybatch.adapters")}


@cache
def _for_namespace(xp: ModuleType) -> Adapter:
    return NamespaceAdapter(xp)
