"""The containers around the fields, and samples built from a column for each field."""

import dataclasses
from collections import OrderedDict, UserDict, defaultdict, namedtuple
from typing import Any

import attrs

import anybatch as ab
from differential import fields

ABSENT = object()  # in a column, for a key that the sample lacks

Named = namedtuple("Named", "c a b", defaults=[None] * 3)


@dataclasses.dataclass(frozen=True)
class Frozen:
    c: Any = None
    a: Any = None
    b: Any = None


@attrs.define
class Attributed:
    c: Any = None
    a: Any = None
    b: Any = None


class Registered:
    def __init__(self, **children):
        vars(self).update(children)

    def __repr__(self):
        return f"Registered({vars(self)})"


ab.register(Registered, vars, lambda children: Registered(**children))

MAPPINGS = [dict, OrderedDict, defaultdict, UserDict]
RECORDS = [Named, Frozen, Attributed, Registered]
CONTAINERS = [dict] * 8 + [tuple, tuple, list, *MAPPINGS, *RECORDS]


@dataclasses.dataclass
class Branch:
    path: str
    container: type
    children: dict[Any, "Branch | fields.Field"]


def some_keys(rng, container):
    count = rng.choice([1, 2, 2, 3, 3, 4])
    if container in (tuple, list):
        return range(count)
    if container in RECORDS:
        return rng.sample("abc", min(count, 3))
    return rng.sample(["x", "y", "image", "label", "b", "a", "p.q", 7], count)


def grow(rng, place, depth=0):
    """Return a field or a branch for a place. `place.earlier` collects the fields."""
    if rng.random() >= (0.92, 0.15, 0.1, 0)[depth]:
        place.earlier.append(fields.any_field(rng, place))
        return place.earlier[-1]
    container, children = rng.choice(CONTAINERS), {}
    for key in some_keys(rng, container):
        path = f"{place.path}.{key}" if depth else str(key)
        below = dataclasses.replace(place, path=path, key=key, has_room=container not in RECORDS)
        if container is list and not children:
            # Only an array among its items makes a list a container.
            children[key] = fields.stacked(rng, below, lists=False)
            place.earlier.append(children[key])
        else:
            children[key] = grow(rng, below, depth + 1)
    return Branch(place.path, container, children)


def branches(node):
    if isinstance(node, Branch):
        yield node
        for child in node.children.values():
            yield from branches(child)


def build(node, columns, row, reverse=False):
    """Return one sample. A branch's column, if it has one, holds its class or a gap in each row."""
    if not isinstance(node, Branch):
        return columns[node.path][row]
    container = columns[node.path][row] if node.path in columns else node.container
    if container is None or container is ABSENT:
        return container
    children = {key: build(child, columns, row, reverse) for key, child in node.children.items()}
    if container in (tuple, list):
        return container(None if child is ABSENT else child for child in children.values())
    keys = reversed(children) if reverse else children
    present = {key: children[key] for key in keys if children[key] is not ABSENT}
    if container in RECORDS:
        return container(**present)
    return defaultdict(list, present) if container is defaultdict else container(present)
