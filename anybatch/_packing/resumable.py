"""The iterator of `pack(resumable=True)`.

Its state holds no sample. It has a bookmark in the source from before the oldest segment that
waits, and the numbers of those that wait. Loading it reads them again.
"""

import string
from collections.abc import Generator, Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np

from anybatch._packing import errors
from anybatch._packing.options import PackOptions
from anybatch._packing.rows import packed_rows
from anybatch._packing.segments import Fields, Segmenter
from anybatch._packing.starts import Start, Starts
from anybatch._packing.window import Window
from anybatch._resuming.source import Source
from anybatch._resuming.state import after_failed_load, check_state, header, malformed

_STATE_KEYS = ("options", "start", "next_segment", "checksum", "waiting")


class ResumableRows(Generator[Fields, None, None]):
    """The rows of `pack`, with `state_dict` and `load_state_dict`."""

    def __init__(self, samples: Iterable[Any], options: PackOptions) -> None:
        self._options = options
        self._source = Source("samples", samples)
        self._read_from(Start(self._source.bookmark(), segment=0, checksum=0))

    def send(self, value: None) -> Fields:
        return self._rows.send(value)

    def throw(self, *error: Any) -> Fields:
        return self._rows.throw(*error)

    def state_dict(self) -> dict[str, Any]:
        """Return the place after the last row taken. It fits JSON if the source's state does."""
        window, start = self._window, self._starts.last_needed()
        return header("pack") | {
            "options": self._options.as_json(),
            "start": start._asdict(),
            "next_segment": window.next_number,
            "checksum": window.checksum,
            "waiting": _as_bitmap(window.waiting, start.segment, window.next_number),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from where `state` was saved.

        Raises:
            BatchError: The state has an unknown version, or is for other options or samples.
        """
        check_state(state, "pack", _STATE_KEYS)
        options = self._options.as_json()
        if state["options"] != options:
            raise errors.other_options(state["options"], options)
        start = Start(*(state["start"][name] for name in Start._fields))
        waiting = _from_bitmap(state["waiting"], start.segment, state["next_segment"])
        if not self._source.has_state():
            # The way out where the source's own state loses samples. The checksum guards it.
            start = start._replace(bookmark={"position": start.bookmark["position"], "states": {}})
        self._source.check(start.bookmark)
        try:
            self._source.go_to(start.bookmark)
            self._read_from(start)
            self._refill(state, waiting)
        except BaseException:
            self._rows = after_failed_load("pack")
            raise

    def _read_from(self, start: Start) -> None:
        """Begin with an empty window at a start, where the source must be."""
        self._window = Window(self._options, start.segment, start.checksum)
        self._starts = Starts(start, self._window)
        samples = self._starts.added_while_reading(self._source)
        segmenter = Segmenter(self._options)
        self._segments = segmenter.segments(samples, start.bookmark["position"], start.segment)
        self._rows = packed_rows(self._segments, self._window, self._options)

    def _refill(self, state: Mapping[str, Any], waiting: set[int]) -> None:
        """Read up to where a state was saved, and keep the segments that waited then."""
        window = self._window
        first, end = window.next_number, state["next_segment"]
        for segment in islice(self._segments, end - first):
            if segment.number in waiting:
                window.add(segment)
            else:
                window.count(segment)
        if window.next_number != end or window.checksum != state["checksum"]:
            raise errors.other_samples()


# Loaders copy and send the state with every batch, so a thousand numbers go as one short text.
def _as_bitmap(numbers: Iterable[int], first: int, end: int) -> str:
    bits = np.zeros(end - first, bool)
    bits[np.fromiter(numbers, np.int64) - first] = True
    return np.packbits(bits).tobytes().hex()


def _from_bitmap(bitmap: str, first: int, end: int) -> set[int]:
    digits = 2 * ((end - first + 7) // 8)
    if end < first or len(bitmap) != digits or not set(bitmap) <= set(string.hexdigits):
        raise malformed("pack", f"state['waiting'] doesn't fit the segments from {first} to {end}")
    bits = np.unpackbits(np.frombuffer(bytes.fromhex(bitmap), np.uint8))
    return set((first + np.flatnonzero(bits)).tolist())
