"""Choosing which segments share a row."""

from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict, deque
from collections.abc import Iterator
from itertools import islice

from anybatch._packing.options import PackOptions
from anybatch._packing.segments import Segment

# A prime, and a factor whose powers reach all that lies below it.
_MODULUS = 2**31 - 1
_FACTOR = 48271
_LATEST = 8  # the segments whose contents a state has a fingerprint of. Stored states rely on it


class Window:
    """The segments that were read and are in no row yet.

    Attributes:
        waiting: Those segments by number, oldest first.
        next_number: The number of the next segment to be read.
        checksum: Of the lengths of all that were read, in their order.
        latest: The last few that were read.
    """

    def __init__(self, options: PackOptions, next_number: int = 0, checksum: int = 0) -> None:
        self._options = options
        self.waiting: OrderedDict[int, Segment] = OrderedDict()
        self.next_number = next_number
        self.checksum = checksum
        self.latest: deque[Segment] = deque(maxlen=_LATEST)
        # Sorted pairs of length and negated number: of equal lengths, the oldest comes last.
        self._by_length: list[tuple[int, int]] = []

    def fill(self, segments: Iterator[Segment]) -> None:
        """Read segments until the window is full or there are no more."""
        for segment in islice(segments, self._options.window - len(self.waiting)):
            self.add(segment)

    def add(self, segment: Segment) -> None:
        """Let the next segment wait."""
        insort(self._by_length, (segment.length, -segment.number))
        self.waiting[segment.number] = segment
        self.count(segment)

    def count(self, segment: Segment) -> None:
        """Count the next segment as read."""
        self.next_number += 1
        self.latest.append(segment)
        self.checksum = (self.checksum * _FACTOR + segment.length) % _MODULUS

    def choose_row(self) -> list[Segment]:
        """Return the oldest segment, and then the longest that fits until none does.

        Starting with the oldest, rather than the longest, bounds how long any segment waits. Under
        `max_segments`, all but the last are the oldest while those fit: with the long ones spent
        early, the short ones would leave rows nearly empty.

        The segments are not chosen again, but count as waiting until `remove`.
        """
        most, room = self._options.max_segments, self._options.size
        row: list[Segment] = []
        for oldest in islice(self.waiting.values(), max(most - 1, 1) if most else 1):
            if oldest.length > room:
                break
            del self._by_length[bisect_left(self._by_length, (oldest.length, -oldest.number))]
            row.append(oldest)
            room -= oldest.length
        while len(row) != most and (fitting := bisect_right(self._by_length, (room, 0))):
            length, negated_number = self._by_length.pop(fitting - 1)
            row.append(self.waiting[-negated_number])
            room -= length
        return row

    def remove(self, row: list[Segment]) -> None:
        """Let go of the segments of a row that was built."""
        for segment in row:
            del self.waiting[segment.number]
