"""Moving batches to their target ahead of the step that needs them."""

from collections.abc import Callable, Generator, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

from anybatch._errors import BatchError
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import resolve
from anybatch._options.arguments import whole_number
from anybatch._prefetch.move import move_batch
from anybatch._prefetch.read_ahead import read_ahead
from anybatch._resuming.source import Bookmark, Source
from anybatch._resuming.state import after_failed_load, check_state, header
from anybatch._trees.stopping import stopped

T = TypeVar("T")
# A batch, what its taker must call first, and the place after it.
_Moved = tuple[Any, Callable[[], None], Bookmark | Exception]


def prefetch(batches: Iterable[Any], to: Any, size: int = 2) -> "Prefetcher":
    """Yield batches whose arrays are already on their way to a target.

    A thread reads and moves batches while the step runs, under the framework's settings as they
    are at this call. Containers keep their class. Values are checked before they are narrowed, and
    what the target can't hold stays NumPy. In a per-sample list, only the target's own arrays move.
    torch copies to a GPU on a stream of its own, and a batch is safe on the stream that takes it.

    Args:
        batches: Batches of any framework's arrays, such as a loader. They are not copied, so the
            source must not overwrite one that it has yielded.
        to: As for a `Batcher`: a name, an `Adapter` or an array API namespace.
        size: How many batches to keep ready.

    Returns:
        A generator with `state_dict` and `load_state_dict`. The state is as of the last batch
        taken, and includes that of `batches`. If they have none, resuming reads them again from
        their start.

    Raises:
        BatchError: An option is invalid. An error of a batch or of the source comes in its turn.

    Examples:
        >>> from anybatch import batch
        >>> for made in prefetch([batch([[1, 2], [3, 4]])], "numpy"):
        ...     print(made.shape)
        (2, 2)
    """
    size = whole_number("size", size, 1)
    target = resolve(to)
    return Prefetcher(Source("batches", batches), target, size)


class _Input(NamedTuple):
    """What it takes to read ahead from another place."""

    source: Source
    read: Callable[[], Any]
    size: int


class Prefetcher(Generator[Any, None, None]):
    """The batches of `prefetch`. Closing it, or letting go of it, ends its thread."""

    def __init__(self, source: Source, target: Adapter, size: int) -> None:
        # The thread must hold no reference to this object, which would then outlive a `break`.
        read = partial(_next_batch, target.with_settings(partial(_read_and_move, source, target)))
        self._input: _Input | None = _Input(source, read, size)  # until the end
        self._bookmark = _bookmark_or_error(source)
        self._batches = read_ahead(read, size)

    def send(self, value: None) -> Any:
        try:
            made, take, bookmark = self._batches.send(value)
            _without_stopping(take)
        except BaseException:
            self._input = None
            self._batches.close()
            raise
        self._bookmark = bookmark
        return made

    def throw(self, *error: Any) -> Any:
        self._input = None
        self._batches.close()  # or the error's traceback would hold the source
        return self._batches.throw(*error)

    def state_dict(self) -> dict[str, Any]:
        """Return the place after the last batch taken. It fits JSON if the source's state does."""
        if isinstance(self._bookmark, Exception):
            raise self._bookmark
        return header("prefetch") | {"bookmark": self._bookmark}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from where `state` was saved.

        Raises:
            BatchError: The state has an unknown version, or is for another source.
        """
        check_state(state, "prefetch", ["bookmark"])
        if self._input is None:
            raise BatchError("this prefetch has ended: load the state into a new one")
        source, read, size = self._input
        self._batches.close()
        self._batches = after_failed_load("prefetch")  # unless the next line succeeds
        source.go_to(state["bookmark"])
        self._bookmark = state["bookmark"]
        self._batches = read_ahead(read, size)


def _read_and_move(source: Source, target: Adapter) -> _Moved | None:
    """Return the next batch, moved, or `None` if the source has ended."""
    try:
        made = next(source)
    except StopIteration:
        return None
    bookmark = _bookmark_or_error(source)
    moved, take = move_batch(made, target)
    return moved, take, bookmark


def _next_batch(read_and_move: Callable[[], _Moved | None]) -> _Moved:
    moved = _without_stopping(read_and_move)
    if moved is None:
        raise StopIteration
    return moved


def _without_stopping(function: Callable[[], T]) -> T:
    """Call what runs an adapter's code. Only the source may end the batches."""
    try:
        return function()
    except StopIteration as error:
        raise stopped("moving a batch") from error


def _bookmark_or_error(source: Source) -> Bookmark | Exception:
    """A source that fails to give its state is no matter to a run that never asks for one."""
    try:
        return source.bookmark()
    except Exception as error:
        return error.with_traceback(None)  # which would hold the source
