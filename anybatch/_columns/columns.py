"""What the first stage returns: a tree for the batch's structure, and a column for each array.

These are named tuples, since a small batch has no time to build anything heavier.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from anybatch._columns.labels import Labels
from anybatch._dtypes.names import DType
from anybatch._frameworks.adapter import Adapter
from anybatch._kernel.python import Shape, Sizes
from anybatch._options.sites import Site
from anybatch._trees.containers import Container
from anybatch._trees.kinds import GAP, NONE


class Holders(NamedTuple):
    """The samples that hold a field.

    Attributes:
        indices: Their places in the input, by which errors name them.
        rows: Their rows in the batch, or `None` if every sample holds the field.
    """

    indices: Sequence[int]
    rows: tuple[int, ...] | None = None

    def each_row(self) -> Sequence[int]:
        return self.rows or range(len(self.indices))

    def only(self, places: Sequence[int]) -> "Holders":
        """Return some of these samples, chosen by their places among them."""
        rows = self.each_row()
        return Holders([self.indices[i] for i in places], tuple(rows[i] for i in places))

    def spread(self, values: Sequence[Any], length: int) -> list[Any]:
        """Return a list with each sample's value in its row, and `None` in the other rows."""
        if self.rows is None:
            return [*values, *[None] * (length - len(values))]
        by_row = dict(zip(self.rows, values, strict=True))
        return [by_row.get(row) for row in range(length)]


class Nest(list[Any]):
    """A list of arrays, or of such lists, that counts as one array."""

    shape: Shape  # the outer bounds
    ragged: bool
    empty: bool  # it holds no array, so it may have more axes than it shows

    def with_items(self, items: Iterable[Any]) -> "Nest":
        """Return a nest of other arrays of the same shapes."""
        nest = Nest(items)
        vars(nest).update(vars(self))
        return nest


def arrays_in(source: Any) -> Iterator[Any]:
    """Yield a source itself, or the arrays in it if it is a `Nest`."""
    if isinstance(source, Nest):
        for item in source:
            yield from arrays_in(item)
    else:
        yield source


class Expected(NamedTuple):
    """What the example has in a field."""

    dtype: DType
    shape: Shape


class Column(NamedTuple):
    """One field that becomes an array.

    Attributes:
        site: Its path and its options.
        holders: The samples that have it.
        values: What those samples hold, as they hold it.
        sources: What is copied: an array or `Nest` per value, or one array with a row per value.
        dtype: The join of `dtypes`.
        dtypes: The distinct dtypes of the sources. There are none if all are empty lists.
        smallest: The least size on each axis.
        largest: The greatest size on each axis.
        shapes: The shape of each source, as a table.
        frameworks: Those that the values belong to, other than NumPy.
        nested: Whether any source is a `Nest`.
        sparse: Whether any array in the sources is a `Sparse`.
        masked: The indices of the samples with masked cells.
        resident: Whether any source is more than host memory: on a device, in a graph or traced.
        labels: The distinct units and names of its values, if any has such.
        expected: What the example has here, if there is one.
    """

    site: Site
    holders: Holders
    values: Any
    sources: Any
    dtype: DType
    dtypes: tuple[DType, ...]
    smallest: Shape
    largest: Shape
    shapes: Sizes
    frameworks: tuple[Adapter, ...] = ()
    nested: bool = False
    sparse: bool = False
    masked: tuple[int, ...] = ()
    resident: bool = False
    labels: frozenset[Labels] = frozenset()
    expected: Expected | None = None

    @property
    def rank(self) -> int:
        return len(self.largest)

    @property
    def rule(self) -> Any:
        return self.site.rule if self.largest else self.site.scalar_rule

    @property
    def blank(self) -> bool:
        """Whether every value is `[]`, which shows neither a dtype nor a rank."""
        return not self.dtypes and not any(self.largest)

    def total(self, axis: int) -> int:
        """Return the sum of the sizes on one axis."""
        if self.smallest[axis] == self.largest[axis]:
            return len(self.shapes) * self.largest[axis]
        return sum(self.shapes[:, axis].tolist())  # NumPy's sum could overflow

    def source(self, place: int) -> Any:
        """Return the source of one value."""
        dense = isinstance(self.sources, np.ndarray)
        return self.sources[place, ...] if dense else self.sources[place]

    def ragged_inside(self) -> list[int]:
        """Return the indices of the samples that hold a ragged list."""
        if not self.nested:
            return []
        pairs = zip(self.holders.indices, self.sources, strict=True)
        return [index for index, source in pairs if type(source) is Nest and source.ragged]

    def with_axes(self, axes: Sequence[int]) -> "Column":
        """Return a blank column with a rank that has these axes."""
        rank = max(self.rank, *(axis + 1 if axis >= 0 else -axis for axis in axes))
        return self.emptied((0,) * rank)

    def emptied(self, shape: Shape) -> "Column":
        """Return the column in which each value is an empty array of this shape."""
        count = len(self.shapes)
        return self._replace(
            sources=[np.empty(shape, self.dtype) for _ in range(count)],
            dtypes=(),
            smallest=shape,
            largest=shape,
            shapes=np.full((count, len(shape)), shape, np.int64),
            nested=False,
            masked=(),
            resident=False,
        )


# The nodes of the tree.


class Slot(NamedTuple):
    """Where one array goes. The later stages know the array by this too.

    Attributes:
        field: The place of its column in `Columns.fields`. It is `None` for the row mask, and for
            the added keys of a field that has no array in this batch.
        what: `"values"`, or what an added key holds, such as `"mask"`.
    """

    field: int | None
    what: str = "values"


ROW_MASK = Slot(None, "row_mask")
values_slot = lru_cache(maxsize=1024)(Slot)  # looking one up is quicker than building it


class Branch(NamedTuple):
    """A container of other nodes.

    Attributes:
        children: By key, with the added keys and without the dropped ones.
        values: The samples' own containers, or `None` if they had none.
        bare: Whether this is a tuple that was put around the sample, to hold added keys.
    """

    site: Site
    holders: Holders
    values: list[Any] | None
    container: Container
    children: dict[Any, "Node"]
    bare: bool = False


class Kept(NamedTuple):
    """A field that becomes a list with an entry for each row.

    Attributes:
        values: That list, with fresh lists and dicts in it.
        converted: The slots of the arrays inside, in their order, under `Keep(convert=True)`.
    """

    site: Site
    values: list[Any]
    converted: Sequence[Slot] = ()


class Shared(NamedTuple):
    """A field under `Same`. `values` has the one copy, or `None` if no sample has the field."""

    site: Site
    values: list[Any]


class Made(NamedTuple):
    """A field that the site's function makes from the samples' own values."""

    site: Site
    values: list[Any]


class Nothing(NamedTuple):
    """A field that is `None` in the batch: no sample has a value, or it is `dropped`."""

    dropped: bool


class Gapped(NamedTuple):
    """A field that some samples lack.

    Attributes:
        node: What the other samples make.
        gaps: By row: true where the field is `None`, and false where it is absent.
    """

    node: "Node"
    gaps: dict[int, bool]

    @classmethod
    def of(cls, node: "Node", holders: Holders, kinds: list[str]) -> "Gapped":
        """Return a node with the gaps that the kinds of its samples' values show."""
        rows = zip(holders.each_row(), kinds, strict=True)
        return cls(node, {row: kind is NONE for row, kind in rows if kind in (GAP, NONE)})


Node = Slot | Branch | Kept | Shared | Made | Nothing | Gapped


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


class Columns(NamedTuple):
    """The samples of one call, field by field.

    Attributes:
        tree: The structure of the batch.
        fields: The columns, ordered by path whatever the order of the keys.
        indices: Each sample's place in the input, by which errors name it.
        row_count: The number of rows in the batch, filler included.
        links: The fields that others depend on.
    """

    tree: Node
    fields: Sequence[Column]
    indices: Sequence[int]
    row_count: int
    links: tuple[Link, ...]
