"""Columns of lists: a stretch of another column's rows for each row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._errors import BatchError, field_name
from anybatch._kernel import kernel
from anybatch._kernel.sources import Chunks, Sizes
from anybatch._storage.arrays import Arrays
from anybatch._storage.store import (
    Fetched,
    Fields,
    Indirect,
    Nullable,
    Objects,
    Positions,
    Selection,
    Store,
    as_array,
)
from anybatch._trees.kinds import Rows


@dataclass(eq=False)
class Offsets:
    """Where each list lies among the items. The first three are as `kernel.spans` takes them."""

    offsets: Chunks
    sizes: tuple[Any, ...] | None
    items: Sizes
    path: str = ""

    @classmethod
    def of(cls, lengths: Sizes) -> "Offsets":
        """Return the offsets of lists that follow each other."""
        offsets = offsets_of(lengths)
        return cls(Chunks.of([offsets], [len(lengths)]), None, offsets[[0, -1]])

    def __call__(self, rows: Sizes) -> tuple[Sizes, Sizes]:
        found = kernel.spans(self.offsets, self.sizes, self.items, rows)
        if found is None:
            raise damaged(self.path, "offsets")
        return found


@dataclass(eq=False)
class Lists(Store):
    """Lists of another column's rows.

    Attributes:
        inner: The items of all lists.
        spans: Returns the first item and the length of some lists.
        in_records: Whether the items are one field of lists of mappings. Each row is then a list,
            as it would be if the mappings were taken apart.
        size: The length of every list if their type fixes it, and else 0.
    """

    inner: Store
    spans: Callable[[Sizes], tuple[Sizes, Sizes]]
    in_records: bool = False
    size: int = 0

    @property
    def numeric(self) -> bool:
        return self.inner.numeric and not self.in_records

    def values(self, rows: Positions) -> list[Any]:
        starts, lengths = self.spans(as_array(rows))
        items = self.inner.resolved(expanded(starts, lengths))
        together = _together(items) if self.numeric else list(items)
        parts = [together[start:stop] for start, stop in pairwise(offsets_of(lengths).tolist())]
        return list(map(_as_one_array, parts)) if self.numeric else parts


def as_one_value(items: Selection) -> NDArray[Any] | Rows:
    """Return the rows of a numeric column as one array: masked if any is null, or ragged."""
    return _as_one_array(_together(items))


def offsets_of(lengths: Sizes) -> Sizes:
    """Return where each of some lists starts if they follow each other, and where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets


def expanded(starts: Sizes, lengths: Sizes) -> Positions:
    """Return every position in some stretches."""
    if not len(starts):
        return range(0)
    ends = lengths.cumsum()
    jumps = starts - (ends - lengths)
    if (jumps == jumps[0]).all():
        return range(jumps[0], jumps[0] + ends[-1])
    return jumps.repeat(lengths) + np.arange(ends[-1])


def flattened(lists: list[Any]) -> tuple[list[Any], Sizes]:
    """Return the items of Python's lists, and how many each has."""
    return list(chain.from_iterable(lists)), np.fromiter(map(len, lists), np.int64, len(lists))


def python_lists(lists: list[Any]) -> Lists:
    """Return the column of Python's lists."""
    items, lengths = flattened(lists)
    return Lists(Objects(items), Offsets.of(lengths))


def innermost(store: Store) -> Store:
    """Return the column that lies inside any lists, nulls and encodings."""
    return innermost(store.inner) if isinstance(store, Lists | Nullable | Indirect) else store


def fixed_sizes(store: Store) -> tuple[int, ...]:
    """Return the size that a column's type gives its rows on each axis, or 0 where they differ."""
    if isinstance(store, Lists | Nullable | Indirect):
        return (*([store.size] if isinstance(store, Lists) else []), *fixed_sizes(store.inner))
    return store.row_shape if isinstance(store, Arrays) else ()


def as_mapping_of_lists(store: Store) -> Fields | None:
    """Return a column of lists of mappings, however deep, as one of mappings of lists."""
    around: list[Any] = []
    while isinstance(store, Lists | Nullable | Indirect):
        around.append(store)
        store = store.inner
    listed = sum(type(one) is Lists for one in around)
    if not (listed and isinstance(store, Fields) and issubclass(store.container[0], dict)):
        return None

    def in_the_lists(column: Store) -> Store:
        for outer in reversed(around):
            flags = {"in_records": True} if type(outer) is Lists else {}
            column = replace(outer, inner=column, **flags)
        return column

    columns = {key: in_the_lists(column) for key, column in store.columns.items()}
    nones = Fetched(lambda rows: Objects([None] * len(rows)))
    return Fields(store.container, columns, listed, in_the_lists(nones))


def damaged(path: str, what: str) -> BatchError:
    """Return the error for a part of an Arrow array that points outside its buffers."""
    problem = f"has damaged Arrow {what}, which point outside the data"
    return BatchError(f"{field_name(path) if path else 'it'} {problem}", path=path)


def _together(items: Selection) -> Any:
    """Return rows as one array if they have one shape, masked where null, and else in a list."""
    if type(items.store) is not Arrays:
        return list(items)
    taken = items.store.taken(items.rows)
    if items.present is None:
        return taken
    array: Any = np.ma.array(np.zeros((len(items), *taken.shape[1:]), taken.dtype), mask=True)
    array[items.present] = taken
    return array


def _as_one_array(items: Any) -> NDArray[Any] | Rows:
    if isinstance(items, np.ndarray):
        return items if np.ma.is_masked(items) else np.asarray(items)
    is_regular = kernel.types(items) == (np.ndarray,) and len({item.shape for item in items}) == 1
    return np.stack(items) if is_regular else Rows(items)
