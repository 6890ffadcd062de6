"""Which samples share a batch in each epoch, and in what order the batches come.

The samples are put in one order, the *line*, which is cut into batches. The cuts are the same in
every epoch, and so is the number of batches. The line and the order of the batches are random.

Saved states rely on these batches for good. That is why the random numbers come from a
standardized hash and every sort is stable: neither can change with NumPy.
"""

import hashlib
import heapq
import operator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from anybatch._errors import BatchError

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Chance:
    """The random numbers of one epoch."""

    seed: int
    epoch: int

    def uniform(self, purpose: str, count: int) -> NDArray[np.float64]:
        """Return numbers in [0, 1) that depend only on the seed, the epoch and the purpose."""
        key = f"{purpose} {self.seed} {self.epoch}".encode()
        words = np.frombuffer(hashlib.shake_128(key).digest(4 * count), "<u4")
        return words.astype(np.float64) / 2**32

    def permutation(self, purpose: str, count: int) -> Integers:
        """Return the numbers below `count` in a random order."""
        return np.argsort(self.uniform(purpose, count), kind="stable")


class Grouping(Protocol):
    """A way to group samples within a budget. There is one for each `cost`."""

    lengths: Integers
    """The lengths as the budget counts them. They give the same grouping as the user's."""
    cuts: Integers
    """Where each batch starts in the line, and where the line ends."""
    rows: list[int]
    """The sizes that batches may grow to within the budget."""

    def line(self, chance: Chance | None) -> Integers:
        """Return the index of the sample in each place. Without chance, it is always the same."""
        ...


@dataclass(frozen=True, eq=False)
class Epoch:
    """Batches in their order: each is the part of `line` between a pair of `bounds`."""

    number: int
    line: Integers
    bounds: Integers

    def __len__(self) -> int:
        return len(self.bounds)

    def __getitem__(self, position: int) -> list[int]:
        start, stop = self.bounds[operator.index(position)]
        indices: list[int] = self.line[start:stop].tolist()
        return indices


@dataclass(frozen=True, eq=False)
class Schedule:
    """The batches of all epochs and ranks. Without a seed, nothing is shuffled.

    The order of the batches is shuffled in groups of `together`, which stay next to each other.
    """

    grouping: Grouping
    multiple_of: int
    seed: int | None
    together: int

    def epoch(self, number: int, rank: int, world_size: int) -> Epoch:
        """Return one rank's batches in an epoch."""
        bounds = self.bounds(number, world_size)[rank::world_size]
        return Epoch(number, self.grouping.line(self._chance(number)), bounds)

    def bounds(self, number: int, world_size: int) -> Integers:
        """Return the start and stop of all batches in an epoch. The ranks take them in turn."""
        cuts = self.grouping.cuts
        count = round_up(len(cuts) - 1, world_size)
        _refuse_too_few(int(cuts[-1]), count, world_size)
        cuts = _split(cuts, count - (len(cuts) - 1), self.multiple_of)
        bounds = np.stack([cuts[:-1], cuts[1:]], axis=1)
        if chance := self._chance(number):
            groups = bounds.reshape(-1, self.together, 2)
            return groups[chance.permutation("batches", len(groups))].reshape(-1, 2)
        return bounds

    def _chance(self, number: int) -> Chance | None:
        return None if self.seed is None else Chance(self.seed, number)


def round_up(number: int, multiple_of: int) -> int:
    """Return the least multiple that is at least `number`."""
    return number + -number % multiple_of


def _refuse_too_few(samples: int, batches: int, world_size: int) -> None:
    if batches <= samples:
        return
    advice = "Allow larger batches (max_elements, max_samples), or make the number of samples"
    if samples < world_size:
        advice = "Use fewer ranks, or make the number of samples"
    raise BatchError(
        f"world_size={world_size} ranks can't get equally many batches: that takes "
        f"{batches} batches, and there are only {samples} samples.\n"
        f"{advice} a multiple of world_size."
    )


def _split(cuts: Integers, times: int, multiple_of: int) -> Integers:
    """Return the cuts after halving the batch with the most rows so many times."""
    rows = np.diff(cuts)
    # Sorted, this list is already a heap.
    largest = [(-rows[i], cuts[i]) for i in np.argsort(-rows, kind="stable")[:times]]
    middles = []
    for _ in range(times):
        minus_rows, start = heapq.heappop(largest)
        stop = start - minus_rows
        middle = start + _half(stop - start, multiple_of)
        middles.append(middle)
        heapq.heappush(largest, (start - middle, start))
        heapq.heappush(largest, (middle - stop, middle))
    return np.sort(np.concatenate([cuts, np.array(middles, np.int64)]))


def _half(rows: int, multiple_of: int) -> int:
    """Return about half of the rows: a multiple, if that leaves any for the other half."""
    if rows <= multiple_of:
        return rows // 2
    return round_up(rows, multiple_of) // multiple_of // 2 * multiple_of
