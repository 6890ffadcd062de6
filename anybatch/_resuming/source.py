"""What `pack` and `prefetch` read from, and finding a place in it again."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, TypedDict

from anybatch._errors import BatchError

# The methods that save and load a state: torch's convention, then Grain's.
_STATE_METHODS = (("state_dict", "load_state_dict"), ("get_state", "set_state"))


class Bookmark(TypedDict):
    """A place in a source."""

    position: int  # how many items lie before it
    states: dict[str, Any]  # there, of whichever has one: the "iterable" and its "iterator"


def iterator_of(name: str, iterable: Any) -> Iterator[Any]:
    """Return an iterator over the argument `name`, or fail if it is no stream of items."""
    if isinstance(iterable, Mapping):
        raise BatchError(f"{name} must be an iterable of {name}, not a mapping")
    try:
        return iter(iterable)
    except TypeError as error:
        raise BatchError(f"{name} must be an iterable of {name}: {error}") from error


class Source(Iterator[Any]):
    """An iterator over the argument `name` that can go back or ahead to a bookmark.

    Attributes:
        position: How many items have been read.
    """

    def __init__(self, name: str, iterable: Iterable[Any]) -> None:
        self._name = name
        self._iterable = iterable
        self._iterator = iterator_of(name, iterable)
        self.position = 0

    def __next__(self) -> Any:
        item = next(self._iterator)
        self.position += 1
        return item

    def has_state(self) -> bool:
        return bool(self._holders())

    def bookmark(self) -> Bookmark:
        """Return the place before the next item."""
        states = {role: _save(holder) for role, holder in self._holders().items()}
        return {"position": self.position, "states": states}

    def check(self, bookmark: Bookmark) -> None:
        """Fail if a bookmark is out of reach, as far as that shows without moving."""
        position, states = bookmark["position"], bookmark["states"]
        if states.keys() != self._holders().keys():
            raise BatchError(
                f"state is from other {self._name}, whose own state was in {_roles(states)} and "
                f"is now in {_roles(self._holders())}\nBuild the {self._name} as before."
            )
        if not states and position < self.position and self._iterable is self._iterator:
            raise BatchError(
                f"state lies before what was already read, and these {self._name} can be read "
                "only once\nLoad it before taking anything."
            )

    def go_to(self, bookmark: Bookmark) -> None:
        """Make the item after a bookmark the next."""
        self.check(bookmark)
        position, states = bookmark["position"], bookmark["states"]
        if not states:
            self._skip_to(position)
            return
        if "iterable" in states:  # it takes effect on the next iterator
            _load(self._iterable, states["iterable"])
            self._iterator = iter(self._iterable)
        if "iterator" in states:
            _load(self._iterator, states["iterator"])
        self.position = position

    def _holders(self) -> dict[str, Any]:
        """Return, by role, whichever of the iterable and its iterator has a state."""
        candidates = {"iterable": self._iterable, "iterator": self._iterator}
        if self._iterable is self._iterator:
            del candidates["iterable"]
        return {role: one for role, one in candidates.items() if _state_methods(one)}

    def _skip_to(self, position: int) -> None:
        if position < self.position:
            self._iterator, self.position = iter(self._iterable), 0
        for _ in islice(self, position - self.position):
            pass
        if self.position < position:
            raise BatchError(
                f"state is from other {self._name}: it lies after {position} of them, and these "
                f"end after {self.position}\nBuild the {self._name} as before."
            )


def _state_methods(holder: Any) -> list[Any]:
    """Return an object's methods that save and load its state, or none."""
    for names in _STATE_METHODS:
        if all(hasattr(holder, name) for name in names):
            return [getattr(holder, name) for name in names]
    return []


# States are copied both ways: a source may go on changing the dict that it gave or was given.
def _save(holder: Any) -> Any:
    save, _ = _state_methods(holder)
    return copy.deepcopy(save())


def _load(holder: Any, state: Any) -> None:
    _, load = _state_methods(holder)
    load(copy.deepcopy(state))


def _roles(roles: Iterable[str]) -> str:
    return " and ".join(f"the {role}" for role in sorted(roles, key=str)) or "nothing"
