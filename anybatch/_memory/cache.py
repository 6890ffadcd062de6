"""A cache that is bounded in entries and in bytes."""

from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

_MOST_ENTRIES = 32
_MOST_BYTES = 8 << 20


class Cache(Generic[T]):
    """Forgets its oldest entries first.

    It has no lock that a fork could leave held: a writer replaces the whole dict, so that at worst
    one thread's entry is lost.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[T, int]] = {}

    def get(self, key: Hashable) -> T | None:
        entry = self._entries.get(key)
        return None if entry is None else entry[0]

    def put(self, key: Hashable, value: T, size: int) -> None:
        """Remember a value that takes `size` bytes, unless that alone is too much."""
        if size > _MOST_BYTES:
            return
        entries = {**self._entries, key: (value, size)}
        total = sum(size for _, size in entries.values())
        while len(entries) > _MOST_ENTRIES or total > _MOST_BYTES:
            _, freed = entries.pop(next(iter(entries)))
            total -= freed
        self._entries = entries
