"""The structure of a batch, and the program that finds it in samples and builds it.

None of this holds a sample, so a `Batcher` may remember it. What the samples have at a node is in
`Columns.found`, at the node's `place`.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from anybatch._options.sites import Site
from anybatch._trees.containers import Container


class Slot(NamedTuple):
    """Where one array goes. The later stages know the array by this too.

    Attributes:
        field: The place of its column in `Columns.fields`. It is `None` for the row mask, and for
            the added keys of a field that has no array in this batch.
        what: `"values"`, or what an added key holds, such as `"mask"`.
        level: For an added key, how many `inner` rules deep the rule is that adds it.
    """

    field: int | None
    what: str = "values"
    level: int = 0


ROW_MASK = Slot(None, "row_mask")


class Branch(NamedTuple):
    """A container of other nodes. At its place are the samples' own containers.

    Attributes:
        children: By key, with the added keys and without the dropped ones.
        bare: Whether this is a tuple that was put around the sample, to hold added keys.
    """

    site: Site
    place: int
    container: Container
    children: dict[Any, "Node"]
    bare: bool = False


class Kept(NamedTuple):
    """A field that becomes a list with an entry for each row. At its place are the entries.

    Attributes:
        converted: The slots of the arrays inside, in their order, under `Keep(convert=True)`.
    """

    site: Site
    place: int
    converted: Sequence[Slot] = ()


class Shared(NamedTuple):
    """A field under `Same`. At its place is the one copy, or `None` if no sample has the field."""

    site: Site
    place: int


class Made(NamedTuple):
    """A field that the site's function makes from the samples' values, which are at its place."""

    site: Site
    place: int


class Nothing(NamedTuple):
    """A field that is `None` in the batch: no sample has a value, or it is `dropped`."""

    dropped: bool


class Gapped(NamedTuple):
    """A field that some samples lack. At its place are those, with true for `None`, else false."""

    node: "Node"
    place: int


Node = Slot | Branch | Kept | Shared | Made | Nothing | Gapped


def without_gaps(node: Node | None) -> Node | None:
    return node.node if type(node) is Gapped else node


class Link(NamedTuple):
    """What a batch has at a path that `like` or `shift` names.

    Attributes:
        field: The place of its column in `Columns.fields`, if it has one.
        fields: That place, or those of all the columns below it if it is a container.
        open: Whether it may be an array in another batch.
    """

    path: str
    field: int | None
    fields: tuple[int, ...]
    open: bool


OPEN, ARRAY, WHOLE, SKIP = "open", "array", "whole", "skip"


class Find(NamedTuple):
    """One step of reading. It takes the next values that wait, and checks what they look like.

    Attributes:
        action: `OPEN` lets the values of a container's keys wait in turn. `ARRAY` reads a column.
            `WHOLE` takes the values as they are, and `SKIP` leaves them out.
        look: For `OPEN`, the containers' `Look`. For `WHOLE`, the values' types. For `ARRAY`, the
            rule that holds, which is another for scalars.
        detail: For `OPEN`, the places of the keys, from the last to be read to the first. For
            `ARRAY`, the example's column or `None`.
    """

    action: str
    site: Site
    look: Any = None
    detail: Any = None


class Build(NamedTuple):
    """One step of building: a node that is no array. Its children come before it.

    Attributes:
        keys: Of a container's children.
        parts: For each key, the name of what goes there.
    """

    node: Branch | Kept | Shared | Made
    keys: tuple[Hashable, ...] = ()
    parts: tuple[Slot | int | None, ...] = ()


class Program(NamedTuple):
    """How to read samples of one structure, and how to build their batch.

    Attributes:
        finds: The steps of reading, or `None` if such samples need the reader's closer look.
        builds: The steps of building.
        result: The name of the whole batch.
        tree: The same structure as a tree.
        links: The fields that others depend on.
    """

    finds: Sequence[Find] | None
    builds: Sequence[Build]
    result: Slot | int | None
    tree: Node
    links: tuple[Link, ...]

    @classmethod
    def of(cls, finds: Sequence[Find] | None, tree: Node, links: tuple[Link, ...]) -> "Program":
        builds: list[Build] = []
        return cls(finds, builds, _add_builds(tree, builds), tree, links)


def _add_builds(node: Any, builds: list[Build]) -> Slot | int | None:
    """Add the steps that build a node. Return its name: an array's slot, or another's place."""
    node = without_gaps(node)
    if type(node) is Slot:
        return node
    if type(node) is Nothing:
        return None
    children = node.children if type(node) is Branch else {}
    parts = tuple([_add_builds(child, builds) for child in children.values()])
    builds.append(Build(node, tuple(children), parts))
    return node.place
