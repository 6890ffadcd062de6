"""Choosing which segments share a row."""

from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict
from collections.abc import Iterator
from itertools import islice

from anybatch._data.packing.options import PackOptions
from anybatch._data.packing.segments import Segment


class Window:
    """The segments that were read and are in no row yet.

    Attributes:
        waiting: Those segments by number, oldest first.
    """

    def __init__(self, options: PackOptions) -> None:
        self._options = options
        self.waiting: OrderedDict[int, Segment] = OrderedDict()
        # Sorted pairs of length and negated number: of equal lengths, the oldest comes last.
        self._by_length: list[tuple[int, int]] = []

    def fill(self, segments: Iterator[Segment]) -> None:
        """Read segments until the window is full or there are no more."""
        for segment in islice(segments, self._options.window - len(self.waiting)):
            self.waiting[segment.number] = segment
            insort(self._by_length, (segment.length, -segment.number))

    def take_row(self) -> list[Segment]:
        """Remove and return the oldest segment, and then the longest that fits until none does.

        Starting with the oldest, rather than the longest, bounds how long any segment waits.
        """
        oldest = next(iter(self.waiting.values()))
        row, room = [], self._options.size
        at = bisect_left(self._by_length, (oldest.length, -oldest.number))
        while at >= 0:
            length, negated_number = self._by_length.pop(at)
            row.append(self.waiting.pop(-negated_number))
            room -= length
            at = bisect_right(self._by_length, (room, 0)) - 1
        return row
