"""Columns of numbers and arrays."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._frameworks.adapter import Adapter
from anybatch._kernel import kernel
from anybatch._kernel.python import Shape
from anybatch._kernel.sources import Chunks, Dense, Ragged, Sizes
from anybatch._storage.store import Positions, Store, as_array, as_ints


@dataclass(eq=False)
class Arrays(Store):
    """NumPy's arrays, with a row for each entry of their first axes.

    With `were_python`, the rows stand for Python's numbers.
    """

    chunks: Chunks
    were_python: bool = False

    @classmethod
    def of(cls, *arrays: NDArray[Any]) -> "Arrays":
        return cls(Chunks.of(arrays))

    @property
    def numeric(self) -> bool:
        return not self.were_python

    @cached_property
    def row_shape(self) -> Shape:
        return self.chunks.arrays[0].shape[1:]

    @cached_property
    def flat(self) -> Chunks | None:
        """The same memory as chunks of one axis, if it lies in C order."""
        if not self.row_shape:
            return self.chunks
        if not all(array.flags.c_contiguous for array in self.chunks.arrays):
            return None
        return Chunks.of([array.reshape(-1) for array in self.chunks.arrays])

    def source(self, rows: Positions) -> NDArray[Any] | Dense:
        """Return some rows as the kernel takes them. Nothing is copied."""
        if isinstance(rows, range):
            bounds = self.chunks.bounds
            number = int(bounds[1:-1].searchsorted(rows.start, "right"))
            if rows.stop <= bounds[number + 1]:
                return self.chunks.arrays[number][rows.start - bounds[number] :][: len(rows)]
        return Dense(self.chunks, as_array(rows))

    def taken(self, rows: Positions) -> NDArray[Any]:
        """Return some rows as one array, which is a view if they follow each other in a chunk."""
        source = self.source(rows)
        if isinstance(source, np.ndarray):
            return source
        taken = np.empty((len(source), *self.row_shape), self.chunks.arrays[0].dtype)
        kernel.stack(taken, source, one_shape(len(source), self.row_shape), None, None)
        return taken

    def values(self, rows: Positions) -> list[Any]:
        if self.were_python:
            return self.taken(rows).tolist()
        return list(self.source(rows) if self.row_shape else self.taken(rows))


@dataclass(eq=False)
class FrameworkArray(Store):
    """A framework's array. It is viewed anew for each batch, since a tensor's memory may move."""

    array: Any
    owner: Adapter

    def values(self, rows: Positions) -> list[Any]:
        return [self.array[row, ...] for row in as_ints(rows)]


@dataclass(eq=False)
class RaggedArrays(Store):
    """Arrays of differing shapes, or with null cells. `owner` is their framework, if any."""

    source: Ragged
    owner: Adapter | None = None

    def only(self, rows: Positions) -> Ragged:
        return self.source.only(slice(rows.start, rows.stop) if isinstance(rows, range) else rows)

    def values(self, rows: Positions) -> list[Any]:
        return list(map(self.owner.emit, self.only(rows)) if self.owner else self.only(rows))


def rows_of(array: NDArray[Any]) -> Store:
    """Return the column of an array's rows. Cells that are masked are null."""
    if not np.ma.is_masked(array):
        return Arrays.of(np.asarray(array))
    starts = np.arange(len(array), dtype=np.int64) * (array.size // len(array))
    shapes = one_shape(len(array), array.shape[1:])
    holes = Ragged(Chunks.of([np.ma.getmaskarray(array).ravel()]), starts, shapes)
    return RaggedArrays(Ragged(Chunks.of([np.asarray(array).ravel()]), starts, shapes, holes))


@lru_cache(maxsize=256)
def one_shape(count: int, shape: Shape) -> Sizes:
    """Return a table of equal shapes that takes no memory: a full one would rival small arrays."""
    return np.broadcast_to(np.array(shape, np.int64), (count, len(shape)))
