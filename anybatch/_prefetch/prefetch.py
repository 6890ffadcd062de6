"""Moving batches to their target ahead of the step that needs them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, TypeVar, cast

from anybatch._errors import BatchError
from anybatch._frameworks import trainers
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import resolve
from anybatch._options.arguments import one_of, whole_number
from anybatch._prefetch.move import Take, move_batch
from anybatch._prefetch.read_ahead import ReadAhead
from anybatch._resuming.fingerprint import checksum, fingerprint, nodes_of
from anybatch._resuming.source import Bookmark, Source
from anybatch._resuming.state import malformed, new_state, read_state
from anybatch._trees.stopping import stopped

T = TypeVar("T")


def prefetch(
    batches: Iterable[Any],
    to: Any,
    size: int = 2,
    *,
    fingerprint: bool = True,
) -> "Prefetcher":
    """Return a loader of batches whose arrays are already on their way to a target.

    A thread reads and moves batches while the step runs, under the framework's settings as they
    are at this call. Containers keep their class. Values are checked before they are narrowed, and
    what the target can't hold stays NumPy. torch copies to a GPU on a stream of its own, and a
    batch is safe on the stream that takes it.

    Args:
        batches: Batches of any framework's arrays, such as a loader. They are not copied, so the
            source must not overwrite one that it has yielded.
        to: As for a `Batcher`: a name, an `Adapter` or an array API namespace.
        size: How many batches to keep ready.
        fingerprint: On resuming, check that `batches` come back with the same contents. Turn it
            off where they change at random, as under augmentation.

    Returns:
        An iterator that can be looped over once for each pass, with `len`, `close`, `state_dict`
        and `load_state_dict`, and Grain's `get_state` and `set_state`.

    Raises:
        BatchError: An option is invalid. An error of a batch or of the source comes in its turn.

    Examples:
        >>> from anybatch import batch
        >>> for made in prefetch([batch([[1, 2], [3, 4]])], "numpy"):
        ...     print(made.shape)
        (2, 2)
    """
    size = whole_number("size", size, 1)
    one_of("fingerprint", fingerprint, (False, True))
    trainers.check_prefetch(batches)
    return Prefetcher(_Mover(Source("batches", batches, fingerprint), resolve(to)), size)


class _Place(NamedTuple):
    """Where a run stands. Resuming reads the batches from `bookmark` to `taken` again."""

    bookmark: Bookmark  # before the last batch, or at the start of a source that has no state
    taken: int  # batches in this pass
    fingerprint: int  # of those after the bookmark


class _Mover:
    """The thread's work. It doesn't refer to the `Prefetcher`, which would outlive a `break`."""

    def __init__(self, source: Source, target: Adapter) -> None:
        self.source, self.target = source, target
        self.first: _Place | None = None  # before the first batch that was read
        self.latest: _Place | None = None  # after the last one, within a pass

    def start(self) -> _Place:
        """Return the place before the next batch."""
        if self.latest is None or self.source.has_state():
            self.source.open()
            self.latest = _Place(self.source.bookmark(), self.source.position, 0)
        self.first = self.first or self.latest
        return self.latest

    def next_batch(self) -> tuple[Any, Take, _Place] | None:
        """Return the next batch, moved, with the place after it. At the end, return `None`."""
        bookmark, _, before = self.start()
        for batch in islice(self.source, 1):
            nodes = nodes_of(batch)
            mark = checksum([node for _, node in nodes], before) if self.source.compares else 0
            self.latest = _Place(bookmark, self.source.position, mark)
            return *move_batch(batch, nodes, self.target), self.latest
        return None


class Prefetcher(Iterator[Any]):
    """The batches of `prefetch`. Closing it, or letting go of it, ends its thread."""

    def __init__(self, mover: _Mover, size: int) -> None:
        self._reader: ReadAhead[tuple[Any, Take, _Place]] | None = None
        self._mover, self._source, self._size = mover, mover.source, size
        read = mover.target.with_settings(mover.next_batch)
        self._read = lambda: _without_stopping(read)
        self._place: _Place | None = None  # after the last batch taken
        self._ended = False  # whether the end of this pass has been seen
        self._in_loop = False  # whether a loop has taken a batch of this pass
        self._had_batches = False  # whether the previous pass had any
        self._halted = ""  # why no more batches can be taken

    def __iter__(self) -> Iterator[Any]:
        """Return the rest of this pass, or after its end a new one."""
        if self._loop_took_all():
            next(self, None)
        anew = trainers.wants_new_pass(self._source.iterable, self._in_loop)
        if anew and not (self._ended or self._source.is_iterator):
            self._end_pass()
        if self._ended:
            self._source.rewind()
            self._ended, self._mover.latest = False, None
        return self._rest_of_pass()

    def __next__(self) -> Any:
        if self._halted:
            raise BatchError(f"this prefetch {self._halted}: make a new one, or load a state")
        if not self._ended:
            try:
                if taken := self._take():
                    batch, self._place = taken
                    return batch
            except BaseException:
                self._halt("has stopped at an error")
                raise
        raise StopIteration

    def __len__(self) -> int:
        return len(cast(Sized, self._source.iterable))

    def __bool__(self) -> bool:
        return True  # also where the source has no length

    def __del__(self) -> None:
        self._stop_reading()

    def close(self) -> None:
        """End the thread, and let go of the source's iterator. The state can still be saved."""
        self._halt("is closed")

    def state_dict(self) -> dict[str, Any]:
        """Return the place after the last batch taken. It fits JSON if the source's state does."""
        place = self._place or self._mover.first or self._mover.start()
        return new_state("prefetch", place.bookmark, **place._asdict())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from where `state` was saved.

        Raises:
            BatchError: The state has an unknown version, or the batches don't come back the same.
        """
        state = read_state(state, "prefetch")
        source, bookmark, taken = self._source, state["bookmark"], state["taken"]
        again = taken - bookmark["position"]
        if again < 0:
            raise malformed("prefetch", "state['taken'] lies before its bookmark")
        if again and source.compares and not state["fingerprint"]:
            raise BatchError(
                "state has no fingerprint to show that the batches come back the same: they held "
                "no values on the host, or it was saved with fingerprint=False\n"
                "If they do come back in the same order, give fingerprint=False."
            )
        self._stop_reading()
        self._halted = "lost its place when a state failed to load"  # unless all below succeeds
        source.go_to(bookmark)
        mark = 0
        if again:
            source.open()
            for batch in islice(source, again):
                mark = fingerprint(batch, mark) if source.compares else 0
        if source.position < taken:
            raise source.differs(f"it lies after {taken}, and these end after {source.position}")
        if again and source.compares and mark != state["fingerprint"]:
            raise source.differs("read again, they have other contents")
        self._place = self._mover.latest = _Place(bookmark, taken, mark)
        self._halted, self._ended, self._in_loop, self._had_batches = "", False, False, False

    get_state = state_dict
    set_state = load_state_dict

    def _rest_of_pass(self) -> Iterator[Any]:
        with suppress(StopIteration):
            while True:
                batch = next(self)
                self._in_loop = True
                yield batch

    def _loop_took_all(self) -> bool:
        """Tell whether a loop left off after `len` batches, as trainers do, and none is left."""
        if not (self._in_loop and self._reader and self._place):
            return False
        try:
            return self._place.taken == len(self) and self._reader.at_end()
        except TypeError:
            return False

    def _take(self) -> tuple[Any, _Place] | None:
        if self._reader is None:
            self._source.open()  # here, so that a loader starts its workers from this thread
            self._reader = ReadAhead(self._read, self._size)
        try:
            moved = self._reader.take()
        except Exception:
            with suppress(BatchError):  # this error says more
                self._tell_other_processes()
            raise
        if moved is None:
            self._tell_other_processes()
            self._end_pass()
            return None
        batch, wait, place = moved
        _without_stopping(wait)
        return batch, place

    def _tell_other_processes(self) -> None:
        """Tell the other processes that this one has no batch. All raise, unless all have ended."""
        if self._mover.target.spans_processes:
            _, wait = self._mover.target.shard_ahead([], [])
            wait()

    def _end_pass(self) -> None:
        self._stop_reading()
        source = self._source
        if self._had_batches and not source.position:
            raise BatchError(
                "the batches can be read only once, so there is no second pass\n"
                "Give prefetch a loader or a list, or make a new prefetch for each pass."
            )
        self._ended, self._in_loop, self._had_batches = True, False, source.position > 0
        if not source.is_iterator:
            source.rewind()
            self._place = _Place(source.bookmark(), 0, 0)

    def _halt(self, why: str) -> None:
        self._halted = why
        self._stop_reading()
        if not self._source.is_iterator:
            self._source.rewind()

    def _stop_reading(self) -> None:
        if self._reader:
            self._reader.stop()
            self._reader = None


def _without_stopping(function: Callable[[], T]) -> T:
    """Call what runs an adapter's code. Only the source may end the batches."""
    try:
        return function()
    except StopIteration as error:
        raise stopped("moving a batch") from error
