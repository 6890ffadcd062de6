"""A column of a table, a selection of its rows, and the columns that only point at others."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._errors import BatchError
from anybatch._kernel.sources import Sizes
from anybatch._trees.containers import Container, rebuild

Positions = range | Sizes  # a range has the step 1
Flags = NDArray[np.bool_]


def as_array(rows: Positions) -> Sizes:
    return np.arange(rows.start, rows.stop, dtype=np.int64) if isinstance(rows, range) else rows


def as_ints(rows: Positions) -> Sequence[int]:
    return rows if isinstance(rows, range) else rows.tolist()


class Store:
    """One column. A subclass either has `values`, or is `resolved` into one that has."""

    @property
    def numeric(self) -> bool:
        """Whether its type says that each row is a NumPy number or array, or else null."""
        return False

    def values(self, rows: Positions) -> list[Any]:
        """Return some rows as they are in samples."""
        return list(self.resolved(rows))

    def resolved(self, rows: Positions) -> "Selection":
        """Return some rows, as those of the store that holds their values."""
        return Selection(self, rows)


class Selection(Sequence[Any]):
    """Some rows of a column. It makes an object for each only if it is looped over.

    Attributes:
        rows: Those in the store. Nulls have none.
        present: If there are nulls, which entries of the selection are not.
    """

    __slots__ = ("present", "rows", "store")

    def __init__(self, store: Any, rows: Positions, present: Flags | None = None) -> None:
        self.store, self.rows, self.present = store, rows, present

    def __len__(self) -> int:
        return len(self.rows if self.present is None else self.present)

    def __getitem__(self, place: Any) -> Any:
        if self.present is not None:
            return list(self)[place]
        if type(place) is slice:
            return Selection(self.store, self.rows[place])
        row = int(self.rows[place])
        return self.store.values(range(row, row + 1))[0]

    def __iter__(self) -> Iterator[Any]:
        values = iter(self.store.values(self.rows))
        if self.present is None:
            return values
        return iter([next(values) if there else None for there in self.present.tolist()])

    def without_nulls(self) -> "Selection":
        return Selection(self.store, self.rows)


@dataclass(eq=False)
class Objects(Store):
    """Any Python objects."""

    items: Any

    def values(self, rows: Positions) -> list[Any]:
        if isinstance(rows, range) and type(self.items) is list and rows.stop <= len(self.items):
            return self.items[rows.start : rows.stop]
        try:
            return [self.items[row] for row in as_ints(rows)]
        except IndexError:
            raise BatchError("a column has lost rows since its Table was made") from None


@dataclass(eq=False)
class Texts(Store):
    """Strings, end to end. A forked worker would copy each Python string that it touches."""

    encoded: bytes
    offsets: Sizes

    def resolved(self, rows: Positions) -> Selection:
        places = as_array(rows)
        spans = zip(self.offsets[places].tolist(), self.offsets[places + 1].tolist(), strict=True)
        texts = [self.encoded[start:stop].decode(errors="surrogatepass") for start, stop in spans]
        return Selection(Objects(texts), range(len(texts)))


@dataclass(eq=False)
class Fields(Store):
    """Containers, as a column for each key.

    Attributes:
        listed: If each row stands for a list of mappings, how many lists deep those lie.
        lacking: For such rows, the column of a key that no mapping has: lists of `None`.
    """

    container: Container
    columns: Mapping[Hashable, Store]
    listed: int = 0
    lacking: Store | None = None

    def values(self, rows: Positions) -> list[Any]:
        parts = [column.values(rows) for column in self.columns.values()]
        by_row = zip(*parts, strict=True) if parts else [()] * len(rows)
        return [rebuild(self.container, dict(zip(self.columns, v, strict=True))) for v in by_row]


@dataclass(eq=False)
class Nullable(Store):
    """Another column, in which some rows are null. `are_present` tells which are not."""

    inner: Store
    are_present: Callable[[Sizes], Flags]

    @property
    def numeric(self) -> bool:
        return self.inner.numeric

    def resolved(self, rows: Positions) -> Selection:
        positions = as_array(rows)
        present = self.are_present(positions)
        places = present.nonzero()[0]
        if len(places) == len(positions):
            return self.inner.resolved(rows)
        found = self.inner.resolved(positions.take(places))
        if found.present is not None:
            present[present] = found.present
        return Selection(found.store, found.rows, present)


@dataclass(eq=False)
class Indirect(Store):
    """The rows of another column that `look_up` names, as in a dictionary's encoding."""

    inner: Store
    look_up: Callable[[Sizes], Sizes]

    @property
    def numeric(self) -> bool:
        return self.inner.numeric

    def resolved(self, rows: Positions) -> Selection:
        return self.inner.resolved(self.look_up(as_array(rows)))


@dataclass(eq=False)
class Fetched(Store):
    """A column that must be read or decoded.

    Attributes:
        fetch: Returns a store of just the rows asked for.
        of_numbers: Whether it is `numeric`.
        row_shape: The shape of each row, if that is known without fetching it.
    """

    fetch: Callable[[Sizes], Store]
    of_numbers: bool = False
    row_shape: tuple[int, ...] | None = None

    @property
    def numeric(self) -> bool:
        return self.of_numbers

    def resolved(self, rows: Positions) -> Selection:
        return self.fetch(as_array(rows)).resolved(range(len(rows)))


def with_nulls(store: Store, present: Flags) -> Store:
    """Return a column that has the rows of another where `present` is true, and else nulls."""
    places = present.cumsum(dtype=np.int64) - 1
    return Nullable(Indirect(store, places.take), present.take)


def mapped(store: Store, convert: Callable[[Any], Any], of_numbers: bool = False) -> Store:
    """Return a column of what a function makes of each row of another."""
    return Fetched(lambda rows: Objects(list(map(convert, store.values(rows)))), of_numbers)
