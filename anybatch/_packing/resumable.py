"""The iterators of `pack` that can be asked for their state.

A state holds no sample. It has a bookmark in the source from before the oldest segment that waits,
and the numbers of those that wait. Loading it reads them again, and checks what comes back.
"""

import string
from abc import abstractmethod
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple, NoReturn

import numpy as np

from anybatch._errors import BatchError
from anybatch._frameworks import trainers
from anybatch._packing.fields import shown
from anybatch._packing.options import PackOptions
from anybatch._packing.rows import packed_rows
from anybatch._packing.segments import Fields, Segmenter
from anybatch._packing.window import Window
from anybatch._resuming.fingerprint import checksum
from anybatch._resuming.source import Bookmark, Source
from anybatch._resuming.state import malformed, new_state, read_state

# A source's state may be costly, and an old start costs only a longer read on resuming. So starts
# lie this many samples apart, or more if they would take over this share of the time.
_SAMPLES_APART = 1000
_SHARE_OF_TIME = 0.02


class _Start(NamedTuple):
    """A place in the source to read again from."""

    bookmark: Bookmark
    segment: int  # the number of the first segment after it
    checksum: int  # the window's, there


class Rows(Generator[Fields, None, None]):
    """The rows of `pack`, with the methods by which a loader saves and loads their place.

    A dataset that has its own state and yields from these rows hides those methods. Its checkpoints
    would lose the samples in the window, so that is checked as soon as a row has been taken.
    """

    _rows: Generator[Fields, None, None]

    def __init__(self) -> None:
        self._dataset = trainers.stateful_dataset()  # until it is checked
        self._begun = self._was_asked = False

    def send(self, value: None) -> Fields:
        if self._dataset is not None and self._begun:
            self._check_dataset()
        self._begun = True
        return self._rows.send(value)

    def throw(self, *error: Any) -> Fields:
        return self._rows.throw(*error)

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...

    def _check_dataset(self) -> None:
        dataset, self._dataset = self._dataset, None
        if self._was_asked or not trainers.hides(dataset, self):
            return
        dataset.state_dict()  # it may ask for ours
        if not self._was_asked:
            raise _left_out_of(dataset)


class RowsWithoutState(Rows):
    """The rows of a `pack` that was not told whether to resume. They refuse to give a state."""

    def __init__(self, rows: Generator[Fields, None, None]) -> None:
        super().__init__()
        self._rows = rows
        if self._dataset is not None and not trainers.is_read_by_stateful_loader():
            raise _left_out_of(self._dataset)  # nobody will ask the rows for their state

    def send(self, value: None) -> Fields:
        self._begun = True  # no state can include ours, so there is no need to wait for a row
        return super().send(value)

    def state_dict(self) -> dict[str, Any]:
        raise _not_told()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        raise _not_told()


class ResumableRows(Rows):
    """The rows of `pack(resumable=True)`."""

    def __init__(self, source: Source, options: PackOptions) -> None:
        super().__init__()
        self._options, self._source = options, source
        source.open()
        self._read_from(None)

    def state_dict(self) -> dict[str, Any]:
        """Return the place after the last row taken. It fits JSON if the source's state does."""
        self._was_asked = True
        window, start = self._window, _last_needed(self._starts, self._source, self._window)
        return new_state(
            "pack",
            start.bookmark,
            options=self._options.as_json(),
            start=start._asdict(),
            next_segment=window.next_number,
            checksum=window.checksum,
            fingerprint=self._fingerprint(start),
            waiting=_as_bitmap(window.waiting, start.segment, window.next_number),
        )

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from where `state` was saved.

        Raises:
            BatchError: The state has an unknown version, or is for other options or samples.
        """
        state = read_state(state, "pack")
        _check_options(state["options"], self._options.as_json())
        start = _Start(*(state["start"][name] for name in _Start._fields))
        waiting = _from_bitmap(state["waiting"], start.segment, state["next_segment"])
        self._source.check(start.bookmark)
        try:
            self._source.go_to(start.bookmark)
            self._source.open()
            self._read_from(start)
            self._refill(state, start, waiting)
        except BaseException:
            self._rows = (_lost_place() for _ in range(1))  # to end would look like an epoch
            raise

    def _read_from(self, start: _Start | None) -> None:
        """Begin with an empty window where the source is: at a start, or else at its beginning."""
        window = self._window = Window(self._options, *(start[1:] if start else ()))
        self._starts = deque([start] if start else [])
        samples = _adding_starts(self._starts, self._source, window)
        segmenter = Segmenter(self._options)
        self._segments = segmenter.segments(samples, self._source.position, window.next_number)
        self._rows = packed_rows(self._segments, window, self._options)

    def _refill(self, state: Mapping[str, Any], start: _Start, waiting: set[int]) -> None:
        """Read up to where a state was saved, and keep the segments that waited then."""
        window, end = self._window, state["next_segment"]
        for segment in islice(self._segments, end - start.segment):
            if segment.number in waiting:
                window.add(segment)
            else:
                window.count(segment)
        if window.next_number != end or window.checksum != state["checksum"]:
            raise self._source.differs("read again, they differ in their number or lengths")
        compared = self._source.compares and state["fingerprint"] is not None
        if compared and self._fingerprint(start) != state["fingerprint"]:
            raise self._source.differs("read again, they have other contents")

    def _fingerprint(self, start: _Start) -> int:
        """Return the fingerprint of the last segments that a resume from `start` reads again."""
        mark = 0
        for segment in self._window.latest:
            if segment.number >= start.segment:
                mark = checksum(segment.fields.values(), mark)
        return mark


def _adding_starts(starts: deque[_Start], source: Source, window: Window) -> Iterator[Any]:
    """Yield the source's samples, which are for the window, and add a start now and then."""
    _last_needed(starts, source, window)
    due_position, due_time = source.position + _SAMPLES_APART, 0.0
    for sample in source:
        yield sample
        if source.position == due_position:
            due_position += _SAMPLES_APART
            now = perf_counter()
            if now >= due_time:
                starts.append(_Start(source.bookmark(), window.next_number, window.checksum))
                _last_needed(starts, source, window)
                due_time = now + (perf_counter() - now) / _SHARE_OF_TIME


def _last_needed(starts: deque[_Start], source: Source, window: Window) -> _Start:
    """Return the latest start before all the segments that wait, and drop the earlier ones."""
    if not starts:  # nothing has been read yet
        starts.append(_Start(source.bookmark(), 0, 0))
    oldest = next(iter(window.waiting), window.next_number)
    while len(starts) > 1 and starts[1].segment <= oldest:
        starts.popleft()
    return starts[0]


def _check_options(saved: Mapping[str, Any], options: Mapping[str, Any]) -> None:
    changes = [
        f"  {name} was {shown(saved.get(name))} and is now {shown(options.get(name))}\n"
        for name in {**saved, **options}
        if saved.get(name) != options.get(name)
    ]
    if changes:
        raise BatchError(
            f"state is from a pack with other options\n{''.join(changes)}"
            "Pack as before, or leave the state and start anew."
        )


def _not_told() -> BatchError:
    return BatchError(
        "pack was asked for its state, but not told whether it is resumable\n"
        "  resumable=True    keeps the samples that it has read ahead. Choose it for a new run: "
        "StatefulDataLoader starts over from a checkpoint that was saved without it. If the "
        "dataset keeps its own place, move its state_dict and load_state_dict to the samples.\n"
        "  resumable=False   has no state. That is right only where the run is resumed by reading "
        "from the start: a dataset that keeps its own place loses what was read ahead."
    )


def _left_out_of(dataset: object) -> BatchError:
    return BatchError(
        f"the state of {type(dataset).__name__} leaves out the samples that pack has read ahead, "
        "so resuming would lose them\n"
        "Return pack(samples, ..., resumable=True) from __iter__, and don't yield from it. Move "
        "state_dict and load_state_dict to the samples, whose state pack then saves.\n"
        "If the dataset resumes by reading from its start, or never resumes, give resumable=False."
    )


def _lost_place() -> NoReturn:
    raise BatchError("this pack lost its place when a state failed to load: make a new one")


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
