"""Refusing samples that would take far more to read than they take themselves.

A list or dict that holds one object many times is small, but is read once for each time.
"""

from typing import Any

from anybatch._columns import errors
from anybatch._columns.columns import Holders
from anybatch._kernel import kernel
from anybatch._memory.limit import machine_memory
from anybatch._options.sites import Site
from anybatch._trees.paths import MAX_FIELDS, MAX_GAPS

_BYTES_PER_NUMBER = 8
_BYTES_PER_LIST = 200  # an array's own, and its place in a nest
# However small the batch must be, this much may be read: a cast or a cut may shrink it.
LEAST_ROOM = 256 << 20


class Room:
    """What is left of the limits in one call."""

    __slots__ = ("_bytes", "_fields", "_gaps")

    def __init__(self, max_bytes: int | None) -> None:
        self._bytes = machine_memory() if max_bytes is None else max(max_bytes, LEAST_ROOM)
        self._fields, self._gaps = MAX_FIELDS, MAX_GAPS

    def take_fields(self, site: Site, count: int) -> None:
        """Count the children of the container at a site."""
        self._fields -= count
        if self._fields < 0:
            raise errors.too_many_fields(site.path)

    def take_gaps(self, site: Site, count: int) -> None:
        """Count the times that a sample lacks a key of the container at a site."""
        self._gaps -= count
        if self._gaps < 0:
            raise errors.too_many_gaps(site.path)

    def take_plain_lists(self, values: list[Any]) -> bool:
        """Count lists by their first rows, which is quick, and tell whether they fit."""
        return self.take_items(kernel.count_numbers(values))

    def take_items(self, count: int) -> bool:
        """Count the items of lists that are to be read, and tell whether they fit."""
        fits = _BYTES_PER_NUMBER * count <= self._bytes
        if fits:
            self._bytes -= _BYTES_PER_NUMBER * count
        return fits

    def take_lists(self, site: Site, values: list[Any], holders: Holders) -> None:
        """Count any values that may be lists of numbers or arrays. They must hold no cycle."""
        sizes = list(map(bytes_to_read, values))
        if sum(sizes) > self._bytes:
            largest = holders.indices[sizes.index(max(sizes))]
            raise errors.lists_too_large(site.path, sum(sizes), largest)
        self._bytes -= sum(sizes)


def bytes_to_read(value: Any, known: dict[int, int] | None = None) -> int:
    """Return about what it takes to read a nest of lists, looking at each distinct list once."""
    if not isinstance(value, list | tuple):
        return 0
    known = {} if known is None else known
    if id(value) not in known:
        nested = any(issubclass(cls, list | tuple) for cls in kernel.types(list(value)))
        inner = sum(bytes_to_read(item, known) for item in value) if nested else 0
        known[id(value)] = _BYTES_PER_LIST + _BYTES_PER_NUMBER * len(value) + inner
    return known[id(value)]
