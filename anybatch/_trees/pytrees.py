"""What JAX's and torch's pytree registries know about a class. Neither is imported for it."""

import dataclasses
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

from anybatch._errors import BatchError

# torch has no public module for its registry. Both have the functions that are called here.
_JAX, _TORCH = "jax.tree_util", "torch.utils._pytree"


def registry_of(cls: type) -> str | None:
    """Return the name of the module whose registry has a class, if an imported one has."""
    if _JAX in sys.modules and _is_jax_node(cls):
        return _JAX
    if _TORCH in sys.modules and cls in sys.modules[_TORCH].SUPPORTED_NODES:
        return _TORCH
    return None


def _is_jax_node(cls: type) -> bool:
    if hasattr(sys.modules[_JAX], "is_tree_node"):
        return sys.modules[_JAX].is_tree_node(cls)
    return cls in sys.modules["jax._src.tree_util"]._registry  # JAX 0.8 has no public way to ask


class Pytree:
    """Takes the instances of one registered class apart, and builds them again."""

    def __init__(self, registry: str) -> None:
        self._registry: ModuleType = sys.modules[registry]
        self._probed: dict[int, list[Any]] = {}  # names, by the number of children

    def split(self, value: Any) -> dict[Any, Any]:
        """Return an instance's children, by the names that the registry or the class gives them."""
        children, structure = self._flatten(value)
        names = _names_in_registry(self._registry, value)
        if names is None:
            if len(children) not in self._probed:
                self._probed[len(children)] = _attribute_names(structure, len(children))
            names = self._probed[len(children)]
        return dict(zip(names, children, strict=True))

    def context(self, value: Any) -> Any:
        """Return all that the registry holds beside an instance's children."""
        return self._flatten(value)[1]

    def rebuild(self, structure: Any, children: dict[Any, Any]) -> Any:
        if len(children) != structure.num_leaves:
            raise BatchError(f"{structure} needs all its {structure.num_leaves} children")
        return structure.unflatten(list(children.values()))

    def _flatten(self, value: Any) -> tuple[list[Any], Any]:
        return self._registry.tree_flatten(value, is_leaf=lambda node: node is not value)


def static_fields(value: Any) -> frozenset[str]:
    """Return the fields of a dataclass that JAX takes for static, also flax's and equinox's."""
    if not dataclasses.is_dataclass(value) or registry_of(type(value)) != _JAX:
        return frozenset()
    children = _names_in_registry(sys.modules[_JAX], value)
    declared = frozenset(field.name for field in dataclasses.fields(value))
    if children is None or not declared.issuperset(children):
        return frozenset()  # it has its own way to flatten, which doesn't go by fields
    return declared.difference(children)


def _names_in_registry(registry: ModuleType, value: Any) -> list[Any] | None:
    """Return the names of an instance's children, or `None` if it was registered without."""
    try:
        keyed, _ = registry.tree_flatten_with_path(value, is_leaf=lambda node: node is not value)
    except ValueError:  # as torch says so
        return None
    keys = [key for (key,), _ in keyed]
    if any(type(key).__name__ == "FlattenedIndexKey" for key in keys):  # as JAX says so
        return None
    return [_name(key) for key in keys]


def _name(key: Any) -> Any:
    """Return the attribute, dict key or position that an entry of a key path stands for."""
    return next((getattr(key, what) for what in ("name", "key", "idx") if hasattr(key, what)), key)


def _attribute_names(structure: Any, count: int) -> list[Any]:
    """Return the attributes in which a class stores its children, or else their positions."""
    markers = [object() for _ in range(count)]
    with suppress(Exception):  # the constructor may look at what it gets, or store it elsewhere
        names = {id(held): name for name, held in vars(structure.unflatten(markers)).items()}
        return [names[id(marker)] for marker in markers]
    return list(range(count))
