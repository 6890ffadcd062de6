"""Where each sample lies in a batched array. Plain data, shared by the fills and the layout."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anybatch._dtypes import BOOL
from anybatch._kernel import kernel
from anybatch._kernel.python import Shape, Sizes

Index = tuple[Any, ...]
Outline = Shape | list["Outline"]  # an array's shape, or the outlines of a list's items
Allocate = Callable[[Shape, np.dtype[Any]], NDArray[Any]]


class Region(NamedTuple):
    """The part of one array that goes into the batch."""

    value: int  # which of the field's values
    steps: tuple[int, ...]  # where in that value the array is, if the value is a list
    source: Index
    destination: Index


@dataclass(slots=True)
class Placement:
    shape: Shape  # of the batched array
    shapes: Sizes  # of each value, before truncation
    count: int  # the batch's rows, filler included
    rows: list[int] | None = None  # of each value; `None` if they take the first rows
    axes: tuple[int, ...] = ()  # the padded ones
    side: str = "right"
    truncate: str | None = None
    concat: int | None = None  # the axis
    outlines: dict[int, Outline] | None = None  # of the values that are lists of arrays
    shifts: list[int] | None = None  # added to each value's elements

    def homes(self) -> list[Index]:
        """Return the index of each value's row, or of its stretch under `Concat`."""
        if self.concat is None:
            return [(row, ...) for row in self.rows or range(len(self.shapes))]
        ends = self.shapes[:, self.concat].cumsum().tolist()
        before = [slice(None)] * self.concat
        return [(*before, slice(*stretch), ...) for stretch in pairwise([0, *ends])]

    def window(self, axis: int, length: int) -> tuple[slice, slice]:
        """Return the part of a sequence that is kept, and where in its home that goes."""
        slack = self.shape[axis + 1] - length if axis in self.axes else 0
        start, kept = int(self._start(slack)), length + min(slack, 0)
        cut, start = max(-start, 0), max(start, 0)
        return slice(cut, cut + kept), slice(start, start + kept)

    def windows(self, shape: Sequence[int], first_axis: int = 0) -> tuple[Index, Index]:
        """Return `window` for each axis of an array."""
        pairs = [self.window(axis, length) for axis, length in enumerate(shape, first_axis)]
        return (*(kept for kept, _ in pairs), ...), (*(place for _, place in pairs), ...)

    def regions(self) -> Iterator[Region]:
        """Yield every array of every value, with its destination inside the value's home."""
        outlines = self.outlines or {}
        for value, shape in enumerate(self.shapes.tolist()):
            yield from self._descend(value, outlines.get(value, tuple(shape)), (), ())

    def corners(self) -> Sizes | None:
        """Return where each value starts in its row, negative if cut; `None` for all zeros."""
        if self.side == "right" and self.truncate != "left":
            return None
        return self._start(np.array(self.shape[1:], np.int64) - self.shapes)

    def by_row(self, table: NDArray[Any]) -> NDArray[Any]:
        """Spread one entry per value over the batch's rows, with zeros for filler."""
        if len(table) == self.count:
            return table.copy()
        spread = np.zeros((self.count, *table.shape[1:]), table.dtype)
        spread[self.rows or slice(len(table))] = table
        return spread

    def present(self) -> NDArray[np.bool_]:
        return self.by_row(np.ones(len(self.shapes), bool))

    def sizes(self) -> Sizes:
        """Return each row's shape after truncation."""
        cut = self.truncate is not None
        return self.by_row(np.minimum(self.shapes, self.shape[1:]) if cut else self.shapes)

    def starts(self) -> Sizes:
        if self.concat is not None:
            starts = np.zeros((self.count, len(self.shape)), np.int64)
            starts[:, self.concat] = self.offsets()[:-1]
            return starts
        corners = self.corners()
        return self.by_row(np.zeros_like(self.shapes) if corners is None else corners.clip(0))

    def lengths(self) -> Sizes:
        return self.sizes().take(self.axes[0] if len(self.axes) == 1 else self.axes, axis=1)

    def offsets(self) -> Sizes:
        offsets = np.zeros(self.count + 1, np.int64)
        self.sizes()[:, self.concat].cumsum(out=offsets[1:])
        return offsets

    def index(self) -> Sizes:
        return np.arange(self.count, dtype=np.int64).repeat(self.sizes()[:, self.concat])

    def mask(self, allocate: Allocate = np.empty) -> NDArray[np.bool_]:
        axes = sorted(self.axes)
        if not axes:
            return self.present()
        mask = allocate((self.count, *[self.shape[axis + 1] for axis in axes]), BOOL)
        if self.outlines and len(axes) == len(self.shape) - 1:
            mask[...] = False
            homes = self.homes()
            for region in self.regions():
                mask[homes[region.value]][region.destination] = True
        else:
            starts = None if self.side == "right" else self.starts().take(axes, axis=1)
            kernel.mark(mask, self.sizes().take(axes, axis=1), starts)
        return mask

    def _start(self, slack: Any) -> Any:
        # Written so that it serves one int and a whole table alike.
        padded = slack if self.side == "left" else slack // 2 if self.side == "center" else 0
        cut = slack if self.truncate == "left" else 0
        return padded * (slack > 0) + cut * (slack < 0)

    def _descend(
        self, value: int, outline: Outline, steps: tuple[int, ...], place: tuple[int, ...]
    ) -> Iterator[Region]:
        if isinstance(outline, tuple):
            source, destination = self.windows(outline, len(steps))
            yield Region(value, steps, source, place + destination)
            return
        kept, home = self.window(len(steps), len(outline))
        for slot, step in enumerate(range(kept.start, kept.stop), home.start):
            yield from self._descend(value, outline[step], (*steps, step), (*place, slot))
