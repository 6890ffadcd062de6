"""Where each sample lies in a batched array. Plain data, shared by the fills and the layout."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anybatch._columns.columns import Column, Nest
from anybatch._dtypes.names import BOOL, DType
from anybatch._kernel import kernel
from anybatch._kernel.python import Later, Shape, Sizes
from anybatch._storage.lists import offsets_of

Index = tuple[Any, ...]
Outline = Shape | list["Outline"]  # an array's shape, or the outlines of a list's items
Allocate = Callable[[Shape, DType], NDArray[Any]]


class Region(NamedTuple):
    """The part of one array that goes into the batch.

    Attributes:
        place: Which of the field's values it comes from.
        steps: Where in that value the array is, if the value is a list.
        source: The part of the array that is kept.
        destination: Where that goes, inside the value's home.
    """

    place: int
    steps: tuple[int, ...]
    source: Index
    destination: Index


class Shift(NamedTuple):
    """What is added to the indices of a concatenated field.

    Attributes:
        offsets: A row for each value, with a column for each path that `shift` names.
        per_entry: Whether those columns go with the other axis's entries. If not, there is one.
        sentinel: The index that is not shifted, if there is one.
        counts: Like `offsets`, how many elements each value may point at.
        filler: For each column, the index that filler holds, unless that is the pad value.
    """

    offsets: Sizes
    per_entry: bool = False
    sentinel: int | None = None
    counts: Sizes | None = None
    filler: Sizes | None = None


class Placement(NamedTuple):
    """One batched array, and where in it each of the field's values lies.

    A value's *home* is its row, or under `Concat` its stretch of the joined axis.

    Attributes:
        shape: Of the batched array.
        shapes: Of each value, before truncation.
        row_count: The batch's rows, filler included.
        rows: The row of each value, or `None` if they take the first rows.
        outlines: Of the values that are lists of arrays, by their place.
        axes: The sample's own axes that are padded.
        side: Where the padding goes.
        truncate: The end that is cut from a value that is too long.
        mode: What the padding holds: `"constant"` filler, or the data repeated as `np.pad` does.
        concat: The axis that is joined.
        filler_from: Where the values end on that axis, if a size option sets its length.
        shift: What is added to each value's elements.
    """

    shape: Shape
    shapes: Sizes
    row_count: int
    rows: Sizes | None = None
    outlines: dict[int, Outline] | None = None
    axes: tuple[int, ...] = ()
    side: str = "right"
    truncate: str | None = None
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant"
    concat: int | None = None
    filler_from: int | None = None
    shift: Shift | None = None

    @property
    def sized(self) -> bool:
        """Whether the joined axis may end in filler."""
        return self.filler_from is not None

    def table_bytes(self) -> int:
        """Return about how much memory the entries for each value take."""
        shapes = self.shapes.nbytes if self.shapes.strides[0] else 0  # one shape may serve all
        return shapes + (2 * self.shift.offsets.nbytes if self.shift else 0)

    # Where the values go

    def each_row(self) -> Sequence[int]:
        """Return the row of each value."""
        return range(len(self.shapes)) if self.rows is None else self.rows.tolist()

    def homes(self) -> list[Index]:
        """Return the index of each value's home."""
        if self.concat is None:
            return [(row, ...) for row in self.each_row()]
        ends = self.shapes[:, self.concat].cumsum().tolist()
        before = [slice(None)] * self.concat
        return [(*before, slice(*stretch), ...) for stretch in pairwise([0, *ends])]

    def window(self, axis: int, length: int) -> tuple[slice, slice]:
        """Return the part of a sequence that is kept, and where in its home that goes."""
        slack = self.shape[axis + 1] - length if axis in self.axes else 0
        if slack < 0:
            first = -slack if self.truncate == "left" else 0
            return slice(first, first + length + slack), slice(0, length + slack)
        start = self._before(slack)
        return slice(0, length), slice(start, start + length)

    def windows(self, shape: Sequence[int], first_axis: int = 0) -> tuple[Index, Index]:
        """Return `window` for each axis of an array."""
        pairs = [self.window(axis, length) for axis, length in enumerate(shape, first_axis)]
        return (*(kept for kept, _ in pairs), ...), (*(there for _, there in pairs), ...)

    def regions(self) -> Iterator[Region]:
        """Yield every array of every value, with its destination inside the value's home."""
        outlines = self.outlines or {}
        for place, shape in enumerate(self.shapes.tolist()):
            yield from self._regions(place, outlines.get(place, tuple(shape)), (), ())

    def corners(self) -> Sizes | None:
        """Return where each value starts in its row, negative if cut; `None` for all zeros."""
        if self.side == "right" and self.truncate != "left":
            return None
        return self.corner(np.array(self.shape[1:], np.int64) - self.shapes)

    def corner(self, slack: Sizes) -> Sizes:
        """Return where values start that are so much shorter than their room."""
        return np.where(slack < 0, slack if self.truncate == "left" else 0, self._before(slack))

    # Under `Concat`

    def total(self) -> int:
        """Return how much of the joined axis the values take."""
        return self.shape[self.concat or 0] if self.filler_from is None else self.filler_from

    def real_and_filler(self) -> tuple[Index, Index]:
        """Return the index of all the values' elements, and that of the filler after them."""
        before, total = [slice(None)] * (self.concat or 0), self.total()
        return (*before, slice(total), ...), (*before, slice(total, None), ...)

    def entries(self) -> int:
        """Return the size of the axis that is not joined, in an array that has two."""
        return self.shape[0] if self.concat else self.shape[1]

    def per_element(self, table: Sizes, per_entry: bool) -> Sizes:
        """Repeat a `Shift`'s row for each value's elements, in a shape that broadcasts to them."""
        return self.along_the_joint(table.repeat(self.shapes[:, self.concat], axis=0), per_entry)

    def along_the_joint(self, table: Sizes, per_entry: bool) -> Sizes:
        """Lay a table's rows on the joined axis and, if `per_entry`, its columns on the other."""
        if per_entry:
            return table.T if self.concat else table
        return table.reshape(
            [len(table) if a == self.concat else 1 for a in range(len(self.shape))]
        )

    # Tables with an entry for each row

    def by_row(self, table: NDArray[Any]) -> NDArray[Any]:
        """Spread one entry per value over the batch's rows, with zeros for filler."""
        if len(table) == self.row_count:
            return table.copy()
        spread = np.zeros((self.row_count, *table.shape[1:]), table.dtype)
        spread[slice(len(table)) if self.rows is None else self.rows] = table
        return spread

    def sizes(self) -> Sizes:
        """Return each row's shape after truncation."""
        if self.truncate is None:
            return self.by_row(self.shapes)
        return self.by_row(np.minimum(self.shapes, self.shape[1:]))

    def starts(self) -> Sizes:
        """Return where each row's data starts: in the row, or under `Concat` in the array."""
        if self.concat is not None:
            starts = np.zeros((self.row_count, len(self.shape)), np.int64)
            starts[:, self.concat] = self.offsets()[:-1]
            return starts
        corners = self.corners()
        return self.by_row(np.zeros_like(self.shapes) if corners is None else corners.clip(0))

    def margins(self) -> Sizes | None:
        """Return the padding before and after each row's data on each axis, negative if cut.

        Filler rows have zeros. A concatenated field has no margins.
        """
        if self.concat is not None:
            return None
        corners = self.corners()
        before = np.zeros_like(self.shapes) if corners is None else corners
        after = np.array(self.shape[1:], np.int64) - self.shapes - before
        return self.by_row(np.stack([before, after], axis=-1))

    # The keys that rules add. Each method has the name of the argument that asks for it.

    def shape_of(self, what: str) -> Shape:
        """Return the shape of an added key."""
        if what == "offsets":
            return (self.row_count + 1,)
        if what == "lengths":
            one_axis = self.concat is not None or len(self.axes) == 1
            return (self.row_count,) if one_axis else (self.row_count, len(self.axes))
        if self.concat is not None:
            return (self.shape[self.concat],)
        return (self.row_count, *[self.shape[axis + 1] for axis in sorted(self.axes)])

    def mask(self, allocate: Allocate = np.empty, later: Later | None = None) -> NDArray[np.bool_]:
        if self.concat is not None:
            return np.arange(self.shape[self.concat]) < self.total()
        axes = sorted(self.axes)
        if not axes:
            return self.by_row(np.ones(len(self.shapes), bool))
        mask = allocate(self.shape_of("mask"), BOOL)
        if self.outlines and len(axes) == len(self.shape) - 1:
            mask[...] = False
            homes = self.homes()
            for region in self.regions():
                mask[homes[region.place]][region.destination] = True
        else:
            starts = None if self.side == "right" else self.starts().take(axes, axis=1)
            kernel.mark(mask, self.sizes().take(axes, axis=1), starts, later)
        return mask

    def lengths(self) -> Sizes:
        if self.concat is not None:
            return self.by_row(self.shapes[:, self.concat])
        return self.sizes().take(self.axes[0] if len(self.axes) == 1 else self.axes, axis=1)

    def offsets(self) -> Sizes:
        lengths = self.shapes[:, self.concat]
        return offsets_of(lengths if len(lengths) == self.row_count else self.by_row(lengths))

    def index(self) -> Sizes:  # type: ignore[override]
        lengths = np.empty(self.row_count + 1, np.int64)  # the filler's comes last
        lengths[:-1], lengths[-1] = self.lengths(), self.shape[self.concat or 0] - self.total()
        return np.arange(len(lengths), dtype=np.int64).repeat(lengths)

    def positions(self) -> Sizes:
        if self.concat is None:
            (axis,) = self.axes
            counted = np.arange(self.shape[axis + 1], dtype=np.int64) - self.starts()[:, [axis]]
            return counted * self.mask()
        offsets = self.offsets()
        positions = np.arange(self.shape[self.concat], dtype=np.int64)
        positions[: offsets[-1]] -= offsets[:-1].repeat(self.lengths())
        positions[offsets[-1] :] = 0
        return positions

    def _before(self, slack: Any) -> Any:
        """Return how much of the padding goes before the data, for one int or a table."""
        if self.side == "center":
            return slack // 2
        return slack if self.side == "left" else 0

    def _regions(
        self, place: int, outline: Outline, steps: tuple[int, ...], corner: tuple[int, ...]
    ) -> Iterator[Region]:
        """Yield the regions of the item at `steps` in a value, which goes to `corner`."""
        if isinstance(outline, tuple):
            source, destination = self.windows(outline, len(steps))
            yield Region(place, steps, source, corner + destination)
            return
        kept, there = self.window(len(steps), len(outline))
        for position, step in enumerate(range(kept.start, kept.stop), there.start):
            yield from self._regions(place, outline[step], (*steps, step), (*corner, position))


def outlines_of(column: Column) -> dict[int, Outline] | None:
    """Return the outline of each source that is a `Nest`, by its place."""
    if not (column.nested and type(column.sources) is list):
        return None
    sources = enumerate(column.sources)
    return {place: _outline(source) for place, source in sources if type(source) is Nest}


def _outline(source: Any) -> Outline:
    return list(map(_outline, source)) if type(source) is Nest else tuple(source.shape)
