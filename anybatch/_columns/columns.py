"""What the first stage returns: the batch's structure, and a column for each array.

These are named tuples, since a small batch has no time to build anything heavier.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anybatch._columns.labels import Labels
from anybatch._columns.tree import Program
from anybatch._dtypes.names import DType
from anybatch._frameworks.adapter import Adapter
from anybatch._kernel.python import Shape
from anybatch._kernel.sources import Ragged, Sizes
from anybatch._options.sites import Site

_LARGEST_INT = np.iinfo(np.int64).max


class Holders(NamedTuple):
    """The samples that hold a field. Under `inner` they are items, and so an index may repeat.

    Attributes:
        indices: Their places in the input, by which errors name them.
        rows: Their rows in the batch, or `None` if they take the first rows.
    """

    indices: Any
    rows: Sizes | None = None

    def each_row(self) -> Sequence[int]:
        return range(len(self.indices)) if self.rows is None else self.rows.tolist()

    def only(self, places: Any) -> "Holders":
        """Return some of these samples, chosen by their places among them."""
        places = np.asarray(places, np.int64)
        is_range = type(self.indices) is range  # which NumPy would read one int at a time
        indices = places + self.indices.start if is_range else np.asarray(self.indices)[places]
        return Holders(indices, places if self.rows is None else self.rows[places])

    def spread(self, values: Sequence[Any], length: int) -> list[Any]:
        """Return a list with each sample's value in its row, and `None` in the other rows."""
        if self.rows is None:
            return [*values, *[None] * (length - len(values))]
        by_row = dict(zip(self.each_row(), values, strict=True))
        return [by_row.get(row) for row in range(length)]


class Nest(list[Any]):
    """One sample's list of arrays, or of such lists, that counts as one array."""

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


class Levels(NamedTuple):
    """A ragged source of several levels: lists that are ragged inside a sample.

    Attributes:
        lengths: For each level but the last, from the outside in, the length of each list.
        innermost: The lists of the last level.
        ragged: Which samples are ragged inside.
    """

    lengths: tuple[Sizes, ...]
    innermost: Ragged
    ragged: NDArray[np.bool_]


class Expected(NamedTuple):
    """What the example has in a field."""

    dtype: DType
    shape: Shape


class Column(NamedTuple):
    """One field that becomes an array.

    Attributes:
        site: Its path and its options.
        holders: The samples that have it.
        values: What those samples hold, as they hold it. A table's are a `Selection`.
        sources: What is copied, in one of three forms. *Objects* are a list with an array or
            `Nest` for each value. A *dense* source is one array with a row for each value, or a
            `Dense`. A *ragged* one is a `Ragged` or `Levels`.
        dtype: The join of `dtypes`.
        dtypes: The distinct dtypes of the sources. There are none if there is nothing to copy.
        smallest: The least size on each axis.
        largest: The greatest size on each axis.
        shapes: The shape of each source, as a table.
        frameworks: Those that the values belong to, other than NumPy.
        nested: Whether any source is a `Nest`, or they are `Levels`.
        sparse: Whether any array in the sources is a `Sparse`.
        masked: Whether any cell is masked or null.
        resident: Whether any source is more than host memory: on a device, in a graph or traced.
        labels: The distinct units and names of its values, if any has such.
        expected: What the example has here, if there is one.
        outer: Under `inner`, the values here are items. These columns, which have no sources, then
            count them for each `Concat` around the rule, from the outside in.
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
    masked: bool = False
    resident: bool = False
    labels: frozenset[Labels] = frozenset()
    expected: Expected | None = None
    outer: tuple["Column", ...] = ()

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
        most = len(self.shapes) * self.largest[axis]
        if self.smallest[axis] == self.largest[axis]:
            return most
        sizes = self.shapes[:, axis]
        return int(np.add.reduce(sizes)) if most < _LARGEST_INT else sum(sizes.tolist())

    def source(self, place: int) -> Any:
        """Return the source of one value."""
        return self.sources[place, ...] if hasattr(self.sources, "shape") else self.sources[place]

    def ragged_inside(self) -> list[int]:
        """Return the indices of the samples that hold a ragged list."""
        if type(self.sources) is Levels:
            return np.asarray(self.holders.indices)[self.sources.ragged].tolist()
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
            sources=[np.empty(shape, self.dtype)] * count if count else [],
            dtypes=(),
            smallest=shape,
            largest=shape,
            shapes=np.full((count, len(shape)), shape, np.int64),
            nested=False,
            masked=False,
            resident=False,
        )


class Columns(NamedTuple):
    """The samples of one call, field by field.

    Attributes:
        program: The structure of the batch.
        fields: The columns, ordered by path whatever the order of the keys.
        found: For each node that is no array, by its place, the samples that have it and a value
            for each.
        indices: Each sample's place in the input, by which errors name it.
        row_count: The number of rows in the batch, filler included.
    """

    program: Program
    fields: list[Column]
    found: Sequence[tuple[Holders, Any]]
    indices: Sequence[int]
    row_count: int

    def by_row(self, place: int) -> list[Any]:
        """Return what was found at a place, with an entry for each row."""
        holders, values = self.found[place]
        return holders.spread(values, self.row_count)
