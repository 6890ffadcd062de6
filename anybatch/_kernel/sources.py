"""Dense and ragged sources: rows that the kernel copies from a column, with no object for each.

To Python code each is a sequence of arrays, so it serves wherever a list of arrays does.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Sizes = NDArray[np.int64]


class Chunks(NamedTuple):
    """Arrays that count as one along their first axis, without being joined.

    Attributes:
        arrays: At least one.
        bounds: The position at which each starts, and where the last ends.
    """

    arrays: tuple[Any, ...]
    bounds: Sizes

    @classmethod
    def of(cls, arrays: Sequence[Any], lengths: Sequence[int] | None = None) -> "Chunks":
        """Line arrays up. Each counts as its `lengths` entry, by default its own length."""
        ends = accumulate(map(len, arrays) if lengths is None else lengths, initial=0)
        return cls(tuple(arrays), np.array(list(ends), np.int64))

    def locate(self, positions: Sizes) -> tuple[Sizes, Sizes]:
        """Return the array that holds each position, and where in it that is."""
        numbers = self.bounds[1:-1].searchsorted(positions, "right")
        return numbers, positions - self.bounds[numbers]


class Dense:
    """Rows of a column whose rows all have one shape. `starts` says which."""

    __slots__ = ("chunks", "starts")
    shapes = None

    def __init__(self, chunks: Chunks, starts: Sizes) -> None:
        self.chunks, self.starts = chunks, starts

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, place: Any) -> Any:
        return self.only(place) if type(place) is slice else next(iter(self.only([place])))

    def __iter__(self) -> Iterator[NDArray[Any]]:
        for array, row in _located(self.chunks, self.starts):
            if not 0 <= row < len(array):
                raise IndexError("a row lies outside its column")
            yield array[row, ...]

    def only(self, places: Any) -> "Dense":
        """Return some of the rows, chosen by a NumPy index."""
        return Dense(self.chunks, self.starts[places])


class Ragged:
    """Arrays of any shapes, each a stretch of flat values in C order.

    Attributes:
        chunks: The values.
        starts: Where each array starts among them.
        shapes: The shape of each, as a table.
        holes: If any cells are null, arrays of the same shapes that are true there.
    """

    __slots__ = ("chunks", "holes", "shapes", "starts")

    def __init__(
        self, chunks: Chunks, starts: Sizes, shapes: Sizes, holes: "Ragged | None" = None
    ) -> None:
        self.chunks, self.starts, self.shapes, self.holes = chunks, starts, shapes, holes

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, place: Any) -> Any:
        return self.only(place) if type(place) is slice else next(iter(self.only([place])))

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return self._values() if self.holes is None else map(_masked, self._values(), self.holes)

    def only(self, places: Any) -> "Ragged":
        """Return some of the arrays, chosen by a NumPy index."""
        holes = None if self.holes is None else self.holes.only(places)
        return Ragged(self.chunks, self.starts[places], self.shapes[places], holes)

    def _values(self) -> Iterator[NDArray[Any]]:
        shapes = self.shapes.tolist()
        for (array, start), shape in zip(_located(self.chunks, self.starts), shapes, strict=True):
            size = math.prod(shape)
            if min(shape, default=0) < 0 or (size and not 0 <= start <= len(array) - size):
                raise IndexError("a row lies outside its column")
            yield array[start : start + size].reshape(shape)


def _located(chunks: Chunks, positions: Sizes) -> Iterator[tuple[Any, int]]:
    numbers, places = chunks.locate(positions)
    return zip(map(chunks.arrays.__getitem__, numbers.tolist()), places.tolist(), strict=True)


def _masked(values: NDArray[Any], holes: NDArray[Any]) -> NDArray[Any]:
    return np.ma.array(values, mask=holes) if holes.any() else values
