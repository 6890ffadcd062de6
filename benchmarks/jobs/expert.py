"""What an expert writes: a dataset whose `__getitems__` gathers with NumPy, and checks nothing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.jobs.job import Side


class _Gathering:
    def __init__(self, count: int, gather: Callable[[Any], Any]) -> None:
        self.count, self.gather = count, gather

    def __len__(self) -> int:
        return self.count

    def __getitems__(self, indices: list[int]) -> Any:
        return self.gather(np.fromiter(indices, np.int64, len(indices)))


def gathering(count: int, gather: Callable[[Any], Any]) -> Side:
    """Return the contender whose batch is `gather(rows)`."""
    return Side(_Gathering(count, gather), lambda batch: batch)


class Ragged:
    """Where the rows of a ragged column lie in its flat values."""

    def __init__(self, offsets: Any) -> None:
        self.starts = np.array(offsets[:-1], np.int64)
        self.lengths = np.diff(offsets).astype(np.int64)

    def select(self, rows: Any) -> tuple[Any, Any, Any]:
        """Return the places of some rows' elements, and those rows' offsets and lengths."""
        lengths = self.lengths.take(rows)
        offsets = np.zeros(len(rows) + 1, np.int64)
        lengths.cumsum(out=offsets[1:])
        places = (self.starts.take(rows) - offsets[:-1]).repeat(lengths)
        places += np.arange(len(places))
        return places, offsets, lengths
