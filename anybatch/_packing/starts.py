"""The places in a source from which the segments that wait could be read again."""

from collections import deque
from collections.abc import Iterator
from time import perf_counter
from typing import Any, NamedTuple

from anybatch._packing.window import Window
from anybatch._resuming.source import Bookmark, Source

# A source's state may be costly, and an old start costs only a longer read on resuming. So starts
# lie this many samples apart, or more if they would take over this share of the time.
_SAMPLES_APART = 1000
_SHARE_OF_TIME = 0.02


class Start(NamedTuple):
    """A place to read again from."""

    bookmark: Bookmark
    segment: int  # the number of the first segment after it
    checksum: int  # the window's, there


class Starts:
    """The starts that a window may still need."""

    def __init__(self, first: Start, window: Window) -> None:
        self._starts = deque([first])
        self._window = window

    def added_while_reading(self, source: Source) -> Iterator[Any]:
        """Yield the source's samples, which are for the window, and add a start now and then."""
        # One comes after the first sample: until it is read, a dataset may tell of its last pass.
        due_position, due_time = source.position + 1, 0.0
        for sample in source:
            yield sample
            if source.position == due_position:
                due_position += _SAMPLES_APART
                now = perf_counter()
                if now >= due_time:
                    self._add(source.bookmark())
                    due_time = now + (perf_counter() - now) / _SHARE_OF_TIME

    def last_needed(self) -> Start:
        """Return the latest start that lies before all the segments that wait."""
        self._drop_needless()
        return self._starts[0]

    def _add(self, bookmark: Bookmark) -> None:
        self._starts.append(Start(bookmark, self._window.next_number, self._window.checksum))
        self._drop_needless()

    def _drop_needless(self) -> None:
        oldest = next(iter(self._window.waiting), self._window.next_number)
        while len(self._starts) > 1 and self._starts[1].segment <= oldest:
            self._starts.popleft()
