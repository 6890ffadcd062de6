"""A sequence of samples that is stored as columns."""

import operator
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, SupportsIndex, overload

import numpy as np
from numpy.typing import NDArray

from anybatch._frameworks.lookup import to_host
from anybatch._kernel import kernel
from anybatch._kernel.sources import Sizes
from anybatch._storage.store import Indirect, Positions, Selection, Store, as_array
from anybatch._tables.copying import copied_into_columns
from anybatch._tables.lengths import lengths_at
from anybatch._tables.opening import check_plain, opened
from anybatch._tables.sending import by_name

_AT_A_TIME = 1024  # rows that a loop makes at once


class Table(Sequence[Any]):
    """A dataset of columns, from which a `Batcher` gathers rows without making an object for each.

    `table[i]` is a sample. A slice or a sequence of indices gives a table of those rows. Nothing
    is copied or read when a table is made, so later writes to an array show in later batches.

    Args:
        source: A mapping or tuple of columns, nested or not; an Arrow, polars or pandas table; a
            `datasets.Dataset`; a `TensorDataset`; or a `TensorDict`.

    Raises:
        BatchError: The source is no table, or its columns differ in length.
    """

    __module__ = "anybatch"

    _source: Any  # what a pickle holds
    _store: Store
    _rows: Positions

    def __init__(self, source: Any) -> None:
        if isinstance(source, Table):
            check_plain(source, Table)
            vars(self).update(vars(source))
            return
        self._source, self._store, count = opened(source)
        self._rows = range(count)

    def __init_subclass__(cls) -> None:
        if "__getitem__" in vars(cls):  # a loader and a loop must not get around it
            for name, by_row in (("__getitems__", None), ("__iter__", Sequence.__iter__)):
                setattr(cls, name, vars(cls).get(name, by_row))

    @classmethod
    def from_samples(cls, samples: Iterable[Any]) -> "Table":
        """Read any samples once, and copy their numbers and arrays into columns."""
        store, count = copied_into_columns(samples)
        return _table(store, store, range(count))

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: SupportsIndex, /) -> Any: ...
    @overload
    def __getitem__(self, indices: slice | Sequence[int], /) -> "Table": ...
    def __getitem__(self, index: Any, /) -> Any:
        if isinstance(index, slice):
            rows = self._rows[index]
            if isinstance(rows, range) and (rows.step != 1 or not rows):
                rows = np.arange(rows.start, rows.stop, rows.step, dtype=np.int64)
            return _table(self._source, self._store, rows)
        if isinstance(index, str):
            raise IndexError(f"a table gives rows, not a column such as {index!r}")
        if isinstance(index, Sized) and getattr(index, "ndim", 1) > 0:
            return Table.__getitems__(self, index)
        place = operator.index(index)
        self._check_range(place, place)
        row = int(self._rows[place])
        return self._store.values(range(row, row + 1))[0]

    def __getitems__(self, indices: Any) -> "Table":
        """Return the table of some rows. torch's `DataLoader` asks for a batch in this way."""
        places = _as_integers(indices)
        if len(places):
            (least,), (most,) = kernel.extremes(places[:, None])
            self._check_range(least, most)
            if least < 0:
                places %= len(self)
        rows = self._rows
        if isinstance(rows, range):
            return _table(self._source, self._store, places + rows.start if rows.start else places)
        return _table(self._source, self._store, rows.take(places))

    def __iter__(self) -> Iterator[Any]:
        for first in range(0, len(self), _AT_A_TIME):
            yield from self._store.values(self._rows[first : first + _AT_A_TIME])

    def lengths(self, path: str, axis: int = 0) -> NDArray[np.int64]:
        """Return each row's length on one axis of a field, as `BudgetSampler` takes them.

        A null has the length 0. No values are read, unless the column is one of Python's objects.
        """
        return lengths_at(self._store, self._rows, str(path), operator.index(axis))

    def __repr__(self) -> str:
        return f"<Table of {len(self)} rows>"

    def __copy__(self) -> "Table":
        copy = type(self).__new__(type(self))
        vars(copy).update(vars(self))  # the state for a pickle has only the names of files
        return copy

    def __getstate__(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name != "_store"}
        return own | {"_source": by_name(self._source)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._store = self._source if isinstance(self._source, Store) else opened(self._source)[1]

    def _check_range(self, least: int, most: int) -> None:
        if least < -len(self._rows) or most >= len(self._rows):
            index = most if most >= len(self) else least
            raise IndexError(f"index {index} is out of range for a table of {len(self)} rows")


def selection_of(*tables: Any) -> Selection | None:
    """Return the rows of some tables in turn, if they are all parts of one."""
    first = tables[0]
    if type(first) is Table and len(tables) == 1:
        rows = first._rows
    elif all(type(table) is Table and table._store is first._store for table in tables):
        rows = np.concatenate([as_array(table._rows) for table in tables])
    else:
        return None
    store = first._store  # a shuffled `datasets.Dataset` only points at the rows of its columns
    return store.resolved(rows) if type(store) is Indirect else Selection(store, rows)


def _table(source: Any, store: Store, rows: Positions) -> Table:
    table = Table.__new__(Table)
    table._source, table._store, table._rows = source, store, rows
    return table


def _as_integers(indices: Any) -> Sizes:
    """Return indices in an array of their own."""
    (array,) = kernel.read_numbers([indices])
    if array is None:
        array = np.array(to_host(indices))
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        found = f"{array.dtype} of shape {array.shape}"
        advice = ". For a mask, write table[np.flatnonzero(mask)]" if array.dtype == bool else ""
        raise IndexError(
            f"a table's indices must be a flat sequence of integers, not {found}{advice}"
        )
    if array.dtype.kind == "u" and array.size and array.max() > np.iinfo(np.int64).max:
        raise IndexError(f"index {array.max()} is out of range for any table")
    return array.astype(np.int64, copy=False)
