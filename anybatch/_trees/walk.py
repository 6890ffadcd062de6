"""The one walk over a tree, and the mapping that is built on it."""

import copy
from collections import OrderedDict, UserDict, UserList, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from anybatch._trees.containers import container_of, handler_of, rebuild, split
from anybatch._trees.kinds import CONTAINERS, RECORD, Rows, kind_of
from anybatch._trees.paths import MAX_CONTAINERS, MAX_DEPTH, OverLimit, TooDeep, child_path
from anybatch._trees.stopping import stopped

T = TypeVar("T")


def fold(
    value: Any,
    is_leaf: Callable[[str, Any], bool],
    on_leaf: Callable[[str, Any], T],
    on_container: Callable[[str, Any, dict[Any, T]], T],
    path: str = "",
    depth: int = 0,
) -> T:
    """Reduce a tree to one result, from its leaves up. Raises `OverLimit`.

    Args:
        value: The tree.
        is_leaf: Given the path and a container, tells whether to take it whole.
        on_leaf: Given the path and a leaf, returns its result.
        on_container: Given the path, a container and its children's results, returns its own.
        path: Where the tree lies in a larger one.
        depth: How deep it lies there.
    """
    try:
        return _Fold(is_leaf, on_leaf, on_container).visit(value, path, depth)
    except StopIteration as error:
        raise stopped(f"going through a {type(value).__name__}") from error


@dataclass(slots=True)
class _Fold(Generic[T]):
    is_leaf: Callable[[str, Any], bool]
    on_leaf: Callable[[str, Any], T]
    on_container: Callable[[str, Any, dict[Any, T]], T]
    entered: int = 0  # containers

    def visit(self, node: Any, path: str, depth: int) -> T:
        if not is_container(node) or self.is_leaf(path, node):
            return self.on_leaf(path, node)
        if depth > MAX_DEPTH:
            raise TooDeep
        self.entered += 1
        if self.entered > MAX_CONTAINERS:
            raise OverLimit
        results = {}
        for key, child in _children(node).items():
            results[key] = self.visit(child, child_path(path, key), depth + 1)
        return self.on_container(path, node, results)


def map_tree(
    function: Callable[[str, Any], Any],
    tree: Any,
    *,
    is_leaf: Callable[[str, Any], bool] = lambda path, node: False,
) -> Any:
    """Return a tree with each node replaced by `function(path, node)`. The tree is only read.

    The function gets every leaf, and then the container around them with their replacements in
    it. Containers keep their class, but a mapping that is no `dict` or `UserDict` becomes a `dict`
    if anything in it is replaced. A container that lies inside itself, or too deep to be batched,
    counts as a leaf: the error for that is a `Batcher`'s to give.

    Args:
        function: Takes a path and a node, and returns the node or another.
        tree: A sample or a batch: any nest of the containers that a `Batcher` knows.
        is_leaf: Takes a path and a container, and tells whether to pass it whole.

    Raises:
        StructureError: The tree has more containers than a value may have.
    """
    above: list[int] = []  # the ids of the containers that the walk is in

    def stops_at(path: str, container: Any) -> bool:
        endless = id(container) in above or len(above) > MAX_DEPTH
        if endless or is_leaf(path, container):
            return True
        above.append(id(container))
        return False

    def on_container(path: str, container: Any, children: dict[Any, Any]) -> Any:
        above.pop()
        return function(path, with_children(container, children))

    try:
        return fold(tree, stops_at, function, on_container)
    except OverLimit as limit:
        raise limit.error("") from None


def is_container(value: Any) -> bool:
    return kind_of(value) in CONTAINERS or isinstance(value, Rows | UserList)


def with_children(container: Any, children: dict[Any, Any]) -> Any:
    """Return a container like this one with other children. A list or dict is always a new one."""
    cls: type = type(container)
    if cls is dict:
        return children
    if cls is list or cls is Rows:
        return list(children.values())
    if not handler_of(cls):
        if isinstance(container, dict | list):
            return _subclass_with(container, children)
        if isinstance(container, UserDict | UserList):
            wrapper: Any = copy.copy(container)
            wrapper.data = with_children(container.data, children)
            return wrapper
    if all(children[key] is child for key, child in split(container).items()):
        return container
    if kind_of(container) is not RECORD or handler_of(cls) or isinstance(container, tuple):
        return rebuild(container_of(container), children)
    fresh = copy.copy(container)  # keeps the attributes that are not fields
    for name, child in children.items():
        object.__setattr__(fresh, name, child)
    return fresh


def _children(container: Any) -> dict[Any, Any]:
    """Return the children as they are stored, so that a dict that loads on access doesn't."""
    cls: type = type(container)
    if not handler_of(cls):
        if isinstance(container, UserDict | UserList):
            return _children(container.data)
        if isinstance(container, dict):
            return dict(_builtin_base(container).items(container))
    return split(container)


def _subclass_with(container: Any, children: dict[Any, Any]) -> Any:
    # The class's own constructor and `__copy__` may validate, load files or copy the leaves.
    base = _builtin_base(container)
    fresh = base.__new__(type(container))
    if base is list:
        list.extend(fresh, children.values())
    else:
        for key, child in children.items():
            base.__setitem__(fresh, key, child)
    if isinstance(container, defaultdict):
        fresh.default_factory = container.default_factory
    for name, value in getattr(container, "__dict__", {}).items():
        # Some dicts mirror their items as attributes.
        mirrored = base is not list and value is not None and dict.get(container, name) is value
        fresh.__dict__[name] = children[name] if mirrored else value
    return fresh


def _builtin_base(container: Any) -> Any:
    return next(cls for cls in (list, OrderedDict, dict) if isinstance(container, cls))
