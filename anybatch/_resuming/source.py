"""What `pack` and `prefetch` read from, and finding a place in it again."""

from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from copy import deepcopy
from itertools import chain, islice
from typing import Any, NotRequired, TypedDict
from weakref import WeakKeyDictionary

from anybatch._errors import BatchError
from anybatch._resuming.fingerprint import fingerprint

# The methods that save and load a state: torch's convention, then Grain's.
_STATE_METHODS = (("state_dict", "load_state_dict"), ("get_state", "set_state"))

# For each iterable that a state was loaded into: its earlier state, and the fingerprint of the
# first item after the loaded place. If a new pass starts with that item, the earlier state is put
# back. Another `pack` may read that pass.
_Undo = list[tuple[Any, int | None]]
_undos: WeakKeyDictionary[Any, _Undo] = WeakKeyDictionary()

# Whether a source is being asked for its state by its reader, which allows for what it has read.
reader_is_asking = ContextVar("reader_is_asking", default=False)


class Bookmark(TypedDict):
    """A place in a pass over a source."""

    position: int  # how many items lie before it
    states: Any  # there, of the "iterable" and the "iterator"; or the error from asking for them
    first: NotRequired[int | None]  # the fingerprint of the item after it, or None at the end


def check_iterable(name: str, iterable: Any) -> None:
    """Fail unless the argument `name` is a stream of items."""
    is_stream = hasattr(iterable, "__iter__") or hasattr(iterable, "__getitem__")
    if isinstance(iterable, Mapping) or not is_stream:
        raise BatchError(f"{name} must be an iterable of {name}, not a {type(iterable).__name__}")


class Source(Iterator[Any]):
    """Passes over the argument `name`, which can go back or ahead to a bookmark.

    An iterable's own state has two faults that are allowed for here, as `datasets` shows them. It
    may tell of the previous pass until this one has yielded an item. And once loaded, it may hold
    for every later pass too. Both show in a pass's first item, and are undone by loading the state
    that the iterable had before.

    Attributes:
        position: How many items of this pass have been read.
        is_iterator: Whether the iterable has proved to be its own iterator.
    """

    def __init__(self, name: str, iterable: Iterable[Any], compares: bool) -> None:
        check_iterable(name, iterable)
        self.name, self.iterable, self.compares = name, iterable, compares
        self.is_iterator = False
        try:
            self._undo = _undos.setdefault(iterable, [])
        except TypeError:  # it can't be a key, as a list can't
            self._undo = []
        self.rewind()

    def rewind(self) -> None:
        """Let go of this pass. `open` begins the next."""
        self.position = 0
        self._items: Any = None
        self._peeked: Bookmark | None = None
        self._holders = _with_state(iterable=self.iterable)

    def open(self) -> None:
        """Begin a pass, unless one is under way."""
        if self._items is None:
            self._items = iter(self.iterable)
            self.is_iterator = self._items is self.iterable
            iterable = None if self.is_iterator else self.iterable
            self._holders = _with_state(iterable=iterable, iterator=self._items)

    def __next__(self) -> Any:
        item = next(self._items)
        self.position += 1
        return item

    def has_state(self) -> bool:
        return bool(self._holders)

    def bookmark(self) -> Bookmark:
        """Return the place before the next item."""
        if self._peeked and self._peeked["position"] == self.position:
            return self._peeked
        try:
            here: Bookmark = {"position": self.position, "states": self._save()}
        except Exception as error:  # no matter to a run that never asks for its state
            return {"position": self.position, "states": error.with_traceback(None)}
        if self.position or self._items is None or "iterable" not in self._holders:
            return here
        here = self._peek(here)
        if self._undo:
            states, first = self._undo.pop()
            if here["first"] == first:
                return self._start_from(states)
        return here

    def check(self, bookmark: Bookmark) -> None:
        """Fail if a bookmark is out of reach, as far as that shows without moving."""
        position, states = bookmark["position"], bookmark["states"]
        if position or "first" in bookmark or "iterator" in states:  # it lies inside a pass
            self.open()
            if self._holders and states.keys() != self._holders.keys():
                self._save()  # a source that has no state to give says why
                raise self.differs(
                    f"their own state was in {sorted(states) or 'nothing'} and is now in "
                    f"{sorted(self._holders)}"
                )
        if self.is_iterator and not (states and self._holders) and position < self.position:
            raise BatchError(
                f"state lies before what was already read, and these {self.name} can be read "
                "only once\nLoad it before taking anything."
            )

    def go_to(self, bookmark: Bookmark) -> None:
        """Make the item after a bookmark the next. Without a state, that takes reading up to it."""
        self.check(bookmark)
        position, states = bookmark["position"], bookmark["states"]
        if not (states and self._holders):
            self._skip_to(position)
            return
        own = self._save() if "iterable" in states else None
        self._load(states)
        self.position = position
        self._undo.clear()
        if "first" in bookmark:
            self.open()
            found = self._same_first(self.bookmark(), bookmark)
            if not (found or self._same_first(self._start_from(own), bookmark)):
                raise self.differs("they begin with another item")
        elif own and position:
            self.open()
            self._undo.append((own, self._peek(bookmark)["first"]))
        elif own:  # between passes. The next begins later, so that the user can set its epoch
            self._undo.append((own, None))

    def differs(self, how: str) -> BatchError:
        """Return the error for a source that doesn't come back as it was."""
        name = self.name
        return BatchError(
            f"state is from other {name}: {how}\n"
            f"Build the {name} as before, with the same seed and epoch. A loader that shuffles "
            "needs a state of its own: use torchdata's StatefulDataLoader.\n"
            "If their own state loses items, as that of a shuffle buffer does, hide it, and they "
            f"are read from their start: (one for one in {name}).\n"
            "If they are the same but for random changes, such as augmentation, give "
            "fingerprint=False."
        )

    def _same_first(self, one: Bookmark, other: Bookmark) -> bool:
        first, expected = one["first"], other["first"]
        return first == expected if self.compares else (first is None) == (expected is None)

    def _peek(self, here: Bookmark) -> Bookmark:
        """Return this place with the fingerprint of the next item, which stays the next."""
        ahead = list(islice(self._items, 1))
        self._items = chain(ahead, self._items if ahead else ())
        self._peeked = {**here, "first": fingerprint(ahead[0]) if ahead else None}
        return self._peeked

    def _start_from(self, states: Any) -> Bookmark:
        self._load(states)
        self.open()
        return self.bookmark()

    # States are copied both ways: a source may go on changing the dict that it gave or was given.
    def _save(self) -> dict[str, Any]:
        token = reader_is_asking.set(True)
        try:
            return {role: deepcopy(save()) for role, (save, _) in self._holders.items()}
        finally:
            reader_is_asking.reset(token)

    def _load(self, states: Mapping[str, Any]) -> None:
        if "iterable" in states:  # it takes effect on the next pass
            self._holders["iterable"][1](deepcopy(states["iterable"]))
            self.rewind()
        if "iterator" in states:
            self.open()
            self._holders["iterator"][1](deepcopy(states["iterator"]))

    def _skip_to(self, position: int) -> None:
        if position < self.position:
            self.rewind()
        if position:
            self.open()
            for _ in islice(self, position - self.position):
                pass
        if self.position < position:
            raise self.differs(f"it lies after {position}, and these end after {self.position}")


def _with_state(**candidates: Any) -> dict[str, list[Any]]:
    """Return the methods that save and load a state, for each candidate that has them."""
    return {
        role: [getattr(one, name) for name in names]
        for role, one in candidates.items()
        for names in reversed(_STATE_METHODS)
        if all(hasattr(one, name) for name in names)
    }
