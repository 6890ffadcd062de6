"""Counting samples and sizes, and telling a few mistakes from what varies by nature."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")

_MOST_INDICES = 100
_MOST_SIZES = 1000

# Samples are off if they are rare, or a minority with few sizes or dtypes of its own.
# Texts that are mostly cut to one length are neither: they are ragged by nature.
_RARE, _MINORITY, _FEW_SORTS = 0.02, 0.25, 3


@dataclass(slots=True)
class Samples:
    """Some of the dataset's samples: how many, and the indices of the first."""

    count: int = 0
    indices: list[int] = field(default_factory=list)

    def add(self, index: int) -> None:
        self.count += 1
        if self.count <= _MOST_INDICES:
            self.indices.append(index)


def union(parts: Iterable[Samples]) -> Samples:
    """Join parts that share no sample."""
    parts = list(parts)
    indices = sorted(index for part in parts for index in part.indices)
    return Samples(sum(part.count for part in parts), indices[:_MOST_INDICES])


def collect(pairs: Iterable[tuple[T | None, Samples]]) -> dict[T, Samples]:
    """Join the samples of each key other than `None`. The commonest key comes first."""
    parts = defaultdict(list)
    for key, samples in pairs:
        if key is not None:
            parts[key].append(samples)
    joined = [(key, union(some) if len(some) > 1 else some[0]) for key, some in parts.items()]
    return dict(sorted(joined, key=lambda pair: -pair[1].count))


def few_off(collected: Mapping[T, Samples], most_share: float = _MINORITY) -> dict[T, Samples]:
    """Return all but the first entry if they are few enough to be mistakes, and else nothing."""
    others = dict(list(collected.items())[1:])
    count = sum(samples.count for samples in others.values())
    share = count and count / sum(samples.count for samples in collected.values())
    return others if share <= _RARE or (share <= most_share and len(others) <= _FEW_SORTS) else {}


class Axis:
    """The sizes on one axis. Once there are too many, only their range is followed."""

    def __init__(self, size: int) -> None:
        self.smallest = self.largest = size
        self.by_size: dict[int, Samples] = defaultdict(Samples)

    @classmethod
    def merged(cls, axes: list["Axis"]) -> "Axis":
        """Return the axis of all their samples, with the commonest size first."""
        axis = cls(min(one.smallest for one in axes))
        axis.largest = max(one.largest for one in axes)
        axis.by_size = collect(pair for one in axes for pair in one.by_size.items())
        return axis

    def add(self, index: int, size: int) -> bool:
        """Count a size, and tell whether it is the first that differs from the others."""
        if len(self.by_size) <= _MOST_SIZES:
            self.by_size[size].add(index)
        if self.smallest <= size <= self.largest:
            return False
        all_agreed = self.smallest == self.largest
        self.smallest, self.largest = min(self.smallest, size), max(self.largest, size)
        return all_agreed

    def sizes_off(self) -> dict[int, Samples]:
        """Return the sizes of a merged axis that look like mistakes, each with its samples."""
        if len(self.by_size) > _MOST_SIZES:
            return {}
        # Counts of things, such as boxes, run without a gap, and start low or tail off upwards.
        # The classes of a one-hot label only ever fall short.
        usual = next(iter(self.by_size))
        without_a_gap = self.largest - self.smallest < len(self.by_size)
        tails_off = len(self.by_size) > 2 and usual < self.largest
        are_counts = without_a_gap and (usual <= 1 or tails_off)
        return few_off(self.by_size, _RARE if are_counts else _MINORITY)

    def is_ragged(self) -> bool:
        """Tell whether the sizes of a merged axis vary by nature."""
        return self.smallest < self.largest and not self.sizes_off()
