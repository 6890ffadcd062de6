"""Which samples share a batch in each epoch, and which rank gets it.

Samples are lined up by the most rows that a batch holding them may have, and the line is cut
into batches. Chance only reorders samples that allow equally many rows, so the same cuts serve
every epoch.

Saved states rely on these batches for good. That is why the random numbers come from a
standardized hash and every sort is stable: neither can change with NumPy.
"""

import hashlib
import heapq
import operator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from anybatch._errors import BatchError

Indices = NDArray[np.int64]

# Samples whose lengths are within this share of each other may trade places, so that batches
# vary even if no two lengths are equal. It costs about one percent of padding.
_JITTER = 1 / 32


@dataclass(frozen=True, eq=False)
class Epoch:
    """One rank's batches: each is the part of `order` between a pair of `bounds`."""

    number: int
    order: Indices
    bounds: Indices

    def __len__(self) -> int:
        return len(self.bounds)

    def __getitem__(self, position: int) -> list[int]:
        start, stop = self.bounds[operator.index(position)]
        indices: list[int] = self.order[start:stop].tolist()
        return indices


class Schedule:
    """The batches of all epochs and ranks. Without a seed, nothing is shuffled."""

    def __init__(
        self, widths: Indices, most_rows: Indices, seed: int | None, world_size: int
    ) -> None:
        self._widths = widths
        self._most_rows = most_rows
        self._seed = seed
        self._world_size = world_size
        cuts = _split_for_ranks(_fewest_cuts(most_rows), world_size)
        self._bounds = np.stack([cuts[:-1], cuts[1:]], axis=1)

    def epoch(self, number: int, rank: int) -> Epoch:
        widths: NDArray[np.int64 | np.float64] = self._widths
        bounds = self._bounds
        if self._seed is not None:
            draws = _uniform(f"samples {self._seed} {number}", len(widths))
            widths = widths * (1 + _JITTER * draws)
            draws = _uniform(f"batches {self._seed} {number}", len(bounds))
            bounds = bounds[np.argsort(draws, kind="stable")]
        order = np.lexsort((-widths, self._most_rows))
        return Epoch(number, order, bounds[rank :: self._world_size])


def _uniform(key: str, count: int) -> NDArray[np.float64]:
    """Return numbers in [0, 1) that depend on nothing but the key."""
    words = np.frombuffer(hashlib.shake_128(key.encode()).digest(4 * count), "<u4")
    return words.astype(np.float64) / 2**32


def _fewest_cuts(most_rows: Indices) -> Indices:
    """Return where batches start in the line, and its end.

    Each batch is as large as its first sample allows. No other grouping has fewer batches.
    """
    limits, counts = np.unique(most_rows, return_counts=True)
    cuts, start = [], 0
    for limit, end in zip(limits.tolist(), counts.cumsum().tolist(), strict=True):
        cuts.append(np.arange(start, end, limit))
        start += limit * len(cuts[-1])
    return np.concatenate([*cuts, [len(most_rows)]])


def _split_for_ranks(cuts: Indices, world_size: int) -> Indices:
    """Halve the batches with the most rows until all ranks can have equally many."""
    batches, samples = len(cuts) - 1, int(cuts[-1])
    lacking = -batches % world_size
    if batches + lacking > samples:
        advice = "Allow larger batches (max_elements, max_samples), or make the number of samples"
        if samples < world_size:
            advice = "Use fewer ranks, or make the number of samples"
        raise BatchError(
            f"world_size={world_size} ranks can't get equally many batches: that takes "
            f"{batches + lacking} batches, and there are only {samples} samples.\n"
            f"{advice} a multiple of world_size."
        )
    rows = np.diff(cuts)
    # Sorted, this list is already a heap.
    largest = [(-rows[i], cuts[i]) for i in np.argsort(-rows, kind="stable")[:lacking]]
    middles = []
    for _ in range(lacking):
        minus_rows, start = heapq.heappop(largest)
        stop = start - minus_rows
        middle = (start + stop) // 2
        middles.append(middle)
        heapq.heappush(largest, (start - middle, start))
        heapq.heappush(largest, (middle - stop, middle))
    return np.sort(np.concatenate([cuts, np.array(middles, np.int64)]))
